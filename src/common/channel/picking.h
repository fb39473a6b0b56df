/* Which frame a reader gets next. With the monitor's lock held. */
#ifndef CS_PICKING_H
#define CS_PICKING_H

#include "session/subscriber.h"

/* A waiter's check. With a `loan` to fill it takes the frame, and needs the CUDA context to be
 * current; with NULL it only says whether there is one. */
cs_progress cs_pick_frame(cs_subscriber *subscriber, cs_waiter *waiter, cs_loan *loan);

#endif
