/* Copies and stream waits on the caller's behalf. */
#ifndef CS_STREAMS_H
#define CS_STREAMS_H

#include "runtime/context.h"

/* cushare_copy(), with the context current and the stream checked. */
cushare_status cs_copy(cushare_context *context, void *to, const void *from, uint64_t bytes,
                       void *stream);
/* cushare_copy_pieces() and cushare_stream_synchronize(), likewise. */
cushare_status cs_copy_pieces(cushare_context *context, const cushare_piece *pieces, size_t count,
                              void *stream);
cushare_status cs_await_stream(cushare_context *context, void *stream, uint64_t deadline);
/* Waits for all work in the CUDA context, and holds up its launches meanwhile, but ends no graph
 * capture. It needs the relaxed capture mode, which workers and cs_device_enter() have. Returns
 * false if the context has failed. */
bool cs_await_all_streams(const cs_device *device);

/* A release that is under way. Unless the stream is capturing it cannot be refused: where no fence
 * can be had, it takes effect once the whole CUDA context has caught up. */
typedef struct cs_release {
    void *stream;          /* CUSHARE_STREAM_UNKNOWN if no fence can be had */
    cushare_status status; /* the failure that made it so, if any */
    cs_device_guard guard;
} cs_release;

/* Fails only with CUSHARE_CAPTURING. After the release, leave its guard. */
cushare_status cs_release_begin(const cushare_context *context, void *stream, cs_release *release);

#endif
