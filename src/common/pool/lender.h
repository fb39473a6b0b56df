/* A context's own ranges and their segments, and which peers hold and map them. Call these with the
 * monitor's lock held, unless a comment says otherwise. */
#ifndef CS_LENDER_H
#define CS_LENDER_H

#include "memory/segment.h"
#include "pool/range.h"
#include "runtime/wait.h"
#include "session/link.h"

typedef struct cs_lender cs_lender;

/* One of the allocations that lie end to end in a segment of the caller's own memory. */
typedef struct cs_piece {
    uint64_t offset;
    uint64_t allocation_id;
} cs_piece;

/* The part that never changes. */
typedef struct cs_lent_segment {
    cs_owner_info info;
    char *base;
    /* A pool's memory. For the caller's own, a witness of the same kind. */
    cs_segment memory;
    /* Only for the caller's own memory. The caller can replace any of them at the same address, so
     * the segment is the same memory only while every id is. */
    cs_piece *pieces;
    size_t piece_count;
} cs_lent_segment;

static inline bool cs_lent_segment_is_in_place(const cs_lent_segment *segment) {
    return segment->piece_count != 0;
}

/* For a draft that was not given to cs_lender_add_segment(). */
void cs_lent_segment_free(cs_lent_segment *draft);

/* Without the lock. */
cushare_status cs_lender_get(cushare_context *context, cs_lender **lender);
/* Its lock comes after the registry's. It is woken whenever a range is let go. */
cs_monitor *cs_lender_monitor(const cs_lender *lender);

/* Takes over the draft, also when it fails, and fills in `info` apart from its bytes and policy.
 * This and the next two give a reference. */
cushare_status cs_lender_add_segment(cs_lender *lender, cs_lent_segment *draft,
                                     cs_lent_segment **segment);
/* A segment that holds the bytes: a pool's, or one of just the allocations that hold them now; or
 * NULL. */
cs_lent_segment *cs_lender_find_memory(cs_lender *lender, const char *data, uint64_t bytes);
cs_lent_segment *cs_lender_find_segment(cs_lender *lender, uint64_t id);
void cs_lent_segment_unref(cs_lent_segment *segment);
/* With or without the lock: CUSHARE_NOT_FOUND if the caller has freed any of its allocations,
 * or the one that starts at the offset. */
cushare_status cs_lent_segment_check(const cs_lent_segment *segment);
cushare_status cs_lent_segment_check_piece(const cs_lent_segment *segment, uint64_t offset);

/* What becomes of a pool's range when its last reference has gone, with the lock held. */
typedef struct cs_range_return {
    void (*run)(void *pool, void *block);
    void *pool;
    void *block;
} cs_range_return;

/* On success it has taken over the description. `back` is NULL for the caller's own memory. */
cushare_status cs_lender_add_range(cs_lent_segment *segment, uint64_t offset, uint64_t bytes,
                                   cs_description *description, const cs_range_return *back,
                                   cs_range **range);
/* Gives a reference. */
cushare_status cs_lender_find_range(cs_lender *lender, uint64_t id, cs_range **range);
/* With or without the lock. NULL if the range is another context's. */
cs_lender *cs_lender_of(const cs_range *range);
/* Handles, tickets and peers' holds; and the peers alone. */
uint32_t cs_lender_count_references(const cs_range *range);
uint32_t cs_lender_count_holders(const cs_range *range);

/* A peer's holds belong to its link. */
cushare_status cs_lender_add_hold(cs_range *range, const cs_link *link);
void cs_lender_remove_hold(cs_lender *lender, uint64_t range, const cs_link *link);
void cs_lender_note_unmapped(cs_lender *lender, uint64_t segment, const cs_link *link);
void cs_lender_remove_peer(cs_lender *lender, const cs_link *link);

#endif
