/* What a server does with a request that it has taken. Call these with no lock held. */
#ifndef CS_REQUEST_H
#define CS_REQUEST_H

#include "pattern/inbox.h"
#include "pattern/replies.h"

/* The fields are under the endpoint's lock. */
typedef struct cs_request_server {
    cs_inbox inbox;
    cs_list on_loan; /* requests */
    /* These two are only a replica's. The second runs after the last answer, with no lock held. */
    uint32_t unanswered;
    void (*finish_closing)(cs_inbox *inbox);
} cs_request_server;

static inline cs_request_server *cs_request_server_of(const cs_endpoint *endpoint) {
    return CS_CONTAINER(endpoint, cs_request_server, inbox.reader.endpoint);
}

/* With the server's lock held. Gives a frame on loan its answer, unless memory has run out. */
bool cs_request_begin(cs_request_server *server, cushare_frame *request, cushare_writer *replies);

/* Checks that a frame is a request on loan that has no answer yet, as the others need. */
cushare_status cs_request_check_unanswered(const cushare_frame *request);
/* Each does the work of the cushare_frame function with the same ending. */
cushare_status cs_request_acquire_reply(cushare_frame *request, uint64_t bytes,
                                        const cushare_description *description, void *stream,
                                        cushare_frame **reply);
cushare_status cs_request_reply(cushare_frame *request, const void *data, uint64_t bytes,
                                const cushare_description *description, void *stream);
cushare_status cs_request_reject(cushare_frame *request, const char *text);
cushare_status cs_request_acquire_part(cushare_frame *request, uint64_t bytes,
                                       const cushare_description *description, void *stream,
                                       int64_t timeout_ms, cushare_frame **part);

#endif
