/* Every host wait: spin while an answer is likely soon, poll while GPU work is outstanding, and
 * otherwise sleep on a doorbell. */
#ifndef CS_WAIT_H
#define CS_WAIT_H

#include "ring/ring.h"
#include "runtime/context.h"

/* An endpoint's lock, with the doorbell that peers and other threads ring to wake its waiters. */
typedef struct cs_monitor cs_monitor;

cushare_status cs_monitor_create(cs_monitor **monitor);
/* One with no doorbell, which saves a descriptor. Its waiters poll, so it suits rare waits. */
cushare_status cs_monitor_create_polled(cs_monitor **monitor);
cs_monitor *cs_monitor_ref(cs_monitor *monitor);
void cs_monitor_unref(cs_monitor *monitor);
cs_handle cs_monitor_doorbell(const cs_monitor *monitor);
void cs_monitor_lock(cs_monitor *monitor);
void cs_monitor_unlock(cs_monitor *monitor);

/* A page in which a peer sees that the doorbell is armed. */
typedef struct cs_armed_page {
    cs_list node;
    cs_signals *signals;
} cs_armed_page;

/* These four need the lock. The first keeps the page armed whenever the monitor has sleepers. */
void cs_monitor_arm_in(cs_monitor *monitor, cs_armed_page *page, cs_signals *signals);
/* Forgets the page, and leaves it armed. So its peer rings once more, whoever sleeps. */
void cs_monitor_leave_armed(cs_monitor *monitor, cs_armed_page *page);
void cs_monitor_forget(cs_armed_page *page);
/* After changing anything that a check reads. */
void cs_monitor_wake(cs_monitor *monitor);

typedef struct cs_waiter {
    cushare_context *context;
    cs_monitor *monitor; /* may be NULL, if nothing but time and the GPU can end the wait */
    /* Runs with the lock held. To end the wait with a failure it returns cs_waiter_end(). */
    cs_progress (*check)(struct cs_waiter *waiter);
    /* Optional, with the lock held: the peer is taking long, so ask how it is. */
    void (*ping)(struct cs_waiter *waiter);
    void *subject;
    bool ignores_interrupt;
    bool is_callers; /* the application is asking for more, and this is no look on its behalf */

    bool will_sleep; /* set for the last check before a sleep, so that it can ask to be woken */

    /* A check may set these. */
    cushare_status outcome;
    uint64_t recheck_at;  /* look again by then, even if nothing rings */
    uint64_t spin_until;  /* data is flowing, and a nap would leave the link idle */
    uint64_t grace_until; /* do not time out before then */

    cs_progress progress; /* the last check's answer */
} cs_waiter;

static inline cs_progress cs_waiter_end(cs_waiter *waiter, cushare_status outcome) {
    waiter->outcome = outcome;
    return CS_READY;
}

/* Limits pings to about ten a second. `last` is the time of the last one. */
bool cs_ping_is_due(uint64_t *last);

/* Call it with the lock held; it holds it again on return. Gives the check's outcome, or
 * CUSHARE_INTERRUPTED, or CUSHARE_TIMEOUT, for which the caller sets the message. */
cushare_status cs_wait(cs_waiter *waiter, uint64_t deadline);

/* The same for a waiter that has only a check. */
static inline cushare_status cs_wait_until(cushare_context *context, cs_monitor *monitor,
                                           cs_progress (*check)(cs_waiter *), void *subject,
                                           uint64_t deadline) {
    cs_waiter waiter = {.context = context, .monitor = monitor, .check = check, .subject = subject};
    return cs_wait(&waiter, deadline);
}

/* Call it with no lock held. Gives the index of a ready waiter, whatever its outcome; the search
 * starts at `first`. */
cushare_status cs_wait_several(cs_waiter *waiters, size_t count, size_t first, bool may_spin,
                               uint64_t deadline, size_t *index);

/* Sleeps until the deadline, unless interrupted. */
cushare_status cs_sleep_until(cushare_context *context, uint64_t deadline);

#endif
