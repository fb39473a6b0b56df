/* The tickets that one registry honours, each with what it keeps alive. Under the registry's lock.
 */
#ifndef CS_TICKET_TABLE_H
#define CS_TICKET_TABLE_H

#include "registry/shareable.h"
#include "session/link.h"
#include "wire/ticket.h"

typedef struct cs_ticket_table cs_ticket_table;

cushare_status cs_tickets_create(cs_ticket_table **table);
/* Revokes and forgets them all. */
void cs_tickets_clear(cs_ticket_table *table);
void cs_tickets_destroy(cs_ticket_table *table);

cushare_status cs_tickets_issue(cs_ticket_table *table, const cs_ticket *ticket,
                                cs_shareable *shareable);
/* May take the export out of the message. */
cushare_status cs_tickets_deposit(cs_ticket_table *table, const cs_ticket *ticket,
                                  cs_message *export);
/* Answers a "redeem" with the ticket's export, which is empty if the peer has the buffer. A
 * single-use ticket is then reserved for the link. */
cushare_status cs_tickets_redeem(cs_ticket_table *table, const cs_ticket *ticket, cs_link *link,
                                 cs_message *request);
/* Opens an ordinary ticket in one step. If `use` succeeds, a single-use ticket is used up. */
typedef cushare_status (*cs_ticket_use)(cs_shareable *shareable, void *argument);
cushare_status cs_tickets_use(cs_ticket_table *table, const cs_ticket *ticket, cs_ticket_use use,
                              void *argument);
/* Ends a link's reservations: they are used if `was_opened`, and else good again. */
void cs_tickets_settle(cs_ticket_table *table, const cs_link *link, bool was_opened);
cushare_status cs_tickets_revoke(cs_ticket_table *table, const cs_ticket *ticket);
void cs_tickets_revoke_group(cs_ticket_table *table, uint64_t group);
/* Ends the tickets that have expired, and gives the next expiry, or 0. */
uint64_t cs_tickets_expire(cs_ticket_table *table);
/* Adds what the deposits hold to a keeper's "description". */
void cs_tickets_describe_deposits(const cs_ticket_table *table, cs_message *message);
/* When the last deposit went: 0 if there has been none, and CS_NEVER while there is one. */
uint64_t cs_tickets_idle_since(const cs_ticket_table *table);

#endif
