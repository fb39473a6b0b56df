/* The public functions of a frame, and of a request that a server has received. */
#include "base/options.h"
#include "pattern/request.h"

#include <inttypes.h>

static cushare_status check_acquired(const cushare_frame *frame) {
    CS_TRY(cs_frame_check_on_loan(frame));
    if (frame->loan.consumer) {
        return cs_fail(CUSHARE_INVALID_STATE, "the frame was received, and is read-only; to pass "
                                              "it on, send its data through a writer");
    }
    return CUSHARE_OK;
}

void *cushare_frame_data(const cushare_frame *frame) {
    return cs_frame_check_on_loan(frame) == CUSHARE_OK ? frame->data : NULL;
}

uint64_t cushare_frame_bytes(const cushare_frame *frame) {
    return cs_frame_check_on_loan(frame) == CUSHARE_OK ? frame->loan.entry.bytes : 0;
}

cushare_status cushare_frame_get_description(const cushare_frame *frame,
                                             cushare_description *description) {
    CS_TRY(cs_frame_check_on_loan(frame));
    return cs_info_write(description, &frame->description.description, sizeof *description,
                         "cushare_description");
}

cushare_status cushare_frame_truncate(cushare_frame *frame, uint64_t bytes) {
    CS_TRY(check_acquired(frame));
    if (bytes > frame->loan.entry.bytes) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a frame of %" PRIu64 " bytes cannot grow to %" PRIu64
                       "; acquire a larger one",
                       frame->loan.entry.bytes, bytes);
    }
    CS_TRY(cs_description_check_fit(&frame->description, bytes));
    frame->loan.entry.bytes = bytes;
    return CUSHARE_OK;
}

cushare_status cushare_frame_get_import(cushare_frame *frame, void **imported, uint64_t *offset) {
    CS_TRY(cs_frame_check_on_loan(frame));
    if (!imported || !offset) {
        return cs_fail_null(imported ? "offset" : "imported");
    }
    *imported = NULL;
    if (!cs_context_has_importer(frame->endpoint->context)) {
        return cs_fail(CUSHARE_INVALID_STATE, "the context has no importer; set that option");
    }
    return cs_frame_get_import(frame, imported, offset);
}

cushare_status cushare_frame_get_info(const cushare_frame *frame, cushare_frame_info *info) {
    cushare_frame_info whole;
    CS_TRY(cs_frame_check_on_loan(frame));
    cs_frame_get_info(frame, &whole);
    return cs_info_write(info, &whole, sizeof whole, "cushare_frame_info");
}

cushare_status cushare_frame_describe(cushare_frame *frame,
                                      const cushare_description *description) {
    bool next_has_room;
    CS_TRY(check_acquired(frame));
    return cs_writer_describe(frame, description, &next_has_room);
}

cushare_status cushare_frame_set_origin(cushare_frame *frame, const cushare_frame_info *origin) {
    cushare_frame_info given;
    CS_TRY(check_acquired(frame));
    CS_TRY(origin ? cs_options_read(&given, sizeof given, origin, "cushare_frame_info")
                  : cs_fail_null("origin"));
    frame->loan.entry.origin = given.sequence;
    frame->loan.entry.time_ns = given.time_ns;
    frame->loan.entry.redeliveries = given.redeliveries;
    return CUSHARE_OK;
}

cushare_status cushare_frame_publish(cushare_frame *frame, cushare_stream stream) {
    CS_TRY(check_acquired(frame));
    return cs_writer_publish(frame, stream);
}

cushare_status cushare_frame_release(cushare_frame *frame, cushare_stream stream) {
    if (!frame) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_frame_check_on_loan(frame));
    return cs_frame_release(frame, stream);
}

cushare_status cushare_frame_acknowledge(cushare_frame *frame) {
    CS_TRY(cs_frame_check_received(frame));
    cs_frame_acknowledge(frame);
    return CUSHARE_OK;
}

cushare_status cushare_frame_requeue(cushare_frame *frame) {
    CS_TRY(cs_frame_check_received(frame));
    return cs_frame_requeue(frame);
}

cushare_status cushare_frame_acquire_reply(cushare_frame *request, uint64_t bytes,
                                           const cushare_description *description,
                                           cushare_stream stream, cushare_frame **reply) {
    CS_CLEAR_RESULT(reply);
    CS_TRY(cs_request_check_unanswered(request));
    return cs_request_acquire_reply(request, bytes, description, stream, reply);
}

cushare_status cushare_frame_reply(cushare_frame *request, const void *data, uint64_t bytes,
                                   const cushare_description *description, cushare_stream stream) {
    if (!data && bytes > 0) {
        return cs_fail_null("data");
    }
    CS_TRY(cs_request_check_unanswered(request));
    return cs_request_reply(request, data, bytes, description, stream);
}

cushare_status cushare_frame_reject(cushare_frame *request, const char *text) {
    CS_TRY(cs_frame_check_on_loan(request));
    if (text && cs_frame_fail_job(request)) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_request_check_unanswered(request));
    return text ? cs_request_reject(request, text) : cs_fail_null("text");
}

cushare_status cushare_frame_acquire_part(cushare_frame *request, uint64_t bytes,
                                          const cushare_description *description,
                                          cushare_stream stream, int64_t timeout_ms,
                                          cushare_frame **part) {
    CS_CLEAR_RESULT(part);
    CS_TRY(cs_request_check_unanswered(request));
    return cs_request_acquire_part(request, bytes, description, stream, timeout_ms, part);
}

cushare_status cushare_frame_send_part(cushare_frame *request, const void *data, uint64_t bytes,
                                       const cushare_description *description,
                                       cushare_stream stream, int64_t timeout_ms) {
    if (!data && bytes > 0) {
        return cs_fail_null("data");
    }
    cushare_frame *part = NULL;
    CS_TRY(cushare_frame_acquire_part(request, bytes, description, stream, timeout_ms, &part));
    return cs_writer_fill_and_publish(part, data, stream);
}
