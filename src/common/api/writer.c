/* A writer owns its name's server and its queue, if it has them. All else that changes is its
 * endpoint's and its producer's. */
#include "api/writer.h"
#include "base/name.h"
#include "base/options.h"
#include "pattern/latest.h"
#include "pattern/lossless.h"
#include "pattern/queue.h"
#include "session/join.h"
#include "session/oversight.h"
#include "session/server.h"
#include "wire/description.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_FRAME_BYTES (64 * CS_KIB)
#define DEFAULT_DESCRIPTION_BYTES (64 * CS_KIB)
#define CLOSING_FLUSH_MS 10000
#define CLOSING_IMPORTS_MS 1000

struct cushare_writer {
    cs_endpoint *endpoint;
    cs_producer *producer;
    cs_writer_role role;
    cs_server *server;
    cs_queue *queue;
    uint32_t awaited_readers; /* under the lock */
};

/* The subject of a writer's waiters. */
typedef struct writer_wait {
    cushare_writer *writer;
    uint64_t wanted; /* bytes, or readers */
    uint32_t slot;
    bool must_grow;
} writer_wait;

static cushare_status check_handle(const cushare_writer *writer) {
    return cs_context_check(writer ? writer->endpoint->context : NULL);
}

cs_endpoint *cs_writer_endpoint(const cushare_writer *writer) {
    return writer->endpoint;
}

/* A writer that went to its reader has no other to wait for. */
static cushare_status check_has_reader(const cushare_writer *writer) {
    if ((writer->role == CS_WRITER_TO_READER || writer->role == CS_WRITER_OF_REQUESTS) &&
        cs_members_count_reading(writer->producer->members) == 0) {
        return cs_fail(
            CUSHARE_PEER_LOST,
            "the owner of \"%s\" has closed or died; close this end, and open the name again",
            writer->endpoint->name);
    }
    return CUSHARE_OK;
}

/* Takes a free slot, or with NULL only looks. If there is none, it may demand growth. */
static cs_progress find_slot(cushare_writer *writer, cs_waiter *waiter, uint32_t *slot) {
    cs_producer *producer = writer->producer;
    cs_progress queued = writer->queue ? cs_queue_advance(writer->queue) : CS_READY;
    cs_progress progress = cs_producer_take(producer, slot);
    if (writer->queue) {
        return progress == CS_IDLE && queued == CS_BUSY ? CS_BUSY : progress;
    }
    if (progress == CS_IDLE) {
        cs_lossless_break_deadlock(producer, waiter);
        cs_latest_make_room(producer);
    }
    return progress;
}

static cs_progress progress_of_readers(const cushare_writer *writer) {
    return writer->queue ? cs_queue_advance(writer->queue) : cs_lossless_drained(writer->producer);
}

static cushare_status fail_held_up(const cushare_writer *writer, const char *what) {
    if (writer->queue && cs_queue_count_untaken(writer->queue) > 0) {
        return cs_fail(CUSHARE_TIMEOUT,
                       "%s in time: %u frames of \"%s\" wait for one of its %u readers to ask; "
                       "start more, or wait longer",
                       what, (unsigned)cs_queue_count_untaken(writer->queue),
                       writer->endpoint->name,
                       (unsigned)cs_members_count_reading(writer->producer->members));
    }
    return cs_fail_held_up(writer->producer, what);
}

static cushare_status check_usable(const cushare_writer *writer) {
    CS_TRY(cs_endpoint_check_open(writer->endpoint));
    return cs_producer_check(writer->producer);
}

static void ping(cs_waiter *waiter) {
    cs_ping_readers(((const writer_wait *)waiter->subject)->writer->producer, waiter->progress);
}

static cs_waiter waiter_for(writer_wait *wait, cs_progress (*check)(cs_waiter *waiter)) {
    const cs_endpoint *endpoint = wait->writer->endpoint;
    return (cs_waiter){.context = endpoint->context,
                       .monitor = endpoint->monitor,
                       .check = check,
                       .ping = ping,
                       .subject = wait};
}

/* == Making one == */

