/* What a writer offers the rest of api/. Call these with no lock held. */
#ifndef CS_WRITER_H
#define CS_WRITER_H

#include "api/frame.h"

/* Whom a writer's frames are for. */
typedef enum cs_writer_role {
    CS_WRITER_OF_NAME,   /* the readers that open its name */
    CS_WRITER_TO_READER, /* the reader that owns the name */
    CS_WRITER_OF_REQUESTS,
    CS_WRITER_OF_REPLIES
} cs_writer_role;

/* It has its ring, and no peer yet. Dropping its endpoint's reference closes it without a flush. */
cushare_status cs_writer_create(cushare_context *context, const char *name,
                                const cushare_writer_options *given, cs_writer_role role,
                                cushare_writer **writer);
cs_endpoint *cs_writer_endpoint(const cushare_writer *writer);
/* cushare_writer_acquire() with a deadline, in a slot that has room for the description. */
cushare_status cs_writer_acquire(cushare_writer *writer, uint64_t bytes,
                                 const cushare_description *description, void *stream,
                                 uint64_t deadline, cushare_frame **frame);
/* Waits as a close does, but only until these times. */
cushare_status cs_writer_settle(cushare_writer *writer, uint64_t imports_deadline,
                                uint64_t deadline);

/* == send.c == */

/* Fills an acquired frame with a copy, and publishes it; or else releases it. */
cushare_status cs_frame_fill_and_publish(cushare_frame *frame, cushare_context *context,
                                         const void *data, void *stream);
/* Releases a frame after a failure, whose message it keeps. */
cushare_status cs_frame_give_up(cushare_frame *frame, void *stream, cushare_status status);

#endif
