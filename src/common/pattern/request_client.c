/* What changes is under the endpoint's lock. A draft holds a reference on the endpoint. */
#include "pattern/request_client.h"
#include "base/trace.h"
#include "base/text.h"
#include "pattern/calls_out.h"
#include "session/client.h"

#include <inttypes.h>

/* Replies that the GPU still reads, and those to cancelled requests, take slots too. With them a
 * client stays below this, which lets its server reply without waiting for a slot. */
enum { MOST_REPLY_SLOTS = CS_MOST_REQUESTS_OUT + 16 };

/* Threads in the line give up once nobody has made room for this long, and nobody is receiving. */
#define LONGEST_STANDSTILL CS_SECOND

/* The subject of a client's waiters. */
typedef struct client_wait {
    cushare_client *client;
    uint64_t number;
    uint64_t deadline;
    cs_call *call;
    cs_replica *replica; /* of a draft, which keeps it */
    cs_list node;        /* in the line */
} client_wait;

struct cushare_client {
    cs_endpoint endpoint;
    cs_calls calls;
    uint32_t max_held;
    uint32_t parts_on_loan;
    cs_list line;
    uint64_t line_moved_at;
    uint32_t receivers;     /* threads that are in a receive */
    const void *first_user; /* tells the thread that used it first; NULL once another has */
    client_wait watched;    /* the waitable's subject */
};

static const void *this_thread(void) {
    static CS_THREAD_LOCAL char token;
    return &token;
}

static void ping(cs_waiter *waiter) {
    cs_calls_ping(&((const client_wait *)waiter->subject)->client->calls, waiter->progress);
}

/* With the lock held. Runs a wait with the CUDA context current. */
static cushare_status wait_for(client_wait *wait, cs_progress (*check)(cs_waiter *waiter),
                               void *stream) {
    cushare_client *client = wait->client;
    cs_waiter waiter = cs_endpoint_waiter(&client->endpoint, check, ping, wait);
    cs_device_guard guard;
    if (client->calls.last_number == 0) {
        client->first_user = this_thread();
    } else if (client->first_user != this_thread()) {
        client->first_user = NULL;
    }
    CS_TRY(cs_context_enter(client->endpoint.context, stream, &guard));
    CS_TRACE_BEGIN("wait", client->endpoint.name, client->calls.last_number);
    cushare_status status = cs_wait(&waiter, wait->deadline);
    CS_TRACE_END();
    cs_device_leave(&guard);
    return status;
}

/* == Sending == */

static uint32_t count_kept(const cushare_client *client) {
    uint32_t held = client->endpoint.held;
    return client->calls.count + held - (uint32_t)cs_min(held, client->parts_on_loan);
}

/* Only another thread can make room, so a caller that is alone is told at once. */
static cs_progress wait_in_line(client_wait *wait, cs_waiter *waiter) {
    cushare_client *client = wait->client;
    uint64_t now = cushare_now_ns();
    bool is_new = cs_list_is_empty(&wait->node);
    if (cs_list_is_empty(&client->line) || client->receivers > 0) {
        client->line_moved_at = now;
    }
    bool is_full = count_kept(client) >= client->max_held;
    if (is_full && (client->first_user || (is_new && now >= wait->deadline) ||
                    now >= client->line_moved_at + LONGEST_STANDSTILL)) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_LIMIT,
                                     "the client has %u requests out or replies on loan, which is "
                                     "its max_held; receive and release one",
                                     (unsigned)count_kept(client)));
    }
    if (is_new) {
        cs_list_append(&client->line, &wait->node);
    }
    waiter->recheck_at = now + LONGEST_STANDSTILL / 4;
    return CS_IDLE;
}

static uint32_t count_reply_slots(cushare_client *client) {
    uint32_t count = count_kept(client) + client->calls.cancelled;
    CS_LIST_EACH(node, cs_replicas_list(client->calls.replicas)) {
        cs_consumer *consumer = CS_REPLICA_AT(node)->picker.consumer;
        count += cs_consumer_count_draining(consumer) + cs_consumer_count_loans(consumer) -
                 cs_consumer_count_held(consumer);
    }
    return count;
}

