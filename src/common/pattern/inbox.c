/* The writer that was served last goes to the back of the poll list, which gives each its turn.
 * A writer's record goes when a receive finds that nothing more will come from it. */
#include "pattern/inbox.h"
#include "wire/listing.h"
#include "session/handshake_client.h"

#include <inttypes.h>
#include <stdlib.h>

/* A writer that has taken longer than this to join no longer keeps others waiting. */
#define LONGEST_JOIN (2 * CS_SECOND)

/* Descriptors that a writer needs while it joins, and that are kept for growing rings. */
enum { HANDLES_TO_JOIN = 4, FEWEST_SPARE_HANDLES = 4, MOST_SPARE_HANDLES = 48 };

#define POLLED_SOURCE_AT(list_node) CS_CONTAINER(list_node, cs_source, poll.node)

static bool is_server(const cs_inbox *inbox) {
    return inbox->reader.options.pattern == CS_PATTERN_REQUESTS;
}

static void describe_source(const cs_source *source, cushare_connection *connection) {
    cs_picker_describe(&source->picker, connection);
    const cs_consumer *consumer = source->picker.consumer;
    connection->id = consumer->welcome.epoch;
    /* A client has room for more, but is waiting from the moment that it has sent a request. */
    cs_entry oldest;
    if (consumer->options.pattern == CS_PATTERN_REQUESTS && connection->lag > 0 &&
        cs_ring_read_entry(consumer->ring, cs_picker_next(&source->picker), &oldest)) {
        connection->stalled_ms = cs_ms_since(oldest.time_ns);
    }
}

static void drop(cs_inbox *inbox, cs_source *source) {
    if (inbox->last == source) {
        inbox->last_gone = (cushare_connection){0};
        describe_source(source, &inbox->last_gone);
        inbox->last = NULL;
    }
    inbox->writers_gone += cs_picker_is_ready(&source->picker);
    cs_picker_close(&source->picker);
    if (source->replies) {
        cs_endpoint_unref(cs_endpoint_of(source->replies));
    } else if (source->branch) {
        cs_link_close(source->branch, CUSHARE_CLOSED);
    }
    cs_link_unref(source->branch);
    cs_poll_list_remove(inbox->poll_list, &source->poll);
    cs_list_remove(&source->node);
    free(source);
}

/* Whether a writer has gone, and left nothing for the application to hear of. */
static bool is_spent(const cs_inbox *inbox, const cs_source *source) {
    const cs_consumer *consumer = source->picker.consumer;
    if (!cs_consumer_is_ready(consumer)) {
        return cs_consumer_link(consumer) != CS_LINK_UP;
    }
    cushare_status status = cs_consumer_owner_state(consumer).status;
    /* Nobody waits for the replies to a client that has gone. */
    return is_server(inbox) ? status != CUSHARE_OK
                            : status == CUSHARE_END && cs_picker_backlog(&source->picker) == 0;
}

/* Running out of descriptors later would fail the writers that are there already. */
static cushare_status check_room(const cs_inbox *inbox, uint32_t joining) {
    const char *name = inbox->reader.endpoint.name;
    const char *kind = is_server(inbox) ? "clients" : "writers";
    uint32_t count = cs_poll_list_count(inbox->poll_list);
    if (count == CUSHARE_MAX_WRITERS) {
        return cs_fail(CUSHARE_LIMIT, "\"%s\" has %d %s already, which is the limit; close one",
                       name, CUSHARE_MAX_WRITERS, kind);
    }
    uint32_t needed = HANDLES_TO_JOIN * (joining + 1) +
                      (uint32_t)cs_min(FEWEST_SPARE_HANDLES + 2 * count, MOST_SPARE_HANDLES);
    if (cs_os_handle_count_spare(needed) == needed) {
        return CUSHARE_OK;
    }
    return joining ? cs_fail(CUSHARE_PEER_LOST, "other %s are joining; try again", kind)
                   : cs_fail(CUSHARE_LIMIT,
                             "\"%s\" has %u %s, and its process has too few descriptors for "
                             "another; close one, or raise that process's limit with ulimit -n",
                             name, (unsigned)count, kind);
}

static cushare_status admit(cs_inbox *inbox, cs_link *link) {
    const cs_endpoint *endpoint = &inbox->reader.endpoint;
    uint64_t now = cushare_now_ns();
    uint32_t joining = 0;
    CS_LIST_EACH(node, &inbox->sources) {
        cs_source *other = CS_SOURCE_AT(node);
        if (is_spent(inbox, other)) {
            drop(inbox, other);
        } else if (!cs_picker_is_ready(&other->picker) && now < other->admitted_at + LONGEST_JOIN) {
            joining++;
        }
    }
    CS_TRY(check_room(inbox, joining));
    cs_source *source = calloc(1, sizeof *source);
    if (!source) {
        return cs_fail_memory();
    }
    cs_list_append(&inbox->sources, &source->node);
    cs_attach_options options = inbox->reader.options;
    options.activity = cs_poll_list_add(inbox->poll_list, &source->poll, &source->picker);
    source->admitted_at = now;
    cushare_status status =
        inbox->on_admitted ? inbox->on_admitted(inbox, source, link) : CUSHARE_OK;
    if (status == CUSHARE_OK) {
        status = cs_handshake_attach(endpoint->context, endpoint->monitor, cs_link_ref(link),
                                     endpoint->name, &options, &source->picker.consumer);
    }
    if (status != CUSHARE_OK) {
        /* A second attempt on this link could find its branch still there. */
        CS_KEEPING_ERROR(cs_link_send_error(link, status); cs_link_close(link, status);
                         drop(inbox, source));
    }
    return status;
}