static cs_progress check_has_room(cs_waiter *waiter) {
    cushare_writer *writer = waiter->subject;
    cs_producer *producer = writer->producer;
    cs_progress progress = find_slot(writer, waiter, NULL);
    bool would_return =
        check_has_reader(writer) != CUSHARE_OK || cs_producer_check(producer) != CUSHARE_OK ||
        cs_segments_must_grow(producer->segments, 0) || cs_check_readers(producer) != CUSHARE_OK;
    return would_return ? CS_READY : progress;
}

static cs_progress check_has_readers(cs_waiter *waiter) {
    const cushare_writer *writer = waiter->subject;
    bool would_return =
        cs_producer_check(writer->producer) != CUSHARE_OK ||
        cs_members_count_reading(writer->producer->members) >= writer->awaited_readers;
    return would_return ? CS_READY : CS_IDLE;
}

static cs_progress check_is_drained(cs_waiter *waiter) {
    const cushare_writer *writer = waiter->subject;
    const cs_producer *producer = writer->producer;
    bool would_fail =
        cs_producer_check(producer) != CUSHARE_OK || cs_check_readers(producer) != CUSHARE_OK;
    return would_fail ? CS_READY : progress_of_readers(writer);
}

static cs_progress check_has_demand(cs_waiter *waiter) {
    const cushare_writer *writer = waiter->subject;
    return cs_queue_has_demand(writer->queue) ? CS_READY : CS_IDLE;
}

static void ping_for_waitable(cs_waiter *waiter) {
    cs_ping_readers(((const cushare_writer *)waiter->subject)->producer, waiter->progress);
}

static cushare_status add_waitables(cushare_writer *writer, bool is_queue) {
    cs_waiter on_ring = {.check = check_has_room, .ping = ping_for_waitable, .subject = writer};
    CS_TRY(cs_endpoint_add_waitable(writer->endpoint, CS_EVENT_FRAME, on_ring));
    on_ring.check = check_is_drained;
    CS_TRY(cs_endpoint_add_waitable(writer->endpoint, CS_EVENT_DRAINED, on_ring));
    on_ring.check = check_has_demand;
    CS_TRY(is_queue ? cs_endpoint_add_waitable(writer->endpoint, CS_EVENT_DEMAND, on_ring)
                    : CUSHARE_OK);
    writer->awaited_readers = 1;
    return cs_endpoint_add_waitable(writer->endpoint, CS_EVENT_PEER,
                                    (cs_waiter){.check = check_has_readers, .subject = writer});
}

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    cushare_writer *writer = owner;
    cs_endpoint *endpoint = writer->endpoint;
    if (!cs_message_is(message, "describe")) {
        CS_TRY(cs_server_check_request(message, "attach", endpoint->name, "channel"));
        return cs_handshake_serve(writer->producer, link, message);
    }
    cs_listing listing = {.kind = writer->queue ? "queue" : "channel", .name = endpoint->name};
    cushare_image image;
    cs_monitor_lock(endpoint->monitor);
    listing.bytes = cs_segments_current(writer->producer->segments)->shape.stride;
    listing.image = cs_endpoint_last_image(endpoint, &image) ? &image : NULL;
    cs_list_readers(writer->producer, &listing);
    listing.lag = writer->queue ? cs_queue_count_untaken(writer->queue) : listing.lag;
    cs_monitor_unlock(endpoint->monitor);
    cs_message reply;
    cs_listing_begin(&reply, &listing);
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

