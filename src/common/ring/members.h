/* A ring's members: its readers and holders, as the owner knows them. With the monitor's lock held.
 */
#ifndef CS_MEMBERS_H
#define CS_MEMBERS_H

#include "memory/segment.h"
#include "ring/ring.h"

typedef enum cs_member_state {
    CS_MEMBER_ADMITTED, /* it has a place, and its reservation counts */
    CS_MEMBER_JOINING,  /* it is offered segments */
    CS_MEMBER_PASSIVE,  /* it holds memory, and takes no frames */
    CS_MEMBER_READING,
    CS_MEMBER_LEAVING, /* it takes no more, but its claims still count */
    CS_MEMBER_LEFT,    /* it gave up before it had any claim */
    CS_MEMBER_EVICTED
} cs_member_state;

/* How the ring reaches a member's session. None of these calls back. */
typedef struct cs_member_events {
    void (*offer)(void *session, const cs_segment *segment);
    void (*retire)(void *session, uint32_t segment);
    void (*ping)(void *session);
    void (*hang_up)(void *session);
} cs_member_events;

/* The part that never changes. */
typedef struct cs_member {
    const cs_member_events *events;
    void *session;
    const cs_reader_page *page;
    uint32_t index; /* below CUSHARE_MAX_READERS, and reused after it has gone */
    uint32_t max_held;
    bool is_lossless;
    bool is_passive;
    bool is_own;
} cs_member;

typedef struct cs_members cs_members;

/* The holders of a buffer reserve no slots, and are never lossless. */
cushare_status cs_members_create(cs_ring *ring, bool is_buffer, uint32_t max_slots,
                                 cs_members **members);
void cs_members_destroy(cs_members *members);

/* In the order of arrival. `after` is NULL for the first, and so is the result past the last. */
cs_member *cs_members_next(const cs_members *members, const cs_member *after);
/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is declared here */
#define CS_EACH_MEMBER(member, members)                                                            \
    for (cs_member *member = cs_members_next(members, NULL); member;                               \
         member = cs_members_next(members, member))
/* NOLINTEND(bugprone-macro-parentheses) */

/* May take the doorbell out of `attach`. */
cushare_status cs_members_admit(cs_members *members, cs_attach *attach,
                                const cs_member_events *events, void *session, cs_member **member);
/* Gives its id, which no other member has had. */
uint64_t cs_member_begin_joining(cs_member *member);
/* Gives the first frame that it is owed. */
uint64_t cs_member_finish_joining(cs_member *member);
/* It will take no more frames, and finish no import. */
void cs_member_depart(cs_member *member, bool died);
void cs_member_evict(cs_member *member);
void cs_member_remove(cs_member *member);

cs_member_state cs_member_get_state(const cs_member *member);
/* Whether it is offered segments, and answers. */
bool cs_member_is_active(const cs_member *member);
/* Whether its claims count. */
bool cs_member_is_in_ring(const cs_member *member);
/* Whether it still takes frames. This notices a reader that has closed. */
bool cs_member_is_reading(cs_member *member);
uint32_t cs_member_count_held(const cs_member *member);
/* For one in the ring: cs_ring_cursor() and cs_ring_left_by(). */
uint64_t cs_member_cursor(const cs_member *member);
bool cs_member_holds_slot(const cs_member *member, uint32_t slot);
/* Whether a lossless member has taken every frame, and has since come for another or closed. */
bool cs_member_has_caught_up(const cs_member *member);
cs_progress cs_member_has_left_slot(const cs_member *member, uint32_t slot);

cs_progress cs_member_has_finished(const cs_member *member, uint64_t number, uint32_t slot);
/* For a ring with one lossless reader: its cursor, also after it has gone. */
uint64_t cs_members_only_cursor(const cs_members *members);

/* After cs_bell_prepare(). */
void cs_members_ring_doorbells(cs_members *members);
uint32_t cs_members_count_reading(const cs_members *members);
/* Other contexts that hold the memory. */
uint32_t cs_members_count_holders(const cs_members *members);
/* Slots that the readers' reservations need. */
uint32_t cs_members_reserved_slots(const cs_members *members);
/* Whether some `latest` reader has yet to take the newest frame. */
bool cs_members_await_newest(const cs_members *members);
/* Lossless readers that died, or left with frames unread. */
uint64_t cs_members_count_lost(const cs_members *members);
/* The first frame that one which went since the last call did not finish, or 0. */
uint64_t cs_members_take_first_unread(cs_members *members);

#endif
