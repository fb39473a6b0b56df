/* A server: an inbox whose frames are requests, each of which gets one answer. */
#ifndef CS_REQUEST_SERVER_H
#define CS_REQUEST_SERVER_H

#include "pattern/reader.h"

cushare_status cs_request_server_create(cushare_context *context, const char *name,
                                        const cs_attach_options *options, bool is_shared,
                                        cushare_reader **reader);

/* These two are for the requests that it has lent, and need no lock held. The second may be what
 * finishes a replica's close, and then waits as that would. */
bool cs_request_server_is_held_up(cs_endpoint *server, const cushare_frame *request);
void cs_request_server_note_answered(cs_endpoint *server);

#endif