static cushare_status plan_ring(const cushare_context *context,
                                const cushare_writer_options *options, cs_ring_plan *plan) {
    uint64_t cap = options->max_frame_bytes ? options->max_frame_bytes
                                            : cs_max(CUSHARE_MAX_BYTES, options->frame_bytes);
    uint32_t max_slots = options->max_slots ? options->max_slots : CUSHARE_MAX_SLOTS;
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
    if (max_slots > CUSHARE_MAX_SLOTS || max_slots < options->slots) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "max_slots is %u; use at least `slots`, and at most %d", (unsigned)max_slots,
                       CUSHARE_MAX_SLOTS);
    }
    if (options->max_description_bytes > CUSHARE_MAX_DESCRIPTION_BYTES) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "max_description_bytes is %" PRIu64 "; use at most 16 MiB",
                       options->max_description_bytes);
    }
    *plan = (cs_ring_plan){
        .policy = {context->settings.transports, 0},
        .slots = options->slots,
        .max_slots = max_slots,
        .trim_after = options->trim_after_ms * CS_MILLISECOND,
        .stride = options->frame_bytes ? options->frame_bytes : cs_min(DEFAULT_FRAME_BYTES, cap),
        .max_stride = cs_min(cap, CUSHARE_MAX_BYTES),
        .description_stride =
            cs_round_up(options->max_description_bytes + CS_DESCRIPTION_HEADER_BYTES, 64)};
    return cs_transports_narrow(&plan->policy.transports, options->transports);
}

static void destroy(void *handle) {
    cs_queue_destroy(((cushare_writer *)handle)->queue);
    free(handle);
}

static cushare_status plan_pattern(const cushare_writer_options *options, cs_writer_role role,
                                   cs_ring_plan *plan) {
    if ((options->queue && role != CS_WRITER_OF_NAME) ||
        (options->redeliveries && !options->queue)) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "only a writer that owns its name can be a queue, and only a queue has redeliveries");
    }
    plan->required = options->queue                  ? CS_CAPABILITY_QUEUE
                     : role >= CS_WRITER_OF_REQUESTS ? CS_CAPABILITY_REQUESTS
                                                     : 0;
    /* A stopped client must not hold up its server. */
    plan->skips_imports = role == CS_WRITER_OF_REPLIES;
    return CUSHARE_OK;
}

static cushare_status create_ring(cushare_context *context, const char *name,
                                  cushare_writer_options options, cushare_writer *writer) {
    uint64_t description_cap = options.max_description_bytes;
    if (description_cap == 0) {
        description_cap = CUSHARE_MAX_DESCRIPTION_BYTES;
        options.max_description_bytes = DEFAULT_DESCRIPTION_BYTES;
    }
    cs_ring_plan plan;
    CS_TRY(plan_ring(context, &options, &plan));
    CS_TRY(plan_pattern(&options, writer->role, &plan));
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&context->device, &guard));
    cushare_status status = cs_producer_create(context, &plan, 0, &writer->producer);
    cs_device_leave(&guard);
    CS_TRY(status);
    return cs_endpoint_create(context, name, writer->producer, description_cap, writer, destroy,
                              &writer->endpoint);
}

cushare_status cs_writer_create(cushare_context *context, const char *name,
                                const cushare_writer_options *given, cs_writer_role role,
                                cushare_writer **writer) {
    if (!writer) {
        return cs_fail_null("writer");
    }
    *writer = NULL;
    cushare_writer_options options;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_writer_options"));
    cushare_writer *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->role = role;
    cushare_status status = create_ring(context, name, options, made);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    status = add_waitables(made, options.queue);
    if (status == CUSHARE_OK && options.queue) {
        status = cs_queue_create(made->producer, options.redeliveries, &made->queue);
    }
    if (status != CUSHARE_OK) {
        cs_endpoint_unref(made->endpoint);
        return status;
    }
    *writer = made;
    return CUSHARE_OK;
}

static cushare_status keep_if_connected(cushare_status status, cushare_writer **writer) {
    if (status != CUSHARE_OK) {
        if ((*writer)->queue) {
            cs_queue_stop((*writer)->queue);
        }
        cs_endpoint_unref((*writer)->endpoint);
        *writer = NULL;
    }
    return status;
}

cushare_status cushare_writer_create(cushare_context *context, const char *name,
                                     const cushare_writer_options *options,
                                     cushare_writer **writer) {
    static const cs_server_handler handler = {serve, NULL};
    CS_TRY(cs_writer_create(context, name, options, CS_WRITER_OF_NAME, writer));
    return keep_if_connected(
        cs_server_open_name(context, name, &handler, *writer, &(*writer)->server), writer);
}

