/* Threads, and libuv loops that cannot abort the application. */
#include "posix.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>

/* libuv's first loop takes up to 8; the rest is a margin against other threads. */
#define FIRST_LOOP_DESCRIPTORS 12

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

/* libuv aborts when it closes a descriptor below 3, so closed standard streams are plugged while
 * it opens any. Returns a bit for each plug. */
static unsigned plug_streams(void) {
    unsigned plugs = 0;
    int fd;
    while ((fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0 && fd <= STDERR_FILENO) {
        plugs |= 1U << fd;
    }
    if (fd >= 0) {
        close(fd);
    }
    return plugs;
}

static void unplug_streams(unsigned plugs) {
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (plugs & 1U << fd) {
            close(fd);
        }
    }
}

static uint32_t libuv_is_started;
/* Keeps a thread from pulling plugs that another relies on. Unlike a mutex, a child can reset it.
 */
static uint32_t loop_is_opening;
static unsigned child_plugs;

/* libuv's fork handler opens a new pipe in every child. It runs between this and the next. */
void cs_loop_after_fork(void) {
    cs_store32(&loop_is_opening, 0);
    child_plugs = libuv_is_started ? plug_streams() : 0;
}

static void after_libuv_in_child(void) {
    unplug_streams(child_plugs);
    child_plugs = 0;
}

static int init_loop(uv_loop_t *loop) {
    while (!cs_replace32(&loop_is_opening, 0, 1)) {
        cs_nap(20 * CS_MICROSECOND);
    }
    unsigned plugs = plug_streams();
    loop->backend_fd = -1;
    int result = uv_loop_init(loop);
    if (result != 0 && loop->backend_fd > STDERR_FILENO) {
        /* libuv 1.44 forgets it. */
        close(loop->backend_fd);
    }
    unplug_streams(plugs);
    cs_store32(&loop_is_opening, 0);
    return result;
}

static int check_spare_descriptors(void) {
    int spares[FIRST_LOOP_DESCRIPTORS];
    size_t count = 0;
    while (count < CS_COUNT(spares) && (spares[count] = CS_OPEN(eventfd(0, EFD_CLOEXEC))) >= 0) {
        count++;
    }
    int result = count == CS_COUNT(spares) ? 0 : -errno;
    while (count > 0) {
        cs_fd_close(&spares[--count]);
    }
    return result;
}

/* A process's first loop opens a global pipe, and aborts if it cannot. It also registers a fork
 * handler, which under a fork hold could deadlock. A throwaway loop gets both done. */
static int start_libuv(void) {
    uv_loop_t loop;
    int result = check_spare_descriptors();
    if (result == 0 && (result = init_loop(&loop)) == 0) {
        uv_loop_close(&loop);
        result = -pthread_atfork(NULL, NULL, after_libuv_in_child);
    }
    if (result == 0) {
        cs_store32(&libuv_is_started, 1);
    }
    return result;
}

#define LOOP_DESCRIPTORS(loop)                                                                     \
    {                                                                                              \
        (loop)->backend_fd, (loop)->signal_pipefd[0], (loop)->signal_pipefd[1],                    \
            (loop)->async_io_watcher.fd, (loop)->async_wfd                                         \
    }

cushare_status cs_os_loop_open(uv_loop_t *loop, uv_async_t *wake, uv_async_cb on_wake) {
    int result = cs_load32(&libuv_is_started) ? 0 : start_libuv();
    cs_fork_hold();
    if (result == 0 && (result = init_loop(loop)) == 0) {
        const int descriptors[] = LOOP_DESCRIPTORS(loop);
        for (size_t i = 0; i < CS_COUNT(descriptors); i++) {
            cs_fd_own(descriptors[i]);
        }
        if ((result = uv_async_init(loop, wake, on_wake)) != 0) {
            cs_os_loop_close(loop);
        }
    }
    cs_fork_release();
    errno = -result;
    return result == 0 ? CUSHARE_OK : cs_errno_fail("uv_loop_init", NULL);
}

void cs_os_loop_close(uv_loop_t *loop) {
    const int descriptors[] = LOOP_DESCRIPTORS(loop);
    cs_fork_hold();
    for (size_t i = 0; i < CS_COUNT(descriptors); i++) {
        cs_fd_disown(descriptors[i]);
    }
    uv_loop_close(loop);
    cs_fork_release();
}

uint64_t cs_os_now_ns(void) {
    return uv_hrtime();
}
