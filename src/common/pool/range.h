/* A range is a part of a segment that is counted by itself: this context's own (lender.h), or one
 * that it has opened (borrower.h). A hold is one handle's use of it. Call these with no lock held.
 */
#ifndef CS_RANGE_H
#define CS_RANGE_H

#include "registry/shareable.h"
#include "runtime/context.h"
#include "wire/description.h"
#include "wire/messages.h"

/* So that it fits a message. */
#define CS_RANGE_DESCRIPTION_BYTES 4096

typedef struct cs_range cs_range;

typedef struct cs_range_kind {
    void (*ref)(cs_range *range);
    void (*unref)(cs_range *range);
    /* Adds what an opener needs if the owner has gone; may be NULL. */
    void (*put_fallback)(cs_range *range, cs_message *message);
    void (*describe)(cs_range *range, cushare_connection *connection);
} cs_range_kind;

/* The part that never changes. */
struct cs_range {
    const cs_range_kind *kind;
    cushare_context *context;
    const cs_owner_info *segment; /* its `id` is the segment's */
    uint64_t id;
    uint64_t offset;
    uint64_t bytes;
    char *data;       /* NULL if hold-only */
    bool needs_fence; /* this context's kernels could otherwise outlast the memory */
    cs_description description;
};

static inline bool cs_range_is_private(const cs_range *range) {
    return range->segment->policy.traits & CS_TRAIT_PRIVATE;
}

/* Its id and description, in a "grant" or a "range.held". */
void cs_range_put(cs_message *message, const cs_range *range);
cushare_status cs_range_take(cs_message *message, cs_range *range);

typedef struct cs_hold cs_hold;

/* Takes over the reference on the range, also when it fails. */
cushare_status cs_hold_create(cs_range *range, cs_hold **hold);
/* Lets go once the work now queued on `stream` is done; its tickets keep the range. Where the
 * stream is known, the CUDA context must be current. */
void cs_hold_close(cs_hold *hold, void *stream);
cs_range *cs_hold_range(const cs_hold *hold);
cs_shareable *cs_hold_shareable(cs_hold *hold);
uint32_t cs_hold_count_tickets(const cs_hold *hold);
/* The range behind a ticket, or NULL if it is for something else. */
cs_range *cs_range_of_shareable(cs_shareable *shareable);

#endif
