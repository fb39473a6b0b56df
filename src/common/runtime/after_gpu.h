/* The after-GPU queue: work that must wait until a stream has got somewhere. There is one for each
 * context, on its reaper, so nothing needs a thread of its own to wait for the GPU. */
#ifndef CS_AFTER_GPU_H
#define CS_AFTER_GPU_H

#include "runtime/context.h"

typedef struct cs_gpu_queue cs_gpu_queue;

/* It lies inside its owner, so queueing cannot fail. */
typedef struct cs_after_gpu {
    /* Runs on the reaper with no lock held, also if the CUDA context has failed. */
    void (*run)(struct cs_after_gpu *work);
    /* Not 0 if nobody is waiting for it, but it keeps this much memory. Such work shares one wait
     * for the whole CUDA context with other work. */
    uint64_t idle_bytes;
    cs_list node;
    void *event;
} cs_after_gpu;

cushare_status cs_gpu_queue_create(cushare_context *context, cs_gpu_queue **queue);
/* The context's last user has gone, so nothing is put off any longer. */
void cs_gpu_queue_hurry(cs_gpu_queue *queue);
/* It is empty, or NULL. */
void cs_gpu_queue_destroy(cs_gpu_queue *queue);
/* Runs the work once all that is now queued on `stream` is done, or with CUSHARE_STREAM_UNKNOWN on
 * any stream. For a known stream the CUDA context must be current. */
void cs_gpu_queue_add(cs_gpu_queue *queue, cs_after_gpu *work, void *stream);

#endif
