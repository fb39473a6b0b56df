/* Memory as another API sees it, through the application's cushare_importer. */
#ifndef CS_FOREIGN_H
#define CS_FOREIGN_H

#include "memory/offer.h"
#include "runtime/context.h"

typedef struct cs_foreign cs_foreign;

static inline bool cs_context_has_importer(const cushare_context *context) {
    return context->settings.importer.import != NULL;
}

/* Imports the memory, which is at `host` or else on the GPU `uuid`. Retire it also after a
 * failure. */
cushare_status cs_foreign_import(cushare_context *context, const cs_memory_handle *memory,
                                 void *host, const cs_uuid *uuid, cs_foreign **foreign);
/* Takes NULL, and sets *foreign to that. */
void cs_foreign_retire(cs_foreign **foreign);
void *cs_foreign_object(const cs_foreign *foreign);

/* Each moves CS_CANARY_BYTES. */
cushare_status cs_foreign_read(const cs_foreign *foreign, uint64_t offset, void *bytes);
cushare_status cs_foreign_write(const cs_foreign *foreign, uint64_t offset, const void *bytes);

/* For the application's threads, so that two do not import one region. The library's own never take
 * it, since an importer may keep those waiting for the application. */
cushare_status cs_foreign_get_lock(cushare_context *context, uv_mutex_t **lock);

#endif
