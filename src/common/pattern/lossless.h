/* Every frame, in order: the writer waits for the reader. With the monitor's lock held. */
#ifndef CS_LOSSLESS_H
#define CS_LOSSLESS_H

#include "pattern/picker.h"
#include "ring/producer.h"

cushare_status cs_lossless_create(cs_consumer *consumer, cs_picker **picker);

/* Whether every lossless reader has taken and released everything. */
cs_progress cs_lossless_drained(cs_producer *producer);
/* Lossless readers share one reservation, as they mostly hold the same frames. If they fill the
 * ring with different ones, and all want more, this demands one more slot. */
void cs_lossless_break_deadlock(cs_producer *producer, cs_waiter *waiter);

#endif
