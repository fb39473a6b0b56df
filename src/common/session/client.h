/* Requests to another process's server, one at a time, each with one reply. */
#ifndef CS_CLIENT_H
#define CS_CLIENT_H

#include "runtime/wait.h"
#include "session/link.h"

typedef struct cs_client cs_client;

cushare_status cs_client_open(cushare_context *context, const char *address, uint64_t deadline,
                              cs_client **client);
void cs_client_close(cs_client **client);
cs_link *cs_client_link(const cs_client *client);

/* Waits for the reply to what was sent on its link. An "error" becomes the failure, and any
 * other type than `type` is nonsense. The caller frees the reply, whatever the status. */
cushare_status cs_client_receive(cs_client *client, const char *type, uint64_t deadline,
                                 cs_message *reply);
/* Sends and frees the request, then receives. */
cushare_status cs_client_call(cs_client *client, cs_message *request, const char *type,
                              uint64_t deadline, cs_message *reply);

/* The pause before looking again for a name that has been missing since `since`. Nothing tells a
 * process that a name has appeared. */
static inline uint64_t cs_search_again_at(uint64_t since) {
    uint64_t now = cushare_now_ns();
    return now + cs_min(CS_MILLISECOND / 2 + (now - since) / 8, 50 * CS_MILLISECOND);
}

/* Fails with CUSHARE_NOT_FOUND. `kind` is what was looked for, such as "writer". */
cushare_status cs_fail_name_not_found(const cushare_context *context, const char *kind,
                                      const char *name);

#endif
