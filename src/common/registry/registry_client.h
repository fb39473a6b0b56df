/* Requests to other registries. Call these with no lock held. */
#ifndef CS_REGISTRY_CLIENT_H
#define CS_REGISTRY_CLIENT_H

#include "session/client.h"
#include "wire/ticket.h"

/* Lends a connection. After an exchange that ended in step, give it back; else close it. */
cushare_status cs_registry_borrow_client(cushare_context *context, uint64_t registry,
                                         uint64_t deadline, cs_client **client);
void cs_registry_return_client(cushare_context *context, uint64_t registry, cs_client **client);

/* Tells a ticket's registry how the open went, and gives the client back. Until then a single-use
 * ticket is only reserved. It keeps the thread's message. */
void cs_registry_report_open(cushare_context *context, const cs_ticket *ticket,
                             cushare_status status, cs_client **client);

/* Asks the registry that a ticket names to "redeem" or "revoke" it. On success the caller has the
 * client, to give back; it frees the reply whatever the status. */
cushare_status cs_registry_ask(cushare_context *context, const cs_ticket *ticket, const char *type,
                               bool has_buffer, uint64_t deadline, cs_client **client,
                               cs_message *reply);

#endif
