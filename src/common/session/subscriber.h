/* One connection to an owner's ring, behind both a channel's reader and a buffer's holder.
 *
 * Unless a comment says otherwise, call these with the monitor's lock held, and those that take
 * something or a stream with the CUDA context current. */
#ifndef CS_SUBSCRIBER_H
#define CS_SUBSCRIBER_H

#include "runtime/wait.h"
#include "session/view.h"
#include "transport/staging.h"

typedef struct cs_wishes {
    const char *name;   /* of a channel; the caller keeps it until the attach has been sent */
    uint64_t buffer_id; /* otherwise */
    cs_policy policy;
    uint32_t max_held;
    bool is_lossless;
    bool is_hold_only;
    bool is_trial; /* only to learn the transport */
    bool is_own;
} cs_wishes;

/* A frame or version that the caller may use. */
typedef struct cs_loan {
    cs_entry entry;
    cs_view *view;
    uint64_t dropped;
} cs_loan;

typedef struct cs_subscriber {
    cushare_context *context;
    cs_monitor *monitor;
    uint32_t references;
    cs_wishes wishes;
    cs_origin origin;
    cs_contact contact;
    uint32_t cell;
    cs_ring_reader ring;
    cs_fences fences;
    cs_list views;
    cs_upload uploads[CUSHARE_MAX_SLOTS];

    uint64_t next;           /* the oldest frame that may still be taken */
    uint64_t last_delivered; /* or the one before the first */
    uint64_t dropped;
    uint32_t loans;
    cs_loan claimed; /* a `latest` reader's frame on its way, if its view is set */
    uint32_t draining_count;
    unsigned char draining[CUSHARE_MAX_SLOTS]; /* slots whose release may not have landed */
    bool is_mirror_kept;                       /* the owner has agreed to; or else, why not */
    cs_failure no_mirror;
    cs_region *snapshot;

    cs_failure failure;
    uint64_t pinged_at;
    bool is_ready;
    bool is_gone; /* the link has ended */
    bool is_cut;  /* by this side, so that the owner may be reusing what is on loan */
    bool is_closed;
    bool is_importing;
    bool is_finishing;
    bool has_unfenced_work;
    uint64_t adopted_at;
    uint64_t waiting_since;
    cs_job finish_job;
    cs_job destroy_job;
} cs_subscriber;

/* == subscriber.c: its life == */

/* Starts the handshake on a link, which it takes over, also when it fails. */
cushare_status cs_subscriber_attach(cs_monitor *monitor, cs_link *link, const cs_wishes *wishes,
                                    cs_subscriber **subscriber);
/* Waits for the handshake. CUSHARE_PEER_LOST or CUSHARE_NOT_FOUND if the owner went meanwhile. */
cushare_status cs_subscriber_await(cs_subscriber *subscriber, uint64_t deadline);
/* Opens a buffer whose owner has gone, from a "grant". It lets go of the lock meanwhile. */
cushare_status cs_subscriber_adopt(cs_monitor *monitor, cs_message *grant, const cs_wishes *wishes,
                                   cs_subscriber **subscriber);
/* Everything is freed in the background, once the loans have ended and the GPU is done. */
void cs_subscriber_close(cs_subscriber *subscriber);
void cs_subscriber_finish_if_unused(cs_subscriber *subscriber);
void cs_subscriber_unref(cs_subscriber *subscriber);
void cs_subscriber_notify(cs_subscriber *subscriber);
/* From now on it takes nothing, and its calls fail with the thread's message. */
void cs_subscriber_fail(cs_subscriber *subscriber, cushare_status status);
/* After a call failed in the driver, finds out whether the failure is sticky. */
void cs_subscriber_check_health(cs_subscriber *subscriber);
void cs_subscriber_ping(cs_subscriber *subscriber, cs_progress progress);
/* OK while more can be published; else END, PEER_LOST or PEER_FAULT. */
cushare_status cs_subscriber_owner_status(const cs_subscriber *subscriber);
cushare_status cs_subscriber_report(const cs_subscriber *subscriber, uint32_t held,
                                    cushare_connection *connection);
cs_view *cs_subscriber_find_view(const cs_subscriber *subscriber, uint32_t generation);
/* Whether the owner's outstanding fences will never land. */
bool cs_subscriber_is_frozen(const cs_subscriber *subscriber);

/* A buffer has one. */
static inline cs_view *cs_subscriber_only_view(const cs_subscriber *subscriber) {
    return CS_CONTAINER(subscriber->views.next, cs_view, node);
}

/* == joining.c: the handshake == */

extern const cs_link_handler cs_subscriber_handler;
cushare_status cs_subscriber_meet_owner(cs_subscriber *subscriber, cs_message *message);
cushare_status cs_subscriber_take_offer(cs_subscriber *subscriber, cs_message *message);

/* == delivery.c: what frames and versions have in common == */

/* The usable view that an entry lies in, or NULL. An entry that does not fit fails the subscriber.
 */
cs_view *cs_subscriber_view_of(cs_subscriber *subscriber, const cs_entry *entry);
/* Whether the owner's part is done. */
cs_progress cs_subscriber_arrival(const cs_subscriber *subscriber, const cs_loan *loan);
/* Moves a protected frame along, uploading it if need be. `has_arrived` is as above. */
cs_progress cs_subscriber_deliver(cs_subscriber *subscriber, const cs_loan *loan, cs_waiter *waiter,
                                  bool *has_arrived);
void cs_subscriber_lend(cs_subscriber *subscriber, const cs_loan *loan);
/* Ends a loan. With CUSHARE_STREAM_UNKNOWN the caller vouches that no GPU work uses it. After a
 * failure it is still on loan. */
cushare_status cs_subscriber_end_loan(cs_subscriber *subscriber, const cs_loan *loan, void *stream);
/* Ends a loan that the caller never saw, whose upload may be under way. */
void cs_subscriber_abandon(cs_subscriber *subscriber, const cs_loan *loan);
/* Fails if the owner may have written to the loan. */
cushare_status cs_subscriber_check_intact(const cs_subscriber *subscriber, const cs_loan *loan);
/* Slots whose release has not landed yet. */
uint32_t cs_subscriber_count_draining(cs_subscriber *subscriber);

#endif
