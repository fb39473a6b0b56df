/* The driver's ways to queue a copy. Processes take turns on the GPU's compute queue, where it puts
 * copies within the GPU and small uploads. The copy engines, which run all other copies, serve
 * every process at once. A fence goes wherever its stream's last copy or kernel went.
 *
 * All of this needs the CUDA context to be current. */
#ifndef CS_COPIES_H
#define CS_COPIES_H

#include "base/numbers.h"
#include "cuda/device.h"

/* The driver sends a larger upload to a copy engine by itself. */
#define CS_SMALL_UPLOAD_BYTES (64 * CS_KIB)
#define CS_BATCH_PIECES 256

/* Pieces, in the form that the driver's batch takes. */
typedef struct cs_batch {
    size_t count;
    uint64_t bytes;
    cs_cu_pointer to[CS_BATCH_PIECES];
    cs_cu_pointer from[CS_BATCH_PIECES];
    size_t sizes[CS_BATCH_PIECES];
} cs_batch;

void cs_batch_clear(cs_batch *batch);
void cs_batch_add(cs_batch *batch, cs_cu_pointer to, cs_cu_pointer from, size_t bytes);

/* These need no CUDA context. */
bool cs_is_device_pointer(const void *pointer);
/* Whether the bytes lie in one allocation or reservation of device memory. */
bool cs_is_device_range(const void *pointer, uint64_t bytes);

/* Adds to a failure's message which piece failed, if there are several. */
cushare_status cs_name_piece(cushare_status status, size_t index, size_t count);

/* As the driver sees fit. */
cushare_status cs_queue_copy(const cushare_piece *piece, void *stream);
/* On a copy engine, unless it is a single byte. */
cushare_status cs_queue_upload(const cushare_piece *piece, void *stream);
/* In one call, for device or pinned memory. The driver refuses the legacy stream. */
cushare_status cs_queue_batch(cs_batch *batch, void *stream);

#endif
