/* Windows has no fork. A process that is exiting is like a forked child, though: the library's
 * threads have gone, perhaps with locks held. */
#include "native.h"

static SRWLOCK global_lock = SRWLOCK_INIT;

static BOOLEAN(NTAPI *is_shutting_down)(void);

bool cs_os_is_exiting(void) {
    return is_shutting_down && is_shutting_down();
}

uint32_t cs_os_fork_epoch(void) {
    return cs_os_is_exiting();
}

static BOOL CALLBACK find_shutdown_flag(INIT_ONCE *once, void *argument, void **result) {
    (void)once, (void)argument, (void)result;
    is_shutting_down = (BOOLEAN(NTAPI *)(void))cs_win_native()->is_shutting_down;
    return TRUE;
}

cushare_status cs_os_fork_watch(void) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    InitOnceExecuteOnce(&once, find_shutdown_flag, NULL, NULL);
    return CUSHARE_OK;
}

void cs_os_global_lock(void) {
    AcquireSRWLockExclusive(&global_lock);
}

void cs_os_global_unlock(void) {
    ReleaseSRWLockExclusive(&global_lock);
}
