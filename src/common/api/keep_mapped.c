/* Memory that stays mapped after its frame or buffer has gone, for bindings whose arrays can
 * outlive both. Each of these is a user of its context. */
#include "api/buffer.h"
#include "api/frame.h"

#include <stdlib.h>

struct cushare_mapping {
    cushare_context *context;
    cs_region *region;         /* a frame's */
    cs_allocation *allocation; /* a buffer's */
    cs_hold *hold;             /* a range's */
    cs_holder *holder;         /* that of a buffer with several copies */
};

static void drop_memory(cushare_mapping *mapping) {
    cs_region_unref(&mapping->region);
    if (mapping->hold) {
        cs_hold_close(mapping->hold, CUSHARE_STREAM_UNKNOWN);
    }
    if (mapping->holder) {
        cs_holder_unref(mapping->holder);
    }
    if (mapping->allocation) {
        cs_allocation_unref(mapping->allocation);
    }
}

static cushare_status create(cushare_mapping kept, cushare_mapping **mapping) {
    *mapping = malloc(sizeof **mapping);
    if (!*mapping) {
        drop_memory(&kept);
        return cs_fail_memory();
    }
    cs_context_add_user(kept.context);
    **mapping = kept;
    return CUSHARE_OK;
}

cushare_status cushare_frame_keep_mapped(cushare_frame *frame, cushare_mapping **mapping) {
    if (!mapping) {
        return cs_fail_null("mapping");
    }
    *mapping = NULL;
    cushare_mapping kept = {0};
    CS_TRY(cs_frame_ref_region(frame, &kept.context, &kept.region));
    return create(kept, mapping);
}

cushare_status cushare_buffer_keep_mapped(cushare_buffer *buffer, cushare_mapping **mapping) {
    if (!mapping) {
        return cs_fail_null("mapping");
    }
    *mapping = NULL;
    CS_TRY(cs_context_check(buffer ? buffer->context : NULL));
    cushare_mapping kept = {buffer->context};
    if (buffer->hold) {
        cs_range *range = cs_hold_range(buffer->hold);
        range->kind->ref(range);
        CS_TRY(cs_hold_create(range, &kept.hold));
    } else if (buffer->holder) {
        kept.holder = cs_holder_ref(buffer->holder);
    } else {
        kept.allocation = cs_allocation_ref(buffer->allocation);
    }
    return create(kept, mapping);
}

void cushare_mapping_close(cushare_mapping *mapping) {
    if (!mapping || cs_context_is_inherited(mapping->context)) {
        return;
    }
    drop_memory(mapping);
    cs_context_remove_user(mapping->context);
    free(mapping);
}
