/* A client owns a writer of requests, a consumer of replies, and a place for each request that is
 * out. What changes is under its endpoint's lock, which comes before the writer's.
 *
 * Its places in use, loans and releases that have not landed never pass `max_held`. That is what
 * lets the server reply without waiting. */
#include "base/name.h"
#include "api/writer.h"
#include "base/options.h"
#include "base/text.h"
#include "pattern/lossless.h"
#include "session/join.h"
#include "session/oversight.h"
#include "wire/description.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_MAX_HELD = 4, MOST_HELD = 128 };
/* The server may still hold requests that it has answered. */
enum { SPARE_REQUEST_SLOTS = 2 };

typedef enum request_state { UNUSED, DRAFT, SENT, CANCELLED, ANSWERED } request_state;

typedef struct request_place {
    request_state state;
    uint64_t number;
    cs_loan reply; /* once it is answered */
} request_place;

struct cushare_client {
    cs_endpoint *endpoint;
    cushare_writer *requests; /* it has a reference on that endpoint for as long as it lives */
    cs_consumer *consumer;
    cs_picker *picker;
    uint32_t max_held;
    uint64_t last_number;
    cs_failure end; /* why no more replies will come */
    request_place *places;
};

static cushare_status check_handle(const cushare_client *client) {
    return cs_context_check(client ? client->endpoint->context : NULL);
}

static request_place *find_place(const cushare_client *client, uint64_t number) {
    for (uint32_t i = 0; i < client->max_held; i++) {
        if (client->places[i].state != UNUSED && client->places[i].number == number) {
            return &client->places[i];
        }
    }
    return NULL;
}

/* The oldest in this state, or NULL. */
static request_place *find_in_state(const cushare_client *client, request_state state) {
    request_place *found = NULL;
    for (uint32_t i = 0; i < client->max_held; i++) {
        request_place *place = &client->places[i];
        found = place->state == state && (!found || place->number < found->number) ? place : found;
    }
    return found;
}

static void file_reply(cushare_client *client, const cs_loan *reply) {
    request_place *place = find_place(client, reply->entry.tag);
    if (place && (place->state == DRAFT || place->state == SENT)) {
        place->state = ANSWERED;
        place->reply = *reply;
        cs_monitor_wake(client->endpoint->monitor);
        return;
    }
    if (place && place->state == CANCELLED) {
        place->state = UNUSED;
    } else {
        cs_consumer_fail(
            client->consumer,
            cs_fail(CUSHARE_PROTOCOL, "the server answered a request that is not out"));
    }
    cs_consumer_abandon(client->consumer, reply);
}

/* Takes one reply, if one has come. READY also once none can. */
static cs_progress take_reply(cushare_client *client, cs_waiter *waiter) {
    if (client->end.status != CUSHARE_OK) {
        return CS_READY;
    }
    cs_loan reply;
    cs_progress progress = cs_consumer_check(client->consumer) == CUSHARE_OK
                               ? client->picker->pick(client->picker, waiter, &reply)
                               : CS_IDLE;
    if (progress == CS_READY && waiter->outcome == CUSHARE_OK) {
        file_reply(client, &reply);
        return CS_READY;
    }
    cushare_status status = cs_consumer_check(client->consumer);
    if (status == CUSHARE_OK && waiter->outcome != CUSHARE_OK) {
        status = cs_fail(CUSHARE_PEER_LOST, "the server has %s",
                         waiter->outcome == CUSHARE_END ? "closed" : "died or failed");
    }
    waiter->outcome = CUSHARE_OK;
    cs_failure_keep(&client->end, status);
    return status == CUSHARE_OK ? progress : CS_READY;
}

/* The subject of a client's waiters. */
typedef struct client_wait {
    cushare_client *client;
    uint64_t number;
    request_place *place;
} client_wait;

static void ping(cs_waiter *waiter) {
    const cushare_client *client = ((const client_wait *)waiter->subject)->client;
    if (client->consumer) {
        cs_ping_owner(client->consumer, waiter->progress);
    }
}

