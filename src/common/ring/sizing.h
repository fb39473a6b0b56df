/* How many slots a ring has, and how large. */
#ifndef CS_SIZING_H
#define CS_SIZING_H

#include "memory/offer.h"

/* What the owner asked for. */
typedef struct cs_ring_plan {
    cs_policy policy;
    uint32_t slots; /* 0: by the memory budget */
    uint32_t max_slots;
    cs_pattern pattern;
    bool skips_imports;   /* it publishes without waiting for readers to import a new segment */
    bool mirrors_backlog; /* a reader that begins to stage may be owed more than the newest frame */
    uint64_t trim_after;  /* 0: never */
    uint64_t stride;
    uint64_t max_stride;
    uint64_t description_stride;
} cs_ring_plan;

/* What frames and readers have turned out to need. */
typedef struct cs_ring_needs {
    uint64_t stride;
    uint64_t description_stride;
    uint32_t slots;
} cs_ring_needs;

/* A segment that meets the plan and the needs. Its id is left 0. */
cs_ring_segment_shape cs_ring_shape(const cs_ring_plan *plan, bool is_on_device,
                                    const cs_ring_needs *needs);
/* The size that follows `size` when `wanted` is needed. */
uint64_t cs_ring_grown(uint64_t size, uint64_t wanted, uint64_t cap);

#endif
