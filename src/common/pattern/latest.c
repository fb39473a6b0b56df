/* A `latest` reader owns at most one claim on a frame that is on its way, under the monitor's lock.
 * Its claims, with released frames that the GPU still reads, never pass its reservation: that is
 * what keeps the writer from ever waiting. */
#include "pattern/latest.h"

#include <stdlib.h>

typedef struct latest {
    cs_picker picker;
    cs_consumer *consumer;
    uint64_t oldest;         /* the oldest frame that may still be taken; 0 before the first look */
    uint64_t last_delivered; /* or the one before the first */
    uint64_t last_origin;
    cs_loan claimed; /* if its mapping is set */
} latest;

static bool has_owner_gone(const cs_consumer *consumer) {
    return cs_consumer_link(consumer) != CS_LINK_UP;
}

/* Finds the newest frame from `oldest` on that has arrived (READY), or else the oldest that is on
 * its way (BUSY). That one must be claimed early: a fast writer would reuse it the moment it was
 * complete. `is_importing` says that some frame lies in memory that is not mapped yet. */
static cs_progress find(cs_consumer *consumer, uint64_t oldest, cs_loan *best, bool *is_importing) {
    const cs_owner_page *page = consumer->ring->owner;
    cs_progress found = CS_IDLE;
    cs_loan frame;
    uint64_t sequence = cs_load64(&page->head);
    for (int left = CUSHARE_MAX_SLOTS; left > 0 && sequence >= oldest && found != CS_READY;
         left--, sequence--) {
        if (!cs_consumer_find_frame(consumer, sequence, &frame) ||
            !cs_ring_is_offered(page, &frame.entry, has_owner_gone(consumer))) {
            continue;
        }
        *is_importing = *is_importing || !frame.mapping;
        cs_progress progress = frame.mapping ? cs_consumer_arrival(consumer, &frame) : CS_IDLE;
        if (progress != CS_IDLE) {
            found = progress;
            *best = frame;
        }
    }
    return found;
}

static void give_up_claim(latest *self) {
    if (self->claimed.mapping) {
        self->oldest = self->claimed.entry.sequence + 1;
        cs_consumer_abandon(self->consumer, &self->claimed);
        self->claimed.mapping = NULL;
    }
}

static cs_progress claim(latest *self, const cs_loan *frame) {
    cs_consumer *consumer = self->consumer;
    give_up_claim(self);
    uint32_t draining = cs_consumer_count_draining(consumer);
    if (cs_consumer_count_loans(consumer) + draining >= consumer->options.max_held) {
        return draining ? CS_BUSY : CS_IDLE;
    }
    if (!cs_ring_claim(consumer->ring, &frame->entry, has_owner_gone(consumer))) {
        cs_consumer_notify(consumer);
        return CS_BUSY;
    }
    cs_consumer_lend(consumer, frame);
    self->claimed = *frame;
    return CS_READY;
}

static void hand_over(latest *self, cs_loan *loan) {
    uint64_t *total = &self->consumer->ring->page->dropped;
    *loan = self->claimed;
    loan->dropped = self->last_origin && loan->entry.origin > self->last_origin
                        ? loan->entry.origin - self->last_origin - 1
                        : loan->entry.sequence - self->last_delivered - 1;
    self->last_origin = loan->entry.origin;
    if (loan->dropped) {
        cs_store64(total, cs_load64(total) + loan->dropped);
    }
    self->claimed.mapping = NULL;
    self->last_delivered = loan->entry.sequence;
    self->oldest = loan->entry.sequence + 1;
    /* It protects nothing. It tells the writer that the newest frame may go. */
    cs_ring_advance(self->consumer->ring, self->oldest);
}

static cs_progress pick(cs_picker *picker, cs_waiter *waiter, cs_loan *loan) {
    latest *self = CS_CONTAINER(picker, latest, picker);
    cs_consumer *consumer = self->consumer;
    cs_owner_state owner = cs_consumer_owner_state(consumer);
    const cs_loan *claimed = &self->claimed;
    if (self->oldest == 0) {
        self->oldest = cs_consumer_first(consumer);
        self->last_delivered = self->oldest - 1;
    }
    bool is_importing = false;
    if (!claimed->mapping || !cs_consumer_has_queued_upload(consumer, claimed)) {
        cs_loan best;
        uint64_t oldest = claimed->mapping ? claimed->entry.sequence + 1 : self->oldest;
        cs_progress found = find(consumer, oldest, &best, &is_importing);
        if (found == CS_READY || (found == CS_BUSY && !claimed->mapping)) {
            cs_progress progress = claim(self, &best);
            if (progress != CS_READY) {
                return progress;
            }
        }
    }
    if (!claimed->mapping) {
        bool is_over = owner.is_orphaned || (owner.status != CUSHARE_OK && !is_importing);
        return is_over ? cs_picker_finish(waiter, owner, true) : CS_IDLE;
    }
    bool has_arrived = true;
    cs_progress progress = loan ? cs_consumer_deliver(consumer, claimed, waiter, &has_arrived)
                                : cs_consumer_arrival(consumer, claimed);
    if ((loan ? !has_arrived : progress != CS_READY) && owner.is_orphaned) {
        return cs_picker_finish(waiter, owner, false);
    }
    if (loan && progress == CS_READY) {
        hand_over(self, loan);
    }
    return progress;
}

static void destroy(cs_picker *picker) {
    latest *self = CS_CONTAINER(picker, latest, picker);
    give_up_claim(self);
    free(self);
}

cushare_status cs_latest_create(cs_consumer *consumer, cs_picker **picker) {
    latest *self = malloc(sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    *self = (latest){.picker = {pick, destroy}, .consumer = consumer};
    *picker = &self->picker;
    return CUSHARE_OK;
}

void cs_latest_make_room(cs_producer *producer) {
    const cs_ring *ring = producer->ring;
    if (ring->claiming_peers == 0 || ring->slot_count >= producer->plan.max_slots) {
        return;
    }
    uint32_t lent = 0;
    for (uint32_t slot = 0; slot < ring->slot_count; slot++) {
        lent += ring->slots[slot].lent;
    }
    cs_ring_needs needs = {.stride = cs_segments_current(producer->segments)->shape.stride};
    uint32_t own =
        cs_ring_shape(&producer->plan, cs_context_on_device(producer->context), &needs).slots;
    /* The reservations leave the writer one slot. */
    if (lent < own && cs_members_reserved_slots(producer->members) + lent > ring->slot_count) {
        cs_segments_demand_one_more_slot(producer->segments);
    }
}
