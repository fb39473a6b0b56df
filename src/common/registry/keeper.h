/* Leaving durable tickets with a keeper. */
#ifndef CS_KEEPER_H
#define CS_KEEPER_H

#include "registry/allocation.h"
#include "wire/ticket.h"

/* Checks a keeper's name, and gives its registry. NULL is the one that is started on demand. */
cushare_status cs_keeper_find_id(const char *name, uint64_t *id);
/* Fills in the ticket's registry, and starts the default keeper if need be. */
cushare_status cs_keeper_deposit(cs_allocation *allocation, cs_ticket *ticket, const char *keeper,
                                 uint64_t group, uint64_t deadline);

/* Calls `ask` with the keeper's registry until that is there to answer, starting the default one if
 * need be. */
cushare_status cs_keeper_ask(cushare_context *context, const char *keeper, uint64_t deadline,
                             cushare_status (*ask)(void *argument, uint64_t registry),
                             void *argument);

#endif
