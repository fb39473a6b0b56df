/* One reader's end of a writer's ring.
 *
 * Unless a comment says otherwise, call these with the monitor's lock held, and those that deliver
 * or release with the CUDA context current. */
#ifndef CS_CONSUMER_H
#define CS_CONSUMER_H

#include "runtime/streams.h"
#include "staging/staging.h"

typedef struct cs_attach_options {
    cs_pattern pattern; /* what the ring must be; BROADCAST accepts a queue too */
    uint64_t client;    /* for a client's replies: the epoch of its requests */
    cs_policy policy;
    cs_protection protection;
    uint32_t max_held;
    cs_acknowledgement acknowledges;
    bool is_lossless;
    bool is_probe; /* only to learn the transport */
} cs_attach_options;

/* How a consumer reaches its session. Both run on the reaper, without the lock. */
typedef struct cs_consumer_events {
    void (*hang_up)(void *session); /* nothing of the owner's is mapped any more */
    void (*destroy)(void *session);
} cs_consumer_events;

/* The part that never changes once the owner has been met. */
typedef struct cs_consumer {
    cushare_context *context;
    cs_monitor *monitor;
    cs_attach_options options;
    void *session;
    cs_ring_reader *ring;
    cs_welcome welcome; /* without its handles */
} cs_consumer;

typedef enum cs_link_state {
    CS_LINK_UP,
    CS_LINK_DOWN,
    CS_LINK_CUT /* by this side, so the owner may be reusing what is on loan */
} cs_link_state;

/* A frame that the caller may use. */
typedef struct cs_loan {
    cs_consumer *consumer;
    cs_entry entry;
    cs_mapping *mapping;
    uint64_t dropped;
} cs_loan;

/* == Its life == */

/* Gives its page's handle too, for the caller to close. On failure no event follows. */
cushare_status cs_consumer_create(cushare_context *context, cs_monitor *monitor,
                                  const cs_attach_options *options,
                                  const cs_consumer_events *events, void *session, cs_handle *page,
                                  cs_consumer **consumer);
/* Reads a "welcome", and maps the owner's page. It lets go of the lock meanwhile. */
cushare_status cs_consumer_meet_owner(cs_consumer *consumer, cs_message *message);
void cs_consumer_set_ready(cs_consumer *consumer, uint64_t first);
bool cs_consumer_is_ready(const cs_consumer *consumer);
/* The first frame that it is owed. */
uint64_t cs_consumer_first(const cs_consumer *consumer);
void cs_consumer_set_link(cs_consumer *consumer, cs_link_state link);
cs_link_state cs_consumer_link(const cs_consumer *consumer);
/* Everything is freed in the background, once the loans have ended and the GPU is done. */
void cs_consumer_close(cs_consumer *consumer);
bool cs_consumer_is_closed(const cs_consumer *consumer);
/* With or without the lock. */
void cs_consumer_ref(cs_consumer *consumer);
void cs_consumer_unref(cs_consumer *consumer);

void cs_consumer_notify(cs_consumer *consumer);
/* Unless `status` is OK: from now on it takes nothing, and fails with the thread's message. */
void cs_consumer_fail(cs_consumer *consumer, cushare_status status);
cushare_status cs_consumer_check(const cs_consumer *consumer);
/* After a call failed in the driver, finds out whether the failure is sticky. */
void cs_consumer_check_for_fault(cs_consumer *consumer);

/* True at most ten times a second. */
bool cs_consumer_ping_is_due(cs_consumer *consumer);

/* Take it before looking for frames: what the owner did before it stopped is then visible. */
typedef struct cs_owner_state {
    cushare_status status; /* OK while more can be published; else END, PEER_LOST or PEER_FAULT */
    bool is_gone;          /* its open fences will never complete */
} cs_owner_state;

cs_owner_state cs_consumer_owner_state(const cs_consumer *consumer);

/* == Mappings == */

/* Adds the offer in a message, as a mapping that is not usable yet. */
cushare_status cs_consumer_add_mapping(cs_consumer *consumer, cs_message *message,
                                       cs_mapping **mapping);
cs_mapping *cs_consumer_find_mapping(const cs_consumer *consumer, uint32_t segment);
/* Oldest first. `after` is NULL for the first, and so is the result past the last. */
cs_mapping *cs_consumer_next_mapping(const cs_consumer *consumer, const cs_mapping *after);
/* The first lets go of the lock, for slow driver calls on a mapping that is not usable yet. The
 * second takes the lock again. */
void cs_consumer_begin_import(cs_consumer *consumer);
void cs_consumer_end_import(cs_consumer *consumer);
/* Makes what frames in the mapping will need, and lets them use it. */
cushare_status cs_consumer_enable_mapping(cs_consumer *consumer, cs_mapping *mapping);
void cs_consumer_disable_mapping(cs_mapping *mapping);
bool cs_consumer_mapping_is_usable(const cs_mapping *mapping);
bool cs_consumer_mapping_is_lent(const cs_mapping *mapping);
/* It is unmapped on the reaper. */
void cs_consumer_remove_mapping(cs_mapping *mapping);

/* == Frames == */

/* Completes a loan that has its entry. Its mapping stays NULL unless the segment is usable. An
 * entry that does not fit its segment fails the consumer. */
void cs_consumer_locate(cs_consumer *consumer, cs_loan *frame);
/* Reads the entry and locates it. False if the frame has no entry. */
bool cs_consumer_find_frame(cs_consumer *consumer, uint64_t sequence, cs_loan *frame);
/* Whether the owner's part is done. */
cs_progress cs_consumer_arrival(const cs_loan *frame);
/* Moves a protected frame along, uploading it if need be. `has_arrived` says that it needs nothing
 * more of the owner. `waiter` may be NULL. */
cs_progress cs_consumer_deliver(const cs_loan *frame, cs_waiter *waiter, bool *has_arrived);
/* Whether the frame needs nothing more of the owner's memory than is queued already. */
bool cs_consumer_has_queued_upload(const cs_loan *frame);
void cs_consumer_lend(const cs_loan *loan);
/* Both tell the owner what became of a frame on loan. The second needs no lock. */
void cs_consumer_acknowledge(const cs_loan *loan);
void cs_consumer_requeue(const cs_loan *loan);
/* Ends a loan, now or later, whatever it returns. Fails too if the owner may have written to it. */
cushare_status cs_consumer_release(const cs_loan *loan, const cs_release *release);
/* Ends a loan that the caller never saw, whose upload may be under way. */
void cs_consumer_abandon(const cs_loan *loan);
uint32_t cs_consumer_count_loans(const cs_consumer *consumer);
/* Those that the caller has not released. The others wait for the whole CUDA context. */
uint32_t cs_consumer_count_held(const cs_consumer *consumer);
/* Slots that are released, and that the GPU may still be reading. */
uint32_t cs_consumer_count_draining(cs_consumer *consumer);
uint64_t cs_consumer_count_dropped(const cs_consumer *consumer);

#endif
