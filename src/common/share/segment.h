/* A segment is one allocation that ranges lie in: this context's own, or another's, of which it has
 * the OS handle. Call these with the lock held. */
#ifndef CS_SEGMENT_H
#define CS_SEGMENT_H

#include "memory/mapping.h"
#include "share/holds.h"

/* One way in which this context reaches a segment. It lasts as long as the segment. */
typedef struct cs_import {
    cs_list node;
    cs_region *region;
    char *data;
    cs_choice choice;
    cs_protection protection;
    bool is_own; /* it is the allocation itself */
} cs_import;

/* One of the allocations that lie end to end in a segment of the caller's own memory. */
typedef struct cs_piece {
    uint64_t offset;
    uint64_t allocation_id;
} cs_piece;

/* The part that other files use. */
struct cs_segment {
    cs_held held;
    cs_segment_info info;
    cs_memory_handle memory; /* it has no kind if the memory is the caller's own */
    cs_reasons reasons;      /* why the owner offers no better transport */
    cs_segment *witness;
    cs_region *region; /* if this context allocated it */
    cs_list imports;
    bool is_importing;
    bool is_never_kept; /* when unused, even if `info.is_cached` */
    /* In the owner of the caller's own memory. The caller can replace any piece at the same
     * address, so the segment is the same memory only while every id is. */
    cs_piece *pieces;
    size_t piece_count;
};

static inline bool cs_segment_is_own(const cs_segment *segment) {
    return segment->region || segment->pieces;
}

static inline const cs_memory_kind *cs_segment_kind(const cs_segment *segment) {
    return segment->memory.kind ? segment->memory.kind : segment->witness->memory.kind;
}

/* Whether an importer's mapping would go with this context's. */
static inline bool cs_segment_needs_owner(const cs_segment *segment) {
    return segment->region && !segment->memory.kind->outlives_owner;
}

/* The way in which the owner reaches the allocation directly, or NULL. */
static inline const cs_import *cs_segment_own_import(const cs_segment *segment) {
    const cs_import *first = CS_CONTAINER(segment->imports.next, cs_import, node);
    return !cs_list_is_empty(&segment->imports) && first->is_own ? first : NULL;
}

cushare_status cs_segments_create(cs_sharing *sharing);
void cs_segments_stop(cs_sharing *sharing);
void cs_segments_destroy(cs_sharing *sharing);

/* These give a reference, need the CUDA context to be current, and let go of the lock meanwhile. */

/* Allocates the best kind of memory that the policy allows. `known` has reasons against some. */
cushare_status cs_segment_allocate(cs_sharing *sharing, const cs_policy *policy,
                                   const cs_reasons *known, uint64_t bytes, bool is_pooled,
                                   cs_segment **segment);
/* Allocates another part for the range that `first` belongs to. `flags` are for the region. */
cushare_status cs_segment_allocate_part(const cs_segment *first, const cs_memory_kind *kind,
                                        uint64_t bytes, unsigned flags, cs_segment **segment);
/* Makes a segment of the caller's own memory. It takes over the pieces, also when it fails. */
cushare_status cs_segment_wrap(cs_sharing *sharing, const cs_policy *policy,
                               const cs_memory_kind *kind, const cs_reasons *reasons, char *base,
                               uint64_t bytes, cs_piece *pieces, size_t piece_count,
                               cs_segment **segment);

/* Gives a reference, or NULL. */
cs_segment *cs_segment_find(const cs_sharing *sharing, uint64_t id);
/* The same for one of this context's pools or of the caller's memory that `matches`. */
cs_segment *cs_segment_find_own(cs_sharing *sharing,
                                bool (*matches)(const cs_segment *, const void *),
                                const void *argument);
/* The same, asking the remote for it if need be. */
cushare_status cs_segment_fetch(cs_remote *remote, uint64_t id, uint64_t deadline,
                                cs_segment **segment);
/* Takes NULL. */
void cs_segment_unref(cs_segment *segment);

/* "segment". A `range` that is not 0 gets it as a part. Receiving gives a reference. */
void cs_segment_pack(cs_message *message, const cs_segment *segment, uint64_t range, uint32_t part);
cushare_status cs_segment_receive(cs_sharing *sharing, cs_message *message,
                                  cs_segment_message *fields, cs_segment **segment);
/* After receiving a segment and its witness, if it has one. */
cushare_status cs_segment_link_witness(cs_segment *segment);
/* Drops a reference on a segment that was received ahead of its range. */
void cs_segment_keep_a_while(cs_segment *segment);
/* Takes the memory in a "segment" or a "piece". Free it also after a failure. */
cushare_status cs_segment_take_memory(cs_message *message, cs_memory_handle *memory);

/* An import can take long, and the unused ones must not go stale meanwhile: each would then have to
 * be imported again in turn, for ever. */
void cs_segment_begin_import(cs_segment *segment);
void cs_segment_end_import(cs_segment *segment, uint64_t began);

#endif
