#include "pool.h"

#include "native.h"

#define FLUSH_STEP_MS 10
/* The pool's thread cannot start while another thread is inside DllMain. */
#define FLUSH_LIMIT_MS 1000

struct cs_win_wait {
    PTP_WAIT native;
    void (*ready)(void *argument);
    void *argument;
    bool was_armed;

    SRWLOCK lock;
    CONDITION_VARIABLE called;
    bool timed_out;
};

/* If no pool can be made, the process's own serves. */
static BOOL CALLBACK create_pool(INIT_ONCE *once, void *environment, void **result) {
    (void)once, (void)result;
    InitializeThreadpoolEnvironment(environment);
    PTP_POOL pool = CreateThreadpool(NULL);
    if (pool) {
        SetThreadpoolThreadMaximum(pool, 1);
        SetThreadpoolCallbackPool(environment, pool);
    }
    return TRUE;
}

PTP_CALLBACK_ENVIRON cs_win_pool(void) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    static TP_CALLBACK_ENVIRON environment;
    InitOnceExecuteOnce(&once, create_pool, &environment, NULL);
    return &environment;
}

static void CALLBACK on_result(PTP_CALLBACK_INSTANCE instance, void *argument, PTP_WAIT native,
                               TP_WAIT_RESULT result) {
    (void)instance, (void)native;
    cs_win_wait *wait = argument;
    wait->ready(wait->argument);
    AcquireSRWLockExclusive(&wait->lock);
    wait->timed_out |= result == WAIT_TIMEOUT;
    ReleaseSRWLockExclusive(&wait->lock);
    WakeConditionVariable(&wait->called);
}

cushare_status cs_win_wait_open(void (*ready)(void *argument), void *argument, cs_win_wait **wait) {
    *wait = NULL;
    cs_win_wait *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->ready = ready;
    made->argument = argument;
    InitializeSRWLock(&made->lock);
    InitializeConditionVariable(&made->called);
    made->native = CreateThreadpoolWait(on_result, made, cs_win_pool());
    if (!made->native) {
        DWORD error = GetLastError();
        free(made);
        return cs_win_fail("CreateThreadpoolWait", error);
    }
    *wait = made;
    return CUSHARE_OK;
}

void cs_win_wait_arm(cs_win_wait *wait, HANDLE object, DWORD timeout_ms) {
    FILETIME timeout = cs_win_from_now(timeout_ms);
    wait->was_armed = true;
    SetThreadpoolWait(wait->native, object, timeout_ms == INFINITE ? NULL : &timeout);
}

static void cancel(cs_win_wait *wait) {
    SetThreadpoolWait(wait->native, NULL, NULL);
    WaitForThreadpoolWaitCallbacks(wait->native, TRUE);
}

/* Wine's waiting thread works from a copy of its list. After a cancel it can still call back, or
 * wait on the handle's value and take the signal of whatever has that value by then. It reports
 * timeouts only while it makes a new copy, so a timeout proves that the old one is gone. */
static void flush_wine(cs_win_wait *wait) {
    uint64_t deadline = cs_deadline(FLUSH_LIMIT_MS);
    AcquireSRWLockExclusive(&wait->lock);
    wait->timed_out = false;
    while (!wait->timed_out && cushare_now_ns() < deadline) {
        /* A late signal of the old object uses up one try. */
        FILETIME long_ago = {.dwLowDateTime = 1};
        SetThreadpoolWait(wait->native, GetCurrentProcess(), &long_ago);
        SleepConditionVariableSRW(&wait->called, &wait->lock, FLUSH_STEP_MS, 0);
    }
    ReleaseSRWLockExclusive(&wait->lock);
    cancel(wait);
}

void cs_win_wait_close(cs_win_wait *wait) {
    cancel(wait);
    if (wait->was_armed && cs_win_native()->is_wine) {
        flush_wine(wait);
    }
    CloseThreadpoolWait(wait->native);
    free(wait);
}
