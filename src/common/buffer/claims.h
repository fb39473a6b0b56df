/* The rules by which a buffer's members take turns with its copies. This file only reads and writes
 * the shared pages: no locks, no I/O, no waiting. A member calls it from one thread at a time.
 *
 * A reader claims a copy, fences, and checks that the copy is still offered. A writer marks a copy
 * as wanted, fences, and checks the claims. So at least one of them sees the other. */
#ifndef CS_CLAIMS_H
#define CS_CLAIMS_H

#include "ring/ring.h"
#include "wire/buffer_pages.h"

/* The pages, as one member sees them. */
typedef struct cs_pages {
    const cs_home_page *home;
    cs_writer_page *writer;
    cs_member_page *own;
    const char *member_pages;
    size_t stride;
    uint32_t member;   /* 0 if it came after the home had gone, and its page is private */
    bool is_home_gone; /* so the home's page no longer says who is alive */
} cs_pages;

static inline const cs_member_page *cs_member_page_at(const cs_pages *pages, uint32_t index) {
    return (const void *)(pages->member_pages + index * pages->stride);
}

static inline int64_t cs_member_pid_at(const cs_pages *pages, uint32_t index) {
    return (int64_t)cs_load64(&pages->home->pids[index]);
}

static inline uint32_t cs_member_id_at(const cs_pages *pages, uint32_t index) {
    return cs_load32(&pages->home->members[index]) >> CS_MEMBER_PAGE_BITS;
}

uint32_t cs_pages_count(const cs_pages *pages);
/* The page at an index, if its member has joined and has not been evicted; else NULL. */
const cs_member_page *cs_member_that_counts(const cs_pages *pages, uint32_t index);
/* Whether it is still a member, and its GPU work can still finish. */
bool cs_member_is_alive(const cs_pages *pages, uint32_t member);
/* Clears what an earlier member left in the own page, and makes it count. */
void cs_member_join(const cs_pages *pages);

/* == Reading. A version is given as CS_PLACED() == */

typedef enum cs_version_state {
    CS_VERSION_WHOLE,
    CS_VERSION_LANDING, /* its writer's GPU work is not done */
    CS_VERSION_WANTED,  /* a writer is waiting to write over it */
    CS_VERSION_WRITTEN_OVER,
    CS_VERSION_LOST /* a write over it was discarded or cut short, or its own was */
} cs_version_state;

cs_version_state cs_version_look(const cs_pages *pages, uint64_t placed);
/* The newest version, passing over one that a dead writer left unfinished in another copy. */
uint64_t cs_version_newest(const cs_pages *pages);
/* Whether the version before the newest is whole, in another copy. */
bool cs_version_find_previous(const cs_pages *pages, uint64_t newest, uint64_t *previous);
/* After a look at the newest version that gave nothing to read: whether that still stands. */
bool cs_version_is_still_newest(const cs_pages *pages, uint64_t placed, bool was_lost);
/* Whether the copy, or its mirror, has that version or is getting it. */
bool cs_version_is_in(const cs_pages *pages, uint64_t placed, bool is_mirror);
/* How many of its bytes are there. READY if all are, and IDLE if the rest will never come. */
cs_progress cs_version_arrival(const cs_pages *pages, uint64_t placed, bool is_mirror,
                               uint64_t bytes, uint64_t *arrived);
/* Whether nobody has written over it. */
bool cs_version_is_intact(const cs_pages *pages, uint64_t placed);

/* After a failure, wake the writer: it may have seen the claim. */
bool cs_copy_claim(const cs_pages *pages, uint64_t placed);
void cs_copy_unclaim(const cs_pages *pages, uint32_t copy);
/* Before dropping a claim: a fence that has been submitted for the next value protects the copy.
 * `copy_plus_one` is 0 if it protects none. */
void cs_copy_claim_fence(const cs_pages *pages, uint32_t fence, uint32_t copy_plus_one);
/* Whether a member is done with a copy. */
cs_progress cs_copy_left_by(const cs_member_page *member, uint32_t copy);
cs_progress cs_copy_left_by_all(const cs_pages *pages, uint32_t copy);

/* == Writing. All but the first are for the member that has the lock == */

bool cs_write_lock(const cs_pages *pages);
void cs_write_unlock(const cs_pages *pages);
/* Whether the last write's GPU work is done. What a dead writer left is put right. */
cs_progress cs_write_settle(const cs_pages *pages);
/* The same for any member, which changes nothing. */
cs_progress cs_write_is_settled(const cs_pages *pages);
void cs_write_want(const cs_pages *pages, uint32_t copy);
/* Offers the copy again, unless it was not offered before. */
void cs_write_unwant(const cs_pages *pages, uint32_t copy);
/* Once cs_copy_left_by_all() is READY after the want. */
void cs_write_begin(const cs_pages *pages, uint32_t copy);
void cs_write_discard(const cs_pages *pages, uint32_t copy);
/* `contents` are the copy's and the mirror's. */
void cs_write_publish(const cs_pages *pages, uint64_t placed, const cs_contents contents[2]);
/* For a member that has a claim on the version, and has filled its mirror. */
void cs_write_mirrored(const cs_pages *pages, uint64_t placed);

/* == Turns ==
 * With one copy, a reader that a write held off says which version it waits for, and the writer
 * lets it have that one. A reader that misses its turn has no more until it stirs. */

typedef struct cs_turns {
    uint64_t missed_awaited[CS_MOST_MEMBERS];
    uint32_t missed_armed[CS_MOST_MEMBERS];
} cs_turns;

bool cs_turn_is_awaited(const cs_pages *pages, const cs_turns *turns);
void cs_turns_end(const cs_pages *pages, cs_turns *turns);

/* == Bells ==
 * The sleeper arms, looks once more, and sleeps. The waker changes its page, fences, and rings if a
 * bell is due. */

void cs_member_arm(const cs_pages *pages, cs_bell bell);
bool cs_member_is_due(const cs_member_page *member, cs_bell bell, uint32_t *answered);

#endif
