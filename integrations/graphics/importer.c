#include "graphics/importer.h"

#include "graphics/deadline.h"
#include "graphics/failure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

/* One segment takes three errands in a row. Staying for the next saves a turn of a render loop. */
enum { LINGER_MS = 2 };

typedef struct segment_import {
    void *buffer;
    struct segment_import *next_retired;
} segment_import;

typedef struct errand {
    const cushare_segment *segment; /* to import into span.buffer; else a read or a write */
    cs_gfx_span span;
    void *read_into;
    const void *write_from;
    bool is_done;
    cs_gfx_result result;
} errand;

struct cs_gfx_importer {
    cs_gfx_backend *backend;
    cushare_context *context;
    uv_mutex_t lock; /* for what follows */
    uv_cond_t changed;
    errand *waiting;
    segment_import *retired;
    uv_thread_t caller; /* the application's thread, while `is_importing` */
    bool is_importing;
    bool is_working; /* an interrupt would end the work of serve_during() */
    bool is_stopped;
};

static cushare_status check_device(const cs_gfx_backend *backend, const uint8_t *uuid) {
    if (memcmp(uuid, backend->device_uuid, sizeof backend->device_uuid) == 0) {
        return CUSHARE_OK;
    }
    return cs_gfx_fail(CUSHARE_NOT_SHAREABLE,
                       "the memory is on GPU-%02x%02x%02x%02x, but %s runs on another GPU, %s; "
                       "put both on one",
                       uuid[0], uuid[1], uuid[2], uuid[3], backend->operations->name,
                       backend->device_name);
}

static cushare_status run(cs_gfx_backend *backend, errand *job) {
    if (job->segment) {
        return backend->operations->import(backend, job->segment, &job->span.buffer);
    }
    return job->read_into ? backend->operations->read(backend, &job->span, job->read_into)
                          : backend->operations->write(backend, &job->span, job->write_from);
}

static cushare_status run_on_applications_thread(cs_gfx_importer *self, errand *job) {
    uv_thread_t this_thread = uv_thread_self();
    uv_mutex_lock(&self->lock);
    if (self->is_importing && uv_thread_equal(&self->caller, &this_thread)) {
        uv_mutex_unlock(&self->lock);
        return run(self->backend, job);
    }
    while (self->waiting && !self->is_stopped) {
        uv_cond_wait(&self->changed, &self->lock);
    }
    if (!self->is_stopped) {
        self->waiting = job;
        uv_cond_broadcast(&self->changed);
        if (!self->is_working) {
            cushare_interrupt(self->context);
        }
    }
    while (!job->is_done && !self->is_stopped) {
        uv_cond_wait(&self->changed, &self->lock);
    }
    uv_mutex_unlock(&self->lock);
    return job->is_done ? cs_gfx_result_raise(&job->result)
                        : cs_gfx_fail(CUSHARE_CLOSED, "the reader is closing");
}

static cushare_status on_import(void *user, const cushare_segment *segment, void **imported) {
    cs_gfx_importer *self = user;
    CS_GFX_TRY(segment->host ? CUSHARE_OK : check_device(self->backend, segment->device_uuid));
    segment_import *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_gfx_fail_memory();
    }
    errand job = {.segment = segment};
    cushare_status status = run_on_applications_thread(self, &job);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    made->buffer = job.span.buffer;
    *imported = made;
    return CUSHARE_OK;
}

static cushare_status on_read(void *user, void *imported, uint64_t offset, void *bytes,
                              size_t count) {
    const segment_import *segment = imported;
    errand job = {.span = {segment->buffer, offset, count}, .read_into = bytes};
    return run_on_applications_thread(user, &job);
}

static cushare_status on_write(void *user, void *imported, uint64_t offset, const void *bytes,
                               size_t count) {
    const segment_import *segment = imported;
    errand job = {.span = {segment->buffer, offset, count}, .write_from = bytes};
    return run_on_applications_thread(user, &job);
}

static void destroy_imports(cs_gfx_backend *backend, segment_import *list) {
    while (list) {
        segment_import *next = list->next_retired;
        backend->operations->destroy_buffer(backend, list->buffer);
        free(list);
        list = next;
    }
}

/* Host memory is unmapped right after this, so its import must go now. A backend that is bound to
 * a thread imports none. */
static void on_retire(void *user, void *imported) {
    cs_gfx_importer *self = user;
    segment_import *segment = imported;
    if (!self->backend->operations->is_thread_bound) {
        destroy_imports(self->backend, segment);
        return;
    }
    uv_mutex_lock(&self->lock);
    segment->next_retired = self->retired;
    self->retired = segment;
    uv_mutex_unlock(&self->lock);
}