static cushare_status check_has_server(const cushare_client *client) {
    CS_TRY(cs_endpoint_check_open(&client->endpoint));
    if (cs_replicas_check(client->calls.replicas) != CUSHARE_OK) {
        return cs_fail(CUSHARE_NOT_TAKEN,
                       "%s; close this client and open another, or open it with `follow` to wait "
                       "for the next server",
                       cushare_last_error());
    }
    return cs_replicas_check_refusal(client->calls.replicas);
}

static cs_progress check_room(cs_waiter *waiter) {
    client_wait *wait = waiter->subject;
    cushare_client *client = wait->client;
    cs_calls *calls = &client->calls;
    for (bool has_more = calls->cancelled > 0; has_more;) {
        has_more = cs_calls_collect(calls, waiter) == CS_READY;
    }
    cushare_status status = check_has_server(client);
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    bool is_first = cs_list_is_empty(&client->line) || client->line.next == &wait->node;
    if (!is_first || count_kept(client) >= client->max_held) {
        return wait_in_line(wait, waiter);
    }
    if (count_reply_slots(client) >= MOST_REPLY_SLOTS) {
        return CS_BUSY;
    }
    /* Requests that are being sent again go first. */
    wait->replica = calls->saved_count ? NULL : cs_replicas_choose(calls->replicas, NULL);
    return wait->replica ? cs_waiter_end(waiter, cs_calls_add(calls, wait->replica, &wait->call))
                         : CS_IDLE;
}

static cushare_status add_draft(client_wait *wait, void *stream) {
    cushare_client *client = wait->client;
    cs_list_init(&wait->node);
    cs_monitor_lock(client->endpoint.monitor);
    cushare_status status = wait_for(wait, check_room, stream);
    if (!cs_list_is_empty(&wait->node)) {
        cs_list_remove(&wait->node);
        client->line_moved_at = status == CUSHARE_OK ? cushare_now_ns() : client->line_moved_at;
        cs_monitor_wake(client->endpoint.monitor);
    }
    if (status == CUSHARE_TIMEOUT) {
        cs_set_error(
            "no request to \"%s\" could be made in time: %s; wait longer", client->endpoint.name,
            cs_replicas_are_serving(client->calls.replicas) ? "earlier ones take all the room"
                                                            : "it has no server now");
    }
    cs_monitor_unlock(client->endpoint.monitor);
    return status;
}

static void end_draft(void *owner, uint64_t number, bool was_published) {
    cushare_client *client = owner;
    cs_monitor_lock(client->endpoint.monitor);
    cs_call *call = cs_calls_find(&client->calls, number);
    if (was_published && !client->endpoint.is_closed) {
        cs_calls_note_sent(&client->calls, call);
        if (call->is_cancelled) {
            cs_calls_cancel(&client->calls, call);
        }
    } else {
        if (call->replica) {
            cs_replica_uncount(call->replica);
        }
        cs_calls_remove(&client->calls, call);
    }
    cs_monitor_unlock(client->endpoint.monitor);
    cs_endpoint_unref(&client->endpoint);
}

static void note_server_closed(cushare_client *client, cs_replica *replica) {
    cs_monitor_lock(client->endpoint.monitor);
    cs_replicas_note_loss(client->calls.replicas, replica, CS_REPLICA_CLOSING, CUSHARE_OK);
    cs_calls_review_soon(&client->calls);
    cs_monitor_unlock(client->endpoint.monitor);
}

/* The server that it chose may take long to free a slot, and another may come meanwhile. */
static uint64_t slot_deadline(uint64_t deadline) {
    return cs_min(deadline, cushare_now_ns() + 100 * CS_MILLISECOND);
}

