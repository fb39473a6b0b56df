/* The tickets that one directory honours, each with the range that it keeps alive. A name is a
 * ticket for multiple use that anybody can look up. Call these with the lock held. */
#ifndef CS_TICKETS_H
#define CS_TICKETS_H

#include "buffer/handle.h"
#include "wire/listing.h"
#include "wire/ticket.h"

typedef struct cs_tickets cs_tickets;

/* What a ticket is for, besides its text. */
typedef struct cs_ticket_target {
    cs_range *range;
    cushare_buffer *issuer; /* only for an ordinary ticket */
    uint64_t group;
    bool is_name;
} cs_ticket_target;

cushare_status cs_tickets_create(cs_sharing *sharing, cs_tickets **tickets);
/* Revokes and forgets them all. */
void cs_tickets_clear(cs_tickets *tickets);
void cs_tickets_destroy(cs_tickets *tickets);

cushare_status cs_tickets_add(cs_tickets *tickets, const cs_ticket *ticket,
                              const cs_ticket_target *target);
cushare_status cs_tickets_revoke(cs_tickets *tickets, const cs_ticket *ticket);
void cs_tickets_revoke_group(cs_tickets *tickets, uint64_t group);

/* An open that is under way: a remote's request with that number, or with a NULL remote one of this
 * context's. Until it ends, it keeps the range, and a single-use ticket is neither good nor used.
 */
typedef struct cs_opening cs_opening;

/* Gives a NULL opening if another open of the ticket is under way. */
cushare_status cs_opening_begin(cs_tickets *tickets, const cs_ticket *ticket, cs_remote *remote,
                                uint64_t number, cs_opening **opening);
cs_range *cs_opening_range(const cs_opening *opening);
/* Says that the opener has all that it needs, so that if it dies now it has had the buffer. */
void cs_opening_cannot_fail(cs_opening *opening);
/* NULL if there is none. */
cs_opening *cs_opening_find(const cs_tickets *tickets, const cs_remote *remote, uint64_t number);
void cs_opening_end(cs_opening *opening, bool was_opened);
/* When the remote's link has ended. */
void cs_openings_end(cs_tickets *tickets, const cs_remote *remote);

/* Durable tickets and names; and when the last of them came or went, or 0. */
size_t cs_tickets_count_durable(const cs_tickets *tickets, uint64_t *changed_at);
/* `held` has room for CS_MOST_LISTED_BUFFERS. */
void cs_tickets_list_durable(cs_tickets *tickets, cs_listing *listing, cs_kept_buffer *held);

#endif
