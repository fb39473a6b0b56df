/* How many slots a ring has, and how large. */
#ifndef CS_SIZING_H
#define CS_SIZING_H

#include "memory/offer.h"

/* What the owner asked for. */
typedef struct cs_ring_plan {
    char name[CUSHARE_MAX_NAME_BYTES + 1];
    cs_policy policy;
    uint32_t slots; /* 0: by the memory budget */
    uint32_t max_slots;
    cs_pattern pattern;
    bool keeps_unread;    /* what its one reader leaves unread is not overwritten */
    bool mirrors_backlog; /* a reader that begins to stage may be owed more than the newest frame */
    uint64_t trim_after;  /* 0: never */
    uint64_t evict_after; /* likewise */
    uint64_t stride;
    uint64_t max_stride;
    uint64_t description_stride;
} cs_ring_plan;

/* A ring of requests or replies has one reader for life, and a server has two for each client. So
 * it is elastic: it starts small, grows where another would wait, and shrinks again. It does not
 * wait for imports, has no doorbell, and keeps no handle that it has sent. */
static inline bool cs_ring_is_elastic(const cs_ring_plan *plan) {
    return plan->pattern == CS_PATTERN_REQUESTS || plan->pattern == CS_PATTERN_REPLIES;
}

/* What frames and readers have turned out to need. */
typedef struct cs_ring_needs {
    uint64_t stride;
    uint64_t description_stride;
    uint32_t slots;
} cs_ring_needs;

/* A segment that meets the plan and the needs. Its id is left 0. */
cs_ring_segment_shape cs_ring_shape(const cs_ring_plan *plan, bool is_on_device,
                                    const cs_ring_needs *needs);
/* The segment that follows `current` in an elastic ring, for a frame that has these needs.
 * `is_full` says that it found no slot. */
cs_ring_segment_shape cs_ring_shape_after(const cs_ring_plan *plan,
                                          const cs_ring_segment_shape *current,
                                          const cs_ring_needs *needs, bool is_full);
/* Numbers a new segment's slots, and adds some if need be, so that one of them is not in use. */
void cs_ring_shape_place(cs_ring_segment_shape *next, const bool is_in_use[CUSHARE_MAX_SLOTS]);
/* How many slots of this size an elastic ring may have to spare. At least 2. */
uint32_t cs_ring_cheap_slots(uint64_t stride);
/* The size that follows `size` when `wanted` is needed. */
uint64_t cs_ring_grown(uint64_t size, uint64_t wanted, uint64_t cap);

#endif
