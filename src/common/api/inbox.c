/* An inbox owns its name's server and its collector, which is under the endpoint's lock. That lock
 * comes before those of the writers of replies.
 *
 * A client makes two links. On the first it joins as a writer. On the second it attaches as a
 * reader, and the setup worker makes the ring for its replies. */
#include "api/inbox.h"
#include "api/writer.h"
#include "session/handshake_server.h"
#include "session/server.h"

#include <stdlib.h>

#define CLOSING_IMPORTS_MS 1000
#define CLOSING_FLUSH_MS 10000

struct cs_inbox {
    cs_endpoint *endpoint;
    uint32_t transports;
    bool is_server;
    cs_server *server;
    cs_collector *collector;
};

cs_collector *cs_inbox_collector(const cs_inbox *inbox) {
    return inbox->collector;
}

static void drop_replies(void *replies) {
    cs_endpoint_unref(cs_writer_endpoint(replies));
}

/* With the lock held. This side may not yet have heard that the first link is ready. */
static cs_source *find_client(const cs_inbox *inbox, uint64_t epoch) {
    cs_source *source = inbox->collector ? cs_collector_next(inbox->collector, NULL) : NULL;
    while (source && (source->consumer->owner.id != epoch || source->replies)) {
        source = cs_collector_next(inbox->collector, source);
    }
    return source;
}

static cushare_status attach_replies(cs_inbox *inbox, cs_link *link, cs_message *attach) {
    cs_endpoint *endpoint = inbox->endpoint;
    uint64_t epoch = cs_message_number(attach, "client", UINT64_MAX);
    /* A client has at most this many replies coming or on loan, so a slot is always free. */
    uint32_t slots = (uint32_t)cs_message_number(attach, "max_held", CUSHARE_MAX_SLOTS - 1) + 1;
    CS_TRY(cs_message_check(attach));
    cushare_writer_options options = {sizeof options, .slots = slots,
                                      .transports = inbox->transports};
    cushare_writer *replies = NULL;
    CS_TRY(cs_writer_create(endpoint->context, endpoint->name, &options, CS_WRITER_OF_REPLIES,
                            &replies));
    cs_monitor_lock(endpoint->monitor);
    cs_source *source = find_client(inbox, epoch);
    cushare_status status =
        source ? cs_handshake_serve(cs_writer_endpoint(replies)->producer, link, attach)
               : cs_fail(CUSHARE_PEER_LOST, "the server has closed, or has dropped this client");
    if (status == CUSHARE_OK) {
        source->replies = replies;
    }
    cs_monitor_unlock(endpoint->monitor);
    if (status != CUSHARE_OK) {
        drop_replies(replies);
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
    cs_endpoint_unref(self->inbox->endpoint);
    free(self);
}

/* The last reference may close the context's services, which the loop cannot do. On the setup
 * worker it also comes after on_attach(). */
static void let_go(void *owner) {
    attaching *self = owner;
    cs_worker_post(self->inbox->endpoint->context->setup, &self->job);
}

static void on_end(void *owner, cs_link *link, cushare_status why) {
    (void)link;
    (void)why;
    let_go(owner);
}

static cushare_status begin_attaching(cs_inbox *inbox, cs_link *link, cs_message *message) {
    static const cs_link_handler handler = {on_attach, on_end, true, let_go};
    attaching *self = malloc(sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    cs_job_init(&self->job, finish_attaching);
    self->inbox = inbox;
    cs_endpoint_ref(inbox->endpoint);
    cs_link_hand_over(link, &handler, self, message);
    return CUSHARE_OK;
}

static cushare_status describe(cs_inbox *inbox, cs_link *link) {
    cs_listing listing = {.kind = inbox->is_server ? "server" : "inbox",
                          .name = inbox->endpoint->name};
    cs_monitor_lock(inbox->endpoint->monitor);
    cs_collector_list(inbox->collector, &listing);
    cs_monitor_unlock(inbox->endpoint->monitor);
    cs_message reply;
    cs_listing_begin(&reply, &listing);
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    cs_inbox *inbox = owner;
    cs_endpoint *endpoint = inbox->endpoint;
    if (cs_message_is(message, "describe")) {
        return describe(inbox, link);
    }
    const char *kind = inbox->is_server ? "server, for clients" : "reader, for writers to open";
    if (inbox->is_server && cs_message_has(message, "client")) {
        CS_TRY(cs_server_check_request(message, "attach", endpoint->name, kind));
        return begin_attaching(inbox, link, message);
    }
    bool is_client = cs_message_number(message, "requests", 1);
    CS_TRY(cs_server_check_request(message, is_client == inbox->is_server ? "join" : "",
                                   endpoint->name, kind));
    cs_monitor_lock(endpoint->monitor);
    cushare_status status = cs_collector_admit(inbox->collector, link);
    cs_monitor_unlock(endpoint->monitor);
    return status;
}

cushare_status cs_inbox_create(cs_endpoint *endpoint, const cs_attach_options *options,
                               bool is_server, cs_inbox **inbox) {
    static const cs_server_handler handler = {serve, NULL};
    cs_inbox *made = calloc(1, sizeof *made);
    *inbox = made;
    if (!made) {
        return cs_fail_memory();
    }
    *made = (cs_inbox){endpoint, options->policy.transports, is_server};
    CS_TRY(cs_collector_create(endpoint->context, endpoint->monitor, endpoint->name, options,
                               is_server ? drop_replies : NULL, &made->collector));
    return cs_server_open_name(endpoint->context, endpoint->name, &handler, made, &made->server);
}

/* A request on loan keeps the ring, and its client must not wait for that. */
static void end_replies(cs_endpoint *replies) {
    cs_monitor_lock(replies->monitor);
    cs_endpoint_close(replies);
    cs_producer_end(replies->producer, false);
    cs_monitor_unlock(replies->monitor);
}

void cs_inbox_close(cs_inbox *inbox) {
    if (!inbox) {
        return;
    }
    cs_monitor *monitor = inbox->endpoint->monitor;
    cs_server_close(&inbox->server);
    cs_monitor_lock(monitor);
    cs_collector *collector = inbox->collector;
    inbox->collector = NULL;
    cs_monitor_unlock(monitor);
    /* Nothing else reaches the collector now. The replies should outlive this process. */
    uint64_t imports_deadline = cs_deadline(CLOSING_IMPORTS_MS);
    uint64_t deadline = cs_deadline(CLOSING_FLUSH_MS);
    for (const cs_source *source = collector ? cs_collector_next(collector, NULL) : NULL; source;
         source = cs_collector_next(collector, source)) {
        if (source->replies) {
            (void)cs_writer_settle(source->replies, imports_deadline, deadline);
            end_replies(cs_writer_endpoint(source->replies));
        }
    }
    cs_monitor_lock(monitor);
    cs_collector_destroy(collector);
    cs_monitor_unlock(monitor);
}
