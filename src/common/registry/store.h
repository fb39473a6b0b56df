/* A store serves the name of a buffer with several copies: it holds their OS handles, passes them
 * to each holder, and ends the claims of those that go. It runs in a keeper, or else in the
 * writer's own context, and never calls CUDA. */
#ifndef CS_STORE_H
#define CS_STORE_H

#include "registry/registry.h"

/* On the loop: takes over a link whose first message is "store". */
cushare_status cs_store_accept(cushare_context *context, cs_registry *registry, cs_link *link,
                               cs_message *message);

#endif