cushare_status cushare_writer_open(cushare_context *context, const char *name,
                                   const cushare_writer_options *options, int64_t timeout_ms,
                                   cushare_writer **writer) {
    uint64_t deadline = cs_deadline(timeout_ms);
    CS_TRY(cs_writer_create(context, name, options, CS_WRITER_TO_READER, writer));
    return keep_if_connected(cs_join_reader((*writer)->producer, name, deadline), writer);
}

/* == Frames == */

static cs_progress check_slot(cs_waiter *waiter) {
    writer_wait *wait = waiter->subject;
    cs_producer *producer = wait->writer->producer;
    cushare_status status = check_usable(wait->writer);
    status = status == CUSHARE_OK ? check_has_reader(wait->writer) : status;
    wait->must_grow = cs_segments_must_grow(producer->segments, wait->wanted);
    if (status != CUSHARE_OK || wait->must_grow) {
        return cs_waiter_end(waiter, status);
    }
    cs_progress progress = find_slot(wait->writer, waiter, &wait->slot);
    if (progress == CS_READY) {
        return CS_READY;
    }
    wait->must_grow = cs_segments_must_grow(producer->segments, wait->wanted);
    status = cs_check_readers(producer);
    return status == CUSHARE_OK && !wait->must_grow ? progress : cs_waiter_end(waiter, status);
}

/* With the lock held, and the CUDA context current. */
static cushare_status take_slot(writer_wait *wait, uint64_t deadline) {
    cs_producer *producer = wait->writer->producer;
    cs_waiter waiter = waiter_for(wait, check_slot);
    for (;;) {
        cushare_status status = cs_wait(&waiter, deadline);
        if (status == CUSHARE_TIMEOUT) {
            return fail_held_up(wait->writer, "no slot came free");
        }
        if (status != CUSHARE_OK || !wait->must_grow) {
            return status;
        }
        cs_producer_note_needs(producer, wait->wanted, 0);
        cs_monitor_unlock(waiter.monitor);
        status = cs_segments_grow(producer->segments, wait->wanted);
        cs_monitor_lock(waiter.monitor);
        CS_TRY(status);
    }
}

/* Likewise. */
static cushare_status acquire(cushare_writer *writer, uint64_t bytes, uint64_t deadline,
                              cushare_frame **frame) {
    uint64_t cap = writer->producer->plan.max_stride;
    if (bytes > cap) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "a frame of %" PRIu64 " bytes is too large: the cap is %" PRIu64
                       "; send less, or raise max_frame_bytes",
                       bytes, cap);
    }
    writer_wait wait = {.writer = writer, .wanted = bytes};
    cushare_frame *lent = NULL;
    CS_TRY(cs_frame_prepare(writer->endpoint, &lent));
    cushare_status status = take_slot(&wait, deadline);
    if (status == CUSHARE_OK) {
        cs_producer_note_needs(writer->producer, bytes, 0);
        cs_frame_lend_slot(lent, wait.slot, bytes);
        *frame = lent;
    } else {
        cs_frame_recycle(lent);
    }
    cs_endpoint_refresh(writer->endpoint);
    return status;
}

static cushare_status acquire_by(cushare_writer *writer, uint64_t bytes, void *stream,
                                 uint64_t deadline, cushare_frame **frame) {
    *frame = NULL;
    CS_TRY(check_handle(writer));
    cs_endpoint *endpoint = writer->endpoint;
    /* The call's reference becomes the frame's. */
    cs_endpoint_ref(endpoint);
    cs_device_guard guard;
    cushare_status status = cs_context_enter(endpoint->context, stream, &guard);
    if (status == CUSHARE_OK) {
        cs_monitor_lock(endpoint->monitor);
        status = acquire(writer, bytes, deadline, frame);
        cs_monitor_unlock(endpoint->monitor);
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK) {
        cs_producer_check_for_fault(writer->producer, status);
        cs_endpoint_unref(endpoint);
    }
    return status;
}

cushare_status cushare_writer_acquire(cushare_writer *writer, uint64_t bytes, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    return frame ? acquire_by(writer, bytes, stream, cs_deadline(timeout_ms), frame)
                 : cs_fail_null("frame");
}

