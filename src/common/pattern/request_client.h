/* A client: its calls, and its line of threads that wait for room. */
#ifndef CS_REQUEST_CLIENT_H
#define CS_REQUEST_CLIENT_H

#include "pattern/frame.h"

enum { CS_MOST_REQUESTS_OUT = 128 };

/* Each does the work of the cushare_client function with the same ending. */
cushare_status cs_requests_open(cushare_context *context, const char *name,
                                const cushare_client_options *options, uint64_t deadline,
                                cushare_client **client);
void cs_requests_close(cushare_client *client);
cushare_status cs_requests_acquire(cushare_client *client, uint64_t bytes,
                                   const cushare_description *description, void *stream,
                                   uint64_t deadline, cushare_frame **frame);
cushare_status cs_requests_receive(cushare_client *client, uint64_t *request, void *stream,
                                   uint64_t deadline, cushare_frame **reply);
cushare_status cs_requests_next_ready(cushare_client *client, uint64_t *request);
cushare_status cs_requests_cancel(cushare_client *client, uint64_t request, int *may_be_taken);
void cs_requests_get_connection(cushare_client *client, cushare_connection *connection);

#endif
