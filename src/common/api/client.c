#include "base/name.h"
#include "base/options.h"
#include "pattern/request_client.h"
#include "pattern/writer.h"

cushare_status cushare_client_open(cushare_context *context, const char *name,
                                   const cushare_client_options *given, int64_t timeout_ms,
                                   cushare_client **client) {
    CS_CLEAR_RESULT(client);
    cushare_client_options options;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_client_options"));
    if (options.max_held > CS_MOST_REQUESTS_OUT) {
        return cs_fail(
            CUSHARE_LIMIT,
            "max_held is %u, and a client has at most %d; lower it, or open a second client",
            (unsigned)options.max_held, CS_MOST_REQUESTS_OUT);
    }
    return cs_requests_open(context, name, &options, cs_deadline(timeout_ms), client);
}

void cushare_client_close(cushare_client *client) {
    if (client && !cs_context_is_inherited(cs_endpoint_of(client)->context)) {
        cs_requests_close(client);
    }
}

cushare_status cushare_client_acquire(cushare_client *client, uint64_t bytes,
                                      const cushare_description *description, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    CS_CLEAR_RESULT(frame);
    CS_TRY(cs_handle_check(client));
    return cs_requests_acquire(client, bytes, description, stream, cs_deadline(timeout_ms), frame);
}

cushare_status cushare_client_send(cushare_client *client, const void *data, uint64_t bytes,
                                   const cushare_description *description, cushare_stream stream,
                                   int64_t timeout_ms, uint64_t *request) {
    if (!request || (!data && bytes > 0)) {
        return cs_fail_null(request ? "data" : "request");
    }
    *request = 0;
    cushare_frame *frame = NULL;
    CS_TRY(cushare_client_acquire(client, bytes, description, stream, timeout_ms, &frame));
    uint64_t number = frame->loan.entry.request;
    CS_TRY(cs_writer_fill_and_publish(frame, data, stream));
    *request = number;
    return CUSHARE_OK;
}

cushare_status cushare_client_receive(cushare_client *client, uint64_t *request,
                                      cushare_stream stream, int64_t timeout_ms,
                                      cushare_frame **reply) {
    if (!request || !reply) {
        return cs_fail_null(request ? "reply" : "request");
    }
    *reply = NULL;
    CS_TRY(cs_handle_check(client));
    return cs_requests_receive(client, request, stream, cs_deadline(timeout_ms), reply);
}

cushare_status cushare_client_next_ready(cushare_client *client, uint64_t *request) {
    if (!request) {
        return cs_fail_null("request");
    }
    *request = 0;
    CS_TRY(cs_handle_check(client));
    return cs_requests_next_ready(client, request);
}

cushare_status cushare_client_cancel(cushare_client *client, uint64_t request, int *may_be_taken) {
    int unwanted;
    CS_TRY(cs_handle_check(client));
    return cs_requests_cancel(client, request, may_be_taken ? may_be_taken : &unwanted);
}

cushare_status cushare_client_get_connection(cushare_client *client,
                                             cushare_connection *connection) {
    cushare_connection whole = {0};
    CS_TRY(cs_handle_check(client));
    cs_requests_get_connection(client, &whole);
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_waitable *cushare_client_waitable(cushare_client *client) {
    return cs_handle_waitable(client, CS_EVENT_FRAME);
}
