/* How links and listeners hear from the loop. All of this is for the loop's thread. */
#ifndef CS_POSIX_LOOP_H
#define CS_POSIX_LOOP_H

#include "base/list.h"
#include "posix.h"

typedef struct cs_watch {
    cs_os_loop *loop; /* NULL until it is opened */
    void (*ready)(struct cs_watch *watch);
    int fd; /* -1 while none is watched */
    uint64_t due;
    cs_list timed;
} cs_watch;

void cs_watch_open(cs_watch *watch, cs_os_loop *loop, void (*ready)(cs_watch *watch));
/* Calls `ready` in each turn that finds `fd` readable or ended. False with errno set. */
bool cs_watch_start(cs_watch *watch, int fd);
/* Must come before the descriptor is closed: the kernel goes on watching a forked child's copy. */
void cs_watch_stop(cs_watch *watch);
/* Calls `ready` once at this time, in place of any time asked for before. */
void cs_watch_set_timer(cs_watch *watch, uint64_t due);
/* Stops the watch, and frees `owner`, which holds it: at once, or when its `ready` returns. */
void cs_watch_close(cs_watch *watch, void *owner);

#endif