cushare_status cs_writer_acquire(cushare_writer *writer, uint64_t bytes,
                                 const cushare_description *description, void *stream,
                                 uint64_t deadline, cushare_frame **frame) {
    for (;;) {
        bool next_has_room = false;
        CS_TRY(acquire_by(writer, bytes, stream, deadline, frame));
        cushare_status status =
            description ? cs_frame_describe(*frame, description, &next_has_room) : CUSHARE_OK;
        if (status == CUSHARE_OK) {
            return CUSHARE_OK;
        }
        cs_frame_give_up(*frame, stream, status);
        *frame = NULL;
        if (!next_has_room) {
            return status;
        }
    }
}

/* == Waiting for readers and for the GPU == */

/* Runs a wait for a public call. `explain` sets the message of a timeout. */
static cushare_status wait_for(writer_wait *wait, cs_progress (*check)(cs_waiter *waiter),
                               cushare_status (*explain)(const writer_wait *wait),
                               int64_t timeout_ms) {
    CS_TRY(check_handle(wait->writer));
    cs_endpoint *endpoint = wait->writer->endpoint;
    cs_endpoint_ref(endpoint);
    cs_waiter waiter = waiter_for(wait, check);
    cs_monitor_lock(endpoint->monitor);
    cushare_status status = cs_wait(&waiter, cs_deadline(timeout_ms));
    if (status == CUSHARE_TIMEOUT) {
        explain(wait);
    }
    cs_endpoint_refresh(endpoint);
    cs_monitor_unlock(endpoint->monitor);
    cs_endpoint_unref(endpoint);
    return status;
}

static cs_progress check_readers(cs_waiter *waiter) {
    const writer_wait *wait = waiter->subject;
    cushare_status status = check_usable(wait->writer);
    if (wait->writer->awaited_readers != wait->wanted) {
        wait->writer->awaited_readers = (uint32_t)wait->wanted;
        cs_monitor_wake(waiter->monitor);
    }
    if (status != CUSHARE_OK ||
        cs_members_count_reading(wait->writer->producer->members) >= wait->wanted) {
        return cs_waiter_end(waiter, status);
    }
    return CS_IDLE;
}

static cushare_status explain_readers(const writer_wait *wait) {
    return cs_fail(CUSHARE_TIMEOUT,
                   "%u of %u readers opened \"%s\" in time; start the rest, or wait longer",
                   (unsigned)cs_members_count_reading(wait->writer->producer->members),
                   (unsigned)wait->wanted, wait->writer->endpoint->name);
}

cushare_status cushare_writer_wait_readers(cushare_writer *writer, uint32_t count,
                                           int64_t timeout_ms) {
    if (count > CUSHARE_MAX_READERS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "count is %u, but a channel has at most %d readers", (unsigned)count,
                       CUSHARE_MAX_READERS);
    }
    writer_wait wait = {.writer = writer, .wanted = count};
    return wait_for(&wait, check_readers, explain_readers, timeout_ms);
}

static cs_progress check_settled(cs_waiter *waiter) {
    const cushare_writer *writer = ((const writer_wait *)waiter->subject)->writer;
    const cs_producer *producer = writer->producer;
    cushare_status status = cs_producer_check(producer);
    if (status == CUSHARE_OK && writer->queue && cs_queue_count_untaken(writer->queue) > 0) {
        return CS_IDLE;
    }
    return status == CUSHARE_OK ? cs_producer_settled(producer) : cs_waiter_end(waiter, status);
}

static cs_progress check_flushed(cs_waiter *waiter) {
    cushare_status status = check_usable(((const writer_wait *)waiter->subject)->writer);
    return status == CUSHARE_OK ? check_settled(waiter) : cs_waiter_end(waiter, status);
}

static cushare_status explain_flush(const writer_wait *wait) {
    if (wait->writer->queue && cs_queue_count_untaken(wait->writer->queue) > 0) {
        return fail_held_up(wait->writer, "the frames were not all handed out");
    }
    return cs_fail(CUSHARE_TIMEOUT,
                   "the GPU work behind a frame of \"%s\" did not finish in time; wait longer",
                   wait->writer->endpoint->name);
}

