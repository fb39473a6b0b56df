/* A queue's reader asks for one frame at a time, and only while it is looking for one, so that no
 * frame waits behind a busy reader. If it is slow to take one, the writer recalls it. */
#include "pattern/picker.h"

static bool find_mail(cs_picker *picker, cs_loan *frame) {
    cs_ring_reader *ring = picker->consumer->ring;
    cs_mail mail;
    while ((mail = cs_ring_read_mail(ring, picker->passed + 1, &frame->entry)) ==
           CS_MAIL_RECALLED) {
        cs_ring_let_go(ring, frame->entry.slot);
        picker->passed++;
    }
    return mail == CS_MAIL_FRAME;
}

cs_progress cs_pick_job(cs_picker *picker, cs_owner_state owner, cs_waiter *waiter, cs_loan *loan) {
    cs_consumer *consumer = picker->consumer;
    cs_loan frame;
    if (!find_mail(picker, &frame)) {
        if (owner.status != CUSHARE_OK) {
            return cs_picker_finish(waiter, owner, true);
        }
        if (cs_ring_ask(consumer->ring, picker->passed + 1)) {
            cs_consumer_notify(consumer);
        }
        return CS_IDLE;
    }
    bool has_arrived;
    cs_consumer_locate(consumer, &frame);
    cs_progress progress = cs_picker_await(&frame, owner, waiter, loan != NULL, &has_arrived);
    if (progress != CS_READY || !has_arrived || !loan) {
        return progress;
    }
    if (!cs_ring_take_assigned(consumer->ring, frame.entry.slot, picker->passed + 1)) {
        /* The claim stays until the writer has decided, so that it does not look like a release. */
        return CS_BUSY;
    }
    picker->passed++;
    cs_consumer_notify(consumer);
    cs_consumer_lend(&frame);
    *loan = frame;
    return CS_READY;
}
