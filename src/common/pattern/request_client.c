/* A client has a record for each request that is out. What changes is under its endpoint's lock,
 * which comes before the lock of its writer of requests.
 *
 * Its records in use, replies on loan and replies that the GPU still reads never outnumber
 * `max_held`. That is what lets the server reply without waiting for a slot. */
#include "pattern/request_client.h"
#include "base/text.h"
#include "pattern/picker.h"
#include "pattern/writer.h"
#include "session/oversight.h"

#include <inttypes.h>

/* The server may still hold requests that it has answered. */
enum { SPARE_REQUEST_SLOTS = 2 };

typedef enum request_state { UNUSED, DRAFT, SENT, CANCELLED, ANSWERED } request_state;

typedef struct request_record {
    request_state state;
    uint64_t number;
    cs_loan reply; /* once it is answered */
} request_record;

/* The subject of a client's waiters. */
typedef struct client_wait {
    cushare_client *client;
    uint64_t number;
    request_record *record;
} client_wait;

struct cushare_client {
    cs_endpoint endpoint;
    cushare_writer *requests; /* the client has a reference on it until it is freed */
    cs_picker picker;         /* of the replies */
    uint32_t max_held;
    uint64_t last_number;
    cs_failure end;          /* why no more replies will come */
    client_wait watched;     /* the waitable's subject */
    request_record *records; /* `max_held` of them, which follow this struct */
};

static request_record *find_record(const cushare_client *client, uint64_t number) {
    for (uint32_t i = 0; i < client->max_held; i++) {
        if (client->records[i].state != UNUSED && client->records[i].number == number) {
            return &client->records[i];
        }
    }
    return NULL;
}

/* The oldest in this state, or NULL. */
static request_record *find_in_state(const cushare_client *client, request_state state) {
    request_record *found = NULL;
    for (uint32_t i = 0; i < client->max_held; i++) {
        request_record *record = &client->records[i];
        found =
            record->state == state && (!found || record->number < found->number) ? record : found;
    }
    return found;
}

static void file_reply(cushare_client *client, const cs_loan *reply) {
    request_record *record = find_record(client, reply->entry.request);
    if (record && (record->state == DRAFT || record->state == SENT)) {
        record->state = ANSWERED;
        record->reply = *reply;
        cs_monitor_wake(client->endpoint.monitor);
        return;
    }
    if (record && record->state == CANCELLED) {
        record->state = UNUSED;
    } else {
        cs_consumer_fail(
            client->picker.consumer,
            cs_fail(CUSHARE_PROTOCOL, "the server answered a request that is not out"));
    }
    cs_consumer_abandon(reply);
}

/* Takes one reply, if one has come. READY also once none can. */
static cs_progress take_reply(cushare_client *client, cs_waiter *waiter) {
    if (client->end.status != CUSHARE_OK) {
        return CS_READY;
    }
    cs_loan reply;
    cs_progress progress = cs_picker_pick(&client->picker, waiter, &reply);
    if (progress == CS_READY && waiter->outcome == CUSHARE_OK) {
        file_reply(client, &reply);
        return CS_READY;
    }
    cushare_status status = cs_consumer_check(client->picker.consumer);
    if (status == CUSHARE_OK && waiter->outcome != CUSHARE_OK) {
        status = cs_fail(CUSHARE_PEER_LOST, "the server has %s",
                         waiter->outcome == CUSHARE_END ? "closed" : "died or failed");
    }
    waiter->outcome = CUSHARE_OK;
    cs_failure_keep(&client->end, status);
    return status == CUSHARE_OK ? progress : CS_READY;
}

static void ping(cs_waiter *waiter) {
    const cushare_client *client = ((const client_wait *)waiter->subject)->client;
    if (client->picker.consumer) {
        cs_ping_owner(client->picker.consumer, waiter->progress);
    }
}

/* == Sending == */

