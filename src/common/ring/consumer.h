/* One reader's end of a writer's ring.
 *
 * Unless a comment says otherwise, call these with the monitor's lock held, and those that deliver
 * or release with the CUDA context current. */
#ifndef CS_CONSUMER_H
#define CS_CONSUMER_H

#include "runtime/streams.h"
#include "session/peer.h"
#include "staging/staging.h"

/* A consumer's flag in its reader's activity page, which stays valid until the consumer closes. */
typedef struct cs_activity_flag {
    cs_activity_page *page; /* NULL if the reader has only one writer */
    cs_handle handle;
    uint32_t index;
} cs_activity_flag;

typedef struct cs_attach_options {
    cs_pattern pattern; /* what the ring must be; BROADCAST accepts a queue too */
    cs_policy policy;
    cs_protection protection;
    uint32_t max_held;
    cs_acknowledgement acknowledges;
    bool is_lossless;
    bool is_probe; /* only to learn the transport */
    bool takes_parts;
    cs_activity_flag activity;
} cs_attach_options;

/* The part that never changes once the owner has been met. */
typedef struct cs_consumer {
    cushare_context *context;
    cs_monitor *monitor;
    cs_attach_options options;
    cs_peer *owner;
    cs_ring_reader *ring;
    cs_welcome welcome; /* without its handles and text; its epoch is 0 until it has come */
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

/* Gives its page's handle too, for the caller to close, also after a failure. */
cushare_status cs_consumer_create(cushare_context *context, cs_monitor *monitor,
                                  const cs_attach_options *options, cs_link *link, const char *name,
                                  cs_handle *page, cs_consumer **consumer);
/* Reads a "welcome", and maps the owner's page. It lets go of the lock meanwhile. */
cushare_status cs_consumer_meet_owner(cs_consumer *consumer, cs_message *message);
/* Reads a "ready", after which no other transport is tried for the mappings that are usable. */
cushare_status cs_consumer_become_ready(cs_consumer *consumer, cs_message *message);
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

/* While a consumer is parked, the first change of either side sets its activity flag. */
void cs_consumer_park(cs_consumer *consumer);
void cs_consumer_unpark(cs_consumer *consumer);

void cs_consumer_notify(cs_consumer *consumer);
/* Unless `status` is OK: from now on it takes nothing, and fails with the thread's message. */
void cs_consumer_fail(cs_consumer *consumer, cushare_status status);
cushare_status cs_consumer_check(const cs_consumer *consumer);
/* After a call failed in the driver, finds out whether the failure is sticky. */
void cs_consumer_check_for_fault(cs_consumer *consumer);

/* For a waiter's `ping`. It looks at this side's own CUDA context too. */
void cs_consumer_ping(cs_consumer *consumer, cs_progress progress);
/* Fills a zeroed connection, apart from its lag. */
void cs_consumer_describe(const cs_consumer *consumer, cushare_connection *connection);
/* Once it is ready: says which reader the owner has been waiting for, and for how many ms, or 0. */
uint64_t cs_consumer_find_culprit(const cs_consumer *consumer, cs_phrase *title);
/* The owner's memory that it has been offered, with the mirrors. */
uint64_t cs_consumer_count_ring_bytes(const cs_consumer *consumer);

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
/* The first lets go of the lock, for slow driver calls on a mapping that is not usable yet. The
 * second takes the lock again. */
void cs_consumer_begin_import(cs_consumer *consumer);
void cs_consumer_end_import(cs_consumer *consumer);
/* Makes what frames in the mapping will need, and lets them use it. */
cushare_status cs_consumer_enable_mapping(cs_consumer *consumer, cs_mapping *mapping);
/* It is unmapped on the reaper. */
void cs_consumer_remove_mapping(cs_consumer *consumer, cs_mapping *mapping);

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
void cs_consumer_give_back(const cs_loan *loan, cs_given_back why);
/* Whether the client of a request on loan has withdrawn it, or gone. It needs no lock. */
bool cs_consumer_is_cancelled(const cs_loan *request);
/* Ends a loan, now or later, whatever it returns. Fails too if the owner may have written to it. */
cushare_status cs_consumer_release(const cs_loan *loan, const cs_release *release);
/* Ends a loan that the caller never saw, whose upload may be under way. */
void cs_consumer_abandon(const cs_loan *loan);
uint32_t cs_consumer_count_loans(const cs_consumer *consumer);
/* Those that the caller has not released. The others wait for the whole CUDA context. */
uint32_t cs_consumer_count_held(const cs_consumer *consumer);
/* Slots that are released, and that the GPU may still be reading. */
uint32_t cs_consumer_count_draining(cs_consumer *consumer);

#endif
