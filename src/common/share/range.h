/* A range is a buffer's memory as one context knows it: bytes of a segment, their description, and
 * for a buffer with versions its other parts. A context has one record of each range, which all its
 * handles, tickets and names share. Call these with the lock held. */
#ifndef CS_RANGE_H
#define CS_RANGE_H

#include "share/import.h"
#include "wire/description.h"

struct cs_range {
    cs_held held;
    cs_range_info info;
    cs_description description;
    cs_segment *segment;
    cs_segment **parts;         /* by number, or NULL if it has only the first */
    cushare_status home_status; /* CUSHARE_OK until its creator is known to have let it go */
    uint32_t users;             /* handles, mappings and ordinary tickets */
    uint32_t listed_in;         /* the last listing of a keeper that counted it */
    bool is_shared;             /* it has had a name or a ticket */
    bool is_moving_home;
    bool is_passed_on;  /* its source knows that a keeper depends on this context */
    bool may_be_in_use; /* by somebody who is no longer counted */
    /* For its pool, once the last reference has gone. */
    void (*give_back)(void *block, bool may_be_in_use);
    void *block;
    char *keeper; /* the one that its creator named for it, or NULL */
    /* The layer above owns these. */
    struct cs_versions *versions;
    struct cs_home *home;
    cs_job unmapped_job;
};

static inline bool cs_range_has(const cs_range *range, uint32_t flag) {
    return (range->info.flags & flag) != 0;
}

/* Whether it is what the manual calls a range: a pool's, or from cushare_buffer_export_range(). */
static inline bool cs_range_is_one_of_many(const cs_range *range) {
    return cs_range_has(range, CS_RANGE_POOLED | CS_RANGE_IN_PLACE) &&
           !cs_range_has(range, CS_RANGE_EXPORTED);
}

static inline cs_sharing *cs_range_sharing(const cs_range *range) {
    return range->held.sharing;
}

static inline cs_segment *cs_range_part(const cs_range *range, uint32_t number) {
    return number == 0 ? range->segment : range->parts ? range->parts[number] : NULL;
}

static inline cs_range *cs_range_ref(cs_range *range) {
    range->held.references++;
    return range;
}

static inline void cs_range_unref(cs_range *range) {
    cs_held_unref(&range->held);
}

/* A creator that has let a range go, and then got it from a holder, is not its home again. */
static inline bool cs_range_is_home(const cs_range *range) {
    return range->home || (range->info.home == range->held.sharing->id && !range->held.source);
}

/* Makes a range of this context's, and takes over the reference on the segment, also when it fails.
 * `info` has its offset, bytes, flags and max_copies. It needs the CUDA context to be current, and
 * may let go of the lock meanwhile. */
cushare_status cs_range_create(cs_segment *segment, const cs_range_info *info,
                               const cushare_description *description, cs_range **range);
/* Gives no reference. NULL if this context has no such range. */
cs_range *cs_range_find(const cs_sharing *sharing, uint64_t id);

/* The id and the offset that the application is told. */
uint64_t cs_range_public_id(const cs_range *range);
uint64_t cs_range_public_offset(const cs_range *range);
/* CUSHARE_OK, or what has become of its creator or of the link to that. It sets no message. */
cushare_status cs_range_home_status(const cs_range *range);
/* Records that, and tells the holders. */
void cs_range_set_home_status(cs_range *range, cushare_status status);
/* Fails unless another process could open it once this one has gone. */
cushare_status cs_range_check_can_be_durable(const cs_range *range);
/* Other contexts that hold it here. */
uint32_t cs_range_count_holders(const cs_range *range);
/* For importing any of its parts. */
cs_import_options cs_range_import_options(const cs_range *range, uint32_t part,
                                          const cs_policy *policy, cs_protection protection,
                                          uint64_t deadline);

/* Gives it one more part, unless it has that, and sends it to the holders. */
cushare_status cs_range_attach(cs_range *range, uint32_t number, cs_segment *segment);
/* The same for a part that this context has made, through the buffer's home if that is elsewhere.
 * It takes over the reference, also when it fails, and may let go of the lock meanwhile. */
cushare_status cs_range_add_part(cs_range *range, uint32_t number, cs_segment *segment);

/* What cs_range_details points into. */
typedef struct cs_range_storage {
    cs_part parts[CS_PART_COUNT];
    unsigned char description[CS_LONGEST_INLINE_DESCRIPTION];
} cs_range_storage;

/* Gives the remote a hold, and describes the range for it. */
cushare_status cs_range_lend(cs_range *range, cs_remote *remote, bool is_keeper,
                             cs_range_storage *storage, cs_range_details *details);
/* Finds or makes the record of a range that the remote has lent, and gives a reference. Missing
 * segments are fetched until the deadline, or with 0 are CUSHARE_NOT_FOUND. Whatever the status,
 * the hold has been counted or given back; it stays if the range is new, or `moves` to the remote.
 */
cushare_status cs_range_receive(cs_remote *remote, const cs_range_details *details, bool moves,
                                uint64_t deadline, cs_range **range);

#endif