cushare_status cushare_writer_flush(cushare_writer *writer, int64_t timeout_ms) {
    writer_wait wait = {.writer = writer};
    return wait_for(&wait, check_flushed, explain_flush, timeout_ms);
}

static cs_progress check_drained(cs_waiter *waiter) {
    cushare_writer *writer = ((const writer_wait *)waiter->subject)->writer;
    cs_producer *producer = writer->producer;
    cushare_status status = check_usable(writer);
    if (status == CUSHARE_OK) {
        status = cs_check_readers(producer);
    }
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    cs_progress progress = progress_of_readers(writer);
    uint64_t unread = 0;
    if (progress == CS_READY) {
        unread = writer->queue ? cs_queue_take_first_loss(writer->queue)
                               : cs_members_take_first_unread(producer->members);
    }
    if (unread) {
        return cs_waiter_end(
            waiter, cs_fail(CUSHARE_PEER_LOST,
                            "a reader of \"%s\" died or left without finishing frame %" PRIu64
                            " of %" PRIu64,
                            writer->endpoint->name, unread, producer->ring->head));
    }
    return progress;
}

static cushare_status explain_drain(const writer_wait *wait) {
    return fail_held_up(wait->writer, "the frames were not all released");
}

cushare_status cushare_writer_drain(cushare_writer *writer, int64_t timeout_ms) {
    writer_wait wait = {.writer = writer};
    return wait_for(&wait, check_drained, explain_drain, timeout_ms);
}

/* == Closing, and reports == */

/* A `latest` reader may need this side's help to reach a ring that has only just grown. */
static cs_progress check_imported(cs_waiter *waiter) {
    const cs_producer *producer = ((const writer_wait *)waiter->subject)->writer->producer;
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_reading(member) &&
            cs_segments_current_is_awaiting(producer->segments, member) &&
            !cs_peer_is_silent(cs_peer_of_member(member))) {
            waiter->recheck_at = cushare_now_ns() + 50 * CS_MILLISECOND;
            return CS_IDLE;
        }
    }
    return CS_READY;
}

cushare_status cs_writer_settle(cushare_writer *writer, uint64_t imports_deadline,
                                uint64_t deadline) {
    writer_wait wait = {.writer = writer};
    cs_waiter waiter = waiter_for(&wait, check_imported);
    waiter.ignores_interrupt = true;
    cs_monitor_lock(waiter.monitor);
    cs_wait(&waiter, imports_deadline);
    /* One that is stopped is still owed the last frame. */
    CS_EACH_MEMBER(member, writer->producer->members) {
        cs_segments_offer_deferred(writer->producer->segments, member);
    }
    waiter.check = check_settled;
    cushare_status status = cs_wait(&waiter, deadline);
    if (status == CUSHARE_TIMEOUT) {
        explain_flush(&wait);
    }
    cs_monitor_unlock(waiter.monitor);
    return status;
}

static cushare_status close_writer(cushare_writer *writer, bool is_aborted) {
    if (!writer) {
        return CUSHARE_OK;
    }
    if (cs_os_is_exiting()) {
        cs_producer_end_at_exit(writer->producer,
                                is_aborted ||
                                    (writer->queue && cs_queue_count_untaken(writer->queue) > 0));
        return CUSHARE_OK;
    }
    CS_TRY(check_handle(writer));
    cs_endpoint *endpoint = writer->endpoint;
    cs_server_close(&writer->server);
    cs_endpoint_close_waitables(endpoint);
    cs_monitor_lock(endpoint->monitor);
    cs_endpoint_close(endpoint);
    cs_monitor_unlock(endpoint->monitor);
    /* Nobody will ask for what waits in a queue that is given up. */
    bool flushes = !(is_aborted && writer->queue);
    cushare_status status = flushes ? cs_writer_settle(writer, cs_deadline(CLOSING_IMPORTS_MS),
                                                       cs_deadline(CLOSING_FLUSH_MS))
                                    : CUSHARE_OK;
    if (writer->queue) {
        cs_queue_stop(writer->queue);
    }
    cs_monitor_lock(endpoint->monitor);
    cs_producer_end(writer->producer,
                    is_aborted || (writer->queue && cs_queue_count_untaken(writer->queue) > 0));
    cs_monitor_unlock(endpoint->monitor);
    cs_endpoint_unref(endpoint);
    return status;
}

