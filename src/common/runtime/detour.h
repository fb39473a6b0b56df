/* A detour takes copies within the GPU past its compute queue. From CUDA 13.1 a copy engine makes
 * them directly. Before that, the engines download them to pinned memory and upload them again.
 *
 * It carries one batch at a time, for one thread at a time, with the CUDA context current. */
#ifndef CS_DETOUR_H
#define CS_DETOUR_H

#include "cuda/copies.h"
#include "runtime/context.h"

/* The size of cs_detour_try()'s copy. */
#define CS_DETOUR_TRIAL_BYTES (512 * CS_KIB)
/* What one call of the driver's for a copy costs the caller, measured on an H200. */
#define CS_COPY_CALL_NS (4 * CS_MICROSECOND)

typedef struct cs_detour cs_detour;

/* Close it also after a failure. Closing waits for the whole device, and takes NULL. */
cushare_status cs_detour_open(cushare_context *context, cs_detour **detour);
void cs_detour_close(cs_detour *self);

/* What the driver's calls for so many pieces cost the caller. */
uint64_t cs_detour_calls_ns(const cs_detour *self, size_t pieces);
/* Whether its last batch is done. It takes another only then. */
bool cs_detour_is_free(const cs_detour *self);
/* Queues the batch in the order of `stream`, and leaves that stream on a copy engine. After a
 * failure, some of the bytes may have been copied, and none of the copies is left out of order. */
cushare_status cs_detour_queue(cs_detour *self, cs_batch *batch, void *stream);
/* The same on the compute queue, but on two streams, so that each copy starts as the last ends. */
cushare_status cs_detour_queue_abreast(cs_detour *self, const cs_batch *batch, void *stream);
/* Makes the detour count as taken until the work now on `stream` is done. */
cushare_status cs_detour_mark(cs_detour *self, void *stream);

/* Leaves a stream on a copy engine, by a download of the detour's own. */
cushare_status cs_detour_divert(const cs_detour *self, void *stream);

/* The steps of a measurement, in the detour's own memory: the same as the last, then a detour, and
 * then a small copy that takes a turn. */
cushare_status cs_detour_begin_trial(const cs_detour *self, void *stream);
cushare_status cs_detour_try(cs_detour *self, void *stream);
cushare_status cs_detour_take_turn(const cs_detour *self, void *stream);

#endif
