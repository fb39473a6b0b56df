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

static inline bool cs_gfx_is_same_file(int one, int other) {
    struct stat a;
    struct stat b;
    return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}
#endif

#endif