cushare_status cushare_writer_close(cushare_writer *writer) {
    return close_writer(writer, false);
}

cushare_status cushare_writer_abort(cushare_writer *writer) {
    return close_writer(writer, true);
}

cushare_status cushare_writer_evict(cushare_writer *writer, uint64_t reader_id) {
    CS_TRY(check_handle(writer));
    cs_monitor_lock(writer->endpoint->monitor);
    cushare_status status = cs_evict_reader(writer->producer, reader_id);
    cs_monitor_unlock(writer->endpoint->monitor);
    return status;
}

cushare_status cushare_writer_take_lost(cushare_writer *writer, cushare_frame_info *info) {
    cushare_frame_info whole = {0};
    CS_TRY(check_handle(writer));
    CS_TRY(cs_info_write(info, &whole, sizeof whole, "cushare_frame_info"));
    cs_monitor_lock(writer->endpoint->monitor);
    bool has_one = writer->queue && cs_queue_take_lost(writer->queue, &whole);
    cs_monitor_unlock(writer->endpoint->monitor);
    return has_one ? cs_info_write(info, &whole, sizeof whole, "cushare_frame_info")
                   : cs_fail(CUSHARE_NOT_FOUND, "no more frames of a queue have been lost");
}

cushare_status cushare_writer_trim(cushare_writer *writer) {
    CS_TRY(check_handle(writer));
    cs_endpoint *endpoint = writer->endpoint;
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&endpoint->context->device, &guard));
    cs_endpoint_ref(endpoint);
    cushare_status status = cs_producer_trim(writer->producer);
    cs_device_leave(&guard);
    cs_endpoint_unref(endpoint);
    return status;
}

cushare_status cushare_writer_get_info(cushare_writer *writer, cushare_writer_info *info) {
    CS_TRY(check_handle(writer));
    const cs_producer *producer = writer->producer;
    cushare_writer_info whole = {.epoch = producer->info.id};
    cs_monitor_lock(producer->monitor);
    const cs_segment_shape *shape = &cs_segments_current(producer->segments)->shape;
    whole.readers = cs_members_count_reading(producer->members);
    whole.readers_lost = cs_members_count_lost(producer->members);
    whole.published = producer->ring->head;
    whole.frame_bytes = shape->stride;
    whole.slots = shape->slots;
    whole.memory_bytes = cs_segments_count_bytes(producer->segments);
    cs_monitor_unlock(producer->monitor);
    return cs_info_write(info, &whole, sizeof whole, "cushare_writer_info");
}

cushare_status cushare_writer_get_connection(cushare_writer *writer, uint32_t index,
                                             cushare_connection *connection) {
    CS_TRY(check_handle(writer));
    cushare_connection whole = {0};
    cs_monitor_lock(writer->endpoint->monitor);
    cushare_status status = cs_describe_reader(writer->producer, index, &whole);
    cs_monitor_unlock(writer->endpoint->monitor);
    CS_TRY(status);
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_waitable *cushare_writer_waitable(cushare_writer *writer) {
    return writer ? writer->endpoint->waitables[CS_EVENT_FRAME] : NULL;
}

cushare_waitable *cushare_writer_readers_waitable(cushare_writer *writer) {
    return writer ? writer->endpoint->waitables[CS_EVENT_PEER] : NULL;
}

cushare_waitable *cushare_writer_drain_waitable(cushare_writer *writer) {
    return writer ? writer->endpoint->waitables[CS_EVENT_DRAINED] : NULL;
}

cushare_waitable *cushare_writer_demand_waitable(cushare_writer *writer) {
    return writer ? writer->endpoint->waitables[CS_EVENT_DEMAND] : NULL;
}
