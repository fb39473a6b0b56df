/* A server: an inbox whose frames are requests, each of which gets one answer. */
#ifndef CS_REQUEST_SERVER_H
#define CS_REQUEST_SERVER_H

#include "pattern/reader.h"

cushare_status cs_request_server_create(cushare_context *context, const char *name,
                                        const cs_attach_options *options, bool is_shared,
                                        cushare_reader **reader);

#endif
