#include "graphics/endpoint.h"

#include "graphics/deadline.h"
#include "graphics/failure.h"

#include <stdlib.h>

/* One on the GPU, one being recorded, and one whose release has not been noticed yet. */
enum { DEFAULT_MAX_HELD = 3 };
/* Each slot's frame, and a few whose slots are free already. */
enum { MAX_FRAMES = 2 * CUSHARE_MAX_SLOTS };

struct cs_gfx_endpoint {
    cs_gfx_lender lender;
    cushare_reader *reader;
    cushare_writer *writer;
    cs_gfx_frame *frames[MAX_FRAMES];
    size_t frame_count;
};

static cushare_context *context_of(const cs_gfx_endpoint *self) {
    return cs_gfx_importer_context(self->lender.importer);
}

static cushare_status wait_for_gpu(cs_gfx_endpoint *self, uint64_t number, uint64_t deadline) {
    return cs_gfx_finisher_wait(self->lender.finisher, number, deadline)
               ? CUSHARE_OK
               : cs_gfx_fail(CUSHARE_TIMEOUT, "%s has not finished its work on an earlier frame",
                             self->lender.backend->operations->name);
}

static cushare_status wait_for_all(cs_gfx_endpoint *self, uint64_t deadline) {
    CS_GFX_TRY(wait_for_gpu(self, cs_gfx_finisher_added(self->lender.finisher), deadline));
    return cs_gfx_finisher_check(self->lender.finisher);
}

cushare_status cs_gfx_endpoint_close(cs_gfx_endpoint *endpoint, bool is_complete) {
    if (!endpoint) {
        return CUSHARE_OK;
    }
    cs_gfx_lender *lender = &endpoint->lender;
    cs_gfx_result result = {CUSHARE_OK};
    bool is_in_use = false;
    for (size_t i = 0; i < endpoint->frame_count; i++) {
        if (cs_gfx_frame_is_lent(endpoint->frames[i])) {
            cs_gfx_frame_release(endpoint->frames[i]);
        }
    }
    if (endpoint->frame_count > 0) {
        cs_gfx_result_keep(&result, wait_for_all(endpoint, cs_gfx_deadline(CS_GFX_PATIENCE_MS)));
        is_in_use =
            cs_gfx_finisher_finished(lender->finisher) < cs_gfx_finisher_added(lender->finisher);
    }
    cs_gfx_finisher_destroy(lender->finisher);
    if (lender->importer) {
        cs_gfx_importer_stop(lender->importer);
    }
    cushare_reader_close(endpoint->reader);
    if (is_complete && result.status == CUSHARE_OK) {
        cs_gfx_result_keep(&result, cushare_writer_close(endpoint->writer));
    } else {
        cushare_writer_abort(endpoint->writer);
    }
    if (is_in_use) {
        return cs_gfx_fail(CUSHARE_TIMEOUT,
                           "%s still had work on a frame after 10 s, so its memory stays until "
                           "the process ends; let that work finish before closing",
                           lender->backend->operations->name);
    }
    for (size_t i = 0; i < endpoint->frame_count; i++) {
        cs_gfx_frame_destroy(endpoint->frames[i]);
    }
    cs_gfx_importer_destroy(lender->importer);
    lender->backend->operations->destroy(lender->backend);
    free(endpoint);
    return cs_gfx_result_raise(&result);
}

static cushare_status create(cs_gfx_backend *backend, cs_gfx_endpoint **endpoint) {
    *endpoint = calloc(1, sizeof **endpoint);
    if (!*endpoint) {
        backend->operations->destroy(backend);
        return cs_gfx_fail_memory();
    }
    (*endpoint)->lender.backend = backend;
    return CUSHARE_OK;
}

static cushare_status keep_if_started(cushare_status status, cs_gfx_endpoint **endpoint) {
    cs_gfx_result result;
    cs_gfx_result_keep(&result, status);
    if (status != CUSHARE_OK) {
        cs_gfx_endpoint_close(*endpoint, false);
        *endpoint = NULL;
    }
    return cs_gfx_result_raise(&result);
}

static bool is_device_only(uint32_t transports) {
    return transports != 0 && (transports & ~CUSHARE_TRANSPORTS_DEVICE) == 0;
}

