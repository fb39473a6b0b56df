#include "memory/ring_segment.h"
#include "memory/choice.h"

#include <inttypes.h>

cushare_status cs_ring_segment_allocate(cs_ring_segment *segment, cushare_context *context,
                                        const cs_policy *policy) {
    const cs_ring_segment_shape *shape = &segment->shape;
    uint64_t bytes = cs_shape_bytes(shape);
    if (bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "%u slots of %" PRIu64
                       " bytes are over the limit of 1 TiB; use fewer or smaller",
                       (unsigned)shape->slots, shape->stride);
    }
    CS_TRY(cs_choose_region(context, policy, bytes, &segment->data, &segment->reasons));
    return cs_region_create(context, &cs_host_memory, shape->slots * shape->description_stride,
                            CS_MEMORY_SPARSE, &segment->descriptions);
}

void cs_ring_segment_free(cs_ring_segment *segment) {
    cs_region_unref(&segment->data);
    cs_region_unref(&segment->descriptions);
}

void cs_ring_segment_offer(const cs_ring_segment *segment, cs_offer *offer) {
    cs_offer_init(offer);
    offer->shape = segment->shape;
    offer->data = *cs_region_handle(segment->data);
    offer->descriptions = *cs_region_handle(segment->descriptions);
    offer->reasons = segment->reasons;
}

void cs_ring_segment_best_choice(const cs_ring_segment *segment, const cushare_context *context,
                                 cs_choice *choice) {
    *choice = (cs_choice){segment->shape.id, cs_region_kind(segment->data)->transport, false,
                          segment->reasons};
    if (!cs_context_on_device(context)) {
        choice->transport = CUSHARE_TRANSPORT_HOST;
        cs_reasons_add(&choice->reasons, cs_transports_better_than(choice->transport),
                       "the owner is on the host");
    }
}
