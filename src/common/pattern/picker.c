#include "pattern/picker.h"

cs_progress cs_picker_finish(cs_waiter *waiter, cs_owner_state owner, bool is_whole) {
    if (owner.status == CUSHARE_PEER_FAULT) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_PEER_FAULT,
                                             "the writer lives, but its CUDA context has failed; "
                                             "close this reader, and restart the writer"));
    }
    if (owner.status == CUSHARE_END && is_whole) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_END, "the writer has closed the channel"));
    }
    return cs_waiter_end(waiter,
                         cs_fail(CUSHARE_PEER_LOST,
                                 "the writer died, aborted or exited without closing; close this "
                                 "reader, or open it with `follow` to wait for the next writer"));
}

cs_progress cs_picker_await(const cs_loan *frame, cs_owner_state owner, cs_waiter *waiter,
                            bool is_taking, bool *has_arrived) {
    cs_progress progress = CS_IDLE;
    *has_arrived = false;
    if (frame->mapping && is_taking) {
        progress = cs_consumer_deliver(frame, waiter, has_arrived);
    } else if (frame->mapping) {
        progress = cs_consumer_arrival(frame);
        *has_arrived = progress == CS_READY;
    }
    return !*has_arrived && owner.is_gone ? cs_picker_finish(waiter, owner, false) : progress;
}

cs_progress cs_picker_pick(cs_picker *picker, cs_waiter *waiter, cs_loan *loan) {
    const cs_consumer *consumer = picker->consumer;
    cs_progress progress = CS_IDLE;
    if (cs_consumer_check(consumer) == CUSHARE_OK) {
        cs_owner_state owner = cs_consumer_owner_state(consumer);
        bool is_queue = consumer->welcome.pattern == CS_PATTERN_QUEUE;
        progress = !consumer->options.is_lossless ? cs_pick_latest(picker, owner, waiter, loan)
                   : is_queue                     ? cs_pick_job(picker, owner, waiter, loan)
                                                  : cs_pick_lossless(picker, owner, waiter, loan);
    }
    if (progress == CS_READY && waiter->outcome == CUSHARE_OK) {
        return CS_READY;
    }
    cushare_status status = cs_consumer_check(consumer);
    return status == CUSHARE_OK ? progress : cs_waiter_end(waiter, status);
}

void cs_picker_describe(const cs_picker *picker, cushare_connection *connection) {
    cs_consumer_describe(picker->consumer, connection);
    if (cs_picker_is_ready(picker) && picker->consumer->welcome.pattern != CS_PATTERN_QUEUE) {
        connection->lag = cs_picker_backlog(picker);
    }
}

void cs_picker_close(cs_picker *picker) {
    if (picker->claimed.mapping) {
        cs_consumer_abandon(&picker->claimed);
    }
    if (picker->consumer) {
        cs_consumer_close(picker->consumer);
    }
    *picker = (cs_picker){0};
}
