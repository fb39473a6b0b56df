/* Memory that stays mapped after its frame or buffer has gone, for bindings whose arrays can
 * outlive both. Each of these is a user of its context. */
#include "pattern/frame.h"

#include <stdlib.h>

struct cushare_mapping {
    cushare_context *context;
    cs_region *region; /* a frame's */
};

static void drop_memory(cushare_mapping *mapping) {
    cs_region_unref(&mapping->region);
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

void cushare_mapping_close(cushare_mapping *mapping) {
    if (!mapping || cs_context_is_inherited(mapping->context)) {
        return;
    }
    drop_memory(mapping);
    cs_context_remove_user(mapping->context);
    free(mapping);
}
