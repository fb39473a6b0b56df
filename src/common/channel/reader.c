/* The reading end of a channel: one subscriber at a time, as writers come and go. */
#include "base/options.h"
#include "base/text.h"
#include "channel/frame.h"
#include "channel/picking.h"
#include "session/client.h"

#include <stdlib.h>

enum { DEFAULT_MAX_HELD = 2 };

struct cushare_reader {
    cs_end end;
    cs_wishes wishes;
    bool follows;
    char address[CS_ADDRESS_BYTES];
    /* Under the lock. */
    cs_subscriber *subscriber; /* NULL while there is no writer */
    uint32_t held;
    uint64_t searching_since;
    uint64_t search_at;
    cs_failure refusal;         /* why the last writer would not do, until a call reports it */
    cushare_status last_writer; /* how it went */
};

static void drop_subscriber(cushare_reader *reader) {
    if (reader->subscriber) {
        cs_subscriber_close(reader->subscriber);
        reader->subscriber = NULL;
    }
}

static bool is_worth_retrying(cushare_status status) {
    return status == CUSHARE_NOT_FOUND || status == CUSHARE_TIMEOUT || status == CUSHARE_PEER_LOST;
}

static void search(cushare_reader *reader) {
    cs_link *link = NULL;
    cushare_status status = cs_link_connect(reader->end.context, reader->address, 0, &link);
    if (status == CUSHARE_OK) {
        status =
            cs_subscriber_attach(reader->end.monitor, link, &reader->wishes, &reader->subscriber);
    }
    cs_failure_keep(&reader->refusal, is_worth_retrying(status) ? CUSHARE_OK : status);
    reader->search_at = cs_search_again_at(reader->searching_since);
}

/* Moves the search for a writer along, without blocking. READY once connected, or refused. */
static cs_progress advance_connection(cushare_reader *reader, cs_waiter *waiter) {
    const cs_subscriber *subscriber = reader->subscriber;
    if (subscriber && subscriber->is_ready) {
        return CS_READY;
    }
    if (subscriber && (subscriber->is_gone || subscriber->failure.status != CUSHARE_OK)) {
        cushare_status status = cs_failure_raise(&subscriber->failure);
        cs_failure_keep(&reader->refusal, is_worth_retrying(status) ? CUSHARE_OK : status);
        drop_subscriber(reader);
    }
    if (!reader->subscriber && !reader->refusal.status && cushare_now_ns() >= reader->search_at) {
        search(reader);
    }
    if (reader->refusal.status != CUSHARE_OK) {
        return cs_waiter_end(waiter, cs_failure_raise(&reader->refusal));
    }
    waiter->recheck_at = reader->subscriber ? CS_NEVER : reader->search_at;
    return CS_IDLE;
}

static cs_progress pick(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan) {
    for (;;) {
        cs_progress progress = advance_connection(reader, waiter);
        if (progress != CS_READY || !reader->subscriber) {
            return progress;
        }
        progress = cs_pick_frame(reader->subscriber, waiter, loan);
        /* A failed writer that then exits has gone like any other. */
        bool has_gone = waiter->outcome == CUSHARE_END || waiter->outcome == CUSHARE_PEER_LOST ||
                        (waiter->outcome == CUSHARE_PEER_FAULT && reader->subscriber->is_gone);
        if (!reader->follows || !has_gone) {
            return progress;
        }
        reader->last_writer = waiter->outcome;
        reader->searching_since = cushare_now_ns();
        waiter->outcome = CUSHARE_OK;
        drop_subscriber(reader);
    }
}

static cs_progress check_has_frame(cs_waiter *waiter) {
    cushare_reader *reader = waiter->subject;
    return reader->held >= reader->wishes.max_held ? CS_IDLE : pick(reader, waiter, NULL);
}

static void ping(cushare_reader *reader, cs_progress progress) {
    if (reader->subscriber && reader->subscriber->is_ready) {
        cs_subscriber_ping(reader->subscriber, progress);
    }
}

static void ping_for_waitable(cs_waiter *waiter) {
    ping(waiter->subject, waiter->progress);
}

static cushare_status end_loan(cushare_frame *frame, void *stream) {
    return cs_subscriber_end_loan(frame->subscriber, &frame->loan, stream);
}

static cushare_status released(cushare_frame *frame) {
    CS_CONTAINER(frame->end, cushare_reader, end)->held--;
    return cs_subscriber_check_intact(frame->subscriber, &frame->loan);
}

