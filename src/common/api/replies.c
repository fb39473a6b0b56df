/* Answering requests. Every request that a server takes gets exactly one frame in its client's ring
 * of replies, which is how the client knows that it has room for another. A request on loan holds a
 * reference on that ring's endpoint, and its duty says whether it has been answered. */
#include "api/inbox.h"
#include "api/writer.h"
#include "base/text.h"

#include <string.h>

/* A slot is free by the client's own count, so only this side's copies to a mirror can be waited
 * for, unless the client cheats. */
#define SLOT_TIMEOUT_MS 1000

static cushare_status send_rejection(cushare_writer *replies, uint64_t request, const char *text) {
    char cut[CS_MESSAGE_BYTES];
    cs_text_copy(cut, sizeof cut, text);
    cushare_description description = {sizeof description, .metadata = cut,
                                       .metadata_bytes = strlen(cut)};
    cushare_context *context = cs_writer_endpoint(replies)->context;
    cushare_frame *frame = NULL;
    CS_TRY(cs_writer_acquire(replies, 0, &description, context->device.stream,
                             cs_deadline(SLOT_TIMEOUT_MS), &frame));
    cs_frame_stamp(frame, &(cs_stamps){.tag = request, .mark = 1});
    return cs_frame_fill_and_publish(frame, context, NULL, context->device.stream);
}

/* If even that fails, only the end of the ring can tell the client. */
static void reject_or_end(cushare_writer *replies, uint64_t request, const char *text) {
    cs_endpoint *endpoint = cs_writer_endpoint(replies);
    if (send_rejection(replies, request, text) != CUSHARE_OK) {
        cs_monitor_lock(endpoint->monitor);
        cs_producer_end(endpoint->producer, true);
        cs_monitor_unlock(endpoint->monitor);
    }
}

static void end_answered(void *replies, uint64_t request, bool was_published) {
    (void)request;
    (void)was_published;
    cs_endpoint_unref(cs_writer_endpoint(replies));
}

static void end_unanswered(void *replies, uint64_t request, bool was_published) {
    reject_or_end(replies, request, "the server released the request without an answer");
    end_answered(replies, request, was_published);
}

static void end_reply(void *replies, uint64_t request, bool was_published) {
    if (!was_published) {
        reject_or_end(replies, request, "the server discarded its reply");
    }
}

void cs_request_begin(cushare_frame *request, cushare_writer *replies) {
    cs_endpoint_ref(cs_writer_endpoint(replies));
    *cs_frame_get_duty(request) = (cs_frame_duty){end_unanswered, replies};
}

static cushare_status find_unanswered(cushare_frame *request, cs_frame_duty **duty) {
    CS_TRY(cs_frame_check_received(request));
    *duty = cs_frame_get_duty(request);
    if ((*duty)->run == end_answered) {
        return cs_fail(CUSHARE_INVALID_STATE, "the request has been answered already; release it");
    }
    if ((*duty)->run != end_unanswered) {
        return cs_fail(CUSHARE_INVALID_STATE, "the frame is no request; make its reader with "
                                              "cushare_reader_create() and `serves_requests`");
    }
    return CUSHARE_OK;
}

static cushare_status acquire(cushare_frame *request, uint64_t bytes,
                              const cushare_description *description, void *stream,
                              cs_frame_duty **duty, cushare_frame **reply) {
    CS_TRY(find_unanswered(request, duty));
    CS_TRY(cs_writer_acquire((*duty)->owner, bytes, description, stream,
                             cs_deadline(SLOT_TIMEOUT_MS), reply));
    cs_frame_stamp(*reply, &(cs_stamps){.tag = cs_frame_entry(request)->tag});
    return CUSHARE_OK;
}

cushare_status cushare_frame_acquire_reply(cushare_frame *request, uint64_t bytes,
                                           const cushare_description *description,
                                           cushare_stream stream, cushare_frame **reply) {
    if (!reply) {
        return cs_fail_null("reply");
    }
    *reply = NULL;
    cs_frame_duty *duty = NULL;
    CS_TRY(acquire(request, bytes, description, stream, &duty, reply));
    *cs_frame_get_duty(*reply) = (cs_frame_duty){end_reply, duty->owner};
    duty->run = end_answered;
    return CUSHARE_OK;
}

cushare_status cushare_frame_reply(cushare_frame *request, const void *data, uint64_t bytes,
                                   const cushare_description *description, cushare_stream stream) {
    if (!data && bytes > 0) {
        return cs_fail_null("data");
    }
    cs_frame_duty *duty = NULL;
    cushare_frame *reply = NULL;
    CS_TRY(acquire(request, bytes, description, stream, &duty, &reply));
    CS_TRY(cs_frame_fill_and_publish(reply, cs_frame_context(request), data, stream));
    duty->run = end_answered;
    return CUSHARE_OK;
}

cushare_status cushare_frame_reject(cushare_frame *request, const char *text) {
    cs_frame_duty *duty = NULL;
    CS_TRY(find_unanswered(request, &duty));
    CS_TRY(text ? send_rejection(duty->owner, cs_frame_entry(request)->tag, text)
                : cs_fail_null("text"));
    duty->run = end_answered;
    return CUSHARE_OK;
}
