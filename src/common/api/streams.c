/* Copies and stream waits, for programs that do not link CUDA. */
#include "runtime/streams.h"
#include "base/trace.h"

cushare_status cushare_copy(cushare_context *context, void *destination, const void *source,
                            uint64_t bytes, cushare_stream stream) {
    cushare_piece piece = {destination, source, bytes};
    return cushare_copy_pieces(context, &piece, 1, stream);
}

cushare_status cushare_copy_pieces(cushare_context *context, const cushare_piece *pieces,
                                   size_t count, cushare_stream stream) {
    if (!pieces && count > 0) {
        return cs_fail_null("pieces");
    }
    cs_device_guard guard;
    CS_TRY(cs_context_enter(context, stream, &guard));
    CS_TRACE_BEGIN("copy", "", 0);
    cushare_status status = cs_copy_pieces(context, pieces, count, stream);
    CS_TRACE_END();
    cs_device_leave(&guard);
    return status;
}

cushare_status cushare_stream_synchronize(cushare_context *context, cushare_stream stream,
                                          int64_t timeout_ms) {
    cs_device_guard guard;
    CS_TRY(cs_context_enter(context, stream, &guard));
    cs_context_add_user(context);
    cushare_status status = cs_await_stream(context, stream, cs_deadline(timeout_ms));
    cs_device_leave(&guard);
    cs_context_remove_user(context);
    return status;
}

static cushare_status order(cushare_context *context, void *stream, void *earlier) {
    if (earlier == CUSHARE_STREAM_UNKNOWN) {
        cs_await_all_streams(&context->device);
        return cs_device_check_health(&context->device);
    }
    CS_TRY(cs_device_check_stream(earlier));
    void *event = NULL;
    CS_TRY(CS_CU(cuEventCreate, &event, CS_CU_EVENT_DISABLE_TIMING));
    cushare_status status = cs_stream_follow(stream, earlier, event);
    cs_cu.cuEventDestroy(event);
    return status;
}

cushare_status cushare_stream_order(cushare_context *context, cushare_stream stream,
                                    cushare_stream earlier) {
    cs_device_guard guard;
    CS_TRY(cs_context_enter(context, stream, &guard));
    bool is_needed = cs_context_on_device(context) && stream != earlier;
    cushare_status status = is_needed ? order(context, stream, earlier) : CUSHARE_OK;
    cs_device_leave(&guard);
    return status;
}

int cushare_exchange_capture_mode(cushare_context *context, int mode) {
    if (context && !cs_context_is_inherited(context) && cs_context_on_device(context)) {
        cs_cu.cuThreadExchangeStreamCaptureMode(&mode);
    }
    return mode;
}