static void examine(cushare_frame *frame) {
    cs_monitor_lock(frame->end->monitor);
    cs_subscriber_check_health(frame->subscriber);
    cs_monitor_unlock(frame->end->monitor);
}

static void destroy(cs_end *end) {
    free(CS_CONTAINER(end, cushare_reader, end));
}

static cushare_status read_wishes(const cushare_context *context,
                                  const cushare_reader_options *options, cs_wishes *wishes) {
    if (options->delivery != CUSHARE_DELIVERY_ALL && options->delivery != CUSHARE_DELIVERY_LATEST) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "delivery is %d; use a CUSHARE_DELIVERY_ constant",
                       (int)options->delivery);
    }
    if (options->max_held > CUSHARE_MAX_SLOTS) {
        return cs_fail(CUSHARE_LIMIT, "max_held is %u, and a ring has at most %d slots; lower it",
                       (unsigned)options->max_held, CUSHARE_MAX_SLOTS);
    }
    wishes->is_lossless = options->delivery == CUSHARE_DELIVERY_ALL;
    wishes->max_held = options->max_held ? options->max_held : DEFAULT_MAX_HELD;
    wishes->policy.transports = context->transports;
    return cs_transports_narrow(&wishes->policy.transports, options->transports);
}

static cs_progress check_found(cs_waiter *waiter) {
    cushare_reader *reader = waiter->subject;
    if (cs_context_check_open(reader->end.context) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    cs_progress progress = advance_connection(reader, waiter);
    return reader->subscriber ? CS_READY : progress;
}

/* With the lock held. */
static cushare_status connect_first(cushare_reader *reader, uint64_t deadline) {
    cs_waiter waiter = {.context = reader->end.context,
                        .monitor = reader->end.monitor,
                        .check = check_found,
                        .subject = reader};
    cushare_status status;
    do {
        status = cs_wait(&waiter, deadline);
        if (status == CUSHARE_OK) {
            status = cs_subscriber_await(reader->subscriber, cs_exchange_deadline(deadline));
        } else if (status == CUSHARE_TIMEOUT) {
            status = CUSHARE_NOT_FOUND;
        }
    } while ((status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST) &&
             cushare_now_ns() < deadline);
    if (status == CUSHARE_TIMEOUT) {
        cs_set_error("opening \"%s\": %s", reader->end.name, cushare_last_error());
    }
    return status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST
               ? cs_fail_name_not_found(reader->end.context, "writer", reader->end.name)
               : status;
}

static cushare_status open_reader(cushare_context *context, const char *name,
                                  const cushare_reader_options *given, bool is_trial,
                                  int64_t timeout_ms, cushare_reader **reader) {
    static const cs_end_kind kind = {end_loan, released, examine, destroy};
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    cushare_reader_options options;
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_reader_options"));
    cs_wishes wishes = {.is_trial = is_trial};
    CS_TRY(read_wishes(context, &options, &wishes));

    cushare_reader *made = calloc(1, sizeof *made);
    cs_waiter pattern = {
        .context = context, .check = check_has_frame, .ping = ping_for_waitable, .subject = made};
    cushare_status status = made ? cs_monitor_create(context, &pattern.monitor) : cs_fail_memory();
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    cs_end_init(&made->end, &kind, name, &pattern);
    made->wishes = wishes;
    made->wishes.name = made->end.name;
    made->follows = options.follow != 0;
    made->searching_since = cushare_now_ns();
    cs_address_of_name(name, made->address);

    cs_monitor_lock(made->end.monitor);
    status = connect_first(made, cs_deadline(timeout_ms));
    cs_monitor_unlock(made->end.monitor);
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
    if (!reader || cs_context_is_inherited(reader->end.context)) {
        return;
    }
    cs_waitable_close(&reader->end.waitable);
    cs_monitor_lock(reader->end.monitor);
    reader->end.is_closed = true;
    drop_subscriber(reader);
    cs_monitor_wake(reader->end.monitor);
    cs_monitor_unlock(reader->end.monitor);
    cs_end_unref(&reader->end);
}

static cs_progress check_frame(cs_waiter *waiter) {
    cushare_frame *frame = waiter->subject;
    cushare_reader *reader = CS_CONTAINER(frame->end, cushare_reader, end);
    if (reader->end.is_closed) {
        return cs_waiter_end(waiter, cs_end_check_open(&reader->end));
    }
    if (reader->held >= reader->wishes.max_held) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_LIMIT,
                                     "the reader holds the %u frames that it reserved; release "
                                     "one, or open it with a larger max_held",
                                     (unsigned)reader->held));
    }
    return pick(reader, waiter, &frame->loan);
}

