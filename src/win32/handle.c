#include "system.h"

void cs_os_handle_close(cs_handle *handle) {
    if (*handle != CS_NO_HANDLE) {
        CloseHandle((HANDLE)*handle);
        *handle = CS_NO_HANDLE;
    }
}

cushare_status cs_os_handle_duplicate(cs_handle handle, cs_handle *copy) {
    HANDLE self = GetCurrentProcess();
    HANDLE made = NULL;
    *copy = CS_NO_HANDLE;
    /* Windows reads CS_NO_HANDLE as "this process", and would duplicate that. */
    if (handle <= 0) {
        return cs_win_fail("DuplicateHandle", ERROR_INVALID_HANDLE);
    }
    if (!DuplicateHandle(self, (HANDLE)handle, self, &made, 0, FALSE, DUPLICATE_SAME_ACCESS)) {
        return cs_win_fail("DuplicateHandle", GetLastError());
    }
    *copy = (cs_handle)made;
    return CUSHARE_OK;
}

/* A process can have some millions. */
uint32_t cs_os_handle_count_spare(uint32_t most) {
    return most;
}
