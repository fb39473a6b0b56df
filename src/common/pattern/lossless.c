/* A reader that gets every frame, in order. Its cursor protects every frame from the next one on,
 * so the writer waits for it, and it never has to race the writer for a slot. */
#include "pattern/picker.h"

/* Keeps the bus busy while the caller works on the frame before. */
static void upload_ahead(cs_consumer *consumer, uint64_t sequence) {
    cs_loan frame;
    bool has_arrived;
    if (cs_consumer_find_frame(consumer, sequence, &frame) && frame.mapping) {
        cs_consumer_deliver(&frame, NULL, &has_arrived);
    }
}

/* The caller may keep what it holds until the stream ends, so a drain must not wait for that. */
static void note_awaited(cs_consumer *consumer, uint64_t sequence) {
    if (consumer->options.acknowledges != CS_ACKNOWLEDGES_ALL &&
        cs_consumer_count_held(consumer) > 0 && cs_ring_await(consumer->ring, sequence)) {
        cs_consumer_notify(consumer);
    }
}

cs_progress cs_pick_lossless(cs_picker *picker, cs_owner_state owner, cs_waiter *waiter,
                             cs_loan *loan) {
    cs_consumer *consumer = picker->consumer;
    uint64_t next = cs_picker_next(picker);
    cs_loan frame;
    if (!cs_consumer_find_frame(consumer, next, &frame)) {
        if (owner.status != CUSHARE_OK) {
            return cs_picker_finish(waiter, owner, next > cs_ring_read_head(consumer->ring));
        }
        if (waiter->is_callers) {
            note_awaited(consumer, next);
        }
        return CS_IDLE;
    }
    bool has_arrived;
    cs_progress progress = cs_picker_await(&frame, owner, waiter, loan != NULL, &has_arrived);
    if (!has_arrived || !loan) {
        return progress;
    }
    if (frame.mapping->copy) {
        upload_ahead(consumer, next + 1);
    }
    if (progress == CS_READY) {
        cs_ring_hold(consumer->ring, frame.entry.slot);
        cs_ring_advance(consumer->ring, next + 1);
        cs_consumer_lend(&frame);
        picker->passed++;
        *loan = frame;
    }
    return progress;
}
