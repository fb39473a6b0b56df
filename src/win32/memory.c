/* Unnamed sections backed by the paging file. A section cannot be resized or decommitted. */
#include "native.h"

/* SECTION_BASIC_INFORMATION */
typedef struct section_facts {
    void *base;
    ULONG attributes;
    LARGE_INTEGER bytes;
} section_facts;

typedef LONG(NTAPI *query_section)(HANDLE, int, section_facts *, SIZE_T, SIZE_T *);

/* Sparse memory is committed too, since touching a page that is only reserved is a crash. */
cushare_status cs_os_memory_create(uint64_t bytes, unsigned flags, cs_handle *memory) {
    *memory = CS_NO_HANDLE;
    MEMORYSTATUSEX machine = {.dwLength = sizeof machine};
    if (!(flags & CS_MEMORY_SPARSE) && GlobalMemoryStatusEx(&machine) &&
        bytes > cs_max(machine.ullTotalPhys, machine.ullAvailPageFile)) {
        return cs_fail(CUSHARE_OUT_OF_MEMORY,
                       "%llu bytes of shared memory are more than this machine has available; ask "
                       "for less, or enlarge the paging file",
                       (unsigned long long)bytes);
    }
    HANDLE section = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE | SEC_COMMIT,
                                        (DWORD)(bytes >> 32), (DWORD)bytes, NULL);
    if (!section) {
        return cs_win_fail("CreateFileMapping", GetLastError());
    }
    *memory = (cs_handle)section;
    return CUSHARE_OK;
}

static bool is_committed_memory(HANDLE section, uint64_t bytes) {
    section_facts facts = {0};
    query_section query = (query_section)cs_win_native()->query_section;
    return query(section, 0, &facts, sizeof facts, NULL) >= 0 &&
           !(facts.attributes & (SEC_FILE | SEC_IMAGE | SEC_RESERVE)) &&
           (uint64_t)facts.bytes.QuadPart >= bytes;
}

cushare_status cs_os_memory_map(cs_handle memory, uint64_t bytes, unsigned flags, void **address) {
    *address = NULL;
    if (!is_committed_memory((HANDLE)memory, bytes)) {
        return cs_fail(CUSHARE_PROTOCOL,
                       "the peer's handle is not committed shared memory of at least %llu bytes",
                       (unsigned long long)bytes);
    }
    DWORD access = flags & CS_MEMORY_READ_ONLY ? FILE_MAP_READ : FILE_MAP_WRITE;
    *address = MapViewOfFile((HANDLE)memory, access, 0, 0, (SIZE_T)bytes);
    if (!*address) {
        DWORD error = GetLastError();
        return error == ERROR_ACCESS_DENIED
                   ? cs_fail(CUSHARE_PROTOCOL, "the peer's shared memory refuses to be mapped")
                   : cs_win_fail("MapViewOfFile", error);
    }
    if (flags & CS_MEMORY_POPULATE) {
        for (uint64_t offset = 0; offset < bytes; offset += 4 * CS_KIB) {
            (void)((volatile const char *)*address)[offset];
        }
    }
    return CUSHARE_OK;
}

/* Between unmapping a view and mapping another, any thread could take its addresses. */
const bool cs_os_memory_can_map_over = false;

cushare_status cs_os_memory_map_over(cs_handle memory, uint64_t bytes, unsigned flags,
                                     void *address) {
    (void)memory;
    (void)bytes;
    (void)flags;
    (void)address;
    return cs_fail(CUSHARE_SYSTEM, "a view cannot be replaced in place on Windows");
}

cushare_status cs_os_memory_protect(void *address, uint64_t bytes, bool is_writable) {
    DWORD before = 0;
    return VirtualProtect(address, (SIZE_T)bytes, is_writable ? PAGE_READWRITE : PAGE_READONLY,
                          &before)
               ? CUSHARE_OK
               : cs_win_fail("VirtualProtect", GetLastError());
}

size_t cs_os_page_bytes(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

void cs_os_memory_unmap(void *address, uint64_t bytes) {
    (void)bytes;
    if (address) {
        UnmapViewOfFile(address);
    }
}
