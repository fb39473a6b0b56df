/* A reader that opens the name of a broadcast or a queue. It has one consumer at a time, as writers
 * come and go. What changes is under its endpoint's lock. */
#include "pattern/picker.h"
#include "base/text.h"
#include "pattern/reader.h"
#include "session/client.h"
#include "session/handshake_client.h"

typedef struct subscriber {
    cushare_reader reader;
    bool follows;
    cs_picker picker;
    uint64_t searching_since;
    uint64_t search_at;
    cs_failure refusal;         /* why the last writer would not do, until a receive reports it */
    cushare_status last_writer; /* how it went */
} subscriber;

static subscriber *subscriber_of(const cushare_reader *reader) {
    return CS_CONTAINER(reader, subscriber, reader);
}

static void give_up_on_writer(subscriber *self, cushare_status why) {
    bool is_worth_retrying =
        why == CUSHARE_NOT_FOUND || why == CUSHARE_TIMEOUT || why == CUSHARE_PEER_LOST;
    cs_failure_keep(&self->refusal, is_worth_retrying ? CUSHARE_OK : why);
    cs_picker_close(&self->picker);
}

static cushare_status attach(subscriber *self) {
    const cs_endpoint *endpoint = &self->reader.endpoint;
    char address[CS_ADDRESS_BYTES];
    cs_link *link = NULL;
    cs_address_of_name(endpoint->name, address);
    CS_TRY(cs_link_connect(endpoint->context, address, 0, &link));
    return cs_handshake_attach(endpoint->context, endpoint->monitor, link, endpoint->name,
                               &self->reader.options, &self->picker.consumer);
}

/* Moves the search for a writer along, without blocking. READY once connected, or refused. */
static cs_progress check_connected(cushare_reader *reader, cs_waiter *waiter) {
    subscriber *self = subscriber_of(reader);
    const cs_picker *picker = &self->picker;
    if (cs_picker_is_ready(picker)) {
        return CS_READY;
    }
    if (picker->consumer) {
        cushare_status status = cs_consumer_check(picker->consumer);
        if (status != CUSHARE_OK || cs_consumer_link(picker->consumer) != CS_LINK_UP) {
            give_up_on_writer(self, status);
        }
    }
    if (!picker->consumer && !self->refusal.status && cushare_now_ns() >= self->search_at) {
        cushare_status status = attach(self);
        if (status != CUSHARE_OK) {
            give_up_on_writer(self, status);
        }
        self->search_at = cs_search_again_at(self->searching_since);
    }
    if (self->refusal.status != CUSHARE_OK) {
        return cs_waiter_end(waiter, cs_failure_raise(&self->refusal));
    }
    waiter->recheck_at = picker->consumer ? CS_NEVER : self->search_at;
    return CS_IDLE;
}

static cs_progress pick(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan) {
    subscriber *self = subscriber_of(reader);
    if (reader->endpoint.held >= reader->options.max_held) {
        return !loan ? CS_IDLE
                     : cs_waiter_end(waiter,
                                     cs_fail(CUSHARE_LIMIT,
                                             "the reader holds the %u frames that it reserved; "
                                             "release one, or open it with a larger max_held",
                                             (unsigned)reader->options.max_held));
    }
    for (;;) {
        cs_progress progress = check_connected(reader, waiter);
        if (progress != CS_READY || !self->picker.consumer) {
            /* A receive reports a refusal once, and the next one searches again. */
            self->refusal.status = loan ? CUSHARE_OK : self->refusal.status;
            return progress;
        }
        progress = cs_picker_pick(&self->picker, waiter, loan);
        /* A failed writer that then exits has gone like any other. */
        bool has_gone = waiter->outcome == CUSHARE_END || waiter->outcome == CUSHARE_PEER_LOST ||
                        (waiter->outcome == CUSHARE_PEER_FAULT &&
                         cs_consumer_link(self->picker.consumer) != CS_LINK_UP);
        if (!self->follows || !has_gone) {
            return progress;
        }
        self->last_writer = waiter->outcome;
        self->searching_since = cushare_now_ns();
        waiter->outcome = CUSHARE_OK;
        cs_picker_close(&self->picker);
    }
}

/* A queue's reader that looks asks for a frame, which would then wait behind the batch. */
static bool may_look_ahead(const cushare_reader *reader) {
    const cs_picker *picker = &subscriber_of(reader)->picker;
    return !cs_picker_is_ready(picker) || picker->consumer->welcome.pattern != CS_PATTERN_QUEUE;
}

