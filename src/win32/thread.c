/* Threads, and the clock. Each thread holds the DLL that this code is in, so that the host's
 * FreeLibrary cannot unmap it under the thread. */
#include "system.h"

HMODULE cs_win_hold_module(void) {
    static const wchar_t in_this_module;
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, &in_this_module, &module);
    return module;
}

typedef struct task {
    uv_thread_cb run;
    void *argument;
    HMODULE module;
} task;

static DWORD WINAPI run_task(void *given) {
    task own = *(task *)given;
    free(given);
    own.run(own.argument);
    FreeLibraryAndExitThread(own.module, 0);
}

/* uv_thread_create() uses up a thread-local slot at each load, and under it the C runtime holds the
 * DLL too, until the thread returns. */
cushare_status cs_os_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument) {
    task *given = malloc(sizeof *given);
    if (!given) {
        return cs_fail_memory();
    }
    *given = (task){run, argument, cs_win_hold_module()};
    *thread = CreateThread(NULL, 0, run_task, given, 0, NULL);
    if (!*thread) {
        char cause[256];
        cs_win_describe(GetLastError(), cause, sizeof cause);
        FreeLibrary(given->module);
        free(given);
        return cs_fail(CUSHARE_LIMIT, "cannot start a thread: %s; end some, or free some memory",
                       cause);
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
    LARGE_INTEGER count;
    LARGE_INTEGER frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    uint64_t ticks = (uint64_t)count.QuadPart;
    uint64_t per_second = (uint64_t)frequency.QuadPart;
    return ticks / per_second * CS_SECOND + ticks % per_second * CS_SECOND / per_second;
}
