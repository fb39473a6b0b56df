/* Makes fork safe at any moment. A fork waits until no thread is between making a descriptor or
 * mapping and marking it, so the child knows exactly what to close. */
#include "posix.h"

#include <pthread.h>

static pthread_once_t watch_once = PTHREAD_ONCE_INIT;
static int watch_error;
static uint32_t epoch;

/* Not a pthread_rwlock: a child cannot unlock one, and a stream of readers would starve the fork.
 */
static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t forking;
static uint32_t holding_threads;
static CS_THREAD_LOCAL uint32_t hold_depth;

static pthread_mutex_t global_lock = PTHREAD_MUTEX_INITIALIZER;
/* The driver may fork while it is being loaded under the lock. */
static CS_THREAD_LOCAL bool has_global_lock;

/* A fork in the middle of pthread_once makes the child register the handlers a second time. */
static CS_THREAD_LOCAL uint32_t handler_depth;

static uint32_t own_holds(void) {
    return hold_depth > 0;
}

static void before_fork(void) {
    if (handler_depth++ > 0) {
        return;
    }
    pthread_mutex_lock(&fork_lock);
    __atomic_store_n(&forking, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&holding_threads, __ATOMIC_SEQ_CST) > own_holds()) {
        cs_nap(20 * CS_MICROSECOND);
    }
    if (!has_global_lock) {
        pthread_mutex_lock(&global_lock);
    }
}

static void after_fork(void) {
    if (--handler_depth > 0) {
        return;
    }
    if (!has_global_lock) {
        pthread_mutex_unlock(&global_lock);
    }
    cs_store32(&forking, 0);
    pthread_mutex_unlock(&fork_lock);
}

static void after_fork_in_child(void) {
    if (handler_depth == 1) {
        cs_store32(&holding_threads, own_holds());
        cs_add32(&epoch, 1);
        cs_fd_close_all();
    }
    after_fork();
}

static void register_handlers(void) {
    watch_error = pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

cushare_status cs_os_fork_watch(void) {
    pthread_once(&watch_once, register_handlers);
    if (watch_error != 0) {
        errno = watch_error;
        return cs_errno_fail("pthread_atfork", NULL);
    }
    return CUSHARE_OK;
}

uint32_t cs_os_fork_epoch(void) {
    return cs_load32(&epoch);
}

void cs_fork_hold(void) {
    if (hold_depth == 0) {
        int saved = errno;
        pthread_once(&watch_once, register_handlers);
        cs_add32(&holding_threads, 1);
        /* The forking thread itself gets through: the application's fork handlers may call us. */
        while (__atomic_load_n(&forking, __ATOMIC_SEQ_CST) && handler_depth == 0) {
            cs_add32(&holding_threads, -1);
            pthread_mutex_lock(&fork_lock);
            pthread_mutex_unlock(&fork_lock);
            cs_add32(&holding_threads, 1);
        }
        errno = saved;
    }
    hold_depth++;
}

void cs_fork_release(void) {
    if (--hold_depth == 0) {
        cs_add32(&holding_threads, -1);
    }
}

void cs_os_global_lock(void) {
    pthread_once(&watch_once, register_handlers);
    if (handler_depth == 0) {
        pthread_mutex_lock(&global_lock);
        has_global_lock = true;
    }
}

void cs_os_global_unlock(void) {
    if (handler_depth == 0) {
        has_global_lock = false;
        pthread_mutex_unlock(&global_lock);
    }
}

bool cs_os_is_exiting(void) {
    return false;
}
