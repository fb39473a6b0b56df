/* A pattern as one consumer sees it: which frame it gets next. The writer's welcome says which
 * pattern that is. With the monitor's lock held. */
#ifndef CS_PICKER_H
#define CS_PICKER_H

#include "ring/consumer.h"

typedef struct cs_picker {
    cs_consumer *consumer; /* NULL while there is no writer */
    /* How many frames it has taken or skipped since its first. In a queue, recalled ones count. */
    uint64_t passed;
    /* The rest is only a `latest` reader's. */
    uint64_t last_delivered;
    uint64_t last_origin;
    cs_loan claimed; /* a frame that is on its way, if its mapping is set */
} cs_picker;

static inline bool cs_picker_is_ready(const cs_picker *picker) {
    return picker->consumer && cs_consumer_is_ready(picker->consumer);
}

/* The oldest frame that it may still take, unless it reads a queue. */
static inline uint64_t cs_picker_next(const cs_picker *picker) {
    return cs_consumer_first(picker->consumer) + picker->passed;
}

/* How many frames the writer has published and it has yet to take, unless it reads a queue. */
static inline uint64_t cs_picker_backlog(const cs_picker *picker) {
    uint64_t end = cs_ring_read_head(picker->consumer->ring) + 1;
    return end - cs_min(end, cs_picker_next(picker));
}

/* A waiter's check, for a picker that is ready. With a `loan` to fill it takes the frame, and needs
 * the CUDA context to be current. With NULL it only says whether there is one. */
cs_progress cs_picker_pick(cs_picker *picker, cs_waiter *waiter, cs_loan *loan);
/* Fills a zeroed connection, for a picker that has a consumer. */
void cs_picker_describe(const cs_picker *picker, cushare_connection *connection);
/* Closes the consumer, if there is one, and leaves the picker zeroed for the next. */
void cs_picker_close(cs_picker *picker);

/* == For the patterns == */

/* Each is cs_picker_pick() for a consumer that has not failed. `owner` was read just before. */
cs_progress cs_pick_lossless(cs_picker *picker, cs_owner_state owner, cs_waiter *waiter,
                             cs_loan *loan);
cs_progress cs_pick_latest(cs_picker *picker, cs_owner_state owner, cs_waiter *waiter,
                           cs_loan *loan);
cs_progress cs_pick_job(cs_picker *picker, cs_owner_state owner, cs_waiter *waiter, cs_loan *loan);

/* Waits for a frame that the reader has protected, and uploads it if `is_taking`. It ends the wait
 * with a failure if the frame will never be complete. */
cs_progress cs_picker_await(const cs_loan *frame, cs_owner_state owner, cs_waiter *waiter,
                            bool is_taking, bool *has_arrived);
/* Ends a wait for a frame that will not come. `is_whole`: the reader has missed none. */
cs_progress cs_picker_finish(cs_waiter *waiter, cs_owner_state owner, bool is_whole);

#endif
