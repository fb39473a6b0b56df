/* The link through which this context holds one owner's ranges. Its end gives them all back, so it
 * is never closed for a timeout, and carries no handles that might not fit. With the monitor's lock
 * held. */
#ifndef CS_HOLD_LINK_H
#define CS_HOLD_LINK_H

#include "runtime/wait.h"
#include "session/link.h"

typedef struct cs_hold_link cs_hold_link;

/* Takes over the link, which is NULL if the owner has gone, also when it fails. */
cushare_status cs_hold_link_create(cushare_context *context, cs_monitor *monitor, cs_link *link,
                                   cs_hold_link **made);
void cs_hold_link_close(cs_hold_link *self);
/* Whether the owner is there. */
bool cs_hold_link_is_up(const cs_hold_link *self);
int64_t cs_hold_link_pid(const cs_hold_link *self);

/* Sends and frees a "range.update" that asks for a hold. The caller frees the reply, whatever the
 * status. A hold that is granted too late is given back. */
cushare_status cs_hold_link_call(cs_hold_link *self, cs_message *request, uint64_t deadline,
                                 cs_message *reply);

/* A range's or segment's id, to be given back. It is from malloc, and set aside beforehand so that
 * giving back cannot fail. */
typedef struct cs_give_back {
    cs_list node;
    uint64_t id;
    bool is_segment;
} cs_give_back;

/* It goes with the next request, or within a millisecond or two. */
void cs_hold_link_give_back(cs_hold_link *self, cs_give_back *item);

#endif