static cushare_status start(cs_gfx_endpoint *self, const cushare_context_options *given,
                            uint32_t transports) {
    cs_gfx_lender *lender = &self->lender;
    cushare_context_options options;
    CS_GFX_TRY(cs_gfx_copy_options(&options, sizeof options, given));
    if (!lender->is_writer) {
        options.location = CUSHARE_LOCATION_HOST;
    }
    lender->may_copy = !is_device_only(transports) && !is_device_only(options.transports);
    CS_GFX_TRY(cs_gfx_finisher_create(lender->backend, &lender->finisher));
    return cs_gfx_importer_create(lender->backend, &options, &lender->importer);
}

typedef struct opening {
    cs_gfx_endpoint *endpoint;
    const char *name;
    cushare_reader_options options;
    int64_t timeout_ms;
} opening;

static cushare_status open_core(void *argument) {
    opening *open = argument;
    return cushare_reader_open(context_of(open->endpoint), open->name, &open->options,
                               open->timeout_ms, &open->endpoint->reader);
}

static cushare_status start_reader(opening *open, const cushare_context_options *context,
                                   const cushare_reader_options *options) {
    CS_GFX_TRY(cs_gfx_copy_options(&open->options, sizeof open->options, options));
    if (open->options.max_held == 0) {
        open->options.max_held = DEFAULT_MAX_HELD;
    }
    CS_GFX_TRY(start(open->endpoint, context, open->options.transports));
    return cs_gfx_importer_serve_during(open->endpoint->lender.importer, open_core, open);
}

cushare_status cs_gfx_reader_open(cs_gfx_backend *backend, const cushare_context_options *context,
                                  const char *name, const cushare_reader_options *options,
                                  int64_t timeout_ms, cs_gfx_endpoint **reader) {
    CS_GFX_TRY(create(backend, reader));
    opening open = {.endpoint = *reader, .name = name, .timeout_ms = timeout_ms};
    return keep_if_started(start_reader(&open, context, options), reader);
}

static cushare_status start_writer(cs_gfx_endpoint *self, const cushare_context_options *context,
                                   const char *name, const cushare_writer_options *given) {
    cushare_writer_options options;
    CS_GFX_TRY(cs_gfx_copy_options(&options, sizeof options, given));
    self->lender.is_writer = true;
    CS_GFX_TRY(start(self, context, options.transports));
    return cushare_writer_create(context_of(self), name, &options, &self->writer);
}

cushare_status cs_gfx_writer_create(cs_gfx_backend *backend, const cushare_context_options *context,
                                    const char *name, const cushare_writer_options *options,
                                    cs_gfx_endpoint **writer) {
    CS_GFX_TRY(create(backend, writer));
    return keep_if_started(start_writer(*writer, context, name, options), writer);
}

static cushare_status find_idle_frame(cs_gfx_endpoint *self, cs_gfx_frame **frame) {
    for (size_t i = 0; i < self->frame_count; i++) {
        if (cs_gfx_frame_is_idle(self->frames[i])) {
            *frame = self->frames[i];
            return CUSHARE_OK;
        }
    }
    if (self->frame_count == MAX_FRAMES) {
        return cs_gfx_fail(CUSHARE_LIMIT, "%d frames are on loan; release some", MAX_FRAMES);
    }
    CS_GFX_TRY(cs_gfx_frame_create(&self->lender, frame));
    self->frames[self->frame_count++] = *frame;
    return CUSHARE_OK;
}

/* Receives or acquires. Frames that only the GPU still has count against the core's limits, and
 * the peer may be waiting for them, so they are finished along the way. */
static cushare_status take_core(cs_gfx_endpoint *self, uint64_t bytes, uint64_t deadline,
                                cushare_frame **core) {
    cs_gfx_finisher *finisher = self->lender.finisher;
    uint64_t added = cs_gfx_finisher_added(finisher);
    for (;;) {
        cs_gfx_importer_serve(self->lender.importer);
        cs_gfx_finisher_wait(finisher, added, 0);
        CS_GFX_TRY(cs_gfx_finisher_check(finisher));
        uint64_t finished = cs_gfx_finisher_finished(finisher);
        bool must_return = finished < added && self->lender.backend->operations->is_thread_bound;
        int64_t timeout_ms = must_return ? 0 : cs_gfx_ms_left(deadline);
        cushare_status status =
            self->reader ? cushare_reader_receive(self->reader, NULL, timeout_ms, core)
                         : cushare_writer_acquire(self->writer, bytes, NULL, timeout_ms, core);
        if (status == CUSHARE_LIMIT && finished < added) {
            CS_GFX_TRY(wait_for_gpu(self, finished + 1, deadline));
        } else if (status == CUSHARE_TIMEOUT && must_return && cs_gfx_ms_left(deadline) != 0) {
            cs_gfx_finisher_wait(finisher, finished + 1, cs_gfx_deadline(1));
        } else if (status != CUSHARE_INTERRUPTED || self->writer) {
            return status;
        } else if (cs_gfx_ms_left(deadline) == 0) {
            return cs_gfx_fail(CUSHARE_TIMEOUT, "no frame came in time");
        }
    }
}

