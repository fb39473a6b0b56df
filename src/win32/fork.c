/* Windows has no fork, so only the lock has work to do. */
#include "system.h"

static SRWLOCK global_lock = SRWLOCK_INIT;

uint32_t cs_os_fork_epoch(void) {
    return 0;
}

cushare_status cs_os_fork_watch(void) {
    /* This is the library's first call to the platform, and so comes before any use of libuv. */
    cs_win_prepare_libuv();
    return CUSHARE_OK;
}

void cs_os_global_lock(void) {
    AcquireSRWLockExclusive(&global_lock);
}

void cs_os_global_unlock(void) {
    ReleaseSRWLockExclusive(&global_lock);
}