static void ping_for_frame(cs_waiter *waiter) {
    const cushare_frame *frame = waiter->subject;
    ping(CS_CONTAINER(frame->end, cushare_reader, end), waiter->progress);
}

static cushare_status unpack_notes(cushare_frame *frame) {
    const cs_entry *entry = &frame->loan.entry;
    const cs_view *view = frame->loan.view;
    if (entry->notes_bytes == 0) {
        return CUSHARE_OK;
    }
    cushare_status status = cs_description_unpack(
        &frame->notes, view->notes->host + entry->slot * view->offer.notes_stride,
        entry->notes_bytes, entry->bytes);
    if (status != CUSHARE_OK) {
        /* The frame is spent, and a lossless reader must not go on as if it had not been. */
        cs_subscriber_fail(frame->subscriber, status);
        cs_subscriber_end_loan(frame->subscriber, &frame->loan, CUSHARE_STREAM_UNKNOWN);
    }
    return status;
}

/* With the lock held, and the CUDA context current. */
static cushare_status receive(cushare_reader *reader, cushare_frame *frame, int64_t timeout_ms) {
    cs_waiter waiter = {.context = reader->end.context,
                        .monitor = reader->end.monitor,
                        .check = check_frame,
                        .ping = ping_for_frame,
                        .subject = frame};
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    const cs_subscriber *subscriber = reader->subscriber;
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status, "no frame of \"%s\" came in time: %s", reader->end.name,
                       !subscriber ? "it has no writer now"
                       : cs_contact_is_silent(&subscriber->contact)
                           ? "the writer does not answer, as if stopped"
                       : waiter.progress == CS_BUSY ? "GPU work on the next one is not done"
                                                    : "the writer has published no more");
    }
    if (status != CUSHARE_OK) {
        reader->refusal.status =
            status == CUSHARE_INTERRUPTED ? reader->refusal.status : CUSHARE_OK;
        return status;
    }
    frame->subscriber = reader->subscriber;
    CS_TRY(unpack_notes(frame));
    frame->data = cs_view_slot_data(frame->loan.view, frame->loan.entry.slot);
    frame->epoch = subscriber->origin.id;
    frame->is_on_loan = true;
    reader->held++;
    return CUSHARE_OK;
}

cushare_status cushare_reader_receive(cushare_reader *reader, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    if (!frame) {
        return cs_fail_null("frame");
    }
    *frame = NULL;
    CS_TRY(cs_context_check(reader ? reader->end.context : NULL));
    /* The call's reference becomes the frame's. */
    cs_end_ref(&reader->end);
    cs_device_guard guard;
    cushare_status status = cs_context_enter(reader->end.context, stream, &guard);
    bool has_entered = status == CUSHARE_OK;
    cushare_frame *lent = NULL;

    cs_monitor_lock(reader->end.monitor);
    status = has_entered ? cs_frame_get_spare(&reader->end, &lent) : status;
    status = status == CUSHARE_OK ? receive(reader, lent, timeout_ms) : status;
    if (status != CUSHARE_OK && lent) {
        cs_frame_put_spare(lent);
    }
    if (status == CUSHARE_CUDA && !has_entered && reader->subscriber) {
        cs_subscriber_check_health(reader->subscriber);
    }
    cs_waitable_refresh(&reader->end.waitable);
    cs_monitor_unlock(reader->end.monitor);

    if (has_entered) {
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK) {
        cs_end_unref(&reader->end);
        return status;
    }
    *frame = lent;
    return CUSHARE_OK;
}

cushare_status cushare_reader_get_connection(cushare_reader *reader,
                                             cushare_connection *connection) {
    CS_TRY(cs_context_check(reader ? reader->end.context : NULL));
    cs_monitor_lock(reader->end.monitor);
    cs_contact nobody = {.doorbell = CS_NO_HANDLE};
    cushare_connection known = {.held = reader->held, .peer_status = reader->last_writer};
    cushare_status status = reader->subscriber && reader->subscriber->is_ready
                                ? cs_subscriber_report(reader->subscriber, reader->held, connection)
                                : cs_contact_report(&nobody, &known, connection);
    cs_monitor_unlock(reader->end.monitor);
    return status;
}

cushare_waitable *cushare_reader_waitable(cushare_reader *reader) {
    return reader ? &reader->end.waitable : NULL;
}
