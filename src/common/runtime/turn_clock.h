/* Times, on the GPU's own clock, how long a copy now waits for its turn, and how fast a detour is.
 * It never waits for the answer. One thread at a time uses it, with the CUDA context current. */
#ifndef CS_TURN_CLOCK_H
#define CS_TURN_CLOCK_H

#include "runtime/detour.h"

typedef struct cs_turn_clock cs_turn_clock;

/* Close it also after a failure, and before the detour. Closing takes NULL. */
cushare_status cs_turn_clock_open(cs_detour *detour, cs_turn_clock **clock);
void cs_turn_clock_close(cs_turn_clock *self);

/* Queues a measurement on a stream of its own, unless one is under way. */
cushare_status cs_turn_clock_start(cs_turn_clock *self);
/* 0 if no other process is in the way, or until the first answer. */
uint64_t cs_turn_clock_wait_ns(cs_turn_clock *self);
/* CS_NEVER until a detour has been tried. */
uint64_t cs_turn_clock_detour_ns(const cs_turn_clock *self, uint64_t bytes);

#endif
