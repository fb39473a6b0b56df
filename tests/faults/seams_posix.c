/* The heap, and every call to Linux or libuv that can fail and does not give something back.
 * CMakeLists.txt finds the names to wrap in this file. */
#include "scenario.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* The name, the result's type, its value and errno on failure, the parameters, the arguments. */
/* clang-format off */
#define CALLS(WRAP) \
    WRAP(accept4, int, -1, EMFILE, (int a, void *b, void *c, int d), (a, b, c, d)) \
    WRAP(bind, int, -1, ENOMEM, (int a, const void *b, socklen_t c), (a, b, c)) \
    WRAP(connect, int, -1, ENOMEM, (int a, const void *b, socklen_t c), (a, b, c)) \
    WRAP(epoll_create1, int, -1, EMFILE, (int a), (a)) \
    WRAP(eventfd, int, -1, EMFILE, (unsigned a, int b), (a, b)) \
    WRAP(fallocate, int, -1, ENOSPC, (int a, int b, off_t c, off_t d), (a, b, c, d)) \
    WRAP(fcntl, int, -1, ENOMEM, (int a, int b, long c), (a, b, c)) \
    WRAP(flock, int, -1, ENOLCK, (int a, int b), (a, b)) \
    WRAP(fstat, int, -1, ENOMEM, (int a, struct stat *b), (a, b)) \
    WRAP(fstatat, int, -1, ENOMEM, (int a, const char *b, struct stat *c, int d), (a, b, c, d)) \
    WRAP(ftruncate, int, -1, ENOMEM, (int a, off_t b), (a, b)) \
    WRAP(getsockopt, int, -1, ENOBUFS, (int a, int b, int c, void *d, void *e), (a, b, c, d, e)) \
    WRAP(listen, int, -1, ENOMEM, (int a, int b), (a, b)) \
    WRAP(madvise, int, -1, ENOMEM, (void *a, size_t b, int c), (a, b, c)) \
    WRAP(memfd_create, int, -1, EMFILE, (const char *a, unsigned b), (a, b)) \
    WRAP(mmap, void *, MAP_FAILED, ENOMEM, (void *a, size_t b, int c, int d, int e, off_t f), \
         (a, b, c, d, e, f)) \
    WRAP(mprotect, int, -1, ENOMEM, (void *a, size_t b, int c), (a, b, c)) \
    WRAP(open, int, -1, EMFILE, (const char *a, int b, mode_t c), (a, b, c)) \
    WRAP(openat, int, -1, EMFILE, (int a, const char *b, int c, mode_t d), (a, b, c, d)) \
    WRAP(ppoll, int, -1, ENOMEM, (void *a, nfds_t b, void *c, void *d), (a, b, c, d)) \
    WRAP(recvmsg, ssize_t, -1, ENOMEM, (int a, struct msghdr *b, int c), (a, b, c)) \
    WRAP(sendmsg, ssize_t, -1, ENOBUFS, (int a, const struct msghdr *b, int c), (a, b, c)) \
    WRAP(setsockopt, int, -1, ENOMEM, (int a, int b, int c, void *d, socklen_t e), \
         (a, b, c, d, e)) \
    WRAP(socket, int, -1, EMFILE, (int a, int b, int c), (a, b, c)) \
    WRAP(uv_cond_init, int, UV_ENOMEM, 0, (void *a), (a)) \
    WRAP(uv_mutex_init, int, UV_ENOMEM, 0, (void *a), (a)) \
    WRAP(uv_random, int, UV_EIO, 0, \
         (void *a, void *b, void *c, size_t d, unsigned e, uv_random_cb f), (a, b, c, d, e, f)) \
    WRAP(uv_thread_create, int, UV_EAGAIN, 0, (void *a, uv_thread_cb b, void *c), (a, b, c))
/* clang-format on */

#define DECLARE(name, type, parameters)                                                            \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters

#define DEFINE(name, type, failure, error, parameters, arguments)                                  \
    DECLARE(name, type, parameters);                                                               \
    type __wrap_##name parameters {                                                                \
        if (seam_fails(#name)) {                                                                   \
            errno = error;                                                                         \
            return failure;                                                                        \
        }                                                                                          \
        return __real_##name arguments;                                                            \
    }
#define NAME(name, type, failure, error, parameters, arguments) #name,

CALLS(DEFINE)

const char *const system_calls[] = {"malloc", "cJSON", "cs_os_memory_map", "epoll_ctl",
                                    CALLS(NAME) NULL};

DECLARE(epoll_ctl, int, (int epoll, int operation, int fd, struct epoll_event *event));

/* Only adding a watch can fail. */
int __wrap_epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event) {
    if (operation == EPOLL_CTL_ADD && seam_fails("epoll_ctl")) {
        errno = ENOMEM;
        return -1;
    }
    return __real_epoll_ctl(epoll, operation, fd, event);
}

DECLARE(malloc, void *, (size_t bytes));
DECLARE(calloc, void *, (size_t count, size_t bytes));
DECLARE(realloc, void *, (void *block, size_t bytes));
DECLARE(free, void, (void *block));

static bool heap_fails(void) {
    bool fails = seam_fails("malloc");
    errno = fails ? ENOMEM : errno;
    return fails;
}

void *__wrap_malloc(size_t bytes) {
    return heap_fails() ? NULL : seam_count_block(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return heap_fails() ? NULL : seam_count_block(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *block, size_t bytes) {
    if (!block) {
        return __wrap_malloc(bytes);
    }
    return heap_fails() ? NULL : __real_realloc(block, bytes);
}

void __wrap_free(void *block) {
    seam_forget_block(block);
    __real_free(block);
}
