/* Files, and the system's random bytes. */
#include "system.h"

/* This is RtlGenRandom, which advapi32 exports under this name. */
BOOLEAN NTAPI SystemFunction036(PVOID bytes, ULONG count);

void cs_os_file_set_exists(const char *path, bool exists) {
    wchar_t wide[CS_PATH_BYTES];
    if (!cs_win_full_path(path, wide)) {
        return;
    }
    if (exists) {
        DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
        HANDLE file = CreateFileW(wide, GENERIC_WRITE, sharing, NULL, CREATE_NEW, 0, NULL);
        cs_win_close(&file);
    } else {
        DeleteFileW(wide);
    }
}

bool cs_os_file_exists(const char *path) {
    wchar_t wide[CS_PATH_BYTES];
    return cs_win_full_path(path, wide) && GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES;
}

cushare_status cs_os_random(void *bytes, size_t count) {
    CS_ASSERT(count <= MAXDWORD);
    if (!SystemFunction036(bytes, (ULONG)count)) {
        return cs_fail(CUSHARE_SYSTEM, "Windows gave no random bytes; free some memory");
    }
    return CUSHARE_OK;
}
