/* A writer's life, and its waits on readers. */
#include "channel/writer.h"
#include "base/options.h"
#include "base/text.h"
#include "runtime/streams.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_FRAME_BYTES (64 * CS_KIB)
#define DEFAULT_MAX_FRAME_BYTES (4 * CS_GIB)
#define DEFAULT_DESCRIPTION_BYTES (64 * CS_KIB)
#define CLOSING_FLUSH_MS 10000
#define CLOSING_IMPORTS_MS 1000

cushare_status cs_writer_check_usable(const cushare_writer *writer) {
    CS_TRY(cs_end_check_open(&writer->end));
    return cs_failure_raise(&writer->publisher->failure);
}

static void ping(cs_waiter *waiter) {
    const cs_writer_wait *wait = waiter->subject;
    cs_publisher_ping(wait->writer->publisher, waiter->progress);
}

cs_waiter cs_writer_waiter(cs_writer_wait *wait, cs_progress (*check)(cs_waiter *waiter)) {
    const cs_end *end = &wait->writer->end;
    return (cs_waiter){.context = end->context,
                       .monitor = end->monitor,
                       .check = check,
                       .ping = ping,
                       .subject = wait};
}

static cs_progress check_has_room(cs_waiter *waiter) {
    cs_publisher *publisher = waiter->subject;
    cs_progress progress = cs_publisher_take(publisher, NULL);
    if (progress == CS_IDLE) {
        cs_publisher_break_deadlock(publisher, waiter);
    }
    bool would_return = publisher->failure.status != CUSHARE_OK || publisher->must_move ||
                        cs_publisher_check_peers(publisher) != CUSHARE_OK;
    return would_return ? CS_READY : progress;
}

static void ping_for_waitable(cs_waiter *waiter) {
    cs_publisher_ping(waiter->subject, waiter->progress);
}

static cushare_status discard(cushare_frame *frame, void *stream) {
    return cs_publisher_discard(cs_writer_of(frame)->publisher, frame->loan.entry.slot, stream);
}

static void examine(cushare_frame *frame) {
    cs_publisher_examine(cs_writer_of(frame)->publisher, CUSHARE_CUDA);
}

static void destroy(cs_end *end) {
    cushare_writer *writer = CS_CONTAINER(end, cushare_writer, end);
    cs_publisher_close(writer->publisher);
    free(writer);
}

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    cushare_writer *writer = owner;
    if (!cs_message_is(message, "describe")) {
        CS_TRY(cs_server_check_request(message, "attach", writer->end.name, "channel"));
        return cs_publisher_admit(writer->publisher, link, message);
    }
    cs_listing listing = {.kind = "channel", .name = writer->end.name};
    cs_monitor_lock(writer->end.monitor);
    listing.bytes = writer->publisher->current->stride;
    cs_publisher_fill_listing(writer->publisher, &listing);
    cushare_image image = writer->last_image;
    listing.image = image.width ? &image : NULL;
    cs_monitor_unlock(writer->end.monitor);
    cs_listing_send(link, &listing);
    return CUSHARE_OK;
}

static cushare_status plan_ring(const cushare_context *context,
                                const cushare_writer_options *options, cs_publisher_plan *plan) {
    uint64_t cap = options->max_frame_bytes ? options->max_frame_bytes
                                            : cs_max(DEFAULT_MAX_FRAME_BYTES, options->frame_bytes);
    if (options->frame_bytes > cap) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "frame_bytes (%" PRIu64 ") is over max_frame_bytes (%" PRIu64
                       "); raise the cap",
                       options->frame_bytes, cap);
    }
    if (options->frame_bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE, "frame_bytes (%" PRIu64 ") is over the limit of 1 TiB",
                       options->frame_bytes);
    }
    if (options->slots > CUSHARE_MAX_SLOTS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "slots is %u; use at most %d",
                       (unsigned)options->slots, CUSHARE_MAX_SLOTS);
    }
    if (options->max_description_bytes > CUSHARE_MAX_DESCRIPTION_BYTES) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "max_description_bytes is %" PRIu64 "; use at most 16 MiB",
                       options->max_description_bytes);
    }
    *plan = (cs_publisher_plan){
        .policy = {context->transports, 0},
        .slots = options->slots,
        .stride = options->frame_bytes ? options->frame_bytes : cs_min(DEFAULT_FRAME_BYTES, cap),
        .max_stride = cs_min(cap, CUSHARE_MAX_BYTES),
        .notes_stride =
            cs_round_up(options->max_description_bytes + CS_DESCRIPTION_HEADER_BYTES, 64)};
    return cs_transports_narrow(&plan->policy.transports, options->transports);
}

static cushare_status create_publisher(cushare_context *context, const cs_publisher_plan *plan,
                                       cs_publisher **publisher) {
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&context->device, &guard));
    cushare_status status = cs_publisher_create(context, plan, publisher);
    cs_device_leave(&guard);
    return status;
}

