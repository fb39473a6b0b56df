/* How a server takes its name. Replicas share one: each takes the first of its addresses that is
 * free, and clients try them all, so no process stands between them. */
#ifndef CS_REPLICA_NAME_H
#define CS_REPLICA_NAME_H

#include "session/server.h"

/* As cs_server_open_name(). A server that is not shared and replicas keep each other out. */
cushare_status cs_server_open_replica(cushare_context *context, const char *name, bool is_shared,
                                      cs_server_handler *handler, void *owner, cs_server **server);

#endif
