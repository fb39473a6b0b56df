#include "graphics/finisher.h"

#include "graphics/deadline.h"
#include "graphics/failure.h"

#include <stdlib.h>
#include <uv.h>

enum { SLICE_MS = 100 };

struct cs_gfx_finisher {
    cs_gfx_backend *backend;
    uv_thread_t thread;
    bool has_thread;
    uint64_t added;  /* only the application's thread uses it */
    uv_mutex_t lock; /* for what follows */
    uv_cond_t changed;
    cs_gfx_job *first;
    cs_gfx_job *last;
    uint64_t finished;
    cs_gfx_result failure;
    bool is_stopping;
};

/* False if the time ran out. */
static bool finish_first_locked(cs_gfx_finisher *self, uint64_t timeout_ns) {
    cs_gfx_job *job = self->first;
    uv_mutex_unlock(&self->lock);
    cushare_status waited = self->backend->operations->wait(self->backend, job->fence, timeout_ns);
    cushare_status status = waited == CUSHARE_TIMEOUT ? waited : job->finish(job, waited);
    uv_mutex_lock(&self->lock);
    if (waited == CUSHARE_TIMEOUT) {
        return false;
    }
    if (self->failure.status == CUSHARE_OK) {
        cs_gfx_result_keep(&self->failure, status);
    }
    self->first = job->next;
    self->finished = job->number;
    uv_cond_broadcast(&self->changed);
    return true;
}

static void finish_until_stopped(void *argument) {
    cs_gfx_finisher *self = argument;
    uv_mutex_lock(&self->lock);
    while (!self->is_stopping) {
        if (self->first) {
            finish_first_locked(self, SLICE_MS * CS_GFX_NS_PER_MS);
        } else {
            uv_cond_wait(&self->changed, &self->lock);
        }
    }
    uv_mutex_unlock(&self->lock);
}

cushare_status cs_gfx_finisher_create(cs_gfx_backend *backend, cs_gfx_finisher **finisher) {
    cs_gfx_finisher *self = calloc(1, sizeof *self);
    if (!self || uv_mutex_init(&self->lock) != 0) {
        free(self);
        return cs_gfx_fail_memory();
    }
    if (uv_cond_init(&self->changed) != 0) {
        uv_mutex_destroy(&self->lock);
        free(self);
        return cs_gfx_fail_memory();
    }
    self->backend = backend;
    *finisher = self;
    if (backend->operations->is_thread_bound) {
        return CUSHARE_OK;
    }
    int error = uv_thread_create(&self->thread, finish_until_stopped, self);
    self->has_thread = error == 0;
    return error ? cs_gfx_fail(CUSHARE_SYSTEM, "cannot start a thread: %s", uv_strerror(error))
                 : CUSHARE_OK;
}

void cs_gfx_finisher_destroy(cs_gfx_finisher *finisher) {
    if (!finisher) {
        return;
    }
    uv_mutex_lock(&finisher->lock);
    finisher->is_stopping = true;
    uv_cond_broadcast(&finisher->changed);
    uv_mutex_unlock(&finisher->lock);
    if (finisher->has_thread) {
        uv_thread_join(&finisher->thread);
    }
    uv_cond_destroy(&finisher->changed);
    uv_mutex_destroy(&finisher->lock);
    free(finisher);
}

void cs_gfx_finisher_add(cs_gfx_finisher *finisher, cs_gfx_job *job) {
    job->number = ++finisher->added;
    job->next = NULL;
    uv_mutex_lock(&finisher->lock);
    *(finisher->first ? &finisher->last->next : &finisher->first) = job;
    finisher->last = job;
    uv_cond_broadcast(&finisher->changed);
    uv_mutex_unlock(&finisher->lock);
}

uint64_t cs_gfx_finisher_added(const cs_gfx_finisher *finisher) {
    return finisher->added;
}

uint64_t cs_gfx_finisher_finished(cs_gfx_finisher *finisher) {
    uv_mutex_lock(&finisher->lock);
    uint64_t finished = finisher->finished;
    uv_mutex_unlock(&finisher->lock);
    return finished;
}

bool cs_gfx_finisher_wait(cs_gfx_finisher *finisher, uint64_t number, uint64_t deadline) {
    bool is_worth_waiting = true;
    uv_mutex_lock(&finisher->lock);
    while (finisher->finished < number && is_worth_waiting) {
        uint64_t slice = cs_gfx_slice_ns(deadline, SLICE_MS);
        is_worth_waiting = slice > 0;
        if (!finisher->has_thread) {
            is_worth_waiting |= finish_first_locked(finisher, slice);
        } else if (slice > 0) {
            uv_cond_timedwait(&finisher->changed, &finisher->lock, slice);
        }
    }
    bool has_finished = finisher->finished >= number;
    uv_mutex_unlock(&finisher->lock);
    return has_finished;
}

cushare_status cs_gfx_finisher_check(cs_gfx_finisher *finisher) {
    uv_mutex_lock(&finisher->lock);
    cushare_status status = cs_gfx_result_raise(&finisher->failure);
    uv_mutex_unlock(&finisher->lock);
    return status;
}
