/* A turn clock owns a stream and three events. A measurement is a detour between the first two
 * events, which copy engines stamp, and then a copy on the compute queue before the third. */
#include "runtime/turn_clock.h"

#include <stdlib.h>

/* A copy alone takes up to 30 us, and a change of process adds 140. */
#define SHORTEST_WAIT (60 * CS_MICROSECOND)
/* This bounds a detour's length, however long the GPU stalls. */
#define LONGEST_WAIT (5 * CS_MILLISECOND)

enum { BEGAN, DETOURED, HAD_TURN, EVENT_COUNT };

struct cs_turn_clock {
    cs_detour *detour;
    void *stream;
    void *events[EVENT_COUNT];
    bool is_running;
    bool awaits_trial;
    uint64_t trial_ns; /* the fastest so far, or 0 */
    uint64_t wait_ns;
};

cushare_status cs_turn_clock_open(cs_detour *detour, cs_turn_clock **clock) {
    cs_turn_clock *self = calloc(1, sizeof *self);
    *clock = self;
    if (!self) {
        return cs_fail_memory();
    }
    self->detour = detour;
    for (size_t i = 0; i < EVENT_COUNT; i++) {
        CS_TRY(CS_CU(cuEventCreate, &self->events[i], 0));
    }
    return CS_CU(cuStreamCreate, &self->stream, CS_CU_STREAM_NON_BLOCKING);
}

void cs_turn_clock_close(cs_turn_clock *self) {
    for (size_t i = 0; self && i < EVENT_COUNT && self->events[i]; i++) {
        cs_cu.cuEventDestroy(self->events[i]);
    }
    if (self && self->stream) {
        cs_cu.cuStreamDestroy(self->stream);
    }
    free(self);
}

cushare_status cs_turn_clock_start(cs_turn_clock *self) {
    if (self->is_running) {
        return CUSHARE_OK;
    }
    /* A first trial can be slow by chance, so it is repeated while detours are wanted. */
    bool tries = (!self->trial_ns || self->wait_ns) && cs_detour_is_free(self->detour);
    CS_TRY(cs_detour_begin_trial(self->detour, self->stream));
    if (tries) {
        CS_TRY(CS_CU(cuEventRecord, self->events[BEGAN], self->stream));
        CS_TRY(cs_detour_try(self->detour, self->stream));
    }
    CS_TRY(CS_CU(cuEventRecord, self->events[DETOURED], self->stream));
    CS_TRY(cs_detour_take_turn(self->detour, self->stream));
    CS_TRY(cs_record_event(self->events[HAD_TURN], self->stream));
    self->awaits_trial = tries;
    self->is_running = true;
    return CUSHARE_OK;
}

/* False until the event has been reached. */
static bool read_time_to(const cs_turn_clock *self, size_t event, uint64_t *ns) {
    float ms = 0;
    if (cs_cu.cuEventElapsedTime(&ms, self->events[event - 1], self->events[event]) !=
        CS_CUDA_SUCCESS) {
        return false;
    }
    *ns = ms > 0 ? (uint64_t)(ms * (float)CS_MILLISECOND) + 1 : 1;
    return true;
}

static void collect(cs_turn_clock *self) {
    uint64_t ns = 0;
    if (self->awaits_trial && read_time_to(self, DETOURED, &ns)) {
        self->trial_ns = self->trial_ns ? cs_min(self->trial_ns, ns) : ns;
        self->awaits_trial = false;
    }
    if (!self->awaits_trial && read_time_to(self, HAD_TURN, &ns)) {
        /* A copy may meet the end of another process's turn, so a long wait fades slowly. */
        ns = cs_max(cs_min(ns, LONGEST_WAIT), self->wait_ns / 4 * 3);
        self->wait_ns = ns < SHORTEST_WAIT ? 0 : ns;
        self->is_running = false;
    }
}

uint64_t cs_turn_clock_wait_ns(cs_turn_clock *self) {
    if (self->is_running) {
        collect(self);
    }
    return self->wait_ns;
}

uint64_t cs_turn_clock_detour_ns(const cs_turn_clock *self, uint64_t bytes) {
    uint64_t kib = cs_min(bytes / CS_KIB, UINT32_MAX);
    return self->trial_ns
               ? cs_min(self->trial_ns, CS_SECOND) * kib / (CS_DETOUR_TRIAL_BYTES / CS_KIB)
               : CS_NEVER;
}
