/* How links and listeners hear from the loop. All of this is for the loop's thread. */
#ifndef CS_WIN32_LOOP_H
#define CS_WIN32_LOOP_H

#include "base/list.h"
#include "pool.h"

typedef struct cs_watch {
    cs_os_loop *loop; /* NULL until it is opened */
    void (*ready)(struct cs_watch *watch);
    cs_win_wait *waits[2];
    cs_list queued;
} cs_watch;

cushare_status cs_watch_open(cs_watch *watch, cs_os_loop *loop, void (*ready)(cs_watch *watch));
/* Calls `ready` once, when `object` is signalled or the time is up. */
void cs_watch_arm(cs_watch *watch, size_t index, HANDLE object, DWORD timeout_ms);
/* Calls `ready` in the next turn. */
void cs_watch_queue(cs_watch *watch);
/* No call follows, and the objects may be closed. */
void cs_watch_stop(cs_watch *watch);
/* Frees `owner`, which holds the stopped watch: at once, or when its `ready` returns. */
void cs_watch_close(cs_watch *watch, void *owner);

#endif
