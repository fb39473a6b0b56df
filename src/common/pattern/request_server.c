/* A client makes two links. On the first it joins as a writer. On the second it attaches as a
 * reader, and the setup worker makes a writer for its replies, whose lock comes after the server's.
 *
 * Every request that the server takes gets exactly one frame in that ring, which is how the client
 * knows that it has room for another. A request on loan holds a reference on that writer, and its
 * callback says whether it has been answered. */
#include "pattern/request_server.h"
#include "base/text.h"
#include "pattern/inbox.h"
#include "pattern/writer.h"
#include "session/handshake_server.h"

#include <stdlib.h>
#include <string.h>

/* The client's own count keeps a slot free, so a reply can only have to wait for this side's copies
 * to a mirror. The timeout is for a client that counts wrongly. */
#define SLOT_TIMEOUT_MS 1000

/* == Answering == */

static cushare_status acquire(cushare_writer *replies, uint64_t request, uint64_t bytes,
                              const cushare_description *description, void *stream,
                              cushare_frame **reply) {
    CS_TRY(cs_writer_acquire(replies, bytes, description, stream, cs_deadline(SLOT_TIMEOUT_MS),
                             reply));
    (*reply)->loan.entry.request = request;
    return CUSHARE_OK;
}

static cushare_status send_rejection(cushare_writer *replies, uint64_t request, const char *text) {
    char cut[CS_MESSAGE_BYTES];
    cs_text_copy(cut, sizeof cut, text);
    cushare_description description = {sizeof description, .metadata = cut,
                                       .metadata_bytes = strlen(cut)};
    void *stream = cs_endpoint_of(replies)->context->device.stream;
    cushare_frame *reply = NULL;
    CS_TRY(acquire(replies, request, 0, &description, stream, &reply));
    reply->loan.entry.flags = CS_ENTRY_REJECTION;
    return cs_writer_fill_and_publish(reply, NULL, stream);
}

/* If even the rejection fails, only the end of the ring can tell the client. */
static void reject_or_end(cushare_writer *replies, uint64_t request, const char *text) {
    if (send_rejection(replies, request, text) != CUSHARE_OK) {
        cs_writer_end(replies, true);
    }
}