/* Each writer has a ring of its own, so that counts as its memory, and so do a client's replies. */
static void list_source(const cs_inbox *inbox, const cs_source *source, cs_listing *listing) {
    cushare_connection connection = {0};
    describe_source(source, &connection);
    connection.memory_bytes += cs_consumer_count_ring_bytes(source->picker.consumer);
    if (source->replies) {
        connection.memory_bytes += inbox->count_reply_bytes(source->replies);
    }
    if (connection.peer_status != CUSHARE_OK && connection.peer_status != CUSHARE_TIMEOUT) {
        connection.peer_status = CUSHARE_END;
    }
    /* An epoch does not fit JSON's numbers. */
    connection.id %= CS_LARGEST_COUNT;
    uint64_t lag = listing->lag + connection.lag;
    cs_listing_add_peer(listing, is_server(inbox) ? CS_ROLE_CLIENT : CS_ROLE_WRITER, &connection);
    listing->lag = lag;
    cs_peer_ping(source->picker.consumer->owner);
}

static cushare_status send_listing(const cs_inbox *inbox, cs_link *link, cs_message *request) {
    cs_listed_peer peers[CS_MOST_LISTED_PEERS];
    cs_listing listing = {.kind = is_server(inbox) ? "server" : "inbox",
                          .name = inbox->reader.endpoint.name,
                          .program = inbox->reader.endpoint.context->settings.program,
                          .is_shared = inbox->load != NULL,
                          .published = inbox->frames,
                          .published_bytes = inbox->bytes};
    cs_listing_prepare(&listing, request, peers);
    CS_LIST_EACH(node, &inbox->sources) {
        if (cs_picker_is_ready(&CS_SOURCE_AT(node)->picker) &&
            !is_spent(inbox, CS_SOURCE_AT(node))) {
            list_source(inbox, CS_SOURCE_AT(node), &listing);
        }
    }
    cs_message reply;
    cs_listing_begin(&reply, &listing);
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

cushare_status cs_inbox_serve(void *inbox, cs_link *link, cs_message *message) {
    cs_inbox *self = inbox;
    const cs_endpoint *endpoint = &self->reader.endpoint;
    bool is_question = cs_message_is(message, "describe");
    if (cs_message_is(message, "evict")) {
        return cs_fail(
            CUSHARE_INVALID_STATE,
            "\"%s\" is %s, and waits for none of its %s; end the process that is in the way",
            endpoint->name, is_server(self) ? "a server" : "an inbox",
            is_server(self) ? "clients" : "writers");
    }
    if (!is_question) {
        cs_join join = {0};
        bool fits = cs_message_is(message, "join") &&
                    cs_message_unpack(message, &cs_join_message, &join) == CUSHARE_OK &&
                    join.pattern == self->reader.options.pattern;
        CS_TRY(cs_server_check_request(message, fits ? "join" : "", endpoint->name,
                                       is_server(self) ? "server, for clients"
                                                       : "reader, for writers to open"));
    }
    cs_monitor_lock(endpoint->monitor);
    cushare_status status = is_question ? send_listing(self, link, message) : admit(self, link);
    cs_monitor_unlock(endpoint->monitor);
    return status;
}

static cs_progress report_loss(cs_inbox *inbox, cs_source *source, cs_waiter *waiter) {
    const cs_consumer *consumer = source->picker.consumer;
    cushare_status cause = cs_consumer_check(consumer);
    cs_set_error("the writer of epoch %" PRIu64 " (process %" PRId64 ") is lost after %" PRIu64
                 " frames: %s; the others go on",
                 consumer->welcome.epoch, cs_peer_pid(consumer->owner), source->picker.passed,
                 cause == CUSHARE_OK ? "it died, aborted or failed" : cushare_last_error());
    inbox->last = source;
    CS_KEEPING_ERROR(drop(inbox, source));
    inbox->last_gone.peer_status = CUSHARE_PEER_LOST;
    return cs_waiter_end(waiter, CUSHARE_PEER_LOST);
}

static cs_progress note_served(cs_inbox *inbox, cs_source *source, const cs_loan *loan) {
    inbox->frames++;
    inbox->bytes += loan->entry.bytes;
    inbox->last = source;
    cs_poll_list_note_served(inbox->poll_list, &source->poll);
    return CS_READY;
}

cs_progress cs_inbox_pick(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan) {
    cs_inbox *inbox = cs_inbox_of(reader);
    cs_progress nearest = CS_IDLE;
    uint32_t full = 0;
    bool is_held_back = false;
    cs_poll_list_refresh(inbox->poll_list, waiter);
    CS_LIST_EACH(node, cs_poll_list_entries(inbox->poll_list)) {
        cs_source *source = POLLED_SOURCE_AT(node);
        if (is_spent(inbox, source)) {
            drop(inbox, source);
            continue;
        }
        if (!cs_picker_is_ready(&source->picker)) {
            continue;
        }
        /* A client's own limit bounds its requests. */
        bool has_room = is_server(inbox) ||
                        cs_consumer_count_held(source->picker.consumer) < reader->options.max_held;
        cs_progress progress = cs_picker_pick(&source->picker, waiter, has_room ? loan : NULL);
        cushare_status outcome = waiter->outcome;
        waiter->outcome = CUSHARE_OK;
        if (outcome == CUSHARE_END || (outcome != CUSHARE_OK && is_server(inbox))) {
            drop(inbox, source);
        } else if (outcome != CUSHARE_OK) {
            return loan ? report_loss(inbox, source, waiter) : cs_waiter_end(waiter, outcome);
        } else if (!has_room) {
            full++;
            is_held_back = is_held_back || progress == CS_READY;
        } else if (progress == CS_READY) {
            return loan ? note_served(inbox, source, loan) : CS_READY;
        } else if (progress == CS_IDLE && waiter->is_callers) {
            cs_poll_list_note_idle(inbox->poll_list, &source->poll);
        } else {
            nearest = cs_progress_either(nearest, progress);
        }
    }
    if (inbox->writers_to_end && inbox->writers_gone >= inbox->writers_to_end &&
        cs_list_is_empty(&inbox->sources)) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_END, "all the writers have gone"));
    }
    bool are_all_full = full > 0 && full == cs_poll_list_count(inbox->poll_list);
    if (loan && nearest == CS_IDLE && (is_held_back || are_all_full)) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_LIMIT,
                                     "the reader holds the %u frames that it reserved of a writer; "
                                     "release one, or make it with a larger max_held",
                                     (unsigned)reader->options.max_held));
    }
    return nearest;
}

