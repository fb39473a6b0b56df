/* The queue's lock covers only its lists. Its job holds a reference on the context while it is
 * posted. */
#include "runtime/after_gpu.h"
#include "runtime/streams.h"

#include <stdlib.h>

/* A wait for all streams holds up launches, so work that nobody is waiting for is put off for this
 * long, or until it keeps this much memory. */
#define IDLE_DELAY CS_SECOND
#define MOST_IDLE_BYTES (64 * CS_MIB)

struct cs_gpu_queue {
    cushare_context *context;
    uv_mutex_t lock;
    cs_list behind_event;
    cs_list behind_all_streams;
    uint64_t idle_bytes;
    uint64_t synchronise_at;
    uint64_t last_added_at;
    cs_job job;
};

static void move_all(cs_list *to, cs_list *from) {
    for (cs_list *node = cs_list_pop(from); node; node = cs_list_pop(from)) {
        cs_list_append(to, node);
    }
}

static void post(cs_gpu_queue *queue, uint64_t due) {
    cs_context_ref(queue->context);
    if (!cs_worker_post_at(queue->context->reaper, &queue->job, due)) {
        cs_context_unref(queue->context);
    }
}

static bool has_completed(const cs_gpu_queue *queue, void *event) {
    cs_cu_result result = cs_cu.cuEventQuery(event);
    /* A failed context runs nothing more, which serves as well. */
    return result == CS_CUDA_SUCCESS ||
           (result != CS_CUDA_ERROR_NOT_READY &&
            cs_device_check_health(&queue->context->device) != CUSHARE_OK);
}

static void run_what_is_due(cs_job *job) {
    cs_gpu_queue *queue = CS_CONTAINER(job, cs_gpu_queue, job);
    cs_list taken;
    cs_list_init(&taken);
    uv_mutex_lock(&queue->lock);
    bool synchronises = queue->synchronise_at <= cushare_now_ns();
    move_all(&taken, &queue->behind_event);
    if (synchronises) {
        move_all(&taken, &queue->behind_all_streams);
        queue->idle_bytes = 0;
        queue->synchronise_at = CS_NEVER;
    }
    uv_mutex_unlock(&queue->lock);
    if (synchronises) {
        cs_await_all_streams(&queue->context->device);
    }
    CS_LIST_EACH(node, &taken) {
        cs_after_gpu *work = CS_CONTAINER(node, cs_after_gpu, node);
        if (synchronises || has_completed(queue, work->event)) {
            if (work->event) {
                cs_cu.cuEventDestroy(work->event);
            }
            cs_list_remove(node);
            work->run(work);
        }
    }
    uv_mutex_lock(&queue->lock);
    if (!cs_list_is_empty(&taken)) {
        move_all(&queue->behind_event, &taken);
        post(queue, cs_poll_again_at(queue->last_added_at));
    } else if (!cs_list_is_empty(&queue->behind_all_streams)) {
        post(queue, queue->synchronise_at);
    }
    uv_mutex_unlock(&queue->lock);
    cs_context_unref(queue->context);
}

void cs_gpu_queue_add(cs_gpu_queue *queue, cs_after_gpu *work, void *stream) {
    work->event = stream == CUSHARE_STREAM_UNKNOWN ? NULL : cs_stream_record_event(stream);
    uv_mutex_lock(&queue->lock);
    cs_list_append(work->event ? &queue->behind_event : &queue->behind_all_streams, &work->node);
    queue->last_added_at = cushare_now_ns();
    /* A short pause lets one wake-up serve a run of additions. */
    uint64_t due = cs_poll_again_at(queue->last_added_at);
    if (!work->event) {
        queue->idle_bytes += work->idle_bytes;
        due += work->idle_bytes && queue->idle_bytes < MOST_IDLE_BYTES ? IDLE_DELAY : 0;
        queue->synchronise_at = cs_min(queue->synchronise_at, due);
    }
    post(queue, due);
    uv_mutex_unlock(&queue->lock);
}

void cs_gpu_queue_hurry(cs_gpu_queue *queue) {
    uv_mutex_lock(&queue->lock);
    if (!cs_list_is_empty(&queue->behind_all_streams)) {
        queue->synchronise_at = 0;
        post(queue, 0);
    }
    uv_mutex_unlock(&queue->lock);
}

void cs_gpu_queue_destroy(cs_gpu_queue *queue) {
    if (queue) {
        CS_ASSERT(cs_list_is_empty(&queue->behind_event) &&
                  cs_list_is_empty(&queue->behind_all_streams));
        uv_mutex_destroy(&queue->lock);
        free(queue);
    }
}

cushare_status cs_gpu_queue_create(cushare_context *context, cs_gpu_queue **queue) {
    cs_gpu_queue *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->context = context;
    made->synchronise_at = CS_NEVER;
    cs_list_init(&made->behind_event);
    cs_list_init(&made->behind_all_streams);
    cs_job_init(&made->job, run_what_is_due);
    *queue = made;
    return CUSHARE_OK;
}