cushare_status cushare_writer_create(cushare_context *context, const char *name,
                                     const cushare_writer_options *given, cushare_writer **writer) {
    static const cs_end_kind kind = {discard, NULL, examine, destroy};
    static const cs_server_handler handler = {serve, NULL};
    if (!writer) {
        return cs_fail_null("writer");
    }
    *writer = NULL;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    cushare_writer_options options;
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_writer_options"));
    if (options.max_description_bytes == 0) {
        options.max_description_bytes = DEFAULT_DESCRIPTION_BYTES;
    }
    cs_publisher_plan plan;
    CS_TRY(plan_ring(context, &options, &plan));
    cs_streams_notice_driver();

    cushare_writer *made = calloc(1, sizeof *made);
    cushare_status status =
        made ? create_publisher(context, &plan, &made->publisher) : cs_fail_memory();
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    made->max_description_bytes = options.max_description_bytes;
    cs_waiter pattern = {.context = context,
                         .monitor = cs_monitor_ref(made->publisher->monitor),
                         .check = check_has_room,
                         .ping = ping_for_waitable,
                         .subject = made->publisher};
    cs_end_init(&made->end, &kind, name, &pattern);
    status = cs_server_open_name(context, name, &handler, made, &made->server);
    if (status != CUSHARE_OK) {
        cs_end_unref(&made->end);
        return status;
    }
    *writer = made;
    return CUSHARE_OK;
}

/* Runs a wait for a public call. `explain` sets the message of a timeout. */
static cushare_status wait_for(cs_writer_wait *wait, cs_progress (*check)(cs_waiter *waiter),
                               cushare_status (*explain)(const cs_writer_wait *wait),
                               int64_t timeout_ms) {
    cushare_writer *writer = wait->writer;
    CS_TRY(cs_context_check(writer ? writer->end.context : NULL));
    cs_end_ref(&writer->end);
    cs_waiter waiter = cs_writer_waiter(wait, check);
    cs_monitor_lock(waiter.monitor);
    cushare_status status = cs_wait(&waiter, cs_deadline(timeout_ms));
    status = status == CUSHARE_TIMEOUT ? explain(wait) : status;
    cs_monitor_unlock(waiter.monitor);
    cs_end_unref(&writer->end);
    return status;
}

static cs_progress check_readers(cs_waiter *waiter) {
    const cs_writer_wait *wait = waiter->subject;
    cushare_status status = cs_writer_check_usable(wait->writer);
    if (status != CUSHARE_OK ||
        cs_publisher_count_readers(wait->writer->publisher) >= wait->wanted) {
        return cs_waiter_end(waiter, status);
    }
    return CS_IDLE;
}

static cushare_status explain_readers(const cs_writer_wait *wait) {
    return cs_fail(CUSHARE_TIMEOUT,
                   "%u of %u readers opened \"%s\" in time; start the rest, or wait longer",
                   (unsigned)cs_publisher_count_readers(wait->writer->publisher),
                   (unsigned)wait->wanted, wait->writer->end.name);
}

cushare_status cushare_writer_wait_readers(cushare_writer *writer, uint32_t count,
                                           int64_t timeout_ms) {
    if (count > CUSHARE_MAX_READERS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "count is %u, but a channel has at most %d readers", (unsigned)count,
                       CUSHARE_MAX_READERS);
    }
    cs_writer_wait wait = {.writer = writer, .wanted = count};
    return wait_for(&wait, check_readers, explain_readers, timeout_ms);
}

static cs_progress check_settled(cs_waiter *waiter) {
    const cs_publisher *publisher = ((const cs_writer_wait *)waiter->subject)->writer->publisher;
    if (publisher->failure.status != CUSHARE_OK) {
        return cs_waiter_end(waiter, cs_failure_raise(&publisher->failure));
    }
    return cs_publisher_settled(publisher);
}

static cs_progress check_flushed(cs_waiter *waiter) {
    cushare_status status =
        cs_writer_check_usable(((const cs_writer_wait *)waiter->subject)->writer);
    return status == CUSHARE_OK ? check_settled(waiter) : cs_waiter_end(waiter, status);
}

static cushare_status explain_flush(const cs_writer_wait *wait) {
    return cs_fail(CUSHARE_TIMEOUT,
                   "the GPU work behind a frame of \"%s\" did not finish in time; wait longer",
                   wait->writer->end.name);
}

cushare_status cushare_writer_flush(cushare_writer *writer, int64_t timeout_ms) {
    cs_writer_wait wait = {.writer = writer};
    return wait_for(&wait, check_flushed, explain_flush, timeout_ms);
}

