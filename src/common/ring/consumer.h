/* One reader's end of an owner's ring, behind both a channel's reader and a buffer's holder.
 *
 * Unless a comment says otherwise, call these with the monitor's lock held, and those that deliver
 * or release with the CUDA context current. */
#ifndef CS_CONSUMER_H
#define CS_CONSUMER_H

#include "runtime/streams.h"
#include "staging/staging.h"

typedef struct cs_attach_options {
    uint64_t buffer_id; /* 0 for a channel */
    uint64_t client;    /* for a client's replies */
    cs_policy policy;
    cs_protection protection;
    uint32_t max_held;
    bool is_lossless;
    bool is_hold_only;
    bool acknowledges;
    bool acknowledges_channels; /* and not only queues */
    bool is_probe;              /* only to learn the transport */
    bool is_own;                /* the creating context's own way of reading its buffer */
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
    cs_ring_reader *ring; /* its owner's page is NULL until then */
    cs_owner_info owner;
} cs_consumer;

typedef enum cs_link_state {
    CS_LINK_UP,
    CS_LINK_DOWN,
    CS_LINK_CUT, /* by this side, so the owner may be reusing what is on loan */
    CS_LINK_NONE /* the buffer was orphaned before it was opened */
} cs_link_state;

/* A frame or version that the caller may use. */
typedef struct cs_loan {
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
/* Reads the owner's part of a "welcome" or an export. It lets go of the lock meanwhile. */
cushare_status cs_consumer_meet_owner(cs_consumer *consumer, cs_message *message);
cushare_status cs_consumer_adopt_doorbell(cs_consumer *consumer, cs_handle *doorbell);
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
    bool is_orphaned;      /* its outstanding fences will never land */
} cs_owner_state;

cs_owner_state cs_consumer_owner_state(const cs_consumer *consumer);

/* == Mappings == */

/* Adds the offer in a message, as a mapping that is not usable yet. */
cushare_status cs_consumer_add_mapping(cs_consumer *consumer, cs_message *message,
                                       cs_mapping **mapping);
cs_mapping *cs_consumer_find_mapping(const cs_consumer *consumer, uint32_t segment);
/* Oldest first. `after` is NULL for the first, which is a buffer's only one. */
cs_mapping *cs_consumer_next_mapping(const cs_consumer *consumer, const cs_mapping *after);
/* Lets go of the lock, for the driver's slow calls on a mapping that is not usable; and takes it.
 */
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

/* False if the frame has no entry. Its mapping is NULL unless it is usable. An entry that does not
 * fit fails the consumer. */
bool cs_consumer_find_frame(cs_consumer *consumer, uint64_t sequence, cs_loan *frame);
/* Whether the owner's part is done. */
cs_progress cs_consumer_arrival(const cs_consumer *consumer, const cs_loan *frame);
/* Moves a protected frame along, uploading it if need be. `has_arrived` is as above, and `waiter`
 * may be NULL. */
cs_progress cs_consumer_deliver(cs_consumer *consumer, const cs_loan *frame, cs_waiter *waiter,
                                bool *has_arrived);
/* Whether the frame needs nothing more of the owner's memory than is queued already. */
bool cs_consumer_has_queued_upload(const cs_consumer *consumer, const cs_loan *frame);
void cs_consumer_lend(cs_consumer *consumer, const cs_loan *loan);
/* Ends a loan, now or later, whatever it returns. Fails too if the owner may have written to it. */
cushare_status cs_consumer_release(cs_consumer *consumer, const cs_loan *loan,
                                   const cs_release *release);
/* Ends a loan that the caller never saw, whose upload may be under way. */
void cs_consumer_abandon(cs_consumer *consumer, const cs_loan *loan);
uint32_t cs_consumer_count_loans(const cs_consumer *consumer);
/* Those that the caller has not released. The others wait for the whole CUDA context. */
uint32_t cs_consumer_count_held(const cs_consumer *consumer);
/* Slots whose release has not landed yet. */
uint32_t cs_consumer_count_draining(cs_consumer *consumer);

#endif