void cs_inbox_ping(cushare_reader *reader, cs_progress progress) {
    if (reader->endpoint.is_closed) {
        return;
    }
    CS_LIST_EACH(node, cs_poll_list_entries(cs_inbox_of(reader)->poll_list)) {
        const cs_source *source = POLLED_SOURCE_AT(node);
        if (cs_picker_is_ready(&source->picker) && cs_picker_backlog(&source->picker) > 0) {
            cs_consumer_ping(source->picker.consumer, progress);
        }
    }
}

cs_phrase cs_inbox_explain(const cushare_reader *reader, cs_progress progress) {
    (void)reader;
    return progress == CS_BUSY ? (cs_phrase){"GPU work on the next one is not done"}
                               : (cs_phrase){"nobody has sent more"};
}

void cs_inbox_describe(const cushare_reader *reader, cushare_connection *connection) {
    const cs_inbox *inbox = cs_inbox_of(reader);
    if (inbox->last) {
        describe_source(inbox->last, connection);
    } else {
        *connection = inbox->last_gone;
    }
}

void cs_inbox_close(cushare_reader *reader) {
    cs_inbox *inbox = cs_inbox_of(reader);
    cs_server_close(&inbox->server);
    cs_monitor_lock(reader->endpoint.monitor);
    CS_LIST_EACH(node, &inbox->sources) {
        drop(inbox, CS_SOURCE_AT(node));
    }
    cs_poll_list_destroy(inbox->poll_list);
    inbox->poll_list = NULL;
    cs_monitor_unlock(reader->endpoint.monitor);
}

cushare_status cs_inbox_create_unnamed(cushare_context *context, const char *name,
                                       const cs_attach_options *options, const cs_reader_ops *ops,
                                       cushare_reader **reader) {
    CS_TRY(cs_reader_create(context, name, options, ops, reader));
    cs_inbox *inbox = cs_inbox_of(*reader);
    /* Each writer has no other reader and sends no frame twice, so writing to one harms nobody. */
    if (options->protection == CS_READ_ONLY_PREFERRED) {
        inbox->reader.options.protection = CS_WRITABLE;
    }
    cs_list_init(&inbox->sources);
    cs_choice_describe(&(cs_choice){0}, &inbox->last_gone);
    return cs_reader_keep_if_made(cs_poll_list_create(&inbox->poll_list), reader);
}

cushare_status cs_inbox_create(cushare_context *context, const char *name,
                               const cs_attach_options *options, uint32_t writers_to_end,
                               cushare_reader **reader) {
    static const cs_reader_ops ops = {CS_INBOX_OPS, .size = sizeof(cs_inbox), .pick = cs_inbox_pick,
                                      .close = cs_inbox_close};
    CS_TRY(cs_inbox_create_unnamed(context, name, options, &ops, reader));
    cs_inbox *inbox = cs_inbox_of(*reader);
    inbox->writers_to_end = writers_to_end;
    return cs_reader_keep_if_made(
        cs_server_open_name(context, name, cs_inbox_serve, inbox, &inbox->server), reader);
}
