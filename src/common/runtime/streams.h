/* Copies and stream waits on the caller's behalf. */
#ifndef CS_STREAMS_H
#define CS_STREAMS_H

#include "runtime/context.h"

/* cushare_copy(), with the context current and the stream checked. */
cushare_status cs_copy(cushare_context *context, void *to, const void *from, uint64_t bytes,
                       void *stream);
/* cushare_stream_synchronize(), likewise. */
cushare_status cs_await_stream(cushare_context *context, void *stream, uint64_t deadline);
/* Whether an event can mark all the work now queued in the CUDA context, with nobody waiting. */
bool cs_can_mark_all_streams(const cushare_context *context);
/* cuEventRecord(), for which `stream` may then be CUSHARE_STREAM_UNKNOWN. */
cushare_status cs_record_event(const cushare_context *context, void *event, void *stream);
/* On the reaper: waits for all work in the CUDA context. */
void cs_await_all_streams(cushare_context *context);

/* A release that is under way. Unless the stream is capturing it cannot be refused: where no fence
 * can be had, it takes effect once the whole CUDA context has caught up. */
typedef struct cs_release {
    void *stream;           /* CUSHARE_STREAM_UNKNOWN if no fence can be had */
    cushare_status status;  /* the failure that made it so, if any */
    bool marks_all_streams; /* the stream is unknown, but a fence can follow them all */
    cs_device_guard guard;
} cs_release;

/* Fails only with CUSHARE_CAPTURING. */
cushare_status cs_release_begin(const cushare_context *context, void *stream, cs_release *release);
void cs_release_end(cs_release *release);

#endif
