/* A reader owns one consumer and its picker at a time, as writers come and go; or else an inbox.
 * What changes is under its endpoint's lock. */
#include "api/inbox.h"
#include "base/name.h"
#include "base/options.h"
#include "pattern/latest.h"
#include "pattern/lossless.h"
#include "pattern/queue.h"
#include "session/client.h"
#include "session/oversight.h"

#include <stdlib.h>

enum { DEFAULT_MAX_HELD = 2 };

struct cushare_reader {
    cs_endpoint *endpoint;
    cs_attach_options options;
    bool follows;
    bool opens_in_background;
    bool serves_requests;
    cs_inbox *inbox;
    char address[CS_ADDRESS_BYTES];

    cs_consumer *consumer; /* NULL while there is no writer */
    cs_picker *picker;
    uint64_t searching_since;
    uint64_t search_at;
    cs_failure refusal;         /* why the last writer would not do, until a call reports it */
    cushare_status last_writer; /* how it went */
};

static void drop_consumer(cushare_reader *reader) {
    if (reader->picker) {
        reader->picker->destroy(reader->picker);
    }
    if (reader->consumer) {
        cs_consumer_close(reader->consumer);
    }
    reader->picker = NULL;
    reader->consumer = NULL;
}

static bool is_connected(const cushare_reader *reader) {
    return reader->consumer && cs_consumer_is_ready(reader->consumer);
}

static void give_up_on_writer(cushare_reader *reader, cushare_status why) {
    bool is_worth_retrying =
        why == CUSHARE_NOT_FOUND || why == CUSHARE_TIMEOUT || why == CUSHARE_PEER_LOST;
    cs_failure_keep(&reader->refusal, is_worth_retrying ? CUSHARE_OK : why);
    drop_consumer(reader);
}

static cushare_status attach(cushare_reader *reader) {
    const cs_endpoint *endpoint = reader->endpoint;
    cs_link *link = NULL;
    CS_TRY(cs_link_connect(endpoint->context, reader->address, 0, &link));
    return cs_handshake_attach(endpoint->context, endpoint->monitor, link, endpoint->name,
                               &reader->options, &reader->consumer);
}

/* Only the writer's welcome says whether it is a queue. */
static cushare_status choose_picker(cushare_reader *reader) {
    if (reader->picker) {
        return CUSHARE_OK;
    }
    if (reader->consumer->owner.required & CS_CAPABILITY_QUEUE) {
        return cs_queue_worker_create(reader->consumer, &reader->picker);
    }
    return (reader->options.is_lossless ? cs_lossless_create : cs_latest_create)(reader->consumer,
                                                                                 &reader->picker);
}

/* Moves the search for a writer along, without blocking. READY once connected, or refused. */
static cs_progress advance_connection(cushare_reader *reader, cs_waiter *waiter) {
    if (is_connected(reader)) {
        return CS_READY;
    }
    if (reader->consumer) {
        cushare_status status = cs_consumer_check(reader->consumer);
        if (status != CUSHARE_OK || cs_consumer_link(reader->consumer) != CS_LINK_UP) {
            give_up_on_writer(reader, status);
        }
    }
    if (!reader->consumer && !reader->refusal.status && cushare_now_ns() >= reader->search_at) {
        cushare_status status = attach(reader);
        if (status != CUSHARE_OK) {
            give_up_on_writer(reader, status);
        }
        reader->search_at = cs_search_again_at(reader->searching_since);
    }
    if (reader->refusal.status != CUSHARE_OK) {
        return cs_waiter_end(waiter, cs_failure_raise(&reader->refusal));
    }
    waiter->recheck_at = reader->consumer ? CS_NEVER : reader->search_at;
    return CS_IDLE;
}

static cs_progress pick_from_writer(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan) {
    cs_progress progress = CS_IDLE;
    if (choose_picker(reader) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_OUT_OF_MEMORY);
    }
    if (cs_consumer_check(reader->consumer) == CUSHARE_OK) {
        progress = reader->picker->pick(reader->picker, waiter, loan);
    }
    if (progress == CS_READY && waiter->outcome == CUSHARE_OK) {
        return CS_READY;
    }
    cushare_status status = cs_consumer_check(reader->consumer);
    return status == CUSHARE_OK ? progress : cs_waiter_end(waiter, status);
}

