/* Frames that are copies: of the caller's data, or of another frame. */
#include "api/writer.h"

cushare_status cs_frame_give_up(cushare_frame *frame, void *stream, cushare_status status) {
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, status);
    if (cushare_frame_release(frame, stream) == CUSHARE_CAPTURING) {
        cushare_frame_release(frame, CUSHARE_STREAM_UNKNOWN);
    }
    return cs_failure_raise(&cause);
}

static cushare_status fill(cushare_frame *frame, cushare_context *context, const void *data,
                           void *stream) {
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&context->device, &guard));
    cushare_status status =
        cs_copy(context, cushare_frame_data(frame), data, cushare_frame_bytes(frame), stream);
    cs_device_leave(&guard);
    return status;
}

cushare_status cs_frame_fill_and_publish(cushare_frame *frame, cushare_context *context,
                                         const void *data, void *stream) {
    cushare_status status = fill(frame, context, data, stream);
    if (status == CUSHARE_OK) {
        status = cushare_frame_publish(frame, stream);
    }
    return status == CUSHARE_OK ? CUSHARE_OK : cs_frame_give_up(frame, stream, status);
}

cushare_status cushare_writer_send(cushare_writer *writer, const void *data, uint64_t bytes,
                                   const cushare_description *description, cushare_stream stream,
                                   int64_t timeout_ms) {
    if (!data && bytes > 0) {
        return cs_fail_null("data");
    }
    cushare_frame *frame = NULL;
    CS_TRY(cs_writer_acquire(writer, bytes, description, stream, cs_deadline(timeout_ms), &frame));
    return cs_frame_fill_and_publish(frame, cs_writer_endpoint(writer)->context, data, stream);
}

cushare_status cushare_writer_relay(cushare_writer *writer, const cushare_frame *frame,
                                    cushare_stream stream, int64_t timeout_ms) {
    cushare_description description = {sizeof description};
    CS_TRY(cs_frame_check_received(frame));
    if (!cushare_frame_data(frame)) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "only the importer reaches this frame; copy it with that API");
    }
    CS_TRY(cushare_frame_get_description(frame, &description));
    cushare_frame *copy = NULL;
    CS_TRY(cs_writer_acquire(writer, cushare_frame_bytes(frame), &description, stream,
                             cs_deadline(timeout_ms), &copy));
    cushare_context *context = cs_writer_endpoint(writer)->context;
    cs_frame_stamp(copy, &(cs_stamps){.time_ns = cs_frame_entry(frame)->time_ns});
    CS_TRY(cs_frame_fill_and_publish(copy, context, cushare_frame_data(frame), stream));
    /* A release in another context would not follow the copy that is queued in this one. */
    return cs_frame_context(frame)->device.cuda_context == context->device.cuda_context
               ? CUSHARE_OK
               : cushare_stream_synchronize(context, stream, CUSHARE_FOREVER);
}
