/* A client joins as a writer. On a branch of that link it attaches as a reader, and the setup
 * worker makes a writer for its replies, whose lock comes after the server's.
 *
 * A replica that closes takes no more requests, but keeps those writers until it has answered all
 * that it took. */
#include "pattern/request_server.h"
#include "pattern/request.h"
#include "session/handshake_server.h"
#include "session/replica_name.h"

#include <stdlib.h>

/* A client needs a few instructions to decide whether it takes a request back. */
#define LONGEST_DECISION (250 * CS_MILLISECOND)

/* == Taking requests == */

static cs_progress pick(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan) {
    const cs_inbox *inbox = cs_inbox_of(reader);
    cs_progress progress = cs_inbox_pick(reader, waiter, loan);
    /* This corrects the count for clients that died with requests queued. */
    if (inbox->load && progress == CS_IDLE && cs_load32(&inbox->load->queued)) {
        cs_store32(&inbox->load->queued, 0);
    }
    return progress;
}

static bool is_withdrawn(const cs_loan *request) {
    cs_phase phase = cs_ring_read_request_phase(request->consumer->ring, &request->entry);
    for (uint64_t deadline = phase == CS_PHASE_WANTED ? cushare_now_ns() + LONGEST_DECISION : 0;
         phase == CS_PHASE_WANTED && cushare_now_ns() < deadline;) {
        cs_os_thread_yield();
        phase = cs_ring_read_request_phase(request->consumer->ring, &request->entry);
    }
    if (phase == CS_PHASE_WANTED) {
        /* It may yet leave the request here, and only the end of its replies can tell it. */
        cs_consumer_fail(request->consumer, cs_fail(CUSHARE_TIMEOUT, "the client has stopped"));
    }
    return phase != CS_PHASE_READY;
}

static bool accept_request(cushare_reader *reader, cushare_frame *request) {
    cs_request_server *self = cs_request_server_of(&reader->endpoint);
    const cs_source *source = self->inbox.last;
    cs_load *load = self->inbox.load;
    CS_ASSERT(source->picker.consumer == request->loan.consumer);
    if (load && cs_load32(&load->queued) > 0) {
        cs_add32(&load->queued, -1);
    }
    if (!source->replies || is_withdrawn(&request->loan)) {
        return false;
    }
    if (!cs_request_begin(self, request, source->replies)) {
        /* No reply can reach this client now, so its later requests must not be carried out. */
        cs_consumer_fail(request->loan.consumer, cs_fail_memory());
        cs_writer_end(source->replies, true);
        return false;
    }
    return true;
}

/* == A client's branch == */

static cs_source *find_client(const cs_inbox *inbox, const cs_link *branch) {
    CS_LIST_EACH(node, &inbox->sources) {
        if (CS_SOURCE_AT(node)->branch == branch && !CS_SOURCE_AT(node)->replies) {
            return CS_SOURCE_AT(node);
        }
    }
    return NULL;
}

static cushare_status attach_replies(cs_inbox *inbox, cs_link *branch, cs_message *attach) {
    cs_endpoint *endpoint = &inbox->reader.endpoint;
    /* The handshake unpacks the whole message later, since that takes its handles. */
    bool takes_parts = cs_message_number(attach, "takes_parts", 1);
    CS_TRY(cs_message_check_that(attach, cs_message_is(attach, "attach"), "type"));
    cushare_writer *replies = NULL;
    CS_TRY(cs_replies_create(endpoint, inbox->reader.options.policy.transports, takes_parts,
                             &replies));
    cs_monitor_lock(endpoint->monitor);
    cs_source *source = endpoint->is_closed ? NULL : find_client(inbox, branch);
    cushare_status status =
        source ? cs_handshake_serve(cs_writer_producer(replies), branch, attach)
               : cs_fail(CUSHARE_PEER_LOST, "the server has closed, or has dropped this client");
    if (status == CUSHARE_OK) {
        source->replies = replies;
    }
    cs_monitor_unlock(endpoint->monitor);
    if (status != CUSHARE_OK) {
        CS_KEEPING_ERROR(cs_endpoint_unref(cs_endpoint_of(replies)));
    }
    return status;
}

/* A branch that waits for its ring of replies. It holds a reference on the endpoint. */
typedef struct attaching {
    cs_job job;
    cs_inbox *inbox;
} attaching;

static void on_attach(void *owner, cs_link *branch, cs_message *message) {
    cushare_status status = attach_replies(((attaching *)owner)->inbox, branch, message);
    if (status != CUSHARE_OK) {
        cs_link_send_error(branch, status);
        cs_link_close(branch, status);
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

static cushare_status open_branch(cs_inbox *inbox, cs_source *source, cs_link *link) {
    static const cs_link_handler handler = {on_attach, .may_block = true, .release = let_go};
    CS_TRY(cs_link_branch(link, &source->branch));
    attaching *self = malloc(sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    cs_job_init(&self->job, finish_attaching);
    self->inbox = inbox;
    cs_endpoint_ref(&inbox->reader.endpoint);
    cs_link_start(source->branch, &handler, self);
    return CUSHARE_OK;
}

/* == Its life == */

/* With the endpoint and the name closed, nothing changes the list, so this needs no lock. */
static void finish_closing(cs_inbox *inbox) {
    CS_LIST_EACH(node, &inbox->sources) {
        if (CS_SOURCE_AT(node)->replies) {
            cs_replies_await_backlog(CS_SOURCE_AT(node)->replies);
        }
    }
    uint64_t imports_deadline = cs_deadline(CS_CLOSING_IMPORTS_MS);
    uint64_t deadline = cs_deadline(CS_CLOSING_FLUSH_MS);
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
    cs_inbox_close(&inbox->reader);
}

static void close_server(cushare_reader *reader) {
    cs_request_server *self = cs_request_server_of(&reader->endpoint);
    cs_inbox *inbox = &self->inbox;
    cs_server_close(&inbox->server);
    cs_monitor_lock(reader->endpoint.monitor);
    inbox->last = NULL;
    /* This tells each client at once that its other requests must go elsewhere. */
    CS_LIST_EACH(node, &inbox->sources) {
        cs_picker_close(&CS_SOURCE_AT(node)->picker);
    }
    bool is_finishing = self->unanswered > 0;
    self->finish_closing = is_finishing ? finish_closing : NULL;
    cs_monitor_unlock(reader->endpoint.monitor);
    if (!is_finishing) {
        finish_closing(inbox);
    }
}

cushare_status cs_request_server_create(cushare_context *context, const char *name,
                                        const cs_attach_options *options, bool is_shared,
                                        cushare_reader **reader) {
    static const cs_reader_ops ops = {CS_INBOX_OPS, .size = sizeof(cs_request_server), .pick = pick,
                                      .accept = accept_request, .close = close_server};
    CS_TRY(cs_inbox_create_unnamed(context, name, options, &ops, reader));
    cs_inbox *inbox = cs_inbox_of(*reader);
    cs_list_init(&cs_request_server_of(&inbox->reader.endpoint)->on_loan);
    inbox->on_admitted = open_branch;
    inbox->count_reply_bytes = cs_replies_count_bytes;
    if (is_shared) {
        inbox->load = cs_poll_list_load(inbox->poll_list);
        cs_store32(&inbox->load->is_shared, 1);
    }
    return cs_reader_keep_if_made(
        cs_server_open_replica(context, name, is_shared, cs_inbox_serve, inbox, &inbox->server),
        reader);
}