static cushare_status check_timeout(int64_t timeout_ms) {
    return timeout_ms >= CUSHARE_FOREVER
               ? CUSHARE_OK
               : cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                             "a timeout is 0 or more milliseconds, or CUSHARE_FOREVER");
}

cushare_status cs_gfx_reader_receive(cs_gfx_endpoint *reader, int64_t timeout_ms,
                                     cs_gfx_frame **frame) {
    CS_GFX_NEED(frame);
    *frame = NULL;
    CS_GFX_NEED(reader);
    CS_GFX_TRY(check_timeout(timeout_ms));
    cs_gfx_frame *idle = NULL;
    cushare_frame *core = NULL;
    CS_GFX_TRY(find_idle_frame(reader, &idle));
    CS_GFX_TRY(take_core(reader, 0, cs_gfx_deadline(timeout_ms), &core));
    CS_GFX_TRY(cs_gfx_frame_lend(idle, core));
    *frame = idle;
    return CUSHARE_OK;
}

cushare_status cs_gfx_reader_get_connection(cs_gfx_endpoint *reader,
                                            cushare_connection *connection) {
    CS_GFX_NEED(reader);
    return cushare_reader_get_connection(reader->reader, connection);
}

/* One plane is packed, as array libraries like it. Several start where both APIs can copy. */
static cushare_status lay_out(cushare_image *image, uint64_t *bytes) {
    CS_GFX_TRY(cushare_image_layout(image, 1, bytes));
    return image->plane_count > 1 ? cushare_image_layout(image, 4, bytes) : CUSHARE_OK;
}

static cushare_status make_ready(cs_gfx_endpoint *self, cushare_frame *core,
                                 const cushare_image *image) {
    cushare_description description = {.struct_size = sizeof description, .image = image};
    CS_GFX_TRY(cushare_frame_describe(core, &description));
    /* The slot is free in the order of a CUDA stream, which the graphics API cannot follow. */
    return cushare_stream_synchronize(context_of(self), NULL, CS_GFX_PATIENCE_MS);
}

cushare_status cs_gfx_writer_acquire(cs_gfx_endpoint *writer, const cushare_image *image,
                                     int64_t timeout_ms, cs_gfx_frame **frame) {
    CS_GFX_NEED(frame);
    *frame = NULL;
    CS_GFX_NEED(writer);
    CS_GFX_NEED(image);
    CS_GFX_TRY(check_timeout(timeout_ms));
    cushare_image laid_out = *image;
    uint64_t bytes = 0;
    cs_gfx_frame *idle = NULL;
    cushare_frame *core = NULL;
    cs_gfx_result ready;
    CS_GFX_TRY(lay_out(&laid_out, &bytes));
    CS_GFX_TRY(find_idle_frame(writer, &idle));
    CS_GFX_TRY(take_core(writer, bytes, cs_gfx_deadline(timeout_ms), &core));
    cs_gfx_result_keep(&ready, make_ready(writer, core, &laid_out));
    if (ready.status != CUSHARE_OK) {
        cushare_frame_release(core, NULL);
        return cs_gfx_result_raise(&ready);
    }
    CS_GFX_TRY(cs_gfx_frame_lend(idle, core));
    *frame = idle;
    return CUSHARE_OK;
}

cushare_status cs_gfx_writer_flush(cs_gfx_endpoint *writer, int64_t timeout_ms) {
    CS_GFX_NEED(writer);
    CS_GFX_TRY(check_timeout(timeout_ms));
    uint64_t deadline = cs_gfx_deadline(timeout_ms);
    CS_GFX_TRY(wait_for_all(writer, deadline));
    return cushare_writer_flush(writer->writer, cs_gfx_ms_left(deadline));
}

cushare_writer *cs_gfx_writer_core(const cs_gfx_endpoint *writer) {
    return writer ? writer->writer : NULL;
}
