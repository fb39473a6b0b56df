/* Memory handles and segments, as they travel in messages. */
#ifndef CS_OFFER_H
#define CS_OFFER_H

#include "memory/kind.h"

void cs_memory_handle_init(cs_memory_handle *memory);
void cs_memory_handle_free(cs_memory_handle *memory);
void cs_memory_handle_move(cs_memory_handle *to, cs_memory_handle *from);
/* Keys start with `prefix`. An absent one reads as having no kind. */
void cs_memory_handle_put(cs_message *message, const char *prefix, const cs_memory_handle *memory);
void cs_memory_handle_take(cs_message *message, const char *prefix, cs_memory_handle *memory);
/* Whether it has room for the bytes. */
bool cs_memory_handle_holds(const cs_memory_handle *memory, uint64_t bytes);

static inline bool cs_memory_handle_has_tail(const cs_memory_handle *memory) {
    return memory->tail != memory->size;
}

/* How a segment is cut into slots. */
typedef struct cs_segment_shape {
    uint32_t id;
    uint32_t slots;
    uint64_t stride;
    uint64_t description_stride;
} cs_segment_shape;

static inline uint64_t cs_shape_bytes(const cs_segment_shape *shape) {
    return shape->slots * shape->stride;
}

static inline uint64_t cs_shape_offset(const cs_segment_shape *shape, uint32_t slot) {
    return slot * shape->stride;
}

/* "offer": one segment. A received offer owns its handles. */
typedef struct cs_offer {
    cs_segment_shape shape;
    cs_memory_handle data;
    cs_memory_handle witness; /* is verified in place of an alias */
    cs_memory_handle descriptions;
    cs_memory_handle mirror;
    bool mirror_is_snapshot; /* a holder's whole copy of an orphaned buffer, unknown to the page */
    cs_reasons reasons;
} cs_offer;

void cs_offer_init(cs_offer *offer);
void cs_offer_put(cs_message *message, const cs_offer *offer);
void cs_offer_take(cs_message *message, cs_offer *offer);
void cs_offer_free(cs_offer *offer);

#endif
