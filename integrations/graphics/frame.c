#include "graphics/frame.h"

#include "graphics/deadline.h"
#include "graphics/failure.h"

#include <stdlib.h>

struct cs_gfx_frame {
    cs_gfx_job job; /* first, so that the job leads back to the frame */
    const cs_gfx_lender *lender;
    cs_gfx_view view;
    cs_gfx_result no_import;
    cs_gfx_span staging;
    void *staging_host;
    cs_gfx_result ended; /* whether the fence could be queued */
    bool is_lent;
    bool is_to_publish;
};

static cushare_status copy_now(const cs_gfx_frame *self, void *to, const void *from) {
    cushare_context *context = cs_gfx_importer_context(self->lender->importer);
    cushare_context_info where = {sizeof where};
    CS_GFX_TRY(cushare_copy(context, to, from, self->view.span.bytes, NULL));
    CS_GFX_TRY(cushare_context_get_info(context, &where));
    return where.location == CUSHARE_LOCATION_HOST
               ? CUSHARE_OK
               : cushare_stream_synchronize(context, NULL, CS_GFX_PATIENCE_MS);
}

static cushare_status publish_core(cs_gfx_frame *self) {
    /* After a frame that failed, a later one would hide the gap. */
    CS_GFX_TRY(cs_gfx_finisher_check(self->lender->finisher));
    if (self->view.why_copied) {
        CS_GFX_TRY(copy_now(self, cushare_frame_data(self->view.core), self->staging_host));
    }
    return cushare_frame_publish(self->view.core, NULL);
}

static cushare_status discard(cushare_frame *core, cushare_status status) {
    cs_gfx_result result;
    cs_gfx_result_keep(&result, status);
    cushare_status released = cushare_frame_release(core, NULL);
    return status == CUSHARE_OK ? released : cs_gfx_result_raise(&result);
}

static cushare_status finish(cs_gfx_job *job, cushare_status waited) {
    cs_gfx_frame *self = (cs_gfx_frame *)job;
    cushare_status status = self->ended.status ? cs_gfx_result_raise(&self->ended) : waited;
    if (status == CUSHARE_OK && self->is_to_publish) {
        status = publish_core(self);
        if (status == CUSHARE_OK) {
            return CUSHARE_OK;
        }
    }
    return discard(self->view.core, status);
}

cushare_status cs_gfx_frame_create(const cs_gfx_lender *lender, cs_gfx_frame **frame) {
    cs_gfx_frame *self = calloc(1, sizeof *self);
    if (!self) {
        return cs_gfx_fail_memory();
    }
    cushare_status status =
        lender->backend->operations->create_fence(lender->backend, &self->job.fence);
    if (status != CUSHARE_OK) {
        free(self);
        return status;
    }
    self->lender = lender;
    self->job.finish = finish;
    *frame = self;
    return CUSHARE_OK;
}

static void drop_staging(cs_gfx_frame *self) {
    cs_gfx_backend *backend = self->lender->backend;
    if (self->staging.buffer) {
        backend->operations->destroy_buffer(backend, self->staging.buffer);
    }
    self->staging = (cs_gfx_span){0};
}

void cs_gfx_frame_destroy(cs_gfx_frame *frame) {
    drop_staging(frame);
    frame->lender->backend->operations->destroy_fence(frame->lender->backend, frame->job.fence);
    free(frame);
}

bool cs_gfx_frame_is_lent(const cs_gfx_frame *frame) {
    return frame->is_lent;
}

bool cs_gfx_frame_is_idle(const cs_gfx_frame *frame) {
    return !frame->is_lent &&
           frame->job.number <= cs_gfx_finisher_finished(frame->lender->finisher);
}

static cushare_status use_staging(cs_gfx_frame *self) {
    cs_gfx_backend *backend = self->lender->backend;
    uint64_t bytes = cushare_frame_bytes(self->view.core);
    if (self->staging.bytes < bytes || !self->staging.buffer) {
        drop_staging(self);
        /* Neither API has an empty buffer. */
        CS_GFX_TRY(backend->operations->create_staging(backend, bytes ? bytes : 1,
                                                       &self->staging.buffer, &self->staging_host));
        self->staging.bytes = bytes;
    }
    self->view.span = (cs_gfx_span){self->staging.buffer, 0, bytes};
    self->view.why_copied = self->no_import.text;
    return self->lender->is_writer
               ? CUSHARE_OK
               : copy_now(self, self->staging_host, cushare_frame_data(self->view.core));
}

static cushare_status prepare(cs_gfx_frame *self, cushare_frame *core) {
    const cs_gfx_lender *lender = self->lender;
    cushare_description description = {sizeof description};
    CS_GFX_TRY(cushare_frame_get_description(core, &description));
    self->view =
        (cs_gfx_view){lender->backend, core, {0}, description.image, NULL, lender->is_writer};
    cushare_status imported = cs_gfx_importer_get_span(lender->importer, core, &self->view.span);
    if (imported != CUSHARE_OK) {
        cs_gfx_result_keep(&self->no_import, imported);
        if (!lender->may_copy) {
            return cs_gfx_fail(CUSHARE_NO_TRANSPORT, "only device memory is allowed, but %s",
                               self->no_import.text);
        }
        CS_GFX_TRY(use_staging(self));
    }
    return lender->backend->operations->begin(lender->backend, self->job.fence, &self->view.span);
}

cushare_status cs_gfx_frame_lend(cs_gfx_frame *frame, cushare_frame *core) {
    cushare_status status = prepare(frame, core);
    frame->is_lent = status == CUSHARE_OK;
    return frame->is_lent ? CUSHARE_OK : discard(core, status);
}

static cushare_status check_lent(const cs_gfx_frame *frame) {
    CS_GFX_NEED(frame);
    return frame->is_lent ? CUSHARE_OK
                          : cs_gfx_fail(CUSHARE_INVALID_STATE,
                                        "this frame has been released or published already");
}

cushare_status cs_gfx_frame_get_view(const cs_gfx_frame *frame, const cs_gfx_view **view) {
    CS_GFX_TRY(check_lent(frame));
    *view = &frame->view;
    return CUSHARE_OK;
}

static cushare_status end_loan(cs_gfx_frame *self, bool is_to_publish) {
    const cs_gfx_lender *lender = self->lender;
    self->is_lent = false;
    self->is_to_publish = is_to_publish;
    cs_gfx_result_keep(&self->ended, lender->backend->operations->end(
                                         lender->backend, self->job.fence, &self->view.span));
    cs_gfx_finisher_add(lender->finisher, &self->job);
    cs_gfx_finisher_wait(lender->finisher, self->job.number, 0);
    CS_GFX_TRY(cs_gfx_result_raise(&self->ended));
    return cs_gfx_finisher_check(lender->finisher);
}

cushare_status cs_gfx_frame_publish(cs_gfx_frame *frame) {
    CS_GFX_TRY(check_lent(frame));
    if (!frame->lender->is_writer) {
        return cs_gfx_fail(CUSHARE_INVALID_STATE, "a received frame is released, not published");
    }
    return end_loan(frame, true);
}

cushare_status cs_gfx_frame_release(cs_gfx_frame *frame) {
    if (!frame) {
        return CUSHARE_OK;
    }
    CS_GFX_TRY(check_lent(frame));
    return end_loan(frame, false);
}
