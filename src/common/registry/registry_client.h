/* Requests to other registries. Call these with no lock held. */
#ifndef CS_REGISTRY_CLIENT_H
#define CS_REGISTRY_CLIENT_H

#include "session/client.h"
#include "wire/ticket.h"

/* Lends a connection. After an exchange that ended in step, give it back; else close it. */
cushare_status cs_registry_borrow_client(cushare_context *context, uint64_t registry,
                                         uint64_t deadline, cs_client **client);
void cs_registry_return_client(cushare_context *context, uint64_t registry, cs_client **client);

/* Asks the registry that a ticket names to "redeem" or "revoke" it. On success the caller has the
 * client, to give back; it frees the reply whatever the status. */
cushare_status cs_registry_ask(cushare_context *context, const cs_ticket *ticket, const char *type,
                               bool has_buffer, uint64_t deadline, cs_client **client,
                               cs_message *reply);

#endif
