/* One buffer as one context holds it. All of the context's handles and ordinary tickets for the
 * buffer share it, and so share one mapping. */
#ifndef CS_HOLDING_H
#define CS_HOLDING_H

#include "buffer/desk.h"
#include "session/publisher.h"
#include "session/subscriber.h"
#include "wire/description.h"

typedef struct cs_holding {
    cs_list node;
    cs_desk *desk;
    uint32_t references; /* it reaches 0 only under the desk's lock */
    uint64_t id;
    const cs_origin *origin;
    cs_region_kind kind;
    cushare_transport transport; /* NONE if hold-only */
    char *data;
    cs_description notes;
    /* In the creating context, the publisher; elsewhere, the subscriber. */
    cs_publisher *publisher;
    cs_subscriber *subscriber;
    /* The creating context reads through a subscriber of its own, so that it needs no second
     * protocol. It is made on first use, under `joining`. */
    uv_mutex_t joining;
    cs_subscriber *own_reader;
    cs_job unheld_job;
} cs_holding;

static inline bool cs_holding_has(const cs_holding *holding, cs_trait trait) {
    return (holding->origin->policy.traits & trait) != 0;
}

static inline cs_monitor *cs_holding_monitor(const cs_holding *holding) {
    return holding->publisher ? holding->publisher->monitor : holding->subscriber->monitor;
}

static inline const cs_owner_page *cs_holding_page(const cs_holding *holding) {
    return holding->publisher ? holding->publisher->ring.page : holding->subscriber->ring.owner;
}

/* Version 0 is the ring's first frame. */
static inline uint64_t cs_version_of(uint64_t sequence) {
    return sequence ? sequence - 1 : 0;
}

/* None of these is called with a lock held, unless it says so. */

/* Takes over the publisher and the notes, also when it fails. */
cushare_status cs_holding_create(cs_desk *desk, cs_publisher *publisher, cs_description *notes,
                                 cs_holding **holding);
/* Gives a new reference on a holding of this context that suits the wishes, or NULL. */
cs_holding *cs_holding_find(cs_desk *desk, const cs_wishes *wishes);
/* Joins the buffer's owner, or if that has gone opens what the grant holds. */
cushare_status cs_holding_open(cs_desk *desk, cs_message *grant, const cs_wishes *wishes,
                               uint64_t deadline, cs_holding **holding);
/* Gives the subscriber through which this context reads. */
cushare_status cs_holding_reader(cs_holding *holding, uint64_t deadline,
                                 cs_subscriber **subscriber);

cs_holding *cs_holding_ref(cs_holding *holding);
void cs_holding_unref(cs_holding *holding);
void cs_holding_release_locked(cs_holding *holding); /* with the desk's lock held */

/* With the desk's lock held, as it stops: ends the holdings that were kept only for others. */
void cs_holding_release_kept(cs_desk *desk);

/* Starts a message with all that another process needs, even if the owner has gone by then. It
 * borrows the holding's handles. The desk's lock may be held. */
void cs_holding_begin_grant(cs_holding *holding, cs_message *message, const char *type);

/* host_copy.c: makes sure that the newest version is complete, and if `needs_copy` that a host
 * copy of it exists and is kept up to date. */
cushare_status cs_holding_secure(cs_holding *holding, bool needs_copy, uint64_t deadline);

#endif
