#include "system.h"

#if defined(_MSC_VER) && defined(_DEBUG)
#include <crtdbg.h>
#endif

static INIT_ONCE libuv_once = INIT_ONCE_STATIC_INIT;

/* libuv's set-up replaces the process's error mode and the C runtime's handlers. It needs them
 * only for bad file descriptors, and it is given none. */
static BOOL CALLBACK prepare_libuv(INIT_ONCE *once, void *argument, void **result) {
    (void)argument, (void)result;
    /* Library threads, and the callbacks that libuv registers, can outlive a FreeLibrary. */
    HMODULE self;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (const wchar_t *)once, &self);

    UINT error_mode = GetErrorMode();
    _invalid_parameter_handler handler = _get_invalid_parameter_handler();
#if defined(_MSC_VER) && defined(_DEBUG)
    _CRT_REPORT_HOOK hook = _CrtGetReportHook();
#endif
    uv_hrtime();
#if defined(_MSC_VER) && defined(_DEBUG)
    _CrtSetReportHook(hook);
#endif
    _set_invalid_parameter_handler(handler);
    SetErrorMode(error_mode);
    return TRUE;
}

void cs_win_prepare_libuv(void) {
    InitOnceExecuteOnce(&libuv_once, prepare_libuv, NULL, NULL);
}

cushare_status cs_os_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument) {
    cs_win_prepare_libuv();
    int error = uv_thread_create(thread, run, argument);
    if (error) {
        return cs_fail(CUSHARE_LIMIT, "cannot start a thread: %s; end some, or free some memory",
                       uv_strerror(error));
    }
    return CUSHARE_OK;
}

void cs_os_thread_detach(uv_thread_t *thread) {
    cs_win_close(thread);
}

void cs_os_thread_yield(void) {
    SwitchToThread();
}

/* No call tells whether a thread is inside DllMain. The loader's lock has had this place in the
 * process's environment block in every 64-bit Windows. */
bool cs_os_thread_holds_up_threads(void) {
    enum { TEB_PEB_OFFSET = 0x60, PEB_LOADER_LOCK_OFFSET = 0x110 };
    const char *block = *(char **)((char *)NtCurrentTeb() + TEB_PEB_OFFSET);
    const CRITICAL_SECTION *lock = *(CRITICAL_SECTION *const *)(block + PEB_LOADER_LOCK_OFFSET);
    return lock && (uintptr_t)lock->OwningThread == GetCurrentThreadId();
}

uint64_t cs_os_now_ns(void) {
    cs_os_fork_watch();
    return uv_hrtime();
}
