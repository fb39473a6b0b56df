/* Threads, and the clock. */
#include "posix.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

cushare_status cs_os_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument) {
    /* A fault while its signal is blocked would bypass the application's crash handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < CS_COUNT(faults); i++) {
        sigdelset(&blocked, faults[i]);
    }
    cs_library_pin();
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int result = uv_thread_create(thread, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = -result;
    return result == 0 ? CUSHARE_OK : cs_errno_fail("pthread_create", NULL);
}

void cs_os_thread_detach(uv_thread_t *thread) {
    pthread_detach(*thread);
}

void cs_os_thread_yield(void) {
    sched_yield();
}

void cs_nap(uint64_t ns) {
    struct timespec time = cs_timespec(ns);
    nanosleep(&time, NULL);
}

uint64_t cs_os_now_ns(void) {
    return uv_hrtime();
}

bool cs_os_thread_holds_up_threads(void) {
    return false;
}