cushare_status cs_gfx_importer_create(cs_gfx_backend *backend, cushare_context_options *options,
                                      cs_gfx_importer **importer) {
    if (options->importer) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                           "%s is this context's importer; leave that option NULL",
                           backend->operations->name);
    }
    cs_gfx_importer *self = calloc(1, sizeof *self);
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
    *importer = self;
    cushare_importer callbacks = {sizeof callbacks, self,     {0},      on_import,
                                  on_read,          on_write, on_retire};
    memcpy(callbacks.device_uuid, backend->device_uuid, sizeof callbacks.device_uuid);
    cushare_context_options with_importer = *options;
    with_importer.importer = &callbacks;
    return cushare_context_create(&with_importer, &self->context);
}

void cs_gfx_importer_destroy(cs_gfx_importer *importer) {
    if (importer) {
        cushare_context_close(importer->context);
        destroy_imports(importer->backend, importer->retired);
        uv_cond_destroy(&importer->changed);
        uv_mutex_destroy(&importer->lock);
        free(importer);
    }
}

cushare_context *cs_gfx_importer_context(const cs_gfx_importer *importer) {
    return importer->context;
}

static void run_waiting_locked(cs_gfx_importer *self) {
    errand *job = self->waiting;
    uv_mutex_unlock(&self->lock);
    cs_gfx_result_keep(&job->result, run(self->backend, job));
    uv_mutex_lock(&self->lock);
    job->is_done = true;
    self->waiting = NULL;
    uv_cond_broadcast(&self->changed);
}

void cs_gfx_importer_serve(cs_gfx_importer *importer) {
    uv_mutex_lock(&importer->lock);
    while (importer->waiting) {
        run_waiting_locked(importer);
        uv_cond_timedwait(&importer->changed, &importer->lock, LINGER_MS * CS_GFX_NS_PER_MS);
    }
    cushare_resume(importer->context);
    segment_import *retired = importer->retired;
    importer->retired = NULL;
    uv_mutex_unlock(&importer->lock);
    destroy_imports(importer->backend, retired);
}

typedef struct side_work {
    cs_gfx_importer *importer;
    cushare_status (*call)(void *argument);
    void *argument;
    cs_gfx_result result;
} side_work;

static void do_side_work(void *argument) {
    side_work *work = argument;
    cs_gfx_result_keep(&work->result, work->call(work->argument));
    uv_mutex_lock(&work->importer->lock);
    work->importer->is_working = false;
    uv_cond_broadcast(&work->importer->changed);
    uv_mutex_unlock(&work->importer->lock);
}

cushare_status cs_gfx_importer_serve_during(cs_gfx_importer *importer,
                                            cushare_status (*work)(void *argument),
                                            void *argument) {
    side_work side = {.importer = importer, .call = work, .argument = argument};
    uv_thread_t thread;
    uv_mutex_lock(&importer->lock);
    int error = uv_thread_create(&thread, do_side_work, &side);
    importer->is_working = error == 0;
    while (importer->is_working || importer->waiting) {
        if (importer->waiting) {
            run_waiting_locked(importer);
        } else {
            uv_cond_wait(&importer->changed, &importer->lock);
        }
    }
    uv_mutex_unlock(&importer->lock);
    if (error) {
        return cs_gfx_fail(CUSHARE_SYSTEM, "cannot start a thread: %s", uv_strerror(error));
    }
    uv_thread_join(&thread);
    return cs_gfx_result_raise(&side.result);
}

void cs_gfx_importer_stop(cs_gfx_importer *importer) {
    uv_mutex_lock(&importer->lock);
    importer->is_stopped = true;
    importer->waiting = NULL;
    uv_cond_broadcast(&importer->changed);
    uv_mutex_unlock(&importer->lock);
}

static void set_importing(cs_gfx_importer *self, bool is_importing) {
    uv_mutex_lock(&self->lock);
    self->caller = uv_thread_self();
    self->is_importing = is_importing;
    uv_mutex_unlock(&self->lock);
}

cushare_status cs_gfx_importer_get_span(cs_gfx_importer *importer, cushare_frame *frame,
                                        cs_gfx_span *span) {
    void *imported = NULL;
    set_importing(importer, true);
    cushare_status status = cushare_frame_get_import(frame, &imported, &span->offset);
    set_importing(importer, false);
    CS_GFX_TRY(status);
    span->buffer = ((const segment_import *)imported)->buffer;
    span->bytes = cushare_frame_bytes(frame);
    return CUSHARE_OK;
}
