/* A store serves the name of a buffer with several copies: it holds their OS handles, passes them
 * to each holder, and ends the claims of those that go. It runs in a keeper, or else in the
 * writer's own context, and never calls CUDA. */
#ifndef CS_STORE_H
#define CS_STORE_H

#include "session/server.h"

/* Something besides tickets that keeps a keeper from being idle. */
typedef struct cs_kept {
    cs_list node;
    cs_job end_job; /* posted to the setup worker when the context closes */
} cs_kept;

/* The registry that a store was asked of. Both run on the setup worker, and the first fails unless
 * it is a keeper. */
typedef struct cs_keeping {
    cushare_status (*keep)(void *registry, cs_kept *kept);
    void (*unkeep)(void *registry, cs_kept *kept);
    void *registry;
} cs_keeping;

/* On the loop: takes over a link whose first message is "store". */
cushare_status cs_store_accept(cushare_context *context, cs_keeping keeping, cs_link *link,
                               cs_message *message);

#endif
