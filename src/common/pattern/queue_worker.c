/* A queue's reader asks for one frame at a time, and only while it is looking for one, so that no
 * frame waits behind a busy reader. If it is slow to take one, the writer recalls it. Its state is
 * its count of answers, under the monitor's lock. */
#include "pattern/queue.h"
#include "session/handshake_client.h"

#include <stdlib.h>

typedef struct queue_worker {
    cs_picker picker;
    cs_consumer *consumer;
    uint64_t taken;
} queue_worker;

static uint64_t next_mail(const queue_worker *self) {
    return cs_mail_number(cs_handshake_index(self->consumer), self->taken + 1);
}

static bool find_mail(queue_worker *self, cs_loan *frame) {
    cs_consumer *consumer = self->consumer;
    while (cs_consumer_find_frame(consumer, next_mail(self), frame)) {
        cs_mail mail =
            cs_ring_read_mail(consumer->ring->owner, next_mail(self), &frame->entry.sequence);
        if (mail != CS_MAIL_RECALLED) {
            frame->entry.tag = 0;
            return mail == CS_MAIL_FRAME;
        }
        cs_ring_let_go(consumer->ring, frame->entry.slot);
        self->taken++;
    }
    return false;
}

static cs_progress pick(cs_picker *picker, cs_waiter *waiter, cs_loan *loan) {
    queue_worker *self = CS_CONTAINER(picker, queue_worker, picker);
    cs_consumer *consumer = self->consumer;
    cs_owner_state owner = cs_consumer_owner_state(consumer);
    cs_loan frame;
    if (!find_mail(self, &frame)) {
        if (owner.status != CUSHARE_OK) {
            return cs_picker_finish(waiter, owner, true);
        }
        if (!cs_ring_has_asked(consumer->ring->page, self->taken + 1)) {
            cs_ring_advance(consumer->ring, self->taken + 1);
            cs_consumer_notify(consumer);
        }
        return CS_IDLE;
    }
    bool has_arrived = false;
    cs_progress progress = CS_IDLE;
    if (frame.mapping) {
        progress = loan ? cs_consumer_deliver(consumer, &frame, waiter, &has_arrived)
                        : cs_consumer_arrival(consumer, &frame);
    }
    if (progress != CS_READY) {
        return owner.is_orphaned && !has_arrived ? cs_picker_finish(waiter, owner, false)
                                                 : progress;
    }
    if (!loan) {
        return CS_READY;
    }
    cs_store64(&consumer->ring->page->fences[frame.entry.slot].requeued, 0);
    cs_ring_take_assigned(consumer->ring, frame.entry.slot, self->taken + 1);
    uint64_t tag = 0;
    if (cs_ring_read_mail(consumer->ring->owner, next_mail(self), &tag) != CS_MAIL_FRAME) {
        /* The claim stays until the writer has decided, so that it does not look like a release. */
        return CS_BUSY;
    }
    self->taken++;
    cs_consumer_notify(consumer);
    cs_consumer_lend(consumer, &frame);
    *loan = frame;
    return CS_READY;
}

static void destroy(cs_picker *picker) {
    free(CS_CONTAINER(picker, queue_worker, picker));
}

cushare_status cs_queue_worker_create(cs_consumer *consumer, cs_picker **picker) {
    queue_worker *self = malloc(sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    *self = (queue_worker){{pick, destroy}, consumer, 0};
    *picker = &self->picker;
    return CUSHARE_OK;
}
