/* How many slots a ring has, and how large. */
#ifndef CS_SIZING_H
#define CS_SIZING_H

#include "memory/offer.h"

/* What the owner asked for. */
typedef struct cs_ring_plan {
    cs_policy policy;
    uint32_t slots; /* 0: by the memory budget */
    uint64_t stride;
    uint64_t max_stride;
    uint64_t description_stride;
    void *alias; /* the caller's memory, in place of an allocation */
} cs_ring_plan;

/* The segment that follows `current`, which is NULL at first, for frames of `bytes` and readers
 * that have reserved `reserved` slots. */
cs_segment_shape cs_ring_next_shape(const cs_ring_plan *plan, bool is_on_device,
                                    const cs_segment_shape *current, uint64_t bytes,
                                    uint32_t reserved);

#endif
