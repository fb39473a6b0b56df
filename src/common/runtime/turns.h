/* Chooses, for each copy and fence of a device context, between a turn on the GPU's compute queue
 * and a copy engine. All of this needs the CUDA context to be current. */
#ifndef CS_TURNS_H
#define CS_TURNS_H

#include "runtime/context.h"

/* Queues the pieces in the order of `stream`, by whichever way should end first. */
cushare_status cs_turns_copy(cushare_context *context, const cushare_piece *pieces, size_t count,
                             void *stream);
/* The same, for a stream whose only work is downloads that the library has just queued. */
cushare_status cs_turns_copy_behind_download(cushare_context *context, const cushare_piece *piece,
                                             void *stream);
/* How long recent copies had to wait for other processes. */
uint64_t cs_turns_wait_ns(cushare_context *context);
/* cs_stream_get_state(), before a fence. If the stream is only empty, that fence takes no turn. */
cs_stream_state cs_turns_prepare_fence(cushare_context *context, void *stream);

#endif
