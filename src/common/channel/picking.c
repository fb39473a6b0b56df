#include "channel/picking.h"

/* Read before looking for frames: what the owner did before it stopped is then visible. */
typedef struct outlook {
    cushare_status owner;
    bool is_frozen; /* outstanding fences will never land */
} outlook;

static outlook look_out(const cs_subscriber *subscriber) {
    bool is_frozen = cs_subscriber_is_frozen(subscriber);
    return (outlook){cs_subscriber_owner_status(subscriber), is_frozen};
}

static cs_progress finish(cs_waiter *waiter, outlook view, bool is_whole) {
    if (view.owner == CUSHARE_PEER_FAULT) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_PEER_FAULT,
                                     "the writer lives, but its CUDA context has failed; close "
                                     "this reader, and restart the writer"));
    }
    if (view.owner == CUSHARE_END && is_whole) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_END, "the writer has closed the channel"));
    }
    return cs_waiter_end(waiter,
                         cs_fail(CUSHARE_PEER_LOST,
                                 "the writer died, aborted or exited without closing; close this "
                                 "reader, or open it with `follow` to wait for the next writer"));
}

static void account(cs_subscriber *subscriber, cs_loan *loan) {
    loan->dropped = loan->entry.sequence - subscriber->last_delivered - 1;
    subscriber->last_delivered = loan->entry.sequence;
    subscriber->next = loan->entry.sequence + 1;
    if (loan->dropped) {
        subscriber->dropped += loan->dropped;
        cs_store64(&subscriber->ring.page->dropped, subscriber->dropped);
    }
}

static bool find_frame(cs_subscriber *subscriber, uint64_t sequence, cs_loan *frame) {
    frame->view = NULL;
    if (!cs_ring_read_entry(subscriber->ring.owner, sequence, &frame->entry)) {
        return false;
    }
    frame->view = cs_subscriber_view_of(subscriber, &frame->entry);
    return true;
}

/* Keeps the link busy while the caller works on the frame before. */
static void upload_ahead(cs_subscriber *subscriber, uint64_t sequence) {
    cs_loan frame;
    bool has_arrived;
    if (find_frame(subscriber, sequence, &frame) && frame.view) {
        cs_subscriber_deliver(subscriber, &frame, NULL, &has_arrived);
    }
}

static cs_progress pick_next(cs_subscriber *subscriber, cs_waiter *waiter, cs_loan *loan) {
    outlook view = look_out(subscriber);
    cs_loan frame;
    if (!find_frame(subscriber, subscriber->next, &frame)) {
        return view.owner == CUSHARE_OK
                   ? CS_IDLE
                   : finish(waiter, view,
                            subscriber->next > cs_load64(&subscriber->ring.owner->head));
    }
    bool has_arrived = false;
    cs_progress progress = CS_IDLE;
    if (frame.view && loan) {
        progress = cs_subscriber_deliver(subscriber, &frame, waiter, &has_arrived);
    } else if (frame.view) {
        progress = cs_subscriber_arrival(subscriber, &frame);
        has_arrived = progress == CS_READY;
    }
    if (!has_arrived) {
        return view.is_frozen ? finish(waiter, view, false) : progress;
    }
    if (loan && frame.view->copy) {
        upload_ahead(subscriber, subscriber->next + 1);
    }
    if (loan && progress == CS_READY) {
        cs_ring_hold(&subscriber->ring, frame.entry.slot);
        cs_ring_advance(&subscriber->ring, frame.entry.sequence + 1);
        cs_subscriber_lend(subscriber, &frame);
        account(subscriber, &frame);
        *loan = frame;
    }
    return progress;
}

/* Finds the newest frame from `oldest` on that has arrived (READY), or else the oldest that is on
 * its way (BUSY). That one must be claimed early: a fast writer would reuse it the moment it was
 * complete. `is_importing` says that some frame lies in memory that is not mapped yet. */
