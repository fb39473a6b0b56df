/* A context's registry: the tickets that it honours, and the addresses at which other processes
 * redeem them and join its buffers. Call these with no lock held. */
#ifndef CS_REGISTRY_H
#define CS_REGISTRY_H

#include "registry/allocation.h"
#include "registry/ticket_table.h"
#include "session/server.h"

typedef struct cs_registry cs_registry;

cushare_status cs_registry_get(cushare_context *context, cs_registry **registry);
uint64_t cs_registry_id(const cs_registry *registry);
/* Starts to listen at its own address, unless it does already. */
cushare_status cs_registry_listen(cs_registry *registry);
/* Fills in the ticket's registry, and honours it from now on. */
cushare_status cs_registry_issue(cs_registry *registry, cs_ticket *ticket, cs_shareable *shareable);
/* cs_tickets_use() and cs_tickets_revoke(), for a ticket of this registry's. */
cushare_status cs_registry_use(cs_registry *registry, const cs_ticket *ticket, cs_ticket_use use,
                               void *argument);
cushare_status cs_registry_revoke(cs_registry *registry, const cs_ticket *ticket);
/* From now on, requests whose type starts with "range." go to the handler, as do links' ends. */
void cs_registry_serve_ranges(cs_registry *registry, const cs_server_handler *handler, void *owner);

/* Takes other processes' durable tickets, at a keeper's address. */
cushare_status cs_registry_start_keeping(cs_registry *registry, const char *name);
/* Waits until it has kept nothing for that long, and then stops keeping. */
cushare_status cs_registry_await_idle(cs_registry *registry, uint64_t idle_ns, int64_t timeout_ms);

#endif
