#include "native.h"

static BOOL CALLBACK find_all(INIT_ONCE *once, void *found, void **result) {
    (void)once, (void)result;
    HMODULE ntdll = GetModuleHandleW(L"ntdll.dll");
    *(cs_win_natives *)found = (cs_win_natives){
        .open_directory = cs_os_library_symbol(ntdll, "NtOpenDirectoryObject"),
        .query_directory = cs_os_library_symbol(ntdll, "NtQueryDirectoryObject"),
        .query_event = cs_os_library_symbol(ntdll, "NtQueryEvent"),
        .query_section = cs_os_library_symbol(ntdll, "NtQuerySection"),
        .query_semaphore = cs_os_library_symbol(ntdll, "NtQuerySemaphore"),
        .is_shutting_down = cs_os_library_symbol(ntdll, "RtlDllShutdownInProgress"),
        .is_wine = cs_os_library_symbol(ntdll, "wine_get_version") != NULL,
    };
    return TRUE;
}

const cs_win_natives *cs_win_native(void) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    static cs_win_natives found;
    InitOnceExecuteOnce(&once, find_all, &found, NULL);
    return &found;
}
