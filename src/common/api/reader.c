/* A reader owns one consumer and its picker at a time, as writers come and go. What changes is
 * under its endpoint's lock. */
#include "api/frame.h"
#include "base/name.h"
#include "base/options.h"
#include "pattern/latest.h"
#include "pattern/lossless.h"
#include "session/client.h"
#include "session/oversight.h"

#include <stdlib.h>

enum { DEFAULT_MAX_HELD = 2 };

struct cushare_reader {
    cs_endpoint *endpoint;
    cs_attach_options options;
    bool follows;
    bool opens_in_background;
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
    CS_TRY(cs_handshake_attach(endpoint->context, endpoint->monitor, link, endpoint->name,
                               &reader->options, &reader->consumer));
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
    return is_full(reader) ? CS_IDLE : pick(reader, waiter, NULL);
}

static cs_progress check_is_open(cs_waiter *waiter) {
    return advance_connection(waiter->subject, waiter);
}

static void ping(cushare_reader *reader, cs_progress progress) {
    if (is_connected(reader)) {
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
    reader->follows = options.follow != 0;
    reader->opens_in_background = options.background != 0;
    reader->options.is_read_only = options.read_only != 0;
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

static cushare_status open_reader(cushare_context *context, const char *name,
                                  const cushare_reader_options *options, bool is_probe,
                                  int64_t timeout_ms, cushare_reader **reader) {
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    cushare_reader *made = calloc(1, sizeof *made);
    cushare_status status = made ? read_options(context, options, made) : cs_fail_memory();
    if (status == CUSHARE_OK) {
        status = cs_endpoint_create(context, name, NULL, 0, made, &made->endpoint);
    }
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    cs_monitor *monitor = made->endpoint->monitor;
    status = add_waitables(made);
    made->options.is_probe = is_probe;
    made->searching_since = cushare_now_ns();
    cs_address_of_name(name, made->address);
    cs_monitor_lock(monitor);
    if (status == CUSHARE_OK && made->opens_in_background) {
        advance_connection(made, &(cs_waiter){0});
    } else if (status == CUSHARE_OK) {
        status = connect_first(made, cs_deadline(timeout_ms));
    }
    cs_monitor_unlock(monitor);
    if (status != CUSHARE_OK) {
        cushare_reader_close(made);
        return status;
    }
    *reader = made;
    return CUSHARE_OK;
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
    cs_endpoint_unref(endpoint);
}

typedef struct receiving {
    cushare_reader *reader;
    cs_loan loan;
} receiving;

static cs_progress check_frame(cs_waiter *waiter) {
    receiving *wait = waiter->subject;
    cushare_reader *reader = wait->reader;
    if (cs_endpoint_check_open(reader->endpoint) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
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
static cushare_status receive(cushare_reader *reader, int64_t timeout_ms, cushare_frame **frame) {
    cs_endpoint *endpoint = reader->endpoint;
    receiving wait = {.reader = reader};
    cs_waiter waiter = {.context = endpoint->context,
                        .monitor = endpoint->monitor,
                        .check = check_frame,
                        .ping = ping_for_frame,
                        .subject = &wait};
    cushare_frame *lent = NULL;
    CS_TRY(cs_frame_prepare(endpoint, &lent));
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    if (status == CUSHARE_OK) {
        status = cs_frame_lend_received(lent, reader->consumer, &wait.loan);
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

cushare_status cushare_reader_receive(cushare_reader *reader, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    if (!frame) {
        return cs_fail_null("frame");
    }
    *frame = NULL;
    CS_TRY(cs_context_check(reader ? reader->endpoint->context : NULL));
    cs_endpoint *endpoint = reader->endpoint;
    /* The call's reference becomes the frame's. */
    cs_endpoint_ref(endpoint);
    cs_device_guard guard;
    cushare_status status = cs_context_enter(endpoint->context, stream, &guard);
    cs_monitor_lock(endpoint->monitor);
    if (status == CUSHARE_OK) {
        status = receive(reader, timeout_ms, frame);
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

cushare_status cushare_reader_get_connection(cushare_reader *reader,
                                             cushare_connection *connection) {
    CS_TRY(cs_context_check(reader ? reader->endpoint->context : NULL));
    cushare_connection whole = {0};
    cs_monitor_lock(reader->endpoint->monitor);
    whole.held = cs_endpoint_count_held(reader->endpoint);
    if (is_connected(reader)) {
        cs_describe_owner(reader->consumer, &whole);
    } else {
        whole.peer_status = reader->last_writer;
        cs_choice_describe(&(cs_choice){0}, &whole);
    }
    cs_monitor_unlock(reader->endpoint->monitor);
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_waitable *cushare_reader_waitable(cushare_reader *reader) {
    return reader ? reader->endpoint->waitables[CS_EVENT_FRAME] : NULL;
}

cushare_waitable *cushare_reader_open_waitable(cushare_reader *reader) {
    return reader ? reader->endpoint->waitables[CS_EVENT_PEER] : NULL;
}
