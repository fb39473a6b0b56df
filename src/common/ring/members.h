/* A ring's members: its readers, as the owner knows them. With the monitor's lock held. */
#ifndef CS_MEMBERS_H
#define CS_MEMBERS_H

#include "base/report.h"
#include "memory/ring_segment.h"
#include "ring/ring.h"
#include "ring/sizing.h"
#include "session/peer.h"

typedef enum cs_member_state {
    CS_MEMBER_ADMITTED, /* it has an index, and the slots that it reserves count */
    CS_MEMBER_JOINING,  /* it is offered segments */
    CS_MEMBER_PROBING,  /* it has imported the memory, and takes no frames */
    CS_MEMBER_READING,
    CS_MEMBER_LEAVING, /* it takes no more, but its claims still count */
    CS_MEMBER_LEFT,    /* it gave up before it had any claim */
    CS_MEMBER_EVICTED
} cs_member_state;

/* What ring/stalls.c keeps of each member. */
typedef struct cs_stall {
    uint64_t since;        /* 0 unless the writer is waiting for it */
    uint64_t position;     /* it changes when the writer or this reader gets anywhere */
    uint64_t last_seen_at; /* when a stall of its was last seen */
    bool is_overdue;       /* it is to be evicted */
    bool is_logged;
    bool is_repeat; /* it came soon after the last */
} cs_stall;

/* The part that never changes. */
typedef struct cs_member {
    cs_peer *reader; /* its session's, which outlives it */
    uint64_t id;     /* no other member has had it */
    const cs_ring_peer *peer;
    uint32_t index; /* below CUSHARE_MAX_READERS, and reused after it has gone */
    uint32_t max_held;
    cs_acknowledgement acknowledges;
    bool is_lossless; /* it is owed every frame, which a queue's reader is not */
    bool is_probe;
    bool is_on_host;
} cs_member;

typedef struct cs_members cs_members;

cushare_status cs_members_create(cs_ring *ring, const cs_ring_plan *plan, cs_members **members);
void cs_members_destroy(cs_members *members);

/* In the order of arrival. `after` is NULL for the first, and so is the result past the last. */
cs_member *cs_members_next(const cs_members *members, const cs_member *after);
/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is declared here */
#define CS_EACH_MEMBER(member, members)                                                            \
    for (cs_member *member = cs_members_next(members, NULL); member;                               \
         member = cs_members_next(members, member))
/* NOLINTEND(bugprone-macro-parentheses) */

/* May take the doorbell out of `attach`. */
cushare_status cs_members_admit(cs_members *members, cs_attach *attach, cs_peer *reader,
                                cs_member **member);
void cs_member_begin_joining(cs_member *member);
/* Gives the first frame that it is owed. */
uint64_t cs_member_finish_joining(cs_member *member);
/* It will take no more frames, and finish no import. */
void cs_member_depart(cs_member *member, bool died);
/* It has departed, but may not know. What it has yet to take must then not go to another. */
void cs_member_note_cut_off(cs_member *member);
/* It keeps this segment mapped for as long as it stays connected. */
void cs_member_evict(cs_member *member, const cs_ring_segment_shape *kept);
const cs_ring_segment_shape *cs_member_kept_segment(const cs_member *evicted);
void cs_member_remove(cs_member *member);

cs_member_state cs_member_get_state(const cs_member *member);
/* Whether it is offered segments, and answers. */
bool cs_member_is_active(const cs_member *member);
/* Whether its claims count. */
bool cs_member_is_in_ring(const cs_member *member);
/* Whether it still takes frames. This notices a reader that has closed. */
bool cs_member_is_reading(cs_member *member);
uint32_t cs_member_count_held(const cs_member *member);
/* Whether its CUDA context has failed. */
bool cs_member_has_failed(const cs_member *member);
cs_stall *cs_member_stall(const cs_member *member);
cs_phrase cs_member_title(const cs_member *member);
/* Frames that it has yet to take or skip. In a queue they are nobody's, so this is 0. */
uint64_t cs_member_count_unread(const cs_member *member);
/* Fills a zeroed connection. The second fills in only what any reader's page says. */
void cs_member_describe(const cs_member *member, cushare_connection *connection);
void cs_reader_page_describe(const cs_reader_page *page, cushare_connection *connection);
bool cs_member_holds_slot(const cs_member *member, uint32_t slot);
/* Whether a lossless member has taken every frame, and has since come for another or closed. */
bool cs_member_has_caught_up(const cs_member *member);

/* For a ring that has one reader for life: that member, or NULL while its claims do not count; its
 * cursor, also after it has gone; and its load, or NULL unless it is a replica. */
const cs_member *cs_members_only(const cs_members *members);
uint64_t cs_members_only_cursor(const cs_members *members);
cs_load *cs_members_only_load(const cs_members *members);
/* Frames that wait for the next reader. */
uint32_t cs_members_count_kept(const cs_members *members);

/* Both come after cs_bell_prepare(). */
void cs_member_ring_doorbell(const cs_member *member);
void cs_members_ring_doorbells(const cs_members *members);
uint32_t cs_members_count_reading(const cs_members *members);
/* Slots that the readers' reservations need. */
uint32_t cs_members_reserved_slots(const cs_members *members);
/* Whether some `latest` reader has yet to take the newest frame. */
bool cs_members_await_newest(const cs_members *members);
/* Lossless readers that died, or left with frames unread. */
uint64_t cs_members_count_lost(const cs_members *members);
/* The first frame that one which went since the last call did not finish, or 0. */
uint64_t cs_members_take_first_unread(cs_members *members);

#endif
