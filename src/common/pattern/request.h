/* What a server does with a request that it has taken. Call these with no lock held. */
#ifndef CS_REQUEST_H
#define CS_REQUEST_H

#include "pattern/replies.h"

/* With the server's lock held. Gives a frame on loan its answer, unless memory has run out. */
bool cs_request_begin(cushare_frame *request, cushare_writer *replies);
/* Whether the calling thread was the last to take it or to send a part, and has yet to answer it.
 * With the server's lock held. */
bool cs_request_is_this_threads(const cushare_frame *request);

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
