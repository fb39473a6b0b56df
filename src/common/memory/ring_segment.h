/* A ring's segment: one allocation for its slots, and one for their descriptions. A reader imports
 * it once, and only its mirror is added after it is made. */
#ifndef CS_RING_SEGMENT_H
#define CS_RING_SEGMENT_H

#include "memory/region.h"

typedef struct cs_ring_segment {
    cs_ring_segment_shape shape;
    cs_region *data;
    cs_region *descriptions;
    cs_reasons reasons; /* why it is not of a better kind */
    cs_region *mirror;  /* the host copy for `staged` readers; NULL until one asks */
    char why_unpinned[CS_REASON_BYTES]; /* empty if the mirror is pinned */
} cs_ring_segment;

/* The best transport that it offers. */
static inline cushare_transport cs_ring_segment_transport(const cs_ring_segment *segment,
                                                          const cushare_context *context) {
    return cs_context_on_device(context) ? cs_region_kind(segment->data)->transport
                                         : CUSHARE_TRANSPORT_HOST;
}

static inline char *cs_ring_segment_slot(const cs_ring_segment *segment, uint32_t slot) {
    return cs_region_data(segment->data) + cs_shape_offset(&segment->shape, slot);
}

static inline char *cs_ring_segment_description(const cs_ring_segment *segment, uint32_t slot) {
    return cs_region_host(segment->descriptions) +
           cs_shape_description_offset(&segment->shape, slot);
}

#endif
