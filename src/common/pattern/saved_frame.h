/* A frame that waits on the heap until a ring takes it. Call these with the CUDA context current.
 */
#ifndef CS_SAVED_FRAME_H
#define CS_SAVED_FRAME_H

#include "pattern/writer.h"

/* One block, for free(). */
typedef struct cs_saved_frame {
    cs_list node;
    cs_entry entry;
    char contents[]; /* the packed description, and then the data */
} cs_saved_frame;

/* Copies `data` once the work on `stream` is done. The caller fills in the description. */
cushare_status cs_saved_frame_create(cushare_context *context, const cs_entry *entry,
                                     const void *data, void *stream, cs_saved_frame **saved);
/* Without the writer's lock. CUSHARE_TIMEOUT if the ring has no slot now. */
cushare_status cs_saved_frame_send(const cs_saved_frame *saved, cushare_writer *writer);

static inline uint64_t cs_saved_frame_bytes(const cs_entry *entry) {
    return sizeof(cs_saved_frame) + entry->description_bytes + entry->bytes;
}

#endif
