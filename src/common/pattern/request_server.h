/* A server: an inbox whose frames are requests, each of which gets one reply. */
#ifndef CS_REQUEST_SERVER_H
#define CS_REQUEST_SERVER_H

#include "pattern/reader.h"

cushare_status cs_request_server_create(cushare_context *context, const char *name,
                                        const cs_attach_options *options, cushare_reader **reader);

/* Checks that a frame is a request on loan that has no answer yet, as the other three need. */
cushare_status cs_request_check_unanswered(const cushare_frame *request);
cushare_status cs_request_acquire_reply(cushare_frame *request, uint64_t bytes,
                                        const cushare_description *description, void *stream,
                                        cushare_frame **reply);
cushare_status cs_request_reply(cushare_frame *request, const void *data, uint64_t bytes,
                                const cushare_description *description, void *stream);
cushare_status cs_request_reject(cushare_frame *request, const char *text);

#endif
