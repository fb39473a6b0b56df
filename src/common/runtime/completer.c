/* The completer owns a thread and its events, under its own lock. It polls all of them, since
 * streams finish out of order and blocking on one would hold up the rest. The values of one word
 * are stored in the order submitted. */
#include "runtime/completer.h"

#include <stdlib.h>

#define SPIN_FOR (200 * CS_MICROSECOND)

typedef struct pending {
    cs_list node;
    void *event;
    uint32_t *outstanding;
    uint32_t *word;
    uint32_t value;
} pending;

struct cs_completer {
    cs_service service;
    const cs_device *device;
    cs_worker *worker;
    cs_job job;
    uv_mutex_t lock;
    cs_list waiting;
    cs_list spare;
    uint64_t last_change;
};

/* A counter's values must be stored in order, even if a later event is seen to be done first. */
static bool is_behind_another(const cs_completer *self, const pending *fence) {
    for (const cs_list *node = self->waiting.next; node != &fence->node; node = node->next) {
        if (CS_CONTAINER(node, pending, node)->word == fence->word) {
            return true;
        }
    }
    return false;
}

static void complete_what_is_done(cs_job *job) {
    cs_completer *self = CS_CONTAINER(job, cs_completer, job);
    uv_mutex_lock(&self->lock);
    CS_LIST_EACH(node, &self->waiting) {
        pending *fence = CS_CONTAINER(node, pending, node);
        cs_cu_result result = cs_cu.cuEventQuery(fence->event);
        if (result == CS_CUDA_SUCCESS && !is_behind_another(self, fence)) {
            cs_store32(fence->word, fence->value);
        } else if (result == CS_CUDA_SUCCESS || result == CS_CUDA_ERROR_NOT_READY ||
                   cs_device_check_health(self->device) == CUSHARE_OK) {
            continue;
        }
        cs_add32(fence->outstanding, -1);
        cs_list_remove(node);
        cs_list_append(&self->spare, node);
        self->last_change = cushare_now_ns();
    }
    bool has_more = !cs_list_is_empty(&self->waiting);
    uint64_t waited = cushare_now_ns() - self->last_change;
    uv_mutex_unlock(&self->lock);
    if (!has_more) {
        return;
    }
    if (waited < SPIN_FOR) {
        cs_os_thread_yield();
    } else {
        cs_os_doorbell_wait(NULL, 0, cs_min(30 * CS_MICROSECOND + waited / 256, CS_MILLISECOND),
                            NULL);
    }
    cs_worker_post(self->worker, job);
}

static void destroy_completer(cs_service *service) {
    cs_completer *self = CS_CONTAINER(service, cs_completer, service);
    cs_worker_stop(self->worker);
    cs_device_guard guard;
    cs_device_enter(self->device, &guard);
    CS_LIST_EACH(node, &self->spare) {
        pending *fence = CS_CONTAINER(node, pending, node);
        cs_cu.cuEventDestroy(fence->event);
        free(fence);
    }
    cs_device_leave(&guard);
    cs_worker_destroy(self->worker);
    uv_mutex_destroy(&self->lock);
    free(self);
}

static cushare_status create_completer(cushare_context *context, cs_service **service) {
    cs_completer *self = calloc(1, sizeof *self);
    if (!self || cs_mutex_init(&self->lock) != CUSHARE_OK) {
        free(self);
        return cs_fail_memory();
    }
    self->service.destroy = destroy_completer;
    cs_list_init(&self->waiting);
    cs_list_init(&self->spare);
    cs_job_init(&self->job, complete_what_is_done);
    self->device = &context->device;
    cushare_status status = cs_worker_create(self->device, &self->worker);
    if (status != CUSHARE_OK) {
        destroy_completer(&self->service);
        return status;
    }
    *service = &self->service;
    return CUSHARE_OK;
}

cushare_status cs_completer_get(cushare_context *context, cs_completer **completer) {
    cs_service *service = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_COMPLETER, create_completer, &service));
    *completer = CS_CONTAINER(service, cs_completer, service);
    return cs_worker_start((*completer)->worker);
}

static cushare_status add_spare(cs_completer *self) {
    pending *fence = calloc(1, sizeof *fence);
    if (!fence) {
        return cs_fail_memory();
    }
    cushare_status status = CS_CU(cuEventCreate, &fence->event, CS_CU_EVENT_DISABLE_TIMING);
    if (status != CUSHARE_OK) {
        free(fence);
        return status;
    }
    cs_list_append(&self->spare, &fence->node);
    return CUSHARE_OK;
}

static cushare_status record(cs_completer *self, void *stream, uint32_t *word, uint32_t value,
                             uint32_t *outstanding) {
    if (cs_list_is_empty(&self->spare)) {
        CS_TRY(add_spare(self));
    }
    pending *fence = CS_CONTAINER(self->spare.next, pending, node);
    CS_TRY(CS_CU(cuEventRecord, fence->event, stream));
    fence->outstanding = outstanding;
    fence->word = word;
    fence->value = value;
    cs_add32(outstanding, 1);
    cs_list_remove(&fence->node);
    cs_list_append(&self->waiting, &fence->node);
    self->last_change = cushare_now_ns();
    return CUSHARE_OK;
}

cushare_status cs_completer_submit(cs_completer *self, void *stream, uint32_t *word, uint32_t value,
                                   uint32_t *outstanding) {
    uv_mutex_lock(&self->lock);
    cushare_status status = record(self, stream, word, value, outstanding);
    uv_mutex_unlock(&self->lock);
    cs_worker_post(self->worker, &self->job);
    return status;
}