/* Takes a request back, and says whether the server may have it already. */
static bool withdraw(const cushare_client *client, uint64_t number) {
    cs_producer *producer = cs_writer_endpoint(client->requests)->producer;
    cs_ring *ring = producer->ring;
    /* If its slot has been reused, the server is done with it. */
    bool may_be_taken = true;
    cs_monitor_lock(producer->monitor);
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (ring->slots[slot].tag == number) {
            if (ring->slots[slot].readable) {
                cs_ring_withdraw(ring, slot);
            }
            may_be_taken = cs_members_only_cursor(producer->members) > ring->slots[slot].sequence;
        }
    }
    cs_monitor_unlock(producer->monitor);
    return may_be_taken;
}

/* == Sending == */

static cs_progress check_room(cs_waiter *waiter) {
    client_wait *wait = waiter->subject;
    cushare_client *client = wait->client;
    if (cs_endpoint_check_open(client->endpoint) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    for (;;) {
        if (client->end.status != CUSHARE_OK) {
            return cs_waiter_end(waiter, cs_fail(CUSHARE_NOT_TAKEN,
                                                 "%s; close this client, and open another",
                                                 client->end.message));
        }
        uint32_t kept = cs_consumer_count_held(client->consumer);
        uint32_t cancelled = 0;
        for (uint32_t i = 0; i < client->max_held; i++) {
            kept += client->places[i].state == DRAFT || client->places[i].state == SENT;
            cancelled += client->places[i].state == CANCELLED;
        }
        if (kept >= client->max_held) {
            return cs_waiter_end(
                waiter, cs_fail(CUSHARE_LIMIT,
                                "the client has %u requests out or replies on loan; receive and "
                                "release one, or open it with a larger max_held",
                                (unsigned)kept));
        }
        uint32_t draining = cs_consumer_count_draining(client->consumer);
        uint32_t unfenced =
            cs_consumer_count_loans(client->consumer) - cs_consumer_count_held(client->consumer);
        if (kept + cancelled + draining + unfenced < client->max_held) {
            wait->place = find_in_state(client, UNUSED);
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
    cs_endpoint *endpoint = wait->client->endpoint;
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
    cs_monitor_lock(client->endpoint->monitor);
    request_place *place = find_place(client, number);
    if (place && place->state == DRAFT) {
        place->state = was_published ? SENT : UNUSED;
        cs_monitor_wake(client->endpoint->monitor);
    }
    cs_monitor_unlock(client->endpoint->monitor);
    cs_endpoint_unref(client->endpoint);
}

cushare_status cushare_client_acquire(cushare_client *client, uint64_t bytes,
                                      const cushare_description *description, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    if (!frame) {
        return cs_fail_null("frame");
    }
    *frame = NULL;
    CS_TRY(check_handle(client));
    uint64_t deadline = cs_deadline(timeout_ms);
    client_wait wait = {client};
    cs_endpoint_ref(client->endpoint);
    cushare_status status = wait_locked(&wait, check_room, stream, deadline);
    if (status == CUSHARE_OK) {
        wait.place->state = DRAFT;
        wait.place->number = wait.number = ++client->last_number;
    } else if (status == CUSHARE_TIMEOUT) {
        cs_set_error("no request to \"%s\" could be made in time: the server has yet to answer "
                     "those that were cancelled; wait longer",
                     client->endpoint->name);
    }
    cs_monitor_unlock(client->endpoint->monitor);
    if (status == CUSHARE_OK) {
        status = cs_writer_acquire(client->requests, bytes, description, stream, deadline, frame);
    }
    if (status != CUSHARE_OK) {
        end_draft(client, wait.number, false);
        return status == CUSHARE_PEER_LOST ? CUSHARE_NOT_TAKEN : status;
    }
    cs_frame_stamp(*frame, &(cs_stamps){.tag = wait.number});
    *cs_frame_get_duty(*frame) = (cs_frame_duty){end_draft, client};
    return CUSHARE_OK;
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
    uint64_t number = cs_frame_entry(frame)->tag;
    CS_TRY(cs_frame_fill_and_publish(frame, cs_frame_context(frame), data, stream));
    *request = number;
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
    if (cs_endpoint_check_open(client->endpoint) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    for (;;) {
        bool is_over = client->end.status != CUSHARE_OK;
        request_place *place =
            wait->number ? find_place(client, wait->number) : find_in_state(client, ANSWERED);
        if (!wait->number && !place && is_over) {
            place = find_in_state(client, SENT);
        }
        if (wait->number && (!place || place->state == CANCELLED)) {
            return cs_waiter_end(waiter, fail_not_out(wait->number));
        }
        if (place && (place->state == ANSWERED || (is_over && place->state == SENT))) {
            wait->place = place;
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

static cushare_status report_rejection(cushare_client *client, const cs_loan *reply) {
    cs_description description = {{0}, NULL, 0};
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
    cs_consumer_abandon(client->consumer, reply);
    cs_text_printable(printable, sizeof printable, text);
    return cs_fail(CUSHARE_REJECTED, "%s",
                   printable[0] ? printable : "the server rejected the request");
}

static cushare_status report_no_reply(const cushare_client *client, uint64_t number) {
    if (withdraw(client, number)) {
        return cs_fail(CUSHARE_PEER_LOST,
                       "request %" PRIu64 " was taken, and may have had its effect, but %s", number,
                       client->end.message);
    }
    return cs_fail(CUSHARE_NOT_TAKEN,
                   "request %" PRIu64
                   " was not taken, as %s; it is safe to send again, through a new client",
                   number, client->end.message);
}

/* With the lock held. The place is free afterwards, unless memory has run out. */
static cushare_status end_request(cushare_client *client, request_place *place,
                                  cushare_frame **reply) {
    bool is_answered = place->state == ANSWERED;
    if (!is_answered || place->reply.entry.mark) {
        place->state = UNUSED;
        return is_answered ? report_rejection(client, &place->reply)
                           : report_no_reply(client, place->number);
    }
    cushare_frame *frame = NULL;
    CS_TRY(cs_frame_prepare(client->endpoint, &frame));
    place->state = UNUSED;
    cushare_status status = cs_frame_lend_received(frame, client->consumer, &place->reply);
    if (status == CUSHARE_OK) {
        *reply = frame;
    } else {
        cs_frame_recycle(frame);
    }
    return status;
}

cushare_status cushare_client_receive(cushare_client *client, uint64_t *request,
                                      cushare_stream stream, int64_t timeout_ms,
                                      cushare_frame **reply) {
    if (!request || !reply) {
        return cs_fail_null(request ? "reply" : "request");
    }
    *reply = NULL;
    CS_TRY(check_handle(client));
    cs_endpoint *endpoint = client->endpoint;
    client_wait wait = {client, *request};
    /* The call's reference becomes the frame's. */
    cs_endpoint_ref(endpoint);
    cushare_status status = wait_locked(&wait, check_ended, stream, cs_deadline(timeout_ms));
    if (status == CUSHARE_OK) {
        *request = wait.place->number;
        status = end_request(client, wait.place, reply);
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
static bool cancel(cushare_client *client, request_place *place) {
    if (place->state == ANSWERED) {
        place->state = UNUSED;
        cs_consumer_abandon(client->consumer, &place->reply);
        return true;
    }
    place->state = CANCELLED;
    cs_monitor_wake(client->endpoint->monitor);
    return withdraw(client, place->number);
}

cushare_status cushare_client_cancel(cushare_client *client, uint64_t request, int *may_be_taken) {
    CS_TRY(check_handle(client));
    cs_monitor_lock(client->endpoint->monitor);
    request_place *place = find_place(client, request);
    bool is_out = place && (place->state == SENT || place->state == ANSWERED);
    int is_taken = !is_out || cancel(client, place);
    cs_endpoint_refresh(client->endpoint);
    cs_monitor_unlock(client->endpoint->monitor);
    if (may_be_taken) {
        *may_be_taken = is_taken;
    }
    return is_out ? CUSHARE_OK : fail_not_out(request);
}

/* == Its life == */

static cs_progress check_has_news(cs_waiter *waiter) {
    cushare_client *client = waiter->subject;
    if (find_in_state(client, ANSWERED) || client->end.status != CUSHARE_OK ||
        cs_consumer_check(client->consumer) != CUSHARE_OK) {
        return CS_READY;
    }
    return client->picker->pick(client->picker, waiter, NULL);
}

static void ping_for_waitable(cs_waiter *waiter) {
    cs_ping_owner(((const cushare_client *)waiter->subject)->consumer, waiter->progress);
}

static cushare_status attach_to_replies(cushare_client *client, uint32_t transports,
                                        uint64_t deadline) {
    cs_endpoint *endpoint = client->endpoint;
    cs_attach_options options = {.client = cs_writer_endpoint(client->requests)->producer->info.id,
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
                                                endpoint->name, &options, &client->consumer);
    if (status == CUSHARE_OK) {
        status = cs_handshake_await(client->consumer, deadline);
    }
    cs_monitor_unlock(endpoint->monitor);
    CS_TRY(status);
    return cs_lossless_create(client->consumer, &client->picker);
}

static cushare_status connect_to_server(cushare_client *client, uint32_t transports,
                                        uint64_t deadline) {
    cs_endpoint *endpoint = client->endpoint;
    cushare_writer_options options = {
        sizeof options, .slots = client->max_held + SPARE_REQUEST_SLOTS, .transports = transports};
    client->places = calloc(client->max_held, sizeof *client->places);
    if (!client->places) {
        return cs_fail_memory();
    }
    CS_TRY(cs_writer_create(endpoint->context, endpoint->name, &options, CS_WRITER_OF_REQUESTS,
                            &client->requests));
    CS_TRY(
        cs_join_reader(cs_writer_endpoint(client->requests)->producer, endpoint->name, deadline));
    CS_TRY(attach_to_replies(client, transports, cs_exchange_deadline(deadline)));
    return cs_endpoint_add_waitable(
        endpoint, CS_EVENT_FRAME,
        (cs_waiter){.check = check_has_news, .ping = ping_for_waitable, .subject = client});
}

static void destroy(void *handle) {
    cushare_client *client = handle;
    if (client->requests) {
        cs_endpoint_unref(cs_writer_endpoint(client->requests));
    }
    free(client->places);
    free(client);
}

cushare_status cushare_client_open(cushare_context *context, const char *name,
                                   const cushare_client_options *given, int64_t timeout_ms,
                                   cushare_client **client) {
    if (!client) {
        return cs_fail_null("client");
    }
    *client = NULL;
    cushare_client_options options;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_client_options"));
    if (options.max_held > MOST_HELD) {
        return cs_fail(
            CUSHARE_LIMIT,
            "max_held is %u, and a client has at most %d; lower it, or open a second client",
            (unsigned)options.max_held, MOST_HELD);
    }
    cushare_client *made = calloc(1, sizeof *made);
    cushare_status status =
        made ? cs_endpoint_create(context, name, NULL, 0, made, destroy, &made->endpoint)
             : cs_fail_memory();
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    made->max_held = options.max_held ? options.max_held : DEFAULT_MAX_HELD;
    status = connect_to_server(made, options.transports, cs_deadline(timeout_ms));
    if (status != CUSHARE_OK) {
        cs_failure cause = {CUSHARE_OK, ""};
        cs_failure_keep(&cause, status);
        cushare_client_close(made);
        return cs_failure_raise(&cause);
    }
    *client = made;
    return CUSHARE_OK;
}

void cushare_client_close(cushare_client *client) {
    if (!client || cs_context_is_inherited(client->endpoint->context)) {
        return;
    }
    cs_endpoint *endpoint = client->endpoint;
    cs_endpoint_close_waitables(endpoint);
    cs_monitor_lock(endpoint->monitor);
    cs_endpoint_close(endpoint);
    for (request_place *place;
         client->places && (place = find_in_state(client, ANSWERED)) != NULL;) {
        cancel(client, place);
    }
    if (client->picker) {
        client->picker->destroy(client->picker);
    }
    if (client->consumer) {
        cs_consumer_close(client->consumer);
    }
    client->consumer = NULL;
    cs_monitor_unlock(endpoint->monitor);
    if (client->requests) {
        cs_endpoint *requests = cs_writer_endpoint(client->requests);
        cs_monitor_lock(requests->monitor);
        cs_endpoint_close(requests);
        cs_producer_end(requests->producer, false);
        cs_monitor_unlock(requests->monitor);
    }
    cs_endpoint_unref(endpoint);
}

cushare_status cushare_client_get_connection(cushare_client *client,
                                             cushare_connection *connection) {
    CS_TRY(check_handle(client));
    cushare_connection whole = {0};
    cs_monitor_lock(client->endpoint->monitor);
    whole.held = cs_endpoint_count_held(client->endpoint);
    cs_describe_owner(client->consumer, &whole);
    cs_monitor_unlock(client->endpoint->monitor);
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_waitable *cushare_client_waitable(cushare_client *client) {
    return client ? client->endpoint->waitables[CS_EVENT_FRAME] : NULL;
}