static cs_progress check_drained(cs_waiter *waiter) {
    cushare_writer *writer = ((const cs_writer_wait *)waiter->subject)->writer;
    cs_publisher *publisher = writer->publisher;
    cushare_status status = cs_writer_check_usable(writer);
    status = status == CUSHARE_OK ? cs_publisher_check_peers(publisher) : status;
    cs_progress progress = status == CUSHARE_OK ? cs_publisher_drained(publisher) : CS_READY;
    if (progress != CS_READY) {
        return progress;
    }
    if (status == CUSHARE_OK && publisher->first_unread &&
        publisher->first_unread <= publisher->ring.head) {
        status = cs_fail(CUSHARE_PEER_LOST,
                         "a reader of \"%s\" died or left without finishing frame %" PRIu64
                         " of %" PRIu64,
                         writer->end.name, publisher->first_unread, publisher->ring.head);
    }
    if (status == CUSHARE_OK || status == CUSHARE_PEER_LOST) {
        publisher->first_unread = 0;
    }
    return cs_waiter_end(waiter, status);
}

static cushare_status explain_drain(const cs_writer_wait *wait) {
    return cs_publisher_fail_timeout(wait->writer->publisher, "the frames were not all released");
}

cushare_status cushare_writer_drain(cushare_writer *writer, int64_t timeout_ms) {
    cs_writer_wait wait = {.writer = writer};
    return wait_for(&wait, check_drained, explain_drain, timeout_ms);
}

/* A `latest` reader may need this side's help to reach a ring that has only just grown. */
static cs_progress check_imported(cs_waiter *waiter) {
    cs_publisher *publisher = ((const cs_writer_wait *)waiter->subject)->writer->publisher;
    CS_LIST_EACH(node, &publisher->peers) {
        cs_peer *peer = CS_PEER_AT(node);
        if (cs_peer_is_reading(peer) &&
            (publisher->current->standing[peer->index] & CS_STANDING_PENDING)) {
            return CS_IDLE;
        }
    }
    return CS_READY;
}

static cushare_status close_writer(cushare_writer *writer, bool is_aborted) {
    if (!writer) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_context_check(writer->end.context));
    cs_server_close(&writer->server);
    cs_waitable_close(&writer->end.waitable);
    cs_writer_wait wait = {.writer = writer};
    cs_waiter waiter = cs_writer_waiter(&wait, check_imported);
    waiter.ignores_interrupt = true;

    cs_monitor_lock(waiter.monitor);
    writer->end.is_closed = true;
    cs_monitor_wake(waiter.monitor);
    cs_wait(&waiter, cs_deadline(CLOSING_IMPORTS_MS));
    waiter.check = check_settled;
    cushare_status status = cs_wait(&waiter, cs_deadline(CLOSING_FLUSH_MS));
    status = status == CUSHARE_TIMEOUT ? explain_flush(&wait) : status;
    writer->publisher->is_aborted = is_aborted;
    cs_publisher_end(writer->publisher);
    cs_monitor_unlock(waiter.monitor);
    cs_end_unref(&writer->end);
    return status;
}

cushare_status cushare_writer_close(cushare_writer *writer) {
    return close_writer(writer, false);
}

cushare_status cushare_writer_abort(cushare_writer *writer) {
    return close_writer(writer, true);
}

cushare_status cushare_writer_evict(cushare_writer *writer, uint64_t reader_id) {
    CS_TRY(cs_context_check(writer ? writer->end.context : NULL));
    cs_monitor_lock(writer->end.monitor);
    cushare_status status = cs_publisher_evict(writer->publisher, reader_id);
    cs_monitor_unlock(writer->end.monitor);
    return status;
}

cushare_status cushare_writer_get_info(cushare_writer *writer, cushare_writer_info *info) {
    CS_TRY(cs_context_check(writer ? writer->end.context : NULL));
    cs_publisher *publisher = writer->publisher;
    cushare_writer_info whole = {.epoch = publisher->origin.id};
    cs_monitor_lock(writer->end.monitor);
    whole.readers = cs_publisher_count_readers(publisher);
    whole.readers_lost = publisher->readers_lost;
    whole.published = publisher->ring.head;
    whole.frame_bytes = publisher->current->stride;
    whole.slots = publisher->current->slots;
    cs_monitor_unlock(writer->end.monitor);
    return cs_info_write(info, &whole, sizeof whole, "cushare_writer_info");
}

cushare_status cushare_writer_get_connection(cushare_writer *writer, uint32_t index,
                                             cushare_connection *connection) {
    CS_TRY(cs_context_check(writer ? writer->end.context : NULL));
    cs_monitor_lock(writer->end.monitor);
    cushare_status status = cs_publisher_report_peer(writer->publisher, index, connection);
    cs_monitor_unlock(writer->end.monitor);
    return status;
}

cushare_waitable *cushare_writer_waitable(cushare_writer *writer) {
    return writer ? &writer->end.waitable : NULL;
}