static cs_progress pick(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan) {
    for (;;) {
        cs_progress progress = advance_connection(reader, waiter);
        if (progress != CS_READY || !reader->consumer) {
            return progress;
        }
        progress = pick_from_writer(reader, waiter, loan);
        /* A failed writer that then exits has gone like any other. */
        bool has_gone = waiter->outcome == CUSHARE_END || waiter->outcome == CUSHARE_PEER_LOST ||
                        (waiter->outcome == CUSHARE_PEER_FAULT &&
                         cs_consumer_link(reader->consumer) != CS_LINK_UP);
        if (!reader->follows || !has_gone) {
            return progress;
        }
        reader->last_writer = waiter->outcome;
        reader->searching_since = cushare_now_ns();
        waiter->outcome = CUSHARE_OK;
        drop_consumer(reader);
    }
}

static bool is_full(const cushare_reader *reader) {
    return cs_endpoint_count_held(reader->endpoint) >= reader->options.max_held;
}

static cs_progress check_has_frame(cs_waiter *waiter) {
    cushare_reader *reader = waiter->subject;
    if (reader->inbox) {
        return cs_collector_pick(cs_inbox_collector(reader->inbox), waiter, NULL, NULL);
    }
    return is_full(reader) ? CS_IDLE : pick(reader, waiter, NULL);
}

static cs_progress check_is_open(cs_waiter *waiter) {
    cushare_reader *reader = waiter->subject;
    return reader->inbox ? CS_READY : advance_connection(reader, waiter);
}

static void ping(cushare_reader *reader, cs_progress progress) {
    if (reader->inbox && cs_inbox_collector(reader->inbox)) {
        cs_collector_ping(cs_inbox_collector(reader->inbox), progress);
    } else if (is_connected(reader)) {
        cs_ping_owner(reader->consumer, progress);
    }
}

static void ping_for_waitable(cs_waiter *waiter) {
    ping(waiter->subject, waiter->progress);
}

static cushare_status read_options(const cushare_context *context,
                                   const cushare_reader_options *given, cushare_reader *reader) {
    cushare_reader_options options;
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_reader_options"));
    if (options.delivery != CUSHARE_DELIVERY_ALL && options.delivery != CUSHARE_DELIVERY_LATEST) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "delivery is %d; use a CUSHARE_DELIVERY_ constant",
                       (int)options.delivery);
    }
    if (options.max_held > CUSHARE_MAX_SLOTS) {
        return cs_fail(CUSHARE_LIMIT, "max_held is %u, and a ring has at most %d slots; lower it",
                       (unsigned)options.max_held, CUSHARE_MAX_SLOTS);
    }
    if (options.read_only && options.writable) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "both read_only and writable are set; drop one");
    }
    if (options.reserved) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "reserved is %u; leave it 0",
                       (unsigned)options.reserved);
    }
    reader->options.acknowledges = options.acknowledges != 0;
    reader->options.acknowledges_channels =
        options.acknowledges == 2 && options.delivery == CUSHARE_DELIVERY_ALL;
    reader->serves_requests = options.serves_requests != 0;
    reader->follows = options.follow != 0;
    reader->opens_in_background = options.background != 0;
    reader->options.protection = options.read_only  ? CS_READ_ONLY_REQUIRED
                                 : options.writable ? CS_WRITABLE
                                                    : CS_READ_ONLY_PREFERRED;
    reader->options.is_lossless = options.delivery == CUSHARE_DELIVERY_ALL;
    reader->options.max_held = options.max_held ? options.max_held : DEFAULT_MAX_HELD;
    reader->options.policy.transports = context->settings.transports;
    return cs_transports_narrow(&reader->options.policy.transports, options.transports);
}