cushare_status cs_requests_acquire(cushare_client *client, uint64_t bytes,
                                   const cushare_description *description, void *stream,
                                   uint64_t deadline, cushare_frame **frame) {
    cushare_status status = CUSHARE_OK;
    /* The call's reference becomes the draft's. */
    cs_endpoint_ref(&client->endpoint);
    for (uint64_t until = 0;; until = slot_deadline(deadline)) {
        client_wait wait = {client, .deadline = deadline};
        if ((status = add_draft(&wait, stream)) != CUSHARE_OK) {
            break;
        }
        uint64_t number = wait.call->number;
        status =
            cs_writer_acquire(wait.replica->requests, bytes, description, stream, until, frame);
        if (status == CUSHARE_OK) {
            (*frame)->loan.entry.request = number;
            (*frame)->on_end = (cs_frame_callback){end_draft, client};
            return CUSHARE_OK;
        }
        if (status == CUSHARE_PEER_LOST) {
            note_server_closed(client, wait.replica);
        } else if (status == CUSHARE_TIMEOUT) {
            cs_set_error(
                "no request to \"%s\" could be made in time: the server has yet to take or "
                "release earlier ones, as if stopped; wait longer",
                client->endpoint.name);
        }
        cs_endpoint_ref(&client->endpoint);
        CS_KEEPING_ERROR(end_draft(client, number, false));
        if (status != CUSHARE_PEER_LOST &&
            (status != CUSHARE_TIMEOUT || cushare_now_ns() >= deadline)) {
            break;
        }
    }
    cs_endpoint_unref(&client->endpoint);
    return status;
}

/* == Receiving == */

static cushare_status fail_not_out(uint64_t number) {
    return cs_fail(CUSHARE_INVALID_STATE,
                   "request %" PRIu64 " is not out: it has ended, been cancelled, or not been sent",
                   number);
}

/* The server may send no more of a request while the client has one of its frames. */
static cushare_status fail_part_on_loan(void) {
    return cs_fail(CUSHARE_LIMIT, "the last part of the request is on loan; release it first");
}

static bool has_news(const cs_call *call) {
    return !call->is_filling && !call->has_part_on_loan &&
           (!cs_list_is_empty(&call->frames) || call->state == CS_CALL_ENDED);
}

static cushare_status find_wanted(const client_wait *wait, cs_call **found) {
    const cs_calls *calls = &wait->client->calls;
    CS_TRY(cs_endpoint_check_open(calls->client));
    if (wait->number) {
        cs_call *call = cs_calls_find(calls, wait->number);
        *found = call && has_news(call) ? call : NULL;
        return !call || call->is_cancelled ? fail_not_out(wait->number)
               : call->has_part_on_loan    ? fail_part_on_loan()
                                           : CUSHARE_OK;
    }
    CS_LIST_EACH(node, &calls->out) {
        if (has_news(CS_CALL_AT(node))) {
            *found = CS_CALL_AT(node);
            return CUSHARE_OK;
        }
    }
    if (calls->count == 0) {
        return cs_replicas_check(calls->replicas);
    }
    bool is_stuck = wait->client->first_user && wait->client->parts_on_loan >= calls->count;
    return is_stuck ? fail_part_on_loan() : CUSHARE_OK;
}

static cs_progress check_news(cs_waiter *waiter) {
    client_wait *wait = waiter->subject;
    for (;;) {
        cushare_status status = find_wanted(wait, &wait->call);
        if (status != CUSHARE_OK || wait->call) {
            return cs_waiter_end(waiter, status);
        }
        cs_progress progress = cs_calls_collect(&wait->client->calls, waiter);
        if (progress != CS_READY) {
            return progress;
        }
    }
}

static cushare_status report_rejection(const cs_loan *reply) {
    cs_description description = {0};
    char text[CS_MESSAGE_BYTES] = "";
    char printable[CS_MESSAGE_BYTES];
    if (cs_description_unpack(&description,
                              cs_mapping_description(reply->mapping, reply->entry.slot),
                              reply->entry.description_bytes, 0) == CUSHARE_OK &&
        description.description.metadata_bytes) {
        cs_format(text, sizeof text, "%.*s", (int)description.description.metadata_bytes,
                  (const char *)description.description.metadata);
    }
    cs_description_free(&description);
    cs_text_printable(printable, sizeof printable, text);
    return cs_fail(CUSHARE_REJECTED, "%s",
                   printable[0] ? printable : "the server rejected the request");
}

static void end_part(void *owner, uint64_t number, bool was_published) {
    cushare_client *client = owner;
    (void)was_published;
    cs_monitor_lock(client->endpoint.monitor);
    cs_call *call = cs_calls_find(&client->calls, number);
    client->parts_on_loan--;
    if (call) {
        call->has_part_on_loan = false;
        call->is_announced = false;
        cs_monitor_wake(client->endpoint.monitor);
    }
    cs_monitor_unlock(client->endpoint.monitor);
}

