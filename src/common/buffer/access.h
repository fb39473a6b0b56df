/* One handle's access to a buffer's versions. reading.c and writing.c share its state.
 *
 * Call these with the lock held and the CUDA context current. They may let go of the lock. */
#ifndef CS_ACCESS_H
#define CS_ACCESS_H

#include "buffer/view.h"
#include "runtime/streams.h"

/* Whoever makes it CHANGING owns the access until it stores another state. */
typedef enum cs_access_state { CS_UNACQUIRED, CS_CHANGING, CS_READING, CS_WRITING } cs_access_state;

/* A release that waits in the after-GPU queue. */
typedef struct cs_late_release {
    cs_after_gpu work;
    cs_view *view;
    uint32_t copy;
    bool has_claim;          /* a read's */
    const cs_import *target; /* a write's bytes go there, unless it is NULL */
    uint32_t *fence;         /* and then this word gets the value */
    uint32_t value;
} cs_late_release;

typedef struct cs_access {
    cs_versions *versions;
    cs_view *view;
    cs_access_state state;
    bool is_writer; /* the handle created the buffer, or took it over */
    bool may_write;
    bool is_closed;
    /* With several copies, an idle reader in the writer's own context keeps one too. So it is among
     * the membership's `readers`, with an id by which it can be evicted. */
    cs_list node;
    uint64_t id;
    bool is_evicted;
    bool has_claim;
    uint64_t placed;         /* the version that is being read, or that the write will make */
    uint64_t seen;           /* the last version acquired or made, plus one */
    uint64_t is_back_by;     /* a writer that timed out keeps its place until then */
    const cs_import *target; /* where a write through a COPIED view goes */
    cs_late_release *spare;  /* made at the acquire, so that a release cannot fail for want of it */
} cs_access;

/* The start of every look at the pages. */
static inline cushare_status cs_access_check(const cs_access *access) {
    if (access->is_evicted && !access->is_closed) {
        return cs_fail_evicted();
    }
    return access->is_closed ? cs_fail(CUSHARE_CLOSED, "the buffer's handle has been closed")
                             : cs_versions_check(access->versions);
}

/* == reading.c == */

cushare_status cs_read_begin(cs_access *access, uint64_t min_version, uint64_t deadline);
/* It ends the read whatever it returns. */
cushare_status cs_read_end(cs_access *access, const cs_release *release);
void cs_read_evict(cs_access *access);
/* For a waitable: whether there is a version that the handle has not had, or none will come. */
cs_progress cs_read_check_news(cs_access *access, cs_waiter *waiter);
/* A waiter for cs_view_show(), whose check is READY only if the access may not go on. */
cs_waiter cs_access_guard(cs_access *access);
/* Takes the spare, and runs it behind the stream with references on the view and the membership.
 * `run` takes the lock, and ends with cs_late_release_finish(), which lets go of it. */
void cs_late_release_queue(cs_access *access, const cs_late_release *release, void *stream);
void cs_late_release_finish(cs_late_release *release);

/* == writing.c == */

cushare_status cs_write_acquire(cs_access *access, bool keeps_contents, uint64_t min_version,
                                uint64_t deadline);
/* After a failure the write goes on. */
cushare_status cs_write_release(cs_access *access, void *stream);
/* It ends the write whatever it returns. */
cushare_status cs_write_give_up(cs_access *access, const cs_release *release);
/* For a waitable: whether a write would not wait. */
cs_progress cs_write_check_room(cs_access *access, cs_waiter *waiter);
/* Makes one more copy. */
cushare_status cs_write_add_copy(cs_range *range);
uint32_t cs_range_count_copies(const cs_range *range);

#endif
