/* How a writer connects to a reader that owns the name. Only the first message differs from the
 * usual session: after it, the reader attaches on the same link. */
#ifndef CS_JOIN_H
#define CS_JOIN_H

#include "ring/producer.h"

/* Without the lock. Waits for the name until the deadline, and then until its reader is ready. */
cushare_status cs_join_reader(cs_producer *producer, const char *name, uint64_t deadline);

#endif
