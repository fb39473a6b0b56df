/* Sleeps in a libuv loop until one of a few descriptors is ready. */
#ifndef BRIDGE_EVENTS_H
#define BRIDGE_EVENTS_H

#include "failure.h"

#include <uv.h>

enum { MOST_WATCHES = 5 };

/* A descriptor keeps its place among the watches from one wait to the next. */
typedef struct watch {
    int descriptor;
    int events; /* UV_READABLE and UV_WRITABLE; with 0 it is left out */
} watch;

typedef struct events events;

cushare_status events_open(events **self);
/* Takes NULL. */
void events_close(events *self);
void events_wait(events *self, const watch watches[MOST_WATCHES], uint64_t timeout_ms);

#endif
