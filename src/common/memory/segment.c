#include "memory/segment.h"
#include "memory/alias.h"
#include "memory/choice.h"

#include <inttypes.h>

cushare_status cs_segment_allocate(cs_segment *segment, cushare_context *context,
                                   const cs_policy *policy, void *alias) {
    const cs_segment_shape *shape = &segment->shape;
    uint64_t bytes = cs_shape_bytes(shape);
    if (bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "%u slots of %" PRIu64
                       " bytes are over the limit of 1 TiB; use fewer or smaller",
                       (unsigned)shape->slots, shape->stride);
    }
    (void)alias;
    CS_TRY(cs_choose_region(context, policy, bytes, &segment->data, &segment->reasons));
    if (shape->description_stride == 0) {
        return CUSHARE_OK;
    }
    return cs_region_create(context, &cs_host_memory, shape->slots * shape->description_stride,
                            CS_MEMORY_SPARSE, &segment->descriptions);
}

void cs_segment_free(cs_segment *segment) {
    cs_region_unref(&segment->data);
    cs_region_unref(&segment->witness);
    cs_region_unref(&segment->descriptions);
}

void cs_segment_offer(const cs_segment *segment, cs_offer *offer) {
    cs_offer_init(offer);
    offer->shape = segment->shape;
    offer->data = *cs_region_handle(segment->data);
    if (segment->witness) {
        offer->witness = *cs_region_handle(segment->witness);
    }
    if (segment->descriptions) {
        offer->descriptions = *cs_region_handle(segment->descriptions);
    }
    offer->reasons = segment->reasons;
}

void cs_segment_best_choice(const cs_segment *segment, const cushare_context *context,
                            cs_choice *choice) {
    *choice = (cs_choice){segment->shape.id, cs_region_kind(segment->data)->transport, false,
                          segment->reasons};
    if (!cs_context_on_device(context)) {
        choice->transport = CUSHARE_TRANSPORT_HOST;
        cs_reasons_add(&choice->reasons, cs_transports_better_than(choice->transport),
                       "the owner is on the host");
    }
}
