/* The names that a directory serves. Each has a listener that hands out its ticket. Call these with
 * the lock held, which they let go of meanwhile, and not on the loop. */
#ifndef CS_NAMES_H
#define CS_NAMES_H

#include "directory/tickets.h"

typedef struct cs_names {
    cs_sharing *sharing;
    cs_tickets *tickets;
    cs_list list;
} cs_names;

/* The name lasts until `owner` is withdrawn, or if that is NULL until its ticket is revoked. */
cushare_status cs_names_add(cs_names *names, const char *name, const cs_ticket *ticket,
                            cs_range *range, const cushare_buffer *owner);
/* Frees the names of a handle, or with NULL all. Returns whether there was one. */
bool cs_names_withdraw(cs_names *names, const cushare_buffer *owner);
/* Ends a ticket, and the durable name that it stands for if there is one. */
cushare_status cs_names_revoke(cs_names *names, const cs_ticket *ticket);

/* Without the lock: asks whoever serves a name for its ticket. `request` is "look_up", or "remove"
 * for a name that must be durable. */
cushare_status cs_name_ask(cushare_context *context, const char *request, const char *name,
                           uint64_t deadline, cs_ticket *ticket);

#endif
