/* Memory that stays mapped after its frame or buffer has gone, for bindings whose arrays can
 * outlive both. */
#include "api/buffer.h"
#include "pattern/frame.h"

#include <stdlib.h>

struct cushare_mapping {
    cushare_context *context; /* a frame's mapping is a user of it */
    cs_region *region;
    cushare_buffer *buffer;
};

cushare_status cushare_frame_keep_mapped(cushare_frame *frame, cushare_mapping **mapping) {
    CS_CLEAR_RESULT(mapping);
    CS_TRY(cs_frame_check_on_loan(frame));
    *mapping = malloc(sizeof **mapping);
    if (!*mapping) {
        return cs_fail_memory();
    }
    **mapping = (cushare_mapping){frame->endpoint->context, cs_region_ref(cs_frame_region(frame))};
    cs_context_add_user(frame->endpoint->context);
    return CUSHARE_OK;
}

cushare_status cushare_buffer_keep_mapped(cushare_buffer *buffer, cushare_mapping **mapping) {
    CS_CLEAR_RESULT(mapping);
    CS_TRY(cs_context_check(buffer ? buffer->context : NULL));
    cushare_mapping *made = calloc(1, sizeof *made);
    cs_sharing_lock(buffer->sharing);
    cushare_status status = made ? cs_buffer_keep_mapped(buffer, &made->buffer) : cs_fail_memory();
    cs_sharing_unlock(buffer->sharing);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    *mapping = made;
    return CUSHARE_OK;
}

void cushare_mapping_close(cushare_mapping *mapping) {
    if (mapping && mapping->buffer) {
        cushare_buffer_close(mapping->buffer);
    } else if (mapping && !cs_context_is_inherited(mapping->context)) {
        cs_region_unref(&mapping->region);
        cs_context_remove_user(mapping->context);
    }
    free(mapping);
}
