/* The writer's side of the patterns in which every reader sees every entry. The readers' cursors
 * and claims say when a slot is free, so these patterns have no state of their own. */
#include "pattern/sender.h"

/* Lossless readers share one reservation, as they mostly hold the same frames. They are deadlocked
 * if they have filled the ring with different ones, and all of them want more. */
static bool are_readers_deadlocked(cs_producer *producer, const cs_ring_counts *counts,
                                   cs_waiter *waiter) {
    if (counts->lossless_readers < 2 || cs_ring_segments_await_lossless(producer->segments)) {
        return false;
    }
    /* A reader that takes a frame rings no doorbell, so the writer has to look again by itself. */
    waiter->recheck_at = cushare_now_ns() + 100 * CS_MILLISECOND;
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_in_ring(member) && member->is_lossless &&
            (cs_ring_cursor(member->peer) <= cs_ring_head(producer->ring) ||
             cs_member_count_held(member) >= member->max_held)) {
            return false;
        }
    }
    uint32_t slot = 0;
    return counts->lent_slots == 0 && cs_ring_find(producer->ring, &slot) == CS_IDLE;
}

/* Whether `latest` readers have slots that would be the writer's own without them. */
static bool is_crowded_out(const cs_producer *producer, const cs_ring_counts *counts) {
    if (counts->claiming_readers == 0) {
        return false;
    }
    cs_ring_needs needs = {.stride = cs_ring_segments_current(producer->segments)->shape.stride};
    uint32_t own =
        cs_ring_shape(&producer->plan, cs_context_on_device(producer->context), &needs).slots;
    /* The reservations leave the writer one slot. */
    return counts->lent_slots < own &&
           cs_members_reserved_slots(producer->members) + counts->lent_slots > counts->slots;
}

cs_progress cs_broadcast_find_slot(cs_sender *sender, cs_waiter *waiter, uint32_t *slot) {
    cs_producer *producer = sender->producer;
    cs_progress progress = cs_producer_take(producer, slot);
    if (progress == CS_IDLE) {
        cs_ring_counts counts = cs_ring_count(producer->ring);
        if (counts.slots < producer->plan.max_slots &&
            (are_readers_deadlocked(producer, &counts, waiter) ||
             is_crowded_out(producer, &counts))) {
            cs_ring_segments_demand_one_more_slot(producer->segments);
        }
    }
    return progress;
}

cs_progress cs_broadcast_drained(cs_sender *sender) {
    cs_progress progress = CS_READY;
    CS_EACH_MEMBER(member, sender->producer->members) {
        if (member->is_lossless) {
            /* A reader that has caught up may keep its frames to the end of the stream. */
            bool skips_held = cs_member_has_caught_up(member);
            progress = cs_progress_both(
                progress, cs_ring_segments_left_by(sender->producer->segments, member, skips_held));
            /* This notices a reader that has left. Any earlier, it would miss one that left in
             * between, which would then count as done. */
            cs_member_is_reading(member);
        }
    }
    return progress;
}

uint64_t cs_broadcast_take_first_loss(cs_sender *sender) {
    return cs_members_take_first_unread(sender->producer->members);
}

cs_progress cs_elastic_find_slot(cs_sender *sender, uint32_t most, uint32_t *slot) {
    cs_producer *producer = sender->producer;
    cs_progress progress = cs_producer_take(producer, slot);
    if (progress != CS_READY && cs_ring_count(producer->ring).slots < most) {
        cs_ring_segments_demand_one_more_slot(producer->segments);
    }
    return progress;
}

/* Past 1 GiB a client waits for its server, unless it was opened with room for more. */
static cs_progress find_request_slot(cs_sender *sender, cs_waiter *waiter, uint32_t *slot) {
    const cs_producer *producer = sender->producer;
    uint64_t fitting = CS_GIB / cs_ring_segments_current(producer->segments)->shape.stride;
    (void)waiter;
    return cs_elastic_find_slot(
        sender, (uint32_t)cs_max(producer->plan.slots, cs_min(fitting, CUSHARE_MAX_SLOTS)), slot);
}

#define SHARED_OPS .drained = cs_broadcast_drained, .take_first_loss = cs_broadcast_take_first_loss

const cs_sender_ops cs_broadcast_sender = {CS_PATTERN_BROADCAST,
                                           .find_slot = cs_broadcast_find_slot, SHARED_OPS};
const cs_sender_ops cs_inbox_sender = {CS_PATTERN_INBOX, .joins_reader = true,
                                       .find_slot = cs_broadcast_find_slot, SHARED_OPS};
const cs_sender_ops cs_request_sender = {
    CS_PATTERN_REQUESTS,     .joins_reader = true,           .keeps_unread = true,
    .mirrors_backlog = true, .find_slot = find_request_slot, SHARED_OPS};