static cs_progress check_room(cs_waiter *waiter) {
    client_wait *wait = waiter->subject;
    cushare_client *client = wait->client;
    if (cs_endpoint_check_open(&client->endpoint) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    for (;;) {
        if (client->end.status != CUSHARE_OK) {
            return cs_waiter_end(waiter, cs_fail(CUSHARE_NOT_TAKEN,
                                                 "%s; close this client, and open another",
                                                 client->end.message));
        }
        uint32_t kept = cs_consumer_count_held(client->picker.consumer);
        uint32_t cancelled = 0;
        for (uint32_t i = 0; i < client->max_held; i++) {
            kept += client->records[i].state == DRAFT || client->records[i].state == SENT;
            cancelled += client->records[i].state == CANCELLED;
        }
        if (kept >= client->max_held) {
            return cs_waiter_end(
                waiter, cs_fail(CUSHARE_LIMIT,
                                "the client has %u requests out or replies on loan; receive and "
                                "release one, or open it with a larger max_held",
                                (unsigned)kept));
        }
        uint32_t draining = cs_consumer_count_draining(client->picker.consumer);
        uint32_t unfenced = cs_consumer_count_loans(client->picker.consumer) -
                            cs_consumer_count_held(client->picker.consumer);
        if (kept + cancelled + draining + unfenced < client->max_held) {
            wait->record = find_in_state(client, UNUSED);
            return CS_READY;
        }
        cs_progress progress = take_reply(client, waiter);
        if (progress != CS_READY) {
            return draining ? CS_BUSY : progress;
        }
    }
}

/* Runs a wait with the CUDA context current, and leaves the lock held, also after a failure. */
static cushare_status wait_locked(client_wait *wait, cs_progress (*check)(cs_waiter *waiter),
                                  void *stream, uint64_t deadline) {
    cs_endpoint *endpoint = &wait->client->endpoint;
    cs_waiter waiter = {.context = endpoint->context,
                        .monitor = endpoint->monitor,
                        .check = check,
                        .ping = ping,
                        .subject = wait};
    cs_device_guard guard;
    cushare_status status = cs_context_enter(endpoint->context, stream, &guard);
    cs_monitor_lock(endpoint->monitor);
    if (status == CUSHARE_OK) {
        status = cs_wait(&waiter, deadline);
        cs_device_leave(&guard);
    }
    return status;
}

/* A draft holds a reference on the client's endpoint. */
static void end_draft(void *owner, uint64_t number, bool was_published) {
    cushare_client *client = owner;
    cs_monitor_lock(client->endpoint.monitor);
    request_record *record = find_record(client, number);
    if (record && record->state == DRAFT) {
        record->state = was_published ? SENT : UNUSED;
        cs_monitor_wake(client->endpoint.monitor);
    }
    cs_monitor_unlock(client->endpoint.monitor);
    cs_endpoint_unref(&client->endpoint);
}

cushare_status cs_requests_acquire(cushare_client *client, uint64_t bytes,
                                   const cushare_description *description, void *stream,
                                   uint64_t deadline, cushare_frame **frame) {
    client_wait wait = {client};
    cs_endpoint_ref(&client->endpoint);
    cushare_status status = wait_locked(&wait, check_room, stream, deadline);
    if (status == CUSHARE_OK) {
        wait.record->state = DRAFT;
        wait.record->number = wait.number = ++client->last_number;
    } else if (status == CUSHARE_TIMEOUT) {
        cs_set_error("no request to \"%s\" could be made in time: the server has yet to answer "
                     "those that were cancelled; wait longer",
                     client->endpoint.name);
    }
    cs_monitor_unlock(client->endpoint.monitor);
    if (status == CUSHARE_OK) {
        status = cs_writer_acquire(client->requests, bytes, description, stream, deadline, frame);
    }
    if (status != CUSHARE_OK) {
        end_draft(client, wait.number, false);
        return status == CUSHARE_PEER_LOST ? CUSHARE_NOT_TAKEN : status;
    }
    (*frame)->loan.entry.request = wait.number;
    (*frame)->on_end = (cs_frame_callback){end_draft, client};
    return CUSHARE_OK;
}

/* == Ending == */

static cushare_status fail_not_out(uint64_t number) {
    return cs_fail(CUSHARE_INVALID_STATE,
                   "request %" PRIu64 " is not out: it has ended, been cancelled, or not been sent",
                   number);
}

static cs_progress check_ended(cs_waiter *waiter) {
    client_wait *wait = waiter->subject;
    cushare_client *client = wait->client;
    if (cs_endpoint_check_open(&client->endpoint) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    for (;;) {
        bool is_over = client->end.status != CUSHARE_OK;
        request_record *record =
            wait->number ? find_record(client, wait->number) : find_in_state(client, ANSWERED);
        if (!wait->number && !record && is_over) {
            record = find_in_state(client, SENT);
        }
        if (wait->number && (!record || record->state == CANCELLED)) {
            return cs_waiter_end(waiter, fail_not_out(wait->number));
        }
        if (record && (record->state == ANSWERED || (is_over && record->state == SENT))) {
            wait->record = record;
            return CS_READY;
        }
        if (is_over) {
            return cs_waiter_end(waiter, cs_failure_raise(&client->end));
        }
        cs_progress progress = take_reply(client, waiter);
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
    cs_consumer_abandon(reply);
    cs_text_printable(printable, sizeof printable, text);
    return cs_fail(CUSHARE_REJECTED, "%s",
                   printable[0] ? printable : "the server rejected the request");
}

static cushare_status report_no_reply(const cushare_client *client, uint64_t number) {
    if (cs_producer_withdraw(cs_writer_producer(client->requests), number)) {
        return cs_fail(CUSHARE_PEER_LOST,
                       "request %" PRIu64 " was taken, and may have had its effect, but %s", number,
                       client->end.message);
    }
    return cs_fail(CUSHARE_NOT_TAKEN,
                   "request %" PRIu64
                   " was not taken, as %s; it is safe to send again, through a new client",
                   number, client->end.message);
}

/* With the lock held. The record is free afterwards, unless memory has run out. */
static cushare_status end_request(cushare_client *client, request_record *record,
                                  cushare_frame **reply) {
    bool is_answered = record->state == ANSWERED;
    if (!is_answered || (record->reply.entry.flags & CS_ENTRY_REJECTION)) {
        record->state = UNUSED;
        return is_answered ? report_rejection(&record->reply)
                           : report_no_reply(client, record->number);
    }
    cushare_frame *frame = NULL;
    CS_TRY(cs_frame_prepare(&client->endpoint, &frame));
    record->state = UNUSED;
    cushare_status status = cs_frame_lend_received(frame, &record->reply);
    if (status == CUSHARE_OK) {
        *reply = frame;
    } else {
        cs_frame_recycle(frame);
    }
    return status;
}

cushare_status cs_requests_receive(cushare_client *client, uint64_t *request, void *stream,
                                   uint64_t deadline, cushare_frame **reply) {
    cs_endpoint *endpoint = &client->endpoint;
    client_wait wait = {client, *request};
    /* The call's reference becomes the frame's. */
    cs_endpoint_ref(endpoint);
    cushare_status status = wait_locked(&wait, check_ended, stream, deadline);
    if (status == CUSHARE_OK) {
        *request = wait.record->number;
        status = end_request(client, wait.record, reply);
    } else if (status == CUSHARE_TIMEOUT) {
        cs_set_error("no reply from \"%s\" came in time; wait longer, or cancel the request",
                     endpoint->name);
    }
    cs_endpoint_refresh(endpoint);
    cs_monitor_unlock(endpoint->monitor);
    if (status != CUSHARE_OK) {
        cs_endpoint_unref(endpoint);
    }
    return status;
}

/* With the lock held. */
static bool cancel(cushare_client *client, request_record *record) {
    if (record->state == ANSWERED) {
        record->state = UNUSED;
        cs_consumer_abandon(&record->reply);
        return true;
    }
    record->state = CANCELLED;
    cs_monitor_wake(client->endpoint.monitor);
    return cs_producer_withdraw(cs_writer_producer(client->requests), record->number);
}

cushare_status cs_requests_cancel(cushare_client *client, uint64_t request, int *may_be_taken) {
    cs_monitor_lock(client->endpoint.monitor);
    request_record *record = find_record(client, request);
    bool is_out = record && (record->state == SENT || record->state == ANSWERED);
    *may_be_taken = !is_out || cancel(client, record);
    cs_endpoint_refresh(&client->endpoint);
    cs_monitor_unlock(client->endpoint.monitor);
    return is_out ? CUSHARE_OK : fail_not_out(request);
}

/* == Its life == */

static cs_progress check_has_news(cs_waiter *waiter) {
    cushare_client *client = ((const client_wait *)waiter->subject)->client;
    bool has_news = find_in_state(client, ANSWERED) || client->end.status != CUSHARE_OK;
    return has_news ? CS_READY : cs_picker_pick(&client->picker, waiter, NULL);
}

static cushare_status attach_to_replies(cushare_client *client, uint32_t transports,
                                        uint64_t deadline) {
    cs_endpoint *endpoint = &client->endpoint;
    cs_attach_options options = {.pattern = CS_PATTERN_REPLIES,
                                 .client = cs_writer_producer(client->requests)->epoch,
                                 .policy = {endpoint->context->settings.transports},
                                 .max_held = client->max_held,
                                 .is_lossless = true};
    char address[CS_ADDRESS_BYTES];
    cs_link *link = NULL;
    cs_address_of_name(endpoint->name, address);
    CS_TRY(cs_transports_narrow(&options.policy.transports, transports));
    CS_TRY(cs_link_connect(endpoint->context, address, deadline, &link));
    cs_monitor_lock(endpoint->monitor);
    cushare_status status = cs_handshake_attach(endpoint->context, endpoint->monitor, link,
                                                endpoint->name, &options, &client->picker.consumer);
    if (status == CUSHARE_OK) {
        status = cs_handshake_await(client->picker.consumer, deadline);
    }
    cs_monitor_unlock(endpoint->monitor);
    return status;
}

static cushare_status connect_to_server(cushare_client *client, uint32_t transports,
                                        uint64_t deadline) {
    cs_endpoint *endpoint = &client->endpoint;
    cushare_writer_options options = {.slots = client->max_held + SPARE_REQUEST_SLOTS,
                                      .transports = transports};
    CS_TRY(cs_writer_open(endpoint->context, endpoint->name, &options, &cs_request_sender, deadline,
                          &client->requests));
    CS_TRY(attach_to_replies(client, transports, cs_exchange_deadline(deadline)));
    return cs_endpoint_add_waitable(
        endpoint, CS_EVENT_FRAME,
        (cs_waiter){.check = check_has_news, .ping = ping, .subject = &client->watched});
}

static void destroy(cs_endpoint *endpoint) {
    cushare_client *client = CS_CONTAINER(endpoint, cushare_client, endpoint);
    if (client->requests) {
        cs_endpoint_unref(cs_endpoint_of(client->requests));
    }
}

cushare_status cs_requests_open(cushare_context *context, const char *name,
                                const cushare_client_options *options, uint64_t deadline,
                                cushare_client **client) {
    cs_endpoint *endpoint = NULL;
    size_t size = sizeof **client + options->max_held * sizeof(request_record);
    CS_TRY(cs_endpoint_create(size, context, name, NULL, &endpoint));
    cushare_client *made = CS_CONTAINER(endpoint, cushare_client, endpoint);
    endpoint->destroy = destroy;
    made->max_held = options->max_held;
    made->watched.client = made;
    made->records = (request_record *)(made + 1);
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, connect_to_server(made, options->transports, deadline));
    if (cause.status == CUSHARE_OK) {
        *client = made;
    } else {
        cs_requests_close(made);
    }
    return cs_failure_raise(&cause);
}

void cs_requests_close(cushare_client *client) {
    cs_endpoint *endpoint = &client->endpoint;
    cs_endpoint_close(endpoint);
    cs_monitor_lock(endpoint->monitor);
    for (request_record *record; (record = find_in_state(client, ANSWERED)) != NULL;) {
        cancel(client, record);
    }
    cs_picker_close(&client->picker);
    cs_monitor_unlock(endpoint->monitor);
    if (client->requests) {
        cs_endpoint_close(cs_endpoint_of(client->requests));
        cs_writer_end(client->requests, false);
    }
    cs_endpoint_unref(endpoint);
}

void cs_requests_get_connection(cushare_client *client, cushare_connection *connection) {
    cs_monitor_lock(client->endpoint.monitor);
    connection->held = client->endpoint.held;
    cs_describe_owner(client->picker.consumer, connection);
    cs_monitor_unlock(client->endpoint.monitor);
}