static void end_answered(void *replies, uint64_t request, bool was_published) {
    (void)request;
    (void)was_published;
    cs_endpoint_unref(cs_endpoint_of(replies));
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

cushare_status cs_request_check_unanswered(const cushare_frame *request) {
    CS_TRY(cs_frame_check_received(request));
    if (request->on_end.run == end_answered) {
        return cs_fail(CUSHARE_INVALID_STATE, "the request has been answered already; release it");
    }
    if (request->on_end.run != end_unanswered) {
        return cs_fail(CUSHARE_INVALID_STATE, "the frame is no request; make its reader with "
                                              "cushare_reader_create() and `serves_requests`");
    }
    return CUSHARE_OK;
}

cushare_status cs_request_acquire_reply(cushare_frame *request, uint64_t bytes,
                                        const cushare_description *description, void *stream,
                                        cushare_frame **reply) {
    cushare_writer *replies = request->on_end.owner;
    CS_TRY(acquire(replies, request->loan.entry.request, bytes, description, stream, reply));
    (*reply)->on_end = (cs_frame_callback){end_reply, replies};
    request->on_end.run = end_answered;
    return CUSHARE_OK;
}

cushare_status cs_request_reply(cushare_frame *request, const void *data, uint64_t bytes,
                                const cushare_description *description, void *stream) {
    cushare_frame *reply = NULL;
    CS_TRY(acquire(request->on_end.owner, request->loan.entry.request, bytes, description, stream,
                   &reply));
    CS_TRY(cs_writer_fill_and_publish(reply, data, stream));
    request->on_end.run = end_answered;
    return CUSHARE_OK;
}

cushare_status cs_request_reject(cushare_frame *request, const char *text) {
    CS_TRY(send_rejection(request->on_end.owner, request->loan.entry.request, text));
    request->on_end.run = end_answered;
    return CUSHARE_OK;
}

/* A request that its client has cancelled is skipped, and releasing it sends the rejection. */
static bool accept_request(cushare_reader *reader, cushare_frame *request) {
    const cs_source *source = cs_inbox_of(reader)->last;
    const cs_loan *loan = &request->loan;
    CS_ASSERT(source->picker.consumer == loan->consumer);
    if (!source->replies) {
        return false;
    }
    cs_endpoint_ref(cs_endpoint_of(source->replies));
    request->on_end = (cs_frame_callback){end_unanswered, source->replies};
    return !cs_ring_is_withdrawn(loan->consumer->ring, &loan->entry);
}

/* == A client's second link == */

/* With the lock held. This side may not yet have heard that the first link is ready. */
static cs_source *find_client(const cs_inbox *inbox, uint64_t epoch) {
    CS_LIST_EACH(node, &inbox->sources) {
        cs_source *source = CS_SOURCE_AT(node);
        if (source->picker.consumer->welcome.epoch == epoch && !source->replies) {
            return source;
        }
    }
    return NULL;
}

static cushare_status attach_replies(cs_inbox *inbox, cs_link *link, cs_message *attach) {
    cs_endpoint *endpoint = &inbox->reader.endpoint;
    /* The handshake unpacks the whole message later, since that takes its handles. */
    uint64_t epoch = cs_message_number(attach, "client", UINT64_MAX);
    /* A client has at most this many replies coming or on loan, so a slot is always free. */
    uint32_t slots = (uint32_t)cs_message_number(attach, "max_held", CUSHARE_MAX_SLOTS - 1) + 1;
    CS_TRY(cs_message_check(attach));
    cushare_writer_options options = {.slots = slots,
                                      .transports = inbox->reader.options.policy.transports};
    cushare_writer *replies = NULL;
    CS_TRY(
        cs_writer_create(endpoint->context, endpoint->name, &options, &cs_reply_sender, &replies));
    cs_monitor_lock(endpoint->monitor);
    cs_source *source = endpoint->is_closed ? NULL : find_client(inbox, epoch);
    cushare_status status =
        source ? cs_handshake_serve(cs_writer_producer(replies), link, attach)
               : cs_fail(CUSHARE_PEER_LOST, "the server has closed, or has dropped this client");
    if (status == CUSHARE_OK) {
        source->replies = replies;
    }
    cs_monitor_unlock(endpoint->monitor);
    if (status != CUSHARE_OK) {
        cs_endpoint_unref(cs_endpoint_of(replies));
    }
    return status;
}

/* A link that waits for its ring of replies. It holds a reference on the endpoint. */
typedef struct attaching {
    cs_job job;
    cs_inbox *inbox;
} attaching;

static void on_attach(void *owner, cs_link *link, cs_message *message) {
    cushare_status status = attach_replies(((attaching *)owner)->inbox, link, message);
    if (status != CUSHARE_OK) {
        cs_link_send_error(link, status);
        cs_link_close(link, status);
    }
}

static void finish_attaching(cs_job *job) {
    attaching *self = CS_CONTAINER(job, attaching, job);
    cs_endpoint_unref(&self->inbox->reader.endpoint);
    free(self);
}

/* The last reference may close the context's services, which the loop cannot do. On the setup
 * worker it also comes after on_attach(). */
static void let_go(void *owner) {
    attaching *self = owner;
    cs_worker_post(self->inbox->reader.endpoint.context->setup, &self->job);
}

static cushare_status begin_attaching(cs_inbox *inbox, cs_link *link, cs_message *message) {
    static const cs_link_handler handler = {on_attach, .may_block = true, .release = let_go};
    attaching *self = malloc(sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    cs_job_init(&self->job, finish_attaching);
    self->inbox = inbox;
    cs_endpoint_ref(&inbox->reader.endpoint);
    cs_link_hand_over(link, &handler, self, message);
    return CUSHARE_OK;
}

/* == Its life == */

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    cs_inbox *inbox = owner;
    if (!cs_message_has(message, "client")) {
        return cs_inbox_serve(inbox, link, message);
    }
    CS_TRY(cs_server_check_request(message, "attach", inbox->reader.endpoint.name, "server"));
    return begin_attaching(inbox, link, message);
}

static void close_server(cushare_reader *reader) {
    cs_inbox *inbox = cs_inbox_of(reader);
    uint64_t imports_deadline = cs_deadline(CS_CLOSING_IMPORTS_MS);
    uint64_t deadline = cs_deadline(CS_CLOSING_FLUSH_MS);
    cs_server_close(&inbox->server);
    /* With the endpoint and the name closed, nothing changes the list, so this needs no lock. */
    CS_LIST_EACH(node, &inbox->sources) {
        cushare_writer *replies = CS_SOURCE_AT(node)->replies;
        if (replies) {
            /* Its replies must be complete, as this process may exit next. A request on loan keeps
             * the writer alive, so the client is told of the end here. */
            (void)cs_writer_settle(replies, imports_deadline, deadline);
            cs_endpoint_close(cs_endpoint_of(replies));
            cs_writer_end(replies, false);
        }
    }
    cs_inbox_close(reader);
}

cushare_status cs_request_server_create(cushare_context *context, const char *name,
                                        const cs_attach_options *options, cushare_reader **reader) {
    static const cs_reader_ops ops = {CS_INBOX_OPS, .accept = accept_request,
                                      .close = close_server};
    return cs_inbox_create_with(context, name, options, &ops, serve, reader);
}