static void check_for_fault(cushare_reader *reader) {
    if (subscriber_of(reader)->picker.consumer) {
        cs_consumer_check_for_fault(subscriber_of(reader)->picker.consumer);
    }
}

static void ping(cushare_reader *reader, cs_progress progress) {
    const cs_picker *picker = &subscriber_of(reader)->picker;
    if (cs_picker_is_ready(picker)) {
        cs_consumer_ping(picker->consumer, progress);
    }
}

static cs_phrase explain(const cushare_reader *reader, cs_progress progress) {
    const cs_consumer *consumer = subscriber_of(reader)->picker.consumer;
    cs_phrase culprit;
    if (!consumer) {
        return (cs_phrase){"it has no writer now"};
    }
    if (cs_peer_is_silent(consumer->owner)) {
        return (cs_phrase){"the writer does not answer, as if stopped"};
    }
    if (progress == CS_BUSY) {
        return (cs_phrase){"GPU work on the next one is not done"};
    }
    cs_phrase why = {"the writer has published no more"};
    if (cs_consumer_is_ready(consumer) && cs_consumer_find_culprit(consumer, &culprit)) {
        cs_append(why.text, sizeof why.text, ", and is waiting for %s", culprit.text);
    }
    return why;
}

static void describe(const cushare_reader *reader, cushare_connection *connection) {
    const subscriber *self = subscriber_of(reader);
    if (cs_picker_is_ready(&self->picker)) {
        cs_picker_describe(&self->picker, connection);
    } else {
        connection->peer_status = self->last_writer;
        cs_choice_describe(&(cs_choice){0}, connection);
    }
}

static void close_subscriber(cushare_reader *reader) {
    cs_monitor_lock(reader->endpoint.monitor);
    cs_picker_close(&subscriber_of(reader)->picker);
    cs_monitor_unlock(reader->endpoint.monitor);
}

static cs_progress check_found(cs_waiter *waiter) {
    subscriber *self = waiter->subject;
    if (cs_context_check_open(waiter->context) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    cs_progress progress = check_connected(&self->reader, waiter);
    return self->picker.consumer ? CS_READY : progress;
}

/* With the lock held. */
static cushare_status connect_first(subscriber *self, uint64_t deadline) {
    const cs_endpoint *endpoint = &self->reader.endpoint;
    do {
        cushare_status status =
            cs_wait_until(endpoint->context, endpoint->monitor, check_found, self, deadline);
        if (status == CUSHARE_TIMEOUT) {
            break;
        }
        if (status == CUSHARE_OK) {
            status = cs_handshake_await(self->picker.consumer, cs_exchange_deadline(deadline));
        }
        if (status == CUSHARE_TIMEOUT) {
            cs_set_error("opening \"%s\": %s", endpoint->name, cushare_last_error());
        }
        if (status != CUSHARE_NOT_FOUND && status != CUSHARE_PEER_LOST) {
            return status;
        }
    } while (cushare_now_ns() < deadline);
    return cs_fail_name_not_found(endpoint->context, "writer", endpoint->name);
}

cushare_status cs_subscriber_open(cushare_context *context, const char *name,
                                  const cs_attach_options *options, bool follows,
                                  bool is_in_background, uint64_t deadline,
                                  cushare_reader **reader) {
    static const cs_reader_ops ops = {.size = sizeof(subscriber),
                                      .pick = pick,
                                      .may_look_ahead = may_look_ahead,
                                      .check_connected = check_connected,
                                      .check_for_fault = check_for_fault,
                                      .ping = ping,
                                      .explain = explain,
                                      .describe = describe,
                                      .close = close_subscriber};
    CS_TRY(cs_reader_create(context, name, options, &ops, reader));
    subscriber *self = subscriber_of(*reader);
    self->follows = follows;
    self->searching_since = cushare_now_ns();
    cushare_status status = CUSHARE_OK;
    cs_monitor_lock(self->reader.endpoint.monitor);
    if (is_in_background) {
        check_connected(*reader, &(cs_waiter){0});
    } else {
        status = connect_first(self, deadline);
    }
    cs_monitor_unlock(self->reader.endpoint.monitor);
    return cs_reader_keep_if_made(status, reader);
}
