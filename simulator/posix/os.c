#include "os.h"
#include "cuda_sim.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

const int os_handle_type = 1;
const int os_handle_attribute = 103;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t conditions[OS_CONDITIONS];
static uint32_t fork_count;
static bool owned[1 << 16]; /* by descriptor */

/* Nothing is locked before a fork: a caller's own fork handlers could deadlock against that. */
static void start_child(void) {
    fork_count++;
    pthread_mutex_init(&lock, NULL);
    for (size_t descriptor = 0; descriptor < CS_COUNT(owned); descriptor++) {
        if (owned[descriptor]) {
            os_close((os_object)descriptor);
        }
    }
}

void os_start(void) {
    for (size_t i = 0; i < OS_CONDITIONS; i++) {
        pthread_cond_init(&conditions[i], NULL);
    }
    pthread_atfork(NULL, NULL, start_child);
}

uint32_t os_fork_count(void) {
    return fork_count;
}

uint32_t os_process_id(void) {
    return (uint32_t)getpid();
}

uint64_t os_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

const char *os_environment_or(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value != NULL ? value : otherwise;
}

void os_sleep_us(uint64_t microseconds) {
    struct timespec left = {(time_t)(microseconds / 1000000),
                            (long)(microseconds % 1000000 * 1000)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

/* With no core file, and no report from a sanitizer. */
void os_crash(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    (void)signal(SIGSEGV, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    (void)raise(SIGSEGV);
}

void os_lock(void) {
    pthread_mutex_lock(&lock);
}

void os_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void os_wait(size_t condition) {
    pthread_cond_wait(&conditions[condition], &lock);
}

void os_wake(size_t condition) {
    pthread_cond_broadcast(&conditions[condition]);
}

static void *run_thread(void *argument) {
    const os_thread *thread = argument;
    thread->run(thread->argument);
    return NULL;
}

/* The thread blocks signals, which are the application's to take. */
bool os_thread_start(os_thread *thread) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t id;
    bool started = pthread_create(&id, NULL, run_thread, thread) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    thread->id = started ? (uintptr_t)id : 0;
    return started;
}

void os_thread_join(const os_thread *thread) {
    pthread_join((pthread_t)thread->id, NULL);
}

void os_thread_detach(const os_thread *thread) {
    pthread_detach((pthread_t)thread->id);
}

void *os_library_open(const char *path) {
    void *library = dlopen(path != NULL ? path : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == NULL && path == NULL) { /* WSL2 may leave its folder off the library path */
        library = dlopen("/usr/lib/wsl/lib/libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    }
    return library;
}

void *os_library_symbol(void *library, const char *name) {
    /* Under `cushare run`, dlsym() leads back here. */
    void *unhooked = dlsym(RTLD_DEFAULT, "cushare_unhooked_dlsym");
    void *(*look_up)(void *, const char *) = dlsym;
    if (unhooked != NULL) {
        memcpy((void *)&look_up, (const void *)&unhooked, sizeof look_up);
    }
    return look_up(library, name);
}

static os_object own(int descriptor) {
    if ((size_t)descriptor < CS_COUNT(owned)) {
        owned[descriptor] = true;
    }
    return descriptor;
}

void os_close(os_object object) {
    if ((size_t)object < CS_COUNT(owned)) {
        owned[object] = false;
    }
    close((int)object);
}

static os_object keep_if(bool works, os_object object) {
    if (!works && object != OS_NO_OBJECT) {
        os_close(object);
    }
    return works ? object : OS_NO_OBJECT;
}

/* machine_bytes.c reads the name. */
os_object os_memory_create(size_t bytes, uint64_t machine) {
    char name[96];
    (void)snprintf(name, sizeof name, CUDA_SIM_MEMORY_NAME ":%" PRIx64 ":%zu:%x-%" PRIx64, machine,
                   bytes, os_process_id(), os_clock());
    os_object memory = own(memfd_create(name, MFD_CLOEXEC));
    return keep_if(ftruncate((int)memory, (off_t)bytes) == 0, memory);
}

/* Through /proc this needs no help from the owner, so it works while that is stopped. */
os_object os_memory_take(uint32_t process, os_object theirs) {
    static const char expected[] = "/memfd:" CUDA_SIM_MEMORY_NAME;
    char path[64];
    char target[sizeof expected] = "";
    (void)snprintf(path, sizeof path, "/proc/%u/fd/%d", process, (int)theirs);
    if (readlink(path, target, sizeof target - 1) < 0 || strcmp(target, expected) != 0) {
        return OS_NO_OBJECT;
    }
    return own(open(path, O_RDWR | O_CLOEXEC));
}

bool os_memory_export(os_object memory, void *shared) {
    int duplicate = fcntl((int)memory, F_DUPFD_CLOEXEC, 0);
    if (duplicate >= 0) {
        memcpy(shared, &duplicate, sizeof duplicate);
    }
    return duplicate >= 0;
}

void *os_map(os_object memory, size_t bytes) {
    struct stat status;
    if (fstat((int)memory, &status) != 0 || (size_t)status.st_size < bytes) {
        return NULL;
    }
    void *view = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, (int)memory, 0);
    if (view == MAP_FAILED) {
        return NULL;
    }
    madvise(view, bytes, MADV_DONTFORK);
    return view;
}

void os_unmap(void *view, size_t bytes) {
    munmap(view, bytes);
}

/* Before Linux 5.14 the advice is unknown, even for no bytes, and all memory passes. */
bool os_is_writable(void *host) {
    enum { POPULATE_WRITE = 23 };
    char *page = (char *)host - (uintptr_t)host % (uintptr_t)sysconf(_SC_PAGESIZE);
    return madvise(page, 0, POPULATE_WRITE) != 0 || madvise(page, 1, POPULATE_WRITE) == 0;
}

bool os_metadata_is_valid(const void *metadata) {
    return metadata == NULL;
}

os_object os_claim(const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", name);
    os_object claim = own(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    return keep_if(bind((int)claim, (struct sockaddr *)&address, sizeof address) == 0, claim);
}
