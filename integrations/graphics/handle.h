/* Both APIs take over a descriptor that they import, and leave an NT handle with its owner. */
#ifndef CS_GFX_HANDLE_H
#define CS_GFX_HANDLE_H

#include "graphics/failure.h"

#ifndef _WIN32
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static inline cushare_status cs_gfx_duplicate(intptr_t handle, int *descriptor) {
    *descriptor = fcntl((int)handle, F_DUPFD_CLOEXEC, 0);
    return *descriptor >= 0
               ? CUSHARE_OK
               : cs_gfx_fail(CUSHARE_LIMIT, "cannot duplicate a descriptor: %s; raise ulimit -n",
                             strerror(errno));
}

/* Whether `copy` is still a duplicate of `original`; false if that cannot be told. Every NVIDIA
 * descriptor has one inode, and containers forbid kcmp(). But a lock of an open file conflicts with
 * every other opening of its inode, and not with its own duplicates. */
static inline bool cs_gfx_is_duplicate(int copy, int original) {
    struct stat a;
    struct stat b;
    /* Other processes share the open file, so each takes a byte of its own. */
    struct flock lock = {.l_type = F_RDLCK, .l_start = (off_t)getpid() << 32 | copy, .l_len = 1};
    struct flock test = lock;
    test.l_type = F_WRLCK;
    if (fstat(copy, &a) != 0 || fstat(original, &b) != 0 || a.st_dev != b.st_dev ||
        a.st_ino != b.st_ino || fcntl(original, F_OFD_SETLK, &lock) != 0) {
        return false;
    }
    bool is_duplicate = fcntl(copy, F_OFD_GETLK, &test) == 0 && test.l_type == F_UNLCK;
    lock.l_type = F_UNLCK;
    (void)fcntl(original, F_OFD_SETLK, &lock);
    return is_duplicate;
}
#endif

#endif
