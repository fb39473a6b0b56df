/* How a writer connects to a reader that owns the name. Only the first message differs from the
 * usual session: after it, the reader attaches on the same link. */
#ifndef CS_JOIN_H
#define CS_JOIN_H

#include "ring/producer.h"

/* Without the lock. Waits for the name until the deadline, and then until its reader is ready. */
cushare_status cs_join_reader(cs_producer *producer, const char *name, uint64_t deadline);

/* The same in steps that do not block. The first starts a new link to the name. */
void cs_join_begin(cs_producer *producer, cs_link *link, const char *name);
/* With the lock held. CUSHARE_OK unless the attempt has failed; then close the link. */
cushare_status cs_join_check(cs_producer *producer, cs_link *link, bool *has_joined);

/* Whether such a failure only says that nobody is there to join yet. */
static inline bool cs_join_is_worth_retrying(cushare_status status) {
    return status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST;
}

#endif
