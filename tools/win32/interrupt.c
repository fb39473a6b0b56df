#include "shared/os.h"

#include <stdlib.h>

static SRWLOCK lock = SRWLOCK_INIT;
static cushare_context *watched;
static HANDLE main_thread;
static uint32_t caught;
static bool spares_writes;
static DWORD grace_ms;

static VOID CALLBACK on_grace_over(PVOID argument, BOOLEAN has_fired) {
    (void)argument;
    (void)has_fired;
    tool_os_abandon(EXIT_FAILURE);
}

/* Runs on a thread of its own. Returning FALSE lets Windows end the process. */
static BOOL WINAPI on_control(DWORD event) {
    AcquireSRWLockExclusive(&lock);
    bool handled = watched && (event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT) &&
                   cs_replace32(&caught, 0, 1);
    if (handled) {
        cushare_interrupt(watched);
        HANDLE timer;
        /* A cancelled write does not say how much of it has passed, so it could not be finished. */
        if (!spares_writes) {
            CancelSynchronousIo(main_thread);
        } else if (grace_ms) {
            CreateTimerQueueTimer(&timer, NULL, on_grace_over, NULL, grace_ms, 0,
                                  WT_EXECUTEONLYONCE);
        }
    }
    ReleaseSRWLockExclusive(&lock);
    return handled;
}

void tool_os_catch_interrupts(cushare_context *context) {
    if (context && !main_thread) {
        main_thread = OpenThread(THREAD_TERMINATE, FALSE, GetCurrentThreadId());
        SetConsoleCtrlHandler(on_control, TRUE);
    }
    AcquireSRWLockExclusive(&lock);
    watched = context;
    ReleaseSRWLockExclusive(&lock);
}

void tool_os_spare_writes(unsigned seconds) {
    AcquireSRWLockExclusive(&lock);
    spares_writes = true;
    grace_ms = seconds * 1000;
    ReleaseSRWLockExclusive(&lock);
}

bool tool_os_interrupted(void) {
    return cs_load32(&caught) != 0;
}

_Noreturn void tool_os_abandon(int exit_code) {
    /* Unlike an exit, this runs no DLL's cleanup, which a hung driver would block. */
    TerminateProcess(GetCurrentProcess(),
                     tool_os_interrupted() ? (UINT)CONTROL_C_EXIT : (UINT)exit_code);
    _Exit(exit_code);
}
