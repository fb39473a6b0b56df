/* Which frame a channel's reader gets next. Each delivery pattern makes its own kind. With the
 * monitor's lock held. */
#ifndef CS_PICKER_H
#define CS_PICKER_H

#include "ring/consumer.h"

typedef struct cs_picker {
    /* A waiter's check, on a consumer that is ready and has not failed. With a `loan` to fill it
     * takes the frame, and needs the CUDA context to be current; with NULL it only says whether
     * there is one. */
    cs_progress (*pick)(struct cs_picker *picker, cs_waiter *waiter, cs_loan *loan);
    /* Before the consumer closes. */
    void (*destroy)(struct cs_picker *picker);
} cs_picker;

/* Ends a wait for a frame that will not come. `is_whole`: the reader has missed none. */
cs_progress cs_picker_finish(cs_waiter *waiter, cs_owner_state owner, bool is_whole);

#endif
