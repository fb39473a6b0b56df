/* What the files of src/posix share. */
#ifndef CS_POSIX_H
#define CS_POSIX_H

#include "base/text.h"
#include "platform.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* == fork.c == */

/* Between these two, a fork in another thread waits. They nest, and leave errno alone. */
void cs_fork_hold(void);
void cs_fork_release(void);

/* == handle.c == */

/* Under a fork hold: moves a new descriptor above the standard streams, and adds it to those that a
 * forked child closes. Returns it, or -1 with errno set; -1 passes through. */
int cs_fd_keep(int fd);
int cs_fd_keep_and_release(int fd);
/* Evaluates a call that makes a close-on-exec descriptor, and keeps that before any fork. */
#define CS_OPEN(call) (cs_fork_hold(), cs_fd_keep_and_release(call))
/* Closes *fd, unless it is -1, and sets it to that. Leaves errno alone. */
void cs_fd_close(int *fd);
void cs_fd_close_all(void);

/* Sets the message for errno after `call`, which worked on `path` if that is not NULL. */
void cs_errno_describe(const char *call, const char *path);

static inline cushare_status cs_errno_fail(const char *call, const char *path) {
    int code = errno;
    cs_errno_describe(call, path);
    if (code == EMFILE || code == ENFILE || code == ETOOMANYREFS || code == EAGAIN) {
        return CUSHARE_LIMIT;
    }
    if (code == EACCES || code == EPERM) {
        return path ? CUSHARE_DENIED : CUSHARE_SYSTEM;
    }
    return code == ENOMEM || code == ENOBUFS ? CUSHARE_OUT_OF_MEMORY : CUSHARE_SYSTEM;
}

/* == file.c == */

/* A whole file as text for free(), or NULL with errno set. */
char *cs_file_read(const char *path);
/* Calls `found` with each name in an open folder. False with errno set if it cannot be read. */
bool cs_folder_list(int folder, void (*found)(void *argument, const char *name), void *argument);

/* == memory_room.c == */

/* The bytes that this process can still take before the kernel starts killing. */
uint64_t cs_memory_room(void);

/* == thread.c == */

static inline struct timespec cs_timespec(uint64_t ns) {
    return (struct timespec){.tv_sec = (time_t)(ns / CS_SECOND), .tv_nsec = (long)(ns % CS_SECOND)};
}

void cs_nap(uint64_t ns);

/* == process.c == */

static inline uint64_t cs_time_left(uint64_t deadline) {
    return deadline == CS_NEVER ? CS_NEVER : deadline - cs_min(deadline, cushare_now_ns());
}

/* A descriptor that is readable once the process has ended, or -1 with errno set. */
int cs_pidfd_open(pid_t pid);
/* Whether the process has begun to exit. `pid` is 0 if it is in another PID namespace. */
bool cs_process_is_exiting(pid_t pid, int pidfd);
/* The name of its program, without the folder; empty if unknown. */
void cs_process_program(pid_t pid, char *program, size_t size);

#endif
