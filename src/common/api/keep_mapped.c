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

static cushare_status create(cushare_mapping **mapping) {
    if (!mapping) {
        return cs_fail_null("mapping");
    }
    *mapping = calloc(1, sizeof **mapping);
    return *mapping ? CUSHARE_OK : cs_fail_memory();
}

static cushare_status keep_if_made(cushare_status status, cushare_mapping **mapping) {
    if (status != CUSHARE_OK) {
        free(*mapping);
        *mapping = NULL;
    }
    return status;
}

cushare_status cushare_frame_keep_mapped(cushare_frame *frame, cushare_mapping **mapping) {
    CS_TRY(create(mapping));
    CS_TRY(keep_if_made(cs_frame_ref_region(frame, &(*mapping)->context, &(*mapping)->region),
                        mapping));
    cs_context_add_user((*mapping)->context);
    return CUSHARE_OK;
}

cushare_status cushare_buffer_keep_mapped(cushare_buffer *buffer, cushare_mapping **mapping) {
    CS_TRY(create(mapping));
    CS_TRY(keep_if_made(cs_context_check(buffer ? buffer->context : NULL), mapping));
    cs_sharing_lock(buffer->sharing);
    cushare_status status = cs_buffer_keep_mapped(buffer, &(*mapping)->buffer);
    cs_sharing_unlock(buffer->sharing);
    return keep_if_made(status, mapping);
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