/* With the lock held. The call is gone afterwards, unless this lends a part. */
static cushare_status lend_news(cushare_client *client, cs_call *call, cushare_frame **reply) {
    cushare_frame *frame = cs_list_is_empty(&call->frames)
                               ? NULL
                               : CS_CONTAINER(call->frames.next, cushare_frame, node);
    if (!frame || (frame->loan.entry.flags & CS_ENTRY_REJECTION)) {
        cushare_status status =
            frame ? report_rejection(&frame->loan) : cs_failure_raise(&call->failure);
        cs_calls_remove(&client->calls, call);
        return status;
    }
    cs_loan loan = frame->loan;
    cs_list_remove(&frame->node);
    cushare_status status = cs_frame_lend_received(frame, &loan);
    if (status != CUSHARE_OK) {
        cs_frame_recycle(frame);
        cs_calls_cancel(&client->calls, call);
        return status;
    }
    if (loan.entry.flags & CS_ENTRY_PART) {
        frame->on_end = (cs_frame_callback){end_part, client};
        call->has_part_on_loan = true;
        client->parts_on_loan++;
    } else {
        cs_calls_remove(&client->calls, call);
    }
    *reply = frame;
    return CUSHARE_OK;
}

cushare_status cs_requests_receive(cushare_client *client, uint64_t *request, void *stream,
                                   uint64_t deadline, cushare_frame **reply) {
    cs_endpoint *endpoint = &client->endpoint;
    client_wait wait = {client, *request, deadline};
    /* The call's reference becomes the frame's. */
    cs_endpoint_ref(endpoint);
    cs_monitor_lock(endpoint->monitor);
    client->receivers++;
    cushare_status status = wait_for(&wait, check_news, stream);
    client->receivers--;
    if (status == CUSHARE_OK) {
        *request = wait.call->number;
        status = lend_news(client, wait.call, reply);
    } else if (status == CUSHARE_TIMEOUT) {
        cs_set_error(
            "no reply from \"%s\" came in time%s; wait longer, or cancel the request",
            endpoint->name,
            cs_replicas_are_serving(client->calls.replicas) ? "" : ", and it has no server now");
    }
    cs_endpoint_refresh(endpoint);
    cs_monitor_unlock(endpoint->monitor);
    if (status != CUSHARE_OK) {
        cs_endpoint_unref(endpoint);
    }
    return status;
}

static cs_call *find_unannounced(const cushare_client *client) {
    CS_LIST_EACH(node, &client->calls.out) {
        if (!CS_CALL_AT(node)->is_announced && has_news(CS_CALL_AT(node))) {
            return CS_CALL_AT(node);
        }
    }
    return NULL;
}

cushare_status cs_requests_next_ready(cushare_client *client, uint64_t *request) {
    cs_endpoint *endpoint = &client->endpoint;
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&endpoint->context->device, &guard));
    cs_waiter look = cs_endpoint_waiter(endpoint, NULL, NULL, NULL);
    cs_monitor_lock(endpoint->monitor);
    cs_call *call = find_unannounced(client);
    while (!call && cs_calls_collect(&client->calls, &look) == CS_READY) {
        call = find_unannounced(client);
    }
    if (call) {
        call->is_announced = true;
        *request = call->number;
    } else {
        cs_endpoint_refresh(endpoint);
    }
    cs_monitor_unlock(endpoint->monitor);
    cs_device_leave(&guard);
    return call ? CUSHARE_OK : cs_fail(CUSHARE_NOT_FOUND, "no further request is ready");
}

cushare_status cs_requests_cancel(cushare_client *client, uint64_t request, int *may_be_taken) {
    cs_monitor_lock(client->endpoint.monitor);
    cs_call *call = cs_calls_find(&client->calls, request);
    bool is_out = call && !call->is_cancelled;
    if (call && call->is_filling) {
        call->is_cancelled = true;
    }
    *may_be_taken = !is_out || call->is_filling || cs_calls_cancel(&client->calls, call);
    cs_endpoint_refresh(&client->endpoint);
    cs_monitor_unlock(client->endpoint.monitor);
    return is_out ? CUSHARE_OK : fail_not_out(request);
}

/* == Its life == */

