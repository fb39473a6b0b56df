/* Threads, and the clock. The threads share one dlopen() of the shared object that this code is
 * in, so that the host's dlclose() cannot unmap it under them. */
#include "posix.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#define LOADER_PATIENCE (250 * CS_MILLISECOND)

static uint32_t thread_count;
static void *own_module; /* NULL in a program, which is never unloaded */

/* glibc's entry for the destructors of C++'s thread_local, which no C header declares. */
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *address_in_module);

static void do_nothing(void *object) {
    (void)object;
}

/* glibc unloads no module that still has a destructor to run on some thread. The end of that
 * thread unloads nothing: it leaves the module to the process's next dlclose(). */
static void keep_module_for_this_thread(void) {
    __cxa_thread_atexit_impl(do_nothing, NULL, &thread_count);
}

static void open_module(void) {
    Dl_info info;
    struct link_map *module = NULL;
    if (dladdr1(&thread_count, &info, (void **)&module, RTLD_DL_LINKMAP) && module->l_name[0]) {
        __atomic_store_n(&own_module, dlopen(module->l_name, RTLD_LAZY | RTLD_NOLOAD),
                         __ATOMIC_RELEASE);
    }
}

/* This must not unload even if the reference is the last, since the application may be in the
 * module: a plug-in that its host has closed can close its context in a destructor, at exit. */
static void *drop_reference(void *module) {
    keep_module_for_this_thread();
    dlclose(module);
    return NULL;
}

/* The loader's lock may be held by whoever joins this thread, in a constructor or destructor. So
 * another thread takes it, and the wait for that one is bounded. */
static void close_module(void) {
    void *module = __atomic_load_n(&own_module, __ATOMIC_ACQUIRE);
    pthread_t closer;
    if (!module || pthread_create(&closer, NULL, drop_reference, module) != 0) {
        return;
    }
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct timespec limit =
        cs_timespec((uint64_t)now.tv_sec * CS_SECOND + (uint64_t)now.tv_nsec + LOADER_PATIENCE);
    if (pthread_timedjoin_np(closer, NULL, &limit) != 0) {
        pthread_detach(closer);
    }
}

static void count_thread_out(void) {
    if (cs_add32(&thread_count, -1) == 0) {
        close_module();
    }
}

typedef struct task {
    uv_thread_cb run;
    void *argument;
} task;

static void run_task(void *given) {
    task own = *(task *)given;
    free(given);
    own.run(own.argument);
    count_thread_out();
}

cushare_status cs_os_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument) {
    /* A fault while its signal is blocked would bypass the application's crash handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    task *given = malloc(sizeof *given);
    if (!given) {
        return cs_fail_memory();
    }
    *given = (task){run, argument};
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < CS_COUNT(faults); i++) {
        sigdelset(&blocked, faults[i]);
    }
    if (cs_add32(&thread_count, 1) == 1) {
        open_module();
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int result = uv_thread_create(thread, run_task, given);
    if (result != 0) {
        free(given);
        count_thread_out();
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = -result;
    return result == 0 ? CUSHARE_OK : cs_errno_fail("pthread_create", NULL);
}

void cs_os_thread_detach(uv_thread_t *thread) {
    /* Nobody will wait in the module for this thread's last instructions, which follow its count.
     */
    if (pthread_equal(*thread, pthread_self())) {
        keep_module_for_this_thread();
    }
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
