#include "channel/frame.h"
#include "base/options.h"
#include "base/text.h"
#include "runtime/streams.h"

#include <stdlib.h>

void cs_end_init(cs_end *end, const cs_end_kind *kind, const char *name, const cs_waiter *pattern) {
    end->kind = kind;
    end->context = pattern->context;
    end->monitor = pattern->monitor;
    end->references = 1;
    cs_text_copy(end->name, sizeof end->name, name);
    cs_waitable_init(&end->waitable, pattern);
    cs_list_init(&end->spare_frames);
    cs_context_add_user(end->context);
}

void cs_end_unref(cs_end *end) {
    if (cs_add32(&end->references, -1) != 0) {
        return;
    }
    CS_LIST_EACH(node, &end->spare_frames) {
        cushare_frame *frame = CS_CONTAINER(node, cushare_frame, node);
        cs_description_free(&frame->notes);
        free(frame);
    }
    cushare_context *context = end->context;
    cs_monitor *monitor = end->monitor;
    end->kind->destroy(end);
    cs_monitor_unref(monitor);
    cs_context_remove_user(context);
}

cushare_status cs_end_check_open(const cs_end *end) {
    if (end->is_closed) {
        return cs_fail(CUSHARE_CLOSED, "this end of \"%s\" has been closed", end->name);
    }
    return CUSHARE_OK;
}

static void end_loan_when_all_is_done(cs_job *job) {
    cushare_frame *frame = CS_CONTAINER(job, cushare_frame, job);
    cs_end *end = frame->end;
    cs_await_all_streams(end->context);
    cs_monitor_lock(end->monitor);
    end->kind->end_loan(frame, CUSHARE_STREAM_UNKNOWN);
    cs_frame_put_spare(frame);
    cs_monitor_unlock(end->monitor);
    cs_end_unref(end);
}

cushare_status cs_frame_get_spare(cs_end *end, cushare_frame **frame) {
    cs_list *node = cs_list_pop(&end->spare_frames);
    *frame = node ? CS_CONTAINER(node, cushare_frame, node) : calloc(1, sizeof **frame);
    if (!*frame) {
        return cs_fail_memory();
    }
    (*frame)->end = end;
    cs_job_init(&(*frame)->job, end_loan_when_all_is_done);
    cs_description_clear(&(*frame)->notes);
    return CUSHARE_OK;
}

void cs_frame_put_spare(cushare_frame *frame) {
    frame->is_on_loan = false;
    cs_list_append(&frame->end->spare_frames, &frame->node);
}

cushare_status cs_frame_check(const cushare_frame *frame) {
    if (!frame) {
        return cs_fail_null("frame");
    }
    CS_TRY(cs_context_check(frame->end->context));
    if (!frame->is_on_loan) {
        return cs_fail(
            CUSHARE_INVALID_STATE,
            "the frame has been published or released already; do not use it after that");
    }
    return CUSHARE_OK;
}

void *cushare_frame_data(const cushare_frame *frame) {
    return cs_frame_check(frame) == CUSHARE_OK ? frame->data : NULL;
}

uint64_t cushare_frame_bytes(const cushare_frame *frame) {
    return cs_frame_check(frame) == CUSHARE_OK ? frame->loan.entry.bytes : 0;
}

cushare_status cushare_frame_get_info(const cushare_frame *frame, cushare_frame_info *info) {
    CS_TRY(cs_frame_check(frame));
    const cs_loan *loan = &frame->loan;
    cushare_frame_info whole = {0, loan->entry.sequence, loan->entry.time_ns, frame->epoch,
                                loan->dropped};
    return cs_info_write(info, &whole, sizeof whole, "cushare_frame_info");
}

cushare_status cushare_frame_get_description(const cushare_frame *frame,
                                             cushare_description *description) {
    CS_TRY(cs_frame_check(frame));
    return cs_info_write(description, &frame->notes.description, sizeof *description,
                         "cushare_description");
}

cushare_status cushare_frame_release(cushare_frame *frame, cushare_stream stream) {
    if (!frame) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_frame_check(frame));
    cs_end *end = frame->end;
    bool has_stream = stream != CUSHARE_STREAM_UNKNOWN || !cs_context_on_device(end->context);
    cs_device_guard guard;
    cushare_status status =
        has_stream ? cs_context_enter(end->context, stream, &guard) : CUSHARE_OK;
    if (status == CUSHARE_CAPTURING) {
        return status;
    }
    bool has_entered = has_stream && status == CUSHARE_OK;

    cs_monitor_lock(end->monitor);
    cushare_status verdict = end->kind->released ? end->kind->released(frame) : CUSHARE_OK;
    if (has_entered) {
        status = end->kind->end_loan(frame, stream);
    }
    bool has_ended = has_entered && status == CUSHARE_OK;
    frame->is_on_loan = false;
    if (has_ended) {
        cs_frame_put_spare(frame);
    }
    cs_monitor_unlock(end->monitor);
    if (has_entered) {
        cs_device_leave(&guard);
    }
    if (has_ended) {
        cs_end_unref(end);
        return verdict;
    }
    /* With no fence to go by, the slot comes back when the whole context has caught up. */
    if (status != CUSHARE_OK) {
        end->kind->examine(frame);
    }
    cs_worker_post(&end->context->reaper, &frame->job);
    return status != CUSHARE_OK ? status : verdict;
}
