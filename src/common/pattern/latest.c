/* A reader that gets the newest frame. It has at most one claim on a frame that is on its way. Its
 * claims, and the released frames that the GPU still reads, never outnumber the slots that it
 * reserved: that is why the writer never has to wait for it. */
#include "pattern/picker.h"

static bool has_owner_gone(const cs_consumer *consumer) {
    return cs_consumer_link(consumer) != CS_LINK_UP;
}

/* Finds the newest frame from `oldest` on that has arrived (READY), or else the oldest that is on
 * its way (BUSY). That one must be claimed early: a fast writer would reuse it the moment it was
 * complete. `is_importing` says that some frame lies in memory that is not mapped yet. */
static cs_progress find(cs_consumer *consumer, uint64_t oldest, cs_loan *best, bool *is_importing) {
    cs_progress found = CS_IDLE;
    cs_loan frame;
    uint64_t sequence = cs_ring_read_head(consumer->ring);
    for (int left = CUSHARE_MAX_SLOTS; left > 0 && sequence >= oldest && found != CS_READY;
         left--, sequence--) {
        if (!cs_consumer_find_frame(consumer, sequence, &frame) ||
            !cs_ring_is_offered(consumer->ring, &frame.entry, has_owner_gone(consumer))) {
            continue;
        }
        *is_importing = *is_importing || !frame.mapping;
        cs_progress progress = frame.mapping ? cs_consumer_arrival(&frame) : CS_IDLE;
        if (progress != CS_IDLE) {
            found = progress;
            *best = frame;
        }
    }
    return found;
}

/* The claimed frame is no longer on its way, and only a newer one may be taken. */
static void pass_claimed(cs_picker *self) {
    self->passed = self->claimed.entry.sequence + 1 - cs_consumer_first(self->consumer);
    self->claimed.mapping = NULL;
}

static cs_progress claim(cs_picker *self, const cs_loan *frame) {
    cs_consumer *consumer = self->consumer;
    if (self->claimed.mapping) {
        cs_consumer_abandon(&self->claimed);
        pass_claimed(self);
    }
    uint32_t draining = cs_consumer_count_draining(consumer);
    if (cs_consumer_count_loans(consumer) + draining >= consumer->options.max_held) {
        return draining ? CS_BUSY : CS_IDLE;
    }
    if (!cs_ring_claim(consumer->ring, &frame->entry, has_owner_gone(consumer))) {
        cs_consumer_notify(consumer);
        return CS_BUSY;
    }
    cs_consumer_lend(frame);
    self->claimed = *frame;
    return CS_READY;
}

static void hand_over(cs_picker *self, cs_loan *loan) {
    cs_ring_reader *ring = self->consumer->ring;
    uint64_t expected = cs_max(self->last_delivered + 1, cs_consumer_first(self->consumer));
    *loan = self->claimed;
    loan->dropped = self->last_origin && loan->entry.origin > self->last_origin
                        ? loan->entry.origin - self->last_origin - 1
                        : loan->entry.sequence - expected;
    if (loan->dropped) {
        cs_ring_count_dropped(ring, loan->dropped);
    }
    self->last_origin = loan->entry.origin;
    self->last_delivered = loan->entry.sequence;
    pass_claimed(self);
    /* This reader's cursor protects no slot. It tells the writer that the newest frame may go. */
    cs_ring_advance(ring, cs_picker_next(self));
}

cs_progress cs_pick_latest(cs_picker *picker, cs_owner_state owner, cs_waiter *waiter,
                           cs_loan *loan) {
    const cs_loan *claimed = &picker->claimed;
    bool is_importing = false;
    if (!claimed->mapping || !cs_consumer_has_queued_upload(claimed)) {
        cs_loan best;
        uint64_t oldest = claimed->mapping ? claimed->entry.sequence + 1 : cs_picker_next(picker);
        cs_progress found = find(picker->consumer, oldest, &best, &is_importing);
        if (found == CS_READY || (found == CS_BUSY && !claimed->mapping)) {
            cs_progress progress = claim(picker, &best);
            if (progress != CS_READY) {
                return progress;
            }
        }
    }
    if (!claimed->mapping) {
        bool is_over = owner.is_gone || (owner.status != CUSHARE_OK && !is_importing);
        return is_over ? cs_picker_finish(waiter, owner, true) : CS_IDLE;
    }
    bool has_arrived;
    cs_progress progress = cs_picker_await(claimed, owner, waiter, loan != NULL, &has_arrived);
    if (loan && has_arrived && progress == CS_READY) {
        hand_over(picker, loan);
    }
    return progress;
}
