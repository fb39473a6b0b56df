/* Wakes a libuv loop when kernel objects are signalled. libuv's own pipes cannot serve here: they
 * force byte mode, need a C runtime descriptor, and can be written only from the loop's thread. */
#ifndef CS_WIN32_WATCH_H
#define CS_WIN32_WATCH_H

#include "system.h"

typedef struct cs_watch {
    uv_async_t wake; /* its callback runs on the loop; send it to come back for more work */
    PTP_WAIT waits[2];
} cs_watch;

/* All three are for the loop's thread. */
cushare_status cs_watch_open(cs_watch *watch, uv_loop_t *loop, uv_async_cb on_wake);
/* Asks for one wake-up, when `object` is signalled or the time is up. */
void cs_watch_arm(cs_watch *watch, size_t index, HANDLE object, DWORD timeout_ms);
/* The objects may be closed on return, and the watch may be freed in `on_closed`. */
void cs_watch_close(cs_watch *watch, uv_close_cb on_closed);

#endif
