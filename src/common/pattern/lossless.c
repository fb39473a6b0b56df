/* A lossless reader's state is its place in the stream, under the monitor's lock. Its cursor
 * protects every frame from there on, so it never has to race the writer for one. */
#include "pattern/lossless.h"

#include <stdlib.h>

typedef struct lossless {
    cs_picker picker;
    cs_consumer *consumer;
    uint64_t taken;
} lossless;

/* Keeps the bus busy while the caller works on the frame before. */
static void upload_ahead(cs_consumer *consumer, uint64_t sequence) {
    cs_loan frame;
    bool has_arrived;
    if (cs_consumer_find_frame(consumer, sequence, &frame) && frame.mapping) {
        cs_consumer_deliver(consumer, &frame, NULL, &has_arrived);
    }
}

/* The caller may keep what it holds until the stream ends, so a drain must not wait for that. */
static void note_awaited(cs_consumer *consumer, uint64_t sequence) {
    uint64_t *awaited = &consumer->ring->page->awaited;
    if (!consumer->options.acknowledges_channels && cs_consumer_count_held(consumer) > 0 &&
        cs_load64(awaited) != sequence) {
        cs_store64(awaited, sequence);
        cs_consumer_notify(consumer);
    }
}

static cs_progress pick(cs_picker *picker, cs_waiter *waiter, cs_loan *loan) {
    lossless *self = CS_CONTAINER(picker, lossless, picker);
    cs_consumer *consumer = self->consumer;
    cs_owner_state owner = cs_consumer_owner_state(consumer);
    uint64_t next = cs_consumer_first(consumer) + self->taken;
    cs_loan frame;
    if (!cs_consumer_find_frame(consumer, next, &frame)) {
        if (owner.status != CUSHARE_OK) {
            return cs_picker_finish(waiter, owner, next > cs_load64(&consumer->ring->owner->head));
        }
        if (waiter->is_callers) {
            note_awaited(consumer, next);
        }
        return CS_IDLE;
    }
    bool has_arrived = false;
    cs_progress progress = CS_IDLE;
    if (frame.mapping && loan) {
        progress = cs_consumer_deliver(consumer, &frame, waiter, &has_arrived);
    } else if (frame.mapping) {
        progress = cs_consumer_arrival(consumer, &frame);
        has_arrived = progress == CS_READY;
    }
    if (!has_arrived) {
        return owner.is_orphaned ? cs_picker_finish(waiter, owner, false) : progress;
    }
    if (loan && frame.mapping->copy) {
        upload_ahead(consumer, next + 1);
    }
    if (loan && progress == CS_READY) {
        cs_ring_hold(consumer->ring, frame.entry.slot);
        cs_ring_advance(consumer->ring, next + 1);
        cs_consumer_lend(consumer, &frame);
        self->taken++;
        *loan = frame;
    }
    return progress;
}

static void destroy(cs_picker *picker) {
    free(CS_CONTAINER(picker, lossless, picker));
}

cushare_status cs_lossless_create(cs_consumer *consumer, cs_picker **picker) {
    lossless *self = malloc(sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    *self = (lossless){{pick, destroy}, consumer, 0};
    *picker = &self->picker;
    return CUSHARE_OK;
}

cs_progress cs_lossless_drained(cs_producer *producer) {
    cs_progress progress = CS_READY;
    CS_EACH_MEMBER(member, producer->members) {
        if (member->is_lossless) {
            /* In this order, or a reader that left in between would count as done. */
            progress = cs_progress_both(progress, cs_producer_drain_progress_of(producer, member));
            cs_member_is_reading(member);
        }
    }
    return progress;
}

void cs_lossless_break_deadlock(cs_producer *producer, cs_waiter *waiter) {
    cs_ring *ring = producer->ring;
    if (ring->peer_count - ring->claiming_peers < 2 ||
        ring->slot_count >= producer->plan.max_slots ||
        cs_segments_await_lossless(producer->segments)) {
        return;
    }
    /* Taking a frame rings nobody. */
    waiter->recheck_at = cushare_now_ns() + 100 * CS_MILLISECOND;
    for (uint32_t slot = 0; slot < ring->slot_count; slot++) {
        if (ring->slots[slot].lent) {
            return;
        }
    }
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_in_ring(member) && member->is_lossless &&
            (cs_member_cursor(member) <= ring->head ||
             cs_member_count_held(member) >= member->max_held)) {
            return;
        }
    }
    uint32_t slot = 0;
    if (cs_ring_find(ring, &slot) == CS_IDLE) {
        cs_segments_demand_one_more_slot(producer->segments);
    }
}
