/* Memory that stays mapped after its frame or buffer has gone, for bindings whose arrays can
 * outlive both. */
#include "buffer/buffer.h"
#include "channel/writer.h"

#include <stdlib.h>

struct cushare_mapping {
    cushare_context *context;
    cs_region *region;   /* a frame's */
    cs_holding *holding; /* a buffer's */
};

static cushare_status create(cushare_context *context, cushare_mapping **mapping) {
    *mapping = calloc(1, sizeof **mapping);
    if (!*mapping) {
        return cs_fail_memory();
    }
    cs_context_add_user(context);
    (*mapping)->context = context;
    return CUSHARE_OK;
}

cushare_status cushare_frame_keep_mapped(cushare_frame *frame, cushare_mapping **mapping) {
    if (!mapping) {
        return cs_fail_null("mapping");
    }
    *mapping = NULL;
    CS_TRY(cs_frame_check(frame));
    if (frame->subscriber) {
        return cs_fail(CUSHARE_INVALID_STATE, "this frame was received; release it later instead");
    }
    cushare_writer *writer = cs_writer_of(frame);
    CS_TRY(create(writer->end.context, mapping));
    cs_monitor_lock(writer->end.monitor);
    (*mapping)->region =
        cs_region_ref(writer->publisher->slots[frame->loan.entry.slot].generation->data);
    cs_monitor_unlock(writer->end.monitor);
    return CUSHARE_OK;
}

cushare_status cushare_buffer_keep_mapped(cushare_buffer *buffer, cushare_mapping **mapping) {
    if (!mapping) {
        return cs_fail_null("mapping");
    }
    *mapping = NULL;
    CS_TRY(cs_context_check(buffer ? buffer->context : NULL));
    CS_TRY(create(buffer->context, mapping));
    (*mapping)->holding = cs_holding_ref(buffer->holding);
    return CUSHARE_OK;
}

void cushare_mapping_close(cushare_mapping *mapping) {
    if (!mapping || cs_context_is_inherited(mapping->context)) {
        return;
    }
    cs_region_unref(&mapping->region);
    if (mapping->holding) {
        cs_holding_unref(mapping->holding);
    }
    cs_context_remove_user(mapping->context);
    free(mapping);
}
