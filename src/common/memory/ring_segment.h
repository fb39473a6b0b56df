/* A ring's segment: one allocation for its slots, and one for their descriptions. A reader imports
 * it once, and it never changes once it is made. */
#ifndef CS_RING_SEGMENT_H
#define CS_RING_SEGMENT_H

#include "memory/region.h"

typedef struct cs_ring_segment {
    cs_ring_segment_shape shape;
    cs_region *data;
    cs_region *descriptions;
    cs_reasons reasons; /* why it is not of a better kind */
} cs_ring_segment;

/* Fills a zeroed segment that has its shape. The CUDA context must be current. Free it also after a
 * failure. */
cushare_status cs_ring_segment_allocate(cs_ring_segment *segment, cushare_context *context,
                                        const cs_policy *policy);
void cs_ring_segment_free(cs_ring_segment *segment);

/* The offer borrows the segment's handles. */
void cs_ring_segment_offer(const cs_ring_segment *segment, cs_offer *offer);
/* The best transport that it offers. */
void cs_ring_segment_best_choice(const cs_ring_segment *segment, const cushare_context *context,
                                 cs_choice *choice);

static inline char *cs_ring_segment_slot(const cs_ring_segment *segment, uint32_t slot) {
    return cs_region_data(segment->data) + cs_shape_offset(&segment->shape, slot);
}

static inline char *cs_ring_segment_description(const cs_ring_segment *segment, uint32_t slot) {
    return cs_region_host(segment->descriptions) + slot * segment->shape.description_stride;
}

#endif
