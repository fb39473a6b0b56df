/* A context's membership of a buffer with versions, which all its handles on that buffer share.
 * Call these with the lock held. */
#ifndef CS_VERSIONS_H
#define CS_VERSIONS_H

#include "buffer/home.h"
#include "runtime/fences.h"

typedef struct cs_versions cs_versions;

/* The part that other files use. */
struct cs_versions {
    cs_range *range;
    cs_sharing *sharing;
    cs_pages pages;
    bool is_writer; /* it created the buffer or took it over, and so it makes the mirrors */
    char name[CUSHARE_MAX_NAME_BYTES + 1]; /* the last that it was shared or opened by, for logs */
    bool has_logged_stall;
    cs_turns turns;
    cs_list views;
    cs_list readers; /* of cs_access */
    uint32_t readers_made;
    const struct cs_view *written_view; /* the one that its last write went through */
    cs_fences *read_fences;
    cs_fences *write_fences;
    uint32_t fences_being_submitted; /* a bit for each of the own page's */
    uint32_t queued;                 /* releases in the after-GPU queue */
    bool is_draining;                /* a handle has closed before its GPU work was done */
    uint64_t polling_since;          /* 0 unless the upkeep is waiting for the GPU */
    cs_job upkeep_job;
};

/* Makes the membership with that number, which the range owns. A member of 0 reads a buffer whose
 * home has gone. After a failure the home has been told. */
cushare_status cs_versions_create(cs_range *range, uint32_t member, bool is_writer,
                                  void (*upkeep)(cs_job *job));
/* Tells the home that a number is not in use. */
void cs_versions_leave(cs_range *range, uint32_t member);
/* A reference is one on the range too. */
cs_versions *cs_versions_ref(cs_versions *versions);
void cs_versions_unref(cs_versions *versions);
/* When the range ends. */
void cs_versions_destroy(cs_versions *versions);
/* Before the range moves to a new link to its home. A member counts only on the link that it joined
 * over, so it keeps the holds there: its page is not to be given out while it may still write it.
 */
void cs_versions_keep_old_link(cs_versions *versions);
void cs_versions_set_name(cs_versions *versions, const char *name);
/* Its writer's handle has closed. */
void cs_versions_resign(cs_versions *versions);

/* Makes the fences for reading or writing, unless they are there or not needed. It needs the CUDA
 * context to be current, and may let go of the lock meanwhile. */
cushare_status cs_versions_make_fences(cs_versions *versions, bool is_for_writing);
/* Whether all its own GPU work is done, or never will be. */
bool cs_versions_has_landed(const cs_versions *versions);

static inline cushare_status cs_fail_evicted(void) {
    return cs_fail(CUSHARE_EVICTED, "the writer has evicted this holder; open the buffer again");
}

/* Call this first in every look at the pages. It fails if the member may not go on. */
cushare_status cs_versions_check(cs_versions *versions);
/* CUSHARE_OK while more versions can come. Take it before looking for one. */
cushare_status cs_versions_writer_status(const cs_versions *versions);
/* Whether somebody is there to make a mirror. */
bool cs_versions_has_writer(const cs_versions *versions);
/* From now on its calls fail with the thread's message, and others stop waiting for its fences. */
void cs_versions_fail(cs_versions *versions, cushare_status status);

/* Protects a version for one more of this context's readers. */
bool cs_versions_claim(cs_versions *versions, uint64_t placed);
void cs_versions_unclaim(cs_versions *versions, uint32_t copy);
bool cs_versions_is_claimed(const cs_versions *versions, uint32_t copy);

/* After changing a page: wakes this context's waits, and the members that have asked for it. */
void cs_versions_ring(cs_versions *versions, uint32_t ring);
/* A bell has rung for this member. */
void cs_versions_wake(cs_versions *versions, cs_bell bell);
/* For a check: asks for the bell if the wait is about to sleep. */
void cs_versions_arm(const cs_versions *versions, const cs_waiter *waiter, cs_bell bell);
/* Has the member at a page look at its CUDA context, at most ten times a second. */
void cs_versions_ping(cs_versions *versions, uint32_t page);
/* Whether that member has left a ping unanswered for a while, as a stopped one does. */
bool cs_versions_is_silent(const cs_versions *versions, uint32_t page);
/* The job holds a reference while it is posted. */
void cs_versions_post_upkeep(cs_versions *versions, uint64_t due);
/* From the job itself. Returns whether it has been posted to a worker that it was not on. */
bool cs_versions_move_upkeep(cs_versions *versions, cs_worker *worker);

#endif