static cs_progress find_latest(cs_subscriber *subscriber, uint64_t oldest, cs_loan *best,
                               bool *is_importing) {
    const cs_owner_page *owner = subscriber->ring.owner;
    cs_progress found = CS_IDLE;
    cs_loan frame;
    uint64_t sequence = cs_load64(&owner->head);
    for (int left = CUSHARE_MAX_SLOTS; left > 0 && sequence >= oldest && found != CS_READY;
         left--, sequence--) {
        if (!find_frame(subscriber, sequence, &frame) ||
            !cs_ring_is_offered(owner, &frame.entry, subscriber->is_gone)) {
            continue;
        }
        *is_importing = *is_importing || !frame.view;
        cs_progress progress = frame.view ? cs_subscriber_arrival(subscriber, &frame) : CS_IDLE;
        if (progress != CS_IDLE) {
            found = progress;
            *best = frame;
        }
    }
    return found;
}

/* Never more than the reservation, released frames that the GPU still reads included: that is
 * what keeps the writer from ever waiting. */
static cs_progress claim(cs_subscriber *subscriber, const cs_loan *frame) {
    if (subscriber->claimed.view) {
        cs_loan older = subscriber->claimed;
        subscriber->claimed.view = NULL;
        subscriber->next = older.entry.sequence + 1;
        cs_subscriber_abandon(subscriber, &older);
    }
    uint32_t draining = cs_subscriber_count_draining(subscriber);
    if (subscriber->loans + draining >= subscriber->wishes.max_held) {
        return draining ? CS_BUSY : CS_IDLE;
    }
    if (!cs_ring_claim(&subscriber->ring, &frame->entry, subscriber->is_gone)) {
        cs_subscriber_notify(subscriber);
        return CS_BUSY;
    }
    cs_subscriber_lend(subscriber, frame);
    subscriber->claimed = *frame;
    return CS_READY;
}

static bool is_uploading_whole(const cs_subscriber *subscriber, const cs_loan *frame) {
    const cs_upload *upload = &subscriber->uploads[frame->entry.slot];
    return upload->sequence == frame->entry.sequence && upload->is_queued;
}

static cs_progress pick_latest(cs_subscriber *subscriber, cs_waiter *waiter, cs_loan *loan) {
    outlook view = look_out(subscriber);
    cs_loan *claimed = &subscriber->claimed;
    bool is_importing = false;
    if (!claimed->view || !is_uploading_whole(subscriber, claimed)) {
        cs_loan best;
        uint64_t oldest = claimed->view ? claimed->entry.sequence + 1 : subscriber->next;
        cs_progress found = find_latest(subscriber, oldest, &best, &is_importing);
        if (found == CS_READY || (found == CS_BUSY && !claimed->view)) {
            cs_progress progress = claim(subscriber, &best);
            if (progress != CS_READY) {
                return progress;
            }
        }
    }
    if (!claimed->view) {
        bool is_over = view.is_frozen || (view.owner != CUSHARE_OK && !is_importing);
        return is_over ? finish(waiter, view, true) : CS_IDLE;
    }
    bool has_arrived = true;
    cs_progress progress = loan ? cs_subscriber_deliver(subscriber, claimed, waiter, &has_arrived)
                                : cs_subscriber_arrival(subscriber, claimed);
    if ((loan ? !has_arrived : progress != CS_READY) && view.is_frozen) {
        return finish(waiter, view, false);
    }
    if (loan && progress == CS_READY) {
        account(subscriber, claimed);
        *loan = *claimed;
        claimed->view = NULL;
    }
    return progress;
}

cs_progress cs_pick_frame(cs_subscriber *subscriber, cs_waiter *waiter, cs_loan *loan) {
    cs_progress progress = CS_IDLE;
    if (subscriber->failure.status == CUSHARE_OK) {
        progress = subscriber->wishes.is_lossless ? pick_next(subscriber, waiter, loan)
                                                  : pick_latest(subscriber, waiter, loan);
    }
    bool has_frame = progress == CS_READY && waiter->outcome == CUSHARE_OK;
    if (!has_frame && subscriber->failure.status != CUSHARE_OK) {
        return cs_waiter_end(waiter, cs_failure_raise(&subscriber->failure));
    }
    return progress;
}
