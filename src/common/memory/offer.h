/* Memory handles and segments, as they travel in messages. */
#ifndef CS_OFFER_H
#define CS_OFFER_H

#include "memory/kind.h"

void cs_memory_handle_init(cs_memory_handle *memory);
void cs_memory_handle_free(cs_memory_handle *memory);
void cs_memory_handle_move(cs_memory_handle *to, cs_memory_handle *from);
/* `member` is a cs_memory_handle, whose keys start with `prefix`. An absent one reads as having no
 * kind. */
void cs_memory_handle_put(cs_message *message, const char *prefix, const void *member);
void cs_memory_handle_take(cs_message *message, const char *prefix, void *member);
/* Whether it has room for the bytes. */
bool cs_memory_handle_holds(const cs_memory_handle *memory, uint64_t bytes);

static inline bool cs_memory_handle_has_tail(const cs_memory_handle *memory) {
    return memory->tail != memory->size;
}

/* How a segment is cut into slots. */
typedef struct cs_ring_segment_shape {
    uint32_t id;
    uint32_t slots;
    uint64_t stride;
    uint64_t description_stride;
    uint32_t first_slot; /* the number that the ring has for the first of them */
} cs_ring_segment_shape;

static inline bool cs_shape_has_slot(const cs_ring_segment_shape *shape, uint32_t slot) {
    return slot - shape->first_slot < shape->slots;
}

static inline uint64_t cs_shape_bytes(const cs_ring_segment_shape *shape) {
    return shape->slots * shape->stride;
}

static inline uint64_t cs_shape_offset(const cs_ring_segment_shape *shape, uint32_t slot) {
    return (slot - shape->first_slot) * shape->stride;
}

static inline uint64_t cs_shape_description_offset(const cs_ring_segment_shape *shape,
                                                   uint32_t slot) {
    return (slot - shape->first_slot) * shape->description_stride;
}

/* One segment, as its owner offers it. A received offer owns its handles. */
typedef struct cs_offer {
    cs_ring_segment_shape shape;
    cs_memory_handle data;
    cs_memory_handle descriptions;
    /* Only a reader that stages already gets these two. Others ask for a cs_mirror_offer. */
    cs_memory_handle mirror;
    const char *why_unpinned; /* lasts as long as the message */
    cs_reasons reasons;
} cs_offer;

/* The host memory through which a segment is staged. */
typedef struct cs_mirror_offer {
    uint32_t segment;
    cs_memory_handle memory;
    const char *why_unpinned; /* empty if it is pinned */
} cs_mirror_offer;

extern const cs_message_type cs_offer_message, cs_mirror_message;

/* Unpacks an offer, and checks that its memory holds its slots. Close its handles also after a
 * failure. */
cushare_status cs_offer_unpack(cs_message *message, cs_offer *offer);
void cs_offer_close_handles(cs_offer *offer);

#endif
