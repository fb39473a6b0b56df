/* Copies and stream waits on the caller's behalf. */
#ifndef CS_STREAMS_H
#define CS_STREAMS_H

#include "runtime/context.h"

/* Lets host contexts recognise device pointers, if the application has loaded CUDA by now. */
void cs_streams_notice_driver(void);

/* cushare_copy(), with the context current and the stream checked. */
cushare_status cs_copy(cushare_context *context, void *to, const void *from, uint64_t bytes,
                       void *stream);

/* On the reaper: waits for all work in the CUDA context. */
void cs_await_all_streams(cushare_context *context);

#endif