static cs_progress check_has_news(cs_waiter *waiter) {
    const cushare_client *client = ((const client_wait *)waiter->subject)->client;
    bool is_over =
        client->calls.count == 0 && cs_replicas_check(client->calls.replicas) != CUSHARE_OK;
    return is_over || find_unannounced(client) ? CS_READY : cs_calls_look(&client->calls, waiter);
}

/* A server that has been found gets time to answer, whatever the caller's timeout. */
static cs_progress check_opened(cs_waiter *waiter) {
    const client_wait *wait = waiter->subject;
    const cs_endpoint *endpoint = &wait->client->endpoint;
    const cs_replica_set *replicas = wait->client->calls.replicas;
    cushare_status status = cs_context_check_open(endpoint->context);
    if (status == CUSHARE_OK) {
        status = cs_replicas_check_refusal(replicas);
    }
    if (status != CUSHARE_OK || cs_replicas_are_serving(replicas) ||
        cs_replicas_check(replicas) != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    if (cushare_now_ns() < wait->deadline) {
        waiter->recheck_at = wait->deadline;
    } else if (!cs_replicas_are_joining(replicas)) {
        return cs_waiter_end(waiter,
                             cs_fail_name_not_found(endpoint->context, "server", endpoint->name));
    }
    return CS_IDLE;
}

static cushare_status connect_first(cushare_client *client, uint64_t deadline) {
    cs_endpoint *endpoint = &client->endpoint;
    client_wait wait = {client, .deadline = deadline};
    cs_monitor_lock(endpoint->monitor);
    cs_calls_review_soon(&client->calls);
    cushare_status status =
        cs_wait_until(endpoint->context, endpoint->monitor, check_opened, &wait, deadline);
    if (status == CUSHARE_TIMEOUT) {
        status = cs_wait_until(endpoint->context, endpoint->monitor, check_opened, &wait,
                               cs_exchange_deadline(deadline));
    }
    if (status == CUSHARE_TIMEOUT) {
        cushare_connection connection;
        cs_replicas_describe(client->calls.replicas, &connection);
        cs_set_error("opening \"%s\": process %" PRId64
                     " did not answer in time; check that it is not stopped, or allow longer",
                     endpoint->name, connection.peer_pid);
    }
    cs_monitor_unlock(endpoint->monitor);
    return status;
}

static void destroy(cs_endpoint *endpoint) {
    cs_calls_destroy(&CS_CONTAINER(endpoint, cushare_client, endpoint)->calls);
}

cushare_status cs_requests_open(cushare_context *context, const char *name,
                                const cushare_client_options *options, uint64_t deadline,
                                cushare_client **client) {
    cs_endpoint *endpoint = NULL;
    CS_TRY(cs_endpoint_create(sizeof **client, context, name, NULL, &endpoint));
    cushare_client *made = CS_CONTAINER(endpoint, cushare_client, endpoint);
    endpoint->destroy = destroy;
    made->max_held = options->max_held ? options->max_held : CS_MOST_REQUESTS_OUT;
    made->watched.client = made;
    cs_list_init(&made->line);
    cushare_status status = cs_calls_open(&made->calls, endpoint, options);
    if (status == CUSHARE_OK) {
        status = cs_endpoint_add_waitable(
            endpoint, CS_EVENT_FRAME,
            (cs_waiter){.check = check_has_news, .ping = ping, .subject = &made->watched});
    }
    if (status == CUSHARE_OK) {
        status = connect_first(made, deadline);
    }
    if (status == CUSHARE_OK) {
        *client = made;
    } else {
        CS_KEEPING_ERROR(cs_requests_close(made));
    }
    return status;
}

void cs_requests_close(cushare_client *client) {
    cs_endpoint *endpoint = &client->endpoint;
    cs_endpoint_close(endpoint);
    cs_monitor_lock(endpoint->monitor);
    cs_calls_close(&client->calls);
    cs_monitor_unlock(endpoint->monitor);
    cs_endpoint_unref(endpoint);
}

void cs_requests_get_connection(cushare_client *client, cushare_connection *connection) {
    cs_monitor_lock(client->endpoint.monitor);
    cs_replicas_describe(client->calls.replicas, connection);
    connection->held = client->endpoint.held;
    cs_monitor_unlock(client->endpoint.monitor);
}
