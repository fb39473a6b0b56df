/* A writer's frame path. */
#include "channel/writer.h"
#include "runtime/streams.h"

#include <inttypes.h>

static cs_progress check_slot(cs_waiter *waiter) {
    cs_writer_wait *wait = waiter->subject;
    cs_publisher *publisher = wait->writer->publisher;
    cushare_status status = cs_writer_check_usable(wait->writer);
    wait->must_grow = wait->wanted > publisher->current->stride || publisher->must_move;
    if (status != CUSHARE_OK || wait->must_grow) {
        return cs_waiter_end(waiter, status);
    }
    cs_progress progress = cs_publisher_take(publisher, &wait->slot);
    if (progress == CS_IDLE) {
        cs_publisher_break_deadlock(publisher, waiter);
        wait->must_grow = publisher->must_move;
    }
    status = progress == CS_READY ? CUSHARE_OK : cs_publisher_check_peers(publisher);
    return status == CUSHARE_OK && !wait->must_grow ? progress : cs_waiter_end(waiter, status);
}

/* With the lock held. */
static cushare_status take_slot(cs_writer_wait *wait, int64_t timeout_ms) {
    cs_publisher *publisher = wait->writer->publisher;
    cs_waiter waiter = cs_writer_waiter(wait, check_slot);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    while (status == CUSHARE_OK && wait->must_grow) {
        cs_monitor_unlock(waiter.monitor);
        status = cs_publisher_grow(publisher, wait->wanted);
        cs_monitor_lock(waiter.monitor);
        status = status == CUSHARE_OK ? cs_wait_for(&waiter, timeout_ms) : status;
    }
    return status == CUSHARE_TIMEOUT ? cs_publisher_fail_timeout(publisher, "no slot came free")
                                     : status;
}

/* With the CUDA context current. */
static cushare_status acquire(cushare_writer *writer, uint64_t bytes, int64_t timeout_ms,
                              cushare_frame **frame) {
    cs_publisher *publisher = writer->publisher;
    if (bytes > publisher->plan.max_stride) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "a frame of %" PRIu64 " bytes is too large: the cap is %" PRIu64
                       "; send less, or raise max_frame_bytes",
                       bytes, publisher->plan.max_stride);
    }
    cs_writer_wait wait = {.writer = writer, .wanted = bytes};
    cushare_frame *lent = NULL;
    cs_monitor_lock(writer->end.monitor);
    cushare_status status = cs_frame_get_spare(&writer->end, &lent);
    status = status == CUSHARE_OK ? take_slot(&wait, timeout_ms) : status;
    if (status == CUSHARE_OK) {
        lent->is_on_loan = true;
        lent->data = cs_publisher_slot_data(publisher, wait.slot);
        lent->epoch = publisher->origin.id;
        lent->loan = (cs_loan){.entry = {.slot = wait.slot, .bytes = bytes}};
        *frame = lent;
    } else if (lent) {
        cs_frame_put_spare(lent);
    }
    cs_waitable_refresh(&writer->end.waitable);
    cs_monitor_unlock(writer->end.monitor);
    return status;
}

cushare_status cushare_writer_acquire(cushare_writer *writer, uint64_t bytes, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    if (!frame) {
        return cs_fail_null("frame");
    }
    *frame = NULL;
    CS_TRY(cs_context_check(writer ? writer->end.context : NULL));
    /* The call's reference becomes the frame's. */
    cs_end_ref(&writer->end);
    cs_device_guard guard;
    cushare_status status = cs_context_enter(writer->end.context, stream, &guard);
    if (status == CUSHARE_OK) {
        status = acquire(writer, bytes, timeout_ms, frame);
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK) {
        cs_publisher_examine(writer->publisher, status);
        cs_end_unref(&writer->end);
    }
    return status;
}

static cushare_status check_acquired(const cushare_frame *frame) {
    CS_TRY(cs_frame_check(frame));
    if (frame->subscriber) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the frame was received, and is read-only; to pass it on, "
                       "send its data through a writer");
    }
    return CUSHARE_OK;
}

cushare_status cushare_frame_describe(cushare_frame *frame,
                                      const cushare_description *description) {
    CS_TRY(check_acquired(frame));
    return cs_description_set(&frame->notes, description, frame->loan.entry.bytes,
                              cs_writer_of(frame)->max_description_bytes);
}

cushare_status cushare_frame_truncate(cushare_frame *frame, uint64_t bytes) {
    CS_TRY(check_acquired(frame));
    if (bytes > frame->loan.entry.bytes) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a frame of %" PRIu64 " bytes cannot grow to %" PRIu64
                       "; acquire a larger one",
                       frame->loan.entry.bytes, bytes);
    }
    CS_TRY(cs_description_check_fit(&frame->notes, bytes));
    frame->loan.entry.bytes = bytes;
    return CUSHARE_OK;
}

static cushare_status publish(cushare_frame *frame, void *stream) {
    cushare_writer *writer = cs_writer_of(frame);
    cs_entry *entry = &frame->loan.entry;
    entry->notes_bytes = cs_description_packed_bytes(&frame->notes);
    cs_monitor_lock(writer->end.monitor);
    if (entry->notes_bytes) {
        cs_description_pack(&frame->notes, cs_publisher_slot_notes(writer->publisher, entry->slot));
    }
    cushare_status status = cs_end_check_open(&writer->end);
    status = status == CUSHARE_OK ? cs_publisher_publish(writer->publisher, entry, stream) : status;
    if (status == CUSHARE_OK) {
        const cushare_image *image = frame->notes.description.image;
        writer->last_image = image ? *image : (cushare_image){0};
        cs_frame_put_spare(frame);
        cs_waitable_refresh(&writer->end.waitable);
    }
    cs_monitor_unlock(writer->end.monitor);
    return status;
}

cushare_status cushare_frame_publish(cushare_frame *frame, cushare_stream stream) {
    CS_TRY(check_acquired(frame));
    cushare_writer *writer = cs_writer_of(frame);
    cs_device_guard guard;
    cushare_status status = cs_context_enter(writer->end.context, stream, &guard);
    if (status == CUSHARE_OK) {
        status = publish(frame, stream);
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK) {
        return cs_publisher_examine(writer->publisher, status);
    }
    cs_end_unref(&writer->end);
    return CUSHARE_OK;
}

static cushare_status fill_and_publish(cushare_frame *frame, const void *data,
                                       const cushare_description *description, void *stream) {
    cushare_context *context = frame->end->context;
    if (description) {
        CS_TRY(cushare_frame_describe(frame, description));
    }
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&context->device, &guard));
    cushare_status status = cs_copy(context, frame->data, data, frame->loan.entry.bytes, stream);
    cs_device_leave(&guard);
    return status == CUSHARE_OK ? cushare_frame_publish(frame, stream) : status;
}

cushare_status cushare_writer_send(cushare_writer *writer, const void *data, uint64_t bytes,
                                   const cushare_description *description, cushare_stream stream,
                                   int64_t timeout_ms) {
    if (!data && bytes > 0) {
        return cs_fail_null("data");
    }
    cushare_frame *frame = NULL;
    CS_TRY(cushare_writer_acquire(writer, bytes, stream, timeout_ms, &frame));
    cushare_status status = fill_and_publish(frame, data, description, stream);
    if (status != CUSHARE_OK) {
        cs_failure cause = {CUSHARE_OK, ""};
        cs_failure_keep(&cause, status);
        if (cushare_frame_release(frame, stream) == CUSHARE_CAPTURING) {
            cushare_frame_release(frame, CUSHARE_STREAM_UNKNOWN);
        }
        cs_failure_raise(&cause);
    }
    return status;
}