static cs_progress check_found(cs_waiter *waiter) {
    cushare_reader *reader = waiter->subject;
    if (cs_context_check_open(reader->endpoint->context) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    cs_progress progress = advance_connection(reader, waiter);
    return reader->consumer ? CS_READY : progress;
}

/* With the lock held. */
static cushare_status connect_first(cushare_reader *reader, uint64_t deadline) {
    const cs_endpoint *endpoint = reader->endpoint;
    cs_waiter waiter = {.context = endpoint->context,
                        .monitor = endpoint->monitor,
                        .check = check_found,
                        .subject = reader};
    do {
        cushare_status status = cs_wait(&waiter, deadline);
        if (status == CUSHARE_TIMEOUT) {
            break;
        }
        if (status == CUSHARE_OK) {
            status = cs_handshake_await(reader->consumer, cs_exchange_deadline(deadline));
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

static cushare_status add_waitables(cushare_reader *reader) {
    cs_waiter waiter = {.check = check_has_frame, .ping = ping_for_waitable, .subject = reader};
    CS_TRY(cs_endpoint_add_waitable(reader->endpoint, CS_EVENT_FRAME, waiter));
    waiter.check = check_is_open;
    return cs_endpoint_add_waitable(reader->endpoint, CS_EVENT_PEER, waiter);
}

static void destroy(void *handle) {
    free(((cushare_reader *)handle)->inbox);
    free(handle);
}

static cushare_status keep_if_made(cushare_status status, cushare_reader **reader) {
    if (status != CUSHARE_OK) {
        cushare_reader_close(*reader);
        *reader = NULL;
    }
    return status;
}

static cushare_status create_reader(cushare_context *context, const char *name,
                                    const cushare_reader_options *options,
                                    cushare_reader **reader) {
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    cushare_reader *made = calloc(1, sizeof *made);
    cushare_status status = made ? read_options(context, options, made) : cs_fail_memory();
    if (status == CUSHARE_OK) {
        status = cs_endpoint_create(context, name, NULL, 0, made, destroy, &made->endpoint);
    }
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    *reader = made;
    return keep_if_made(add_waitables(made), reader);
}

static cushare_status open_reader(cushare_context *context, const char *name,
                                  const cushare_reader_options *options, bool is_probe,
                                  int64_t timeout_ms, cushare_reader **reader) {
    CS_TRY(create_reader(context, name, options, reader));
    cushare_reader *made = *reader;
    made->options.is_probe = is_probe;
    made->searching_since = cushare_now_ns();
    cs_address_of_name(name, made->address);
    cushare_status status = CUSHARE_OK;
    cs_monitor_lock(made->endpoint->monitor);
    if (made->serves_requests) {
        status =
            cs_fail(CUSHARE_INVALID_ARGUMENT, "a server owns its name; use cushare_reader_create");
    } else if (made->opens_in_background) {
        advance_connection(made, &(cs_waiter){0});
    } else {
        status = connect_first(made, cs_deadline(timeout_ms));
    }
    cs_monitor_unlock(made->endpoint->monitor);
    return keep_if_made(status, reader);
}

cushare_status cushare_reader_create(cushare_context *context, const char *name,
                                     const cushare_reader_options *options,
                                     cushare_reader **reader) {
    if (!reader) {
        return cs_fail_null("reader");
    }
    *reader = NULL;
    CS_TRY(create_reader(context, name, options, reader));
    cushare_reader *made = *reader;
    if (!made->options.is_lossless || made->follows || made->opens_in_background) {
        return keep_if_made(cs_fail(CUSHARE_INVALID_ARGUMENT,
                                    "a reader that owns its name gets every frame, and "
                                    "has no `follow` or `background`"),
                            reader);
    }
    /* Each of its writers has no other reader, and sends no frame twice. */
    if (made->options.protection == CS_READ_ONLY_PREFERRED) {
        made->options.protection = CS_WRITABLE;
    }
    return keep_if_made(
        cs_inbox_create(made->endpoint, &made->options, made->serves_requests, &made->inbox),
        reader);
}

cushare_status cushare_reader_open(cushare_context *context, const char *name,
                                   const cushare_reader_options *options, int64_t timeout_ms,
                                   cushare_reader **reader) {
    if (!reader) {
        return cs_fail_null("reader");
    }
    *reader = NULL;
    return open_reader(context, name, options, false, timeout_ms, reader);
}

cushare_status cushare_probe_channel(cushare_context *context, const char *name, int64_t timeout_ms,
                                     cushare_connection *connection) {
    cushare_reader *reader = NULL;
    CS_TRY(open_reader(context, name, NULL, true, timeout_ms, &reader));
    cushare_status status = cushare_reader_get_connection(reader, connection);
    cushare_reader_close(reader);
    return status;
}

void cushare_reader_close(cushare_reader *reader) {
    if (!reader || cs_context_is_inherited(reader->endpoint->context)) {
        return;
    }
    cs_endpoint *endpoint = reader->endpoint;
    cs_endpoint_close_waitables(endpoint);
    cs_monitor_lock(endpoint->monitor);
    cs_endpoint_close(endpoint);
    drop_consumer(reader);
    cs_monitor_unlock(endpoint->monitor);
    cs_inbox_close(reader->inbox);
    cs_endpoint_unref(endpoint);
}

typedef struct receive_call {
    void *stream;
    uint64_t deadline;
    bool extends_batch; /* the caller has not seen the frames that it holds yet */
} receive_call;

typedef struct receiving {
    cushare_reader *reader;
    cs_loan loan;
    const cs_source *source; /* of many */
} receiving;

static cs_progress check_frame(cs_waiter *waiter) {
    receiving *wait = waiter->subject;
    cushare_reader *reader = wait->reader;
    if (cs_endpoint_check_open(reader->endpoint) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    if (reader->inbox) {
        return cs_collector_pick(cs_inbox_collector(reader->inbox), waiter, &wait->loan,
                                 &wait->source);
    }
    if (is_full(reader)) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_LIMIT,
                                             "the reader holds the %u frames that it reserved; "
                                             "release one, or open it with a larger max_held",
                                             (unsigned)reader->options.max_held));
    }
    return pick(reader, waiter, &wait->loan);
}

static void ping_for_frame(cs_waiter *waiter) {
    ping(((const receiving *)waiter->subject)->reader, waiter->progress);
}

static const char *why_no_frame(const cushare_reader *reader, cs_progress progress) {
    if (reader->inbox) {
        return progress == CS_BUSY ? "GPU work on the next one is not done"
                                   : "nobody has sent more";
    }
    if (!reader->consumer) {
        return "it has no writer now";
    }
    if (cs_peer_is_silent(cs_peer_of_consumer(reader->consumer))) {
        return "the writer does not answer, as if stopped";
    }
    return progress == CS_BUSY ? "GPU work on the next one is not done"
                               : "the writer has published no more";
}

/* With the lock held, and the CUDA context current. */
static cushare_status receive(cushare_reader *reader, const receive_call *call,
                              cushare_frame **frame, bool *is_unwanted) {
    cs_endpoint *endpoint = reader->endpoint;
    receiving wait = {.reader = reader};
    cs_waiter waiter = {.context = endpoint->context,
                        .monitor = endpoint->monitor,
                        .check = check_frame,
                        .ping = ping_for_frame,
                        .subject = &wait,
                        .is_callers = !call->extends_batch};
    cushare_frame *lent = NULL;
    CS_TRY(cs_frame_prepare(endpoint, &lent));
    cushare_status status = cs_wait(&waiter, call->deadline);
    if (status == CUSHARE_OK) {
        cs_consumer *consumer = wait.source ? wait.source->consumer : reader->consumer;
        status = cs_frame_lend_received(lent, consumer, &wait.loan);
        if (status == CUSHARE_OK && wait.source && reader->serves_requests) {
            *is_unwanted = !wait.source->replies ||
                           cs_ring_is_withdrawn(consumer->ring->owner, &wait.loan.entry);
            if (wait.source->replies) {
                cs_request_begin(lent, wait.source->replies);
            }
        }
    } else if (status == CUSHARE_TIMEOUT) {
        cs_set_error("no frame of \"%s\" came in time: %s", endpoint->name,
                     why_no_frame(reader, waiter.progress));
    } else if (status != CUSHARE_INTERRUPTED) {
        reader->refusal.status = CUSHARE_OK;
    }
    if (status == CUSHARE_OK) {
        *frame = lent;
    } else {
        cs_frame_recycle(lent);
    }
    return status;
}

/* `is_unwanted`: the frame is a request that its client has cancelled. */
static cushare_status receive_next(cushare_reader *reader, const receive_call *call,
                                   cushare_frame **frame, bool *is_unwanted) {
    cs_endpoint *endpoint = reader->endpoint;
    /* The call's reference becomes the frame's. */
    cs_endpoint_ref(endpoint);
    cs_device_guard guard;
    cushare_status status = cs_context_enter(endpoint->context, call->stream, &guard);
    cs_monitor_lock(endpoint->monitor);
    if (status == CUSHARE_OK) {
        status = receive(reader, call, frame, is_unwanted);
        cs_device_leave(&guard);
    } else if (status == CUSHARE_CUDA && reader->consumer) {
        cs_consumer_check_for_fault(reader->consumer);
    }
    cs_endpoint_refresh(endpoint);
    cs_monitor_unlock(endpoint->monitor);
    if (status != CUSHARE_OK) {
        cs_endpoint_unref(endpoint);
    }
    return status;
}

static cushare_status receive_wanted(cushare_reader *reader, const receive_call *call,
                                     cushare_frame **frame) {
    *frame = NULL;
    CS_TRY(cs_context_check(reader ? reader->endpoint->context : NULL));
    bool is_unwanted = false;
    cushare_status status = receive_next(reader, call, frame, &is_unwanted);
    while (is_unwanted) {
        /* It keeps the reader alive, even if that is closed meanwhile. */
        cs_endpoint *endpoint = reader->endpoint;
        cs_endpoint_ref(endpoint);
        (void)cushare_frame_release(*frame, call->stream);
        *frame = NULL;
        is_unwanted = false;
        status = receive_next(reader, call, frame, &is_unwanted);
        cs_endpoint_unref(endpoint);
    }
    return status;
}

cushare_status cushare_reader_receive(cushare_reader *reader, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    receive_call call = {stream, cs_deadline(timeout_ms), false};
    return frame ? receive_wanted(reader, &call, frame) : cs_fail_null("frame");
}

static bool has_frame(cushare_reader *reader) {
    cs_waiter waiter = {.context = reader->endpoint->context, .subject = reader};
    cs_monitor_lock(reader->endpoint->monitor);
    /* A queue's reader that looks asks for a frame, which would then wait behind this batch. */
    bool may_look =
        cs_endpoint_check_open(reader->endpoint) == CUSHARE_OK &&
        !(is_connected(reader) && (reader->consumer->owner.required & CS_CAPABILITY_QUEUE));
    bool is_ready =
        may_look && check_has_frame(&waiter) == CS_READY && waiter.outcome == CUSHARE_OK;
    cs_monitor_unlock(reader->endpoint->monitor);
    return is_ready;
}

cushare_status cushare_reader_receive_batch(cushare_reader *reader, cushare_stream stream,
                                            int64_t timeout_ms, cushare_frame **frames,
                                            size_t capacity, size_t *count) {
    if (!count) {
        return cs_fail_null("count");
    }
    *count = 0;
    if (capacity == 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "capacity is 0; give room for a frame or more");
    }
    CS_TRY(cushare_reader_receive(reader, stream, timeout_ms, frames));
    receive_call more = {stream, cs_deadline(0), true};
    /* An end or a loss is left for the next call to report. */
    for (*count = 1; *count < capacity && has_frame(reader) &&
                     receive_wanted(reader, &more, &frames[*count]) == CUSHARE_OK;) {
        ++*count;
    }
    return CUSHARE_OK;
}

cushare_status cushare_reader_get_connection(cushare_reader *reader,
                                             cushare_connection *connection) {
    CS_TRY(cs_context_check(reader ? reader->endpoint->context : NULL));
    cushare_connection whole = {0};
    cs_monitor_lock(reader->endpoint->monitor);
    if (reader->inbox) {
        cs_collector_describe_last(cs_inbox_collector(reader->inbox), &whole);
    } else if (is_connected(reader)) {
        cs_describe_owner(reader->consumer, &whole);
    } else {
        whole.peer_status = reader->last_writer;
        cs_choice_describe(&(cs_choice){0}, &whole);
    }
    whole.held = cs_endpoint_count_held(reader->endpoint);
    cs_monitor_unlock(reader->endpoint->monitor);
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_waitable *cushare_reader_waitable(cushare_reader *reader) {
    return reader ? reader->endpoint->waitables[CS_EVENT_FRAME] : NULL;
}

cushare_waitable *cushare_reader_open_waitable(cushare_reader *reader) {
    return reader ? reader->endpoint->waitables[CS_EVENT_PEER] : NULL;
}
