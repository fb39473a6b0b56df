/* A writer owns its producer, its pattern's state, and its name's server if it has one. What
 * changes is under the lock, which it shares with the producer. */
#include "pattern/writer.h"
#include "base/text.h"
#include "base/trace.h"
#include "session/handshake_server.h"
#include "session/join.h"
#include "session/oversight.h"
#include "session/server.h"

#include <inttypes.h>

#define DEFAULT_FRAME_BYTES (64 * CS_KIB)
#define DEFAULT_DESCRIPTION_BYTES (64 * CS_KIB)

/* The subject of a writer's waiters. */
typedef struct writer_wait {
    cushare_writer *writer;
    uint64_t wanted; /* bytes, or readers */
    uint32_t slot;
    bool must_grow;
} writer_wait;

struct cushare_writer {
    cs_endpoint endpoint;
    const cs_sender_ops *ops;
    cs_sender sender;
    cs_server *server;
    uint64_t max_description_bytes;
    writer_wait watched; /* the waitables' subject; it wants as many readers as the last wait */
    cushare_image last_image; /* its width is 0 if the last frame had none */
};

cs_producer *cs_writer_producer(const cushare_writer *writer) {
    return writer->sender.producer;
}

cs_sender *cs_writer_sender(cushare_writer *writer) {
    return &writer->sender;
}

static cushare_writer *waiting_writer(const cs_waiter *waiter) {
    return ((const writer_wait *)waiter->subject)->writer;
}

static uint32_t count_readers(const cushare_writer *writer) {
    return cs_members_count_reading(writer->sender.producer->members);
}

static uint32_t count_untaken(const cushare_writer *writer) {
    return writer->ops->count_untaken ? writer->ops->count_untaken(&writer->sender) : 0;
}

static cushare_status check_usable(const cushare_writer *writer) {
    CS_TRY(cs_endpoint_check_open(&writer->endpoint));
    return cs_producer_check(writer->sender.producer);
}

static bool has_lost_its_reader(const cushare_writer *writer) {
    return writer->ops->joins_reader && count_readers(writer) == 0;
}

static cs_progress await_next_reader(cushare_writer *writer, cs_waiter *waiter) {
    cushare_status status =
        writer->ops->seek_reader
            ? writer->ops->seek_reader(&writer->sender)
            : cs_fail(CUSHARE_PEER_LOST,
                      "the owner of \"%s\" has closed or died; close this end and open the name "
                      "again, or open it with `follow` to wait for the next owner",
                      writer->endpoint.name);
    return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
}

static cushare_status fail_held_up(const cushare_writer *writer, const char *what) {
    if (writer->ops->seek_reader && has_lost_its_reader(writer)) {
        return cs_fail(CUSHARE_TIMEOUT,
                       "%s in time: \"%s\" has no reader now, and %u frames wait for the next; "
                       "start one, or wait longer",
                       what, writer->endpoint.name, (unsigned)count_untaken(writer));
    }
    if (count_untaken(writer) > 0) {
        return cs_fail(CUSHARE_TIMEOUT,
                       "%s in time: %u frames of \"%s\" wait for one of its %u readers to ask; "
                       "start more, or wait longer",
                       what, (unsigned)count_untaken(writer), writer->endpoint.name,
                       (unsigned)count_readers(writer));
    }
    return cs_fail_held_up(writer->sender.producer, what);
}

static void ping(cs_waiter *waiter) {
    cs_producer_ping(waiting_writer(waiter)->sender.producer, waiter->progress);
}

static cs_waiter waiter_for(writer_wait *wait, cs_progress (*check)(cs_waiter *waiter)) {
    return cs_endpoint_waiter(&wait->writer->endpoint, check, ping, wait);
}

/* == Frames == */

/* Takes a slot, or with NULL only looks. It is also READY when the ring must grow first. */
static cs_progress look_for_slot(cs_waiter *waiter, uint32_t *slot) {
    writer_wait *wait = waiter->subject;
    cushare_writer *writer = wait->writer;
    cs_producer *producer = writer->sender.producer;
    uint64_t bytes = slot ? wait->wanted : 0;
    cushare_status status = check_usable(writer);
    if (status == CUSHARE_OK && has_lost_its_reader(writer)) {
        return await_next_reader(writer, waiter);
    }
    wait->must_grow = cs_ring_segments_must_grow(producer->segments, bytes);
    if (status != CUSHARE_OK || wait->must_grow) {
        return cs_waiter_end(waiter, status);
    }
    cs_progress progress = writer->ops->find_slot(&writer->sender, waiter, slot);
    if (progress == CS_READY) {
        return CS_READY;
    }
    wait->must_grow = cs_ring_segments_must_grow(producer->segments, bytes);
    status = cs_check_readers(producer);
    return status == CUSHARE_OK && !wait->must_grow ? progress : cs_waiter_end(waiter, status);
}

static cs_progress check_slot(cs_waiter *waiter) {
    cs_progress progress;
    do {
        progress = look_for_slot(waiter, &((writer_wait *)waiter->subject)->slot);
    } while (cs_producer_note_awaited(waiting_writer(waiter)->sender.producer,
                                      progress == CS_READY ? CS_AWAITS_NOTHING : CS_AWAITS_SLOT));
    return progress;
}

/* With the lock held, and the CUDA context current. */
static cushare_status take_slot(writer_wait *wait, uint64_t deadline) {
    cs_producer *producer = wait->writer->sender.producer;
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
        status = cs_ring_segments_grow(producer->segments, wait->wanted);
        cs_monitor_lock(waiter.monitor);
        CS_TRY(status);
    }
}

/* With the lock held, and the CUDA context current. */
static cushare_status lend_slot(cushare_writer *writer, uint64_t bytes, uint64_t deadline,
                                cushare_frame **frame) {
    cs_producer *producer = writer->sender.producer;
    if (bytes > producer->plan.max_stride) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "a frame of %" PRIu64 " bytes is too large: the cap is %" PRIu64
                       "; send less, or raise max_frame_bytes",
                       bytes, producer->plan.max_stride);
    }
    writer_wait wait = {.writer = writer, .wanted = bytes};
    cushare_frame *lent = NULL;
    CS_TRY(cs_frame_prepare(&writer->endpoint, &lent));
    CS_TRACE_BEGIN("acquire", writer->endpoint.name, cs_ring_head(producer->ring) + 1);
    cushare_status status = take_slot(&wait, deadline);
    CS_TRACE_END();
    if (status == CUSHARE_OK) {
        cs_loan loan = {.entry = {.slot = wait.slot, .bytes = bytes}};
        cs_producer_note_needs(producer, bytes, 0);
        lent->producer = producer;
        lent->segment = cs_ring_segments_of_slot(producer->segments, wait.slot);
        cs_frame_lend(lent, &loan, cs_ring_segment_slot(lent->segment, wait.slot), producer->epoch);
        *frame = lent;
    } else {
        cs_frame_recycle(lent);
    }
    cs_endpoint_refresh(&writer->endpoint);
    return status;
}

static cushare_status acquire(cushare_writer *writer, uint64_t bytes, void *stream,
                              uint64_t deadline, cushare_frame **frame) {
    cs_endpoint *endpoint = &writer->endpoint;
    /* The call's reference becomes the frame's. */
    cs_endpoint_ref(endpoint);
    cs_device_guard guard;
    cushare_status status = cs_context_enter(endpoint->context, stream, &guard);
    if (status == CUSHARE_OK) {
        cs_monitor_lock(endpoint->monitor);
        status = lend_slot(writer, bytes, deadline, frame);
        cs_monitor_unlock(endpoint->monitor);
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK) {
        cs_producer_check_for_fault(writer->sender.producer, status);
        cs_endpoint_unref(endpoint);
    }
    return status;
}

cushare_status cs_writer_acquire(cushare_writer *writer, uint64_t bytes,
                                 const cushare_description *description, void *stream,
                                 uint64_t deadline, cushare_frame **frame) {
    for (;;) {
        bool next_has_room = false;
        CS_TRY(acquire(writer, bytes, stream, deadline, frame));
        cushare_status status =
            description ? cs_writer_describe(*frame, description, &next_has_room) : CUSHARE_OK;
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

static cushare_writer *writer_of(const cushare_frame *frame) {
    return CS_CONTAINER(frame->endpoint, cushare_writer, endpoint);
}

cushare_status cs_writer_describe(cushare_frame *frame, const cushare_description *description,
                                  bool *next_has_room) {
    cs_producer *producer = frame->producer;
    uint64_t frame_bytes = frame->loan.entry.bytes;
    uint64_t cap = writer_of(frame)->max_description_bytes;
    uint64_t room =
        cs_min(cap, frame->segment->shape.description_stride - CS_DESCRIPTION_HEADER_BYTES);
    cushare_status status = cs_description_set(&frame->description, description, frame_bytes, room);
    *next_has_room = false;
    if (status != CUSHARE_TOO_LARGE || room == cap) {
        return status;
    }
    cs_description whole = {0};
    status = cs_description_set(&whole, description, frame_bytes, cap);
    uint32_t bytes = cs_description_packed_bytes(&whole);
    cs_description_free(&whole);
    CS_TRY(status);
    cs_monitor_lock(producer->monitor);
    cs_ring_segments_demand_description(producer->segments, bytes);
    cs_producer_note_needs(producer, 0, bytes);
    cs_monitor_unlock(producer->monitor);
    *next_has_room = true;
    return cs_fail(CUSHARE_TOO_LARGE,
                   "the description takes %u bytes, more than this slot has; release the frame and "
                   "acquire another, which will have room, or set max_description_bytes",
                   (unsigned)bytes);
}

/* With the lock held, and the CUDA context current. `source` is NULL if the slot is filled. */
static cushare_status publish(cushare_writer *writer, cushare_frame *frame, const void *source,
                              void *stream) {
    cs_entry *entry = &frame->loan.entry;
    CS_TRY(cs_endpoint_check_open(&writer->endpoint));
    entry->description_bytes = cs_description_packed_bytes(&frame->description);
    if (entry->description_bytes) {
        cs_description_pack(&frame->description,
                            cs_ring_segment_description(frame->segment, entry->slot));
    }
    CS_TRACE_BEGIN("publish", writer->endpoint.name,
                   cs_ring_head(writer->sender.producer->ring) + 1);
    cushare_status status =
        source ? cs_producer_publish_from(writer->sender.producer, entry, source, stream)
               : cs_producer_publish(writer->sender.producer, entry, stream);
    CS_TRACE_END();
    CS_TRY(status);
    cs_producer_note_needs(writer->sender.producer, entry->bytes, entry->description_bytes);
    const cushare_image *image = frame->description.description.image;
    if (image) {
        writer->last_image = *image;
    } else {
        writer->last_image.width = 0;
    }
    cs_frame_recycle(frame);
    cs_endpoint_refresh(&writer->endpoint);
    return CUSHARE_OK;
}

/* Likewise, but it lets go of the lock while it copies. */
static cushare_status fill_and_publish(cushare_writer *writer, cushare_frame *frame,
                                       const void *data, void *stream) {
    cs_endpoint *endpoint = &writer->endpoint;
    const cs_entry *entry = &frame->loan.entry;
    if (cs_endpoint_check_open(endpoint) == CUSHARE_OK &&
        cs_producer_mirrors_first(writer->sender.producer, entry, data, stream)) {
        return publish(writer, frame, data, stream);
    }
    CS_TRACE_BEGIN("copy", endpoint->name, cs_ring_head(writer->sender.producer->ring) + 1);
    cs_monitor_unlock(endpoint->monitor);
    cushare_status status = cs_copy(endpoint->context, frame->data, data, entry->bytes, stream);
    CS_TRACE_END();
    cs_monitor_lock(endpoint->monitor);
    return status == CUSHARE_OK ? publish(writer, frame, NULL, stream) : status;
}

/* On success the frame is gone, but its reference on the endpoint is left, as by publish(). */
static cushare_status set_aside(cushare_writer *writer, cushare_frame *frame, const void *data,
                                void *stream) {
    CS_TRY(writer->ops->set_aside(frame, data ? data : frame->data, stream));
    frame->on_end.run = NULL;
    cs_endpoint_ref(&writer->endpoint);
    (void)cs_frame_release(frame, stream);
    return CUSHARE_OK;
}

/* With `data`, it fills the frame first. */
static cushare_status end_by_publishing(cushare_frame *frame, const void *data, void *stream) {
    cushare_writer *writer = writer_of(frame);
    cs_endpoint *endpoint = frame->endpoint;
    cs_frame_callback on_end = frame->on_end;
    uint64_t request = frame->loan.entry.request;
    cs_device_guard guard;
    cushare_status status = cs_context_enter(endpoint->context, stream, &guard);
    if (status == CUSHARE_OK) {
        cs_monitor_lock(endpoint->monitor);
        bool is_held_back = writer->ops->holds_back && !endpoint->is_closed &&
                            writer->ops->holds_back(&writer->sender, frame);
        if (!is_held_back) {
            status = data ? fill_and_publish(writer, frame, data, stream)
                          : publish(writer, frame, NULL, stream);
        }
        cs_monitor_unlock(endpoint->monitor);
        if (is_held_back) {
            status = set_aside(writer, frame, data, stream);
        }
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK) {
        return cs_producer_check_for_fault(writer->sender.producer, status);
    }
    if (on_end.run) {
        on_end.run(on_end.owner, request, true);
    }
    cs_endpoint_unref(endpoint);
    return CUSHARE_OK;
}

cushare_status cs_writer_publish(cushare_frame *frame, void *stream) {
    return end_by_publishing(frame, NULL, stream);
}

cushare_status cs_writer_fill_and_publish(cushare_frame *frame, const void *data, void *stream) {
    cushare_status status = !data && frame->loan.entry.bytes > 0
                                ? cs_fail_null("the data to copy")
                                : end_by_publishing(frame, data, stream);
    return status == CUSHARE_OK ? CUSHARE_OK : cs_frame_give_up(frame, stream, status);
}

cushare_status cs_writer_relay(cushare_writer *writer, const cushare_frame *frame, void *stream,
                               uint64_t deadline) {
    cushare_context *context = writer->endpoint.context;
    cushare_description description = frame->description.description;
    description.struct_size = sizeof description;
    cushare_frame *copy = NULL;
    CS_TRY(
        cs_writer_acquire(writer, frame->loan.entry.bytes, &description, stream, deadline, &copy));
    copy->loan.entry.time_ns = frame->loan.entry.time_ns;
    CS_TRY(cs_writer_fill_and_publish(copy, frame->data, stream));
    /* A release in another context would not follow the copy that is queued in this one. */
    return frame->endpoint->context->device.cuda_context == context->device.cuda_context
               ? CUSHARE_OK
               : cushare_stream_synchronize(context, stream, CUSHARE_FOREVER);
}

/* == Waiting for readers and for the GPU == */

/* Runs a wait for a public call. `explain` sets the message of a timeout. */
static cushare_status wait_for(writer_wait *wait, cs_progress (*check)(cs_waiter *waiter),
                               cushare_status (*explain)(const writer_wait *wait),
                               uint64_t deadline) {
    cs_endpoint *endpoint = &wait->writer->endpoint;
    cs_endpoint_ref(endpoint);
    cs_waiter waiter = waiter_for(wait, check);
    cs_monitor_lock(endpoint->monitor);
    CS_TRACE_BEGIN("wait", endpoint->name, cs_ring_head(wait->writer->sender.producer->ring));
    cushare_status status = cs_wait(&waiter, deadline);
    CS_TRACE_END();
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
    cushare_writer *writer = wait->writer;
    cushare_status status = check_usable(writer);
    if (writer->watched.wanted != wait->wanted) {
        writer->watched.wanted = wait->wanted;
        cs_monitor_wake(waiter->monitor);
    }
    return status == CUSHARE_OK && count_readers(writer) < wait->wanted
               ? CS_IDLE
               : cs_waiter_end(waiter, status);
}

static cushare_status explain_readers(const writer_wait *wait) {
    return cs_fail(
        CUSHARE_TIMEOUT, "%u of %u readers opened \"%s\" in time; start the rest, or wait longer",
        (unsigned)count_readers(wait->writer), (unsigned)wait->wanted, wait->writer->endpoint.name);
}

cushare_status cs_writer_wait_readers(cushare_writer *writer, uint32_t count, uint64_t deadline) {
    return wait_for(&(writer_wait){writer, count}, check_readers, explain_readers, deadline);
}

/* A writer that follows may be refused by the next reader, and must not wait for that one. */
static bool awaits_next_reader(const cushare_writer *writer) {
    return writer->ops->seek_reader && count_untaken(writer) > 0;
}

static cs_progress check_settled(cs_waiter *waiter) {
    cushare_writer *writer = waiting_writer(waiter);
    cushare_status status = cs_producer_check(writer->sender.producer);
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    if (awaits_next_reader(writer)) {
        return await_next_reader(writer, waiter);
    }
    return count_untaken(writer) > 0 ? CS_IDLE : cs_producer_settled(writer->sender.producer);
}

static cs_progress check_flushed(cs_waiter *waiter) {
    cushare_status status = check_usable(waiting_writer(waiter));
    return status == CUSHARE_OK ? check_settled(waiter) : cs_waiter_end(waiter, status);
}

static cushare_status explain_flush(const writer_wait *wait) {
    if (count_untaken(wait->writer) > 0) {
        return fail_held_up(wait->writer, "the frames were not all handed out");
    }
    return cs_fail(CUSHARE_TIMEOUT,
                   "the GPU work behind a frame of \"%s\" did not finish in time; wait longer",
                   wait->writer->endpoint.name);
}

cushare_status cs_writer_flush(cushare_writer *writer, uint64_t deadline) {
    return wait_for(&(writer_wait){writer}, check_flushed, explain_flush, deadline);
}

static cs_progress check_drained(cs_waiter *waiter) {
    cushare_writer *writer = waiting_writer(waiter);
    cushare_status status = check_usable(writer);
    if (status == CUSHARE_OK) {
        status = cs_check_readers(writer->sender.producer);
    }
    if (status == CUSHARE_OK && awaits_next_reader(writer)) {
        return await_next_reader(writer, waiter);
    }
    return status == CUSHARE_OK ? writer->ops->drained(&writer->sender)
                                : cs_waiter_end(waiter, status);
}

/* Unlike the waitable's check, this one reports a loss, and only once. */
static cs_progress check_drained_whole(cs_waiter *waiter) {
    cushare_writer *writer = waiting_writer(waiter);
    cs_progress progress;
    do {
        progress = check_drained(waiter);
    } while (cs_producer_note_awaited(writer->sender.producer,
                                      progress == CS_READY ? CS_AWAITS_NOTHING : CS_AWAITS_DRAIN));
    bool is_drained = progress == CS_READY && waiter->outcome == CUSHARE_OK;
    uint64_t lost = is_drained ? writer->ops->take_first_loss(&writer->sender) : 0;
    if (lost) {
        waiter->outcome =
            cs_fail(CUSHARE_PEER_LOST,
                    "a reader of \"%s\" died or left without finishing frame %" PRIu64
                    " of %" PRIu64 ", or was evicted",
                    writer->endpoint.name, lost, cs_ring_head(writer->sender.producer->ring));
    }
    return progress;
}

static cushare_status explain_drain(const writer_wait *wait) {
    return fail_held_up(wait->writer, "the frames were not all released");
}

cushare_status cs_writer_drain(cushare_writer *writer, uint64_t deadline) {
    return wait_for(&(writer_wait){writer}, check_drained_whole, explain_drain, deadline);
}

/* == Opening == */

static cs_progress check_has_room(cs_waiter *waiter) {
    const cs_producer *producer = waiting_writer(waiter)->sender.producer;
    return cs_producer_is_eviction_due(producer, CS_AWAITS_SLOT) ? CS_READY
                                                                 : look_for_slot(waiter, NULL);
}

static cs_progress check_may_be_drained(cs_waiter *waiter) {
    const cs_producer *producer = waiting_writer(waiter)->sender.producer;
    return cs_producer_is_eviction_due(producer, CS_AWAITS_DRAIN) ? CS_READY
                                                                  : check_drained(waiter);
}

static cs_progress check_has_demand(cs_waiter *waiter) {
    const cushare_writer *writer = waiting_writer(waiter);
    return writer->ops->has_demand(&writer->sender) ? CS_READY : CS_IDLE;
}

static cushare_status add_waitables(cushare_writer *writer) {
    cs_endpoint *endpoint = &writer->endpoint;
    writer_wait *watched = &writer->watched;
    *watched = (writer_wait){writer, 1};
    CS_TRY(cs_endpoint_add_waitable(endpoint, CS_EVENT_FRAME, waiter_for(watched, check_has_room)));
    CS_TRY(cs_endpoint_add_waitable(endpoint, CS_EVENT_DRAINED,
                                    waiter_for(watched, check_may_be_drained)));
    if (writer->ops->has_demand) {
        CS_TRY(cs_endpoint_add_waitable(endpoint, CS_EVENT_DEMAND,
                                        waiter_for(watched, check_has_demand)));
    }
    return cs_endpoint_add_waitable(endpoint, CS_EVENT_PEER,
                                    (cs_waiter){.check = check_readers, .subject = watched});
}

/* With the lock held. */
static void begin_listing(const cushare_writer *writer, cs_message *request, cs_message *reply) {
    cs_producer *producer = writer->sender.producer;
    bool is_queue = writer->ops->pattern == CS_PATTERN_QUEUE;
    cs_listed_peer peers[CS_MOST_LISTED_PEERS];
    cs_listing listing = {.kind = is_queue ? "queue" : "channel",
                          .name = writer->endpoint.name,
                          .program = producer->context->settings.program,
                          .bytes = cs_ring_segments_current(producer->segments)->shape.stride,
                          .image = writer->last_image.width ? &writer->last_image : NULL};
    cs_listing_prepare(&listing, request, peers);
    cs_list_readers(producer, &listing);
    listing.lag = is_queue ? count_untaken(writer) : listing.lag;
    cs_listing_begin(reply, &listing);
}

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    cushare_writer *writer = owner;
    cs_producer *producer = writer->sender.producer;
    bool evicts = cs_message_is(message, "evict");
    cs_eviction eviction = {0};
    if (evicts) {
        CS_TRY(
            cs_eviction_unpack(message, writer->endpoint.name, cs_link_peer_pid(link), &eviction));
    } else if (!cs_message_is(message, "describe")) {
        CS_TRY(cs_server_check_request(message, "attach", writer->endpoint.name, "channel"));
        return cs_handshake_serve(producer, link, message);
    }
    cs_message reply;
    cushare_status status = CUSHARE_OK;
    cs_monitor_lock(producer->monitor);
    if (evicts) {
        status = cs_eviction_conclude(
            &eviction, cs_evict_readers(producer, &eviction, "an operator asked for that"), &reply);
    } else {
        begin_listing(writer, message, &reply);
    }
    cs_monitor_unlock(producer->monitor);
    CS_TRY(status);
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

static cushare_status create_producer(cushare_context *context, const char *name,
                                      const cushare_writer_options *options,
                                      const cs_sender_ops *ops, cs_producer **producer) {
    uint64_t cap = options->max_frame_bytes ? options->max_frame_bytes : CUSHARE_MAX_BYTES;
    uint64_t description_bytes =
        options->max_description_bytes ? options->max_description_bytes : DEFAULT_DESCRIPTION_BYTES;
    cs_ring_plan plan = {
        .policy = {context->settings.transports, 0},
        .slots = options->slots,
        .max_slots = options->max_slots ? options->max_slots : CUSHARE_MAX_SLOTS,
        .pattern = ops->pattern,
        .keeps_unread = ops->keeps_unread,
        .mirrors_backlog = ops->mirrors_backlog,
        .trim_after = options->trim_after_ms * CS_MILLISECOND,
        .evict_after = options->evict_after_ms * CS_MILLISECOND,
        .stride = options->frame_bytes ? options->frame_bytes : cs_min(DEFAULT_FRAME_BYTES, cap),
        .max_stride = cs_min(cap, CUSHARE_MAX_BYTES),
        .description_stride = cs_round_up(description_bytes + CS_DESCRIPTION_HEADER_BYTES, 64)};
    cs_text_copy(plan.name, sizeof plan.name, name);
    CS_TRY(cs_transports_narrow(&plan.policy.transports, options->transports));
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&context->device, &guard));
    cushare_status status = cs_producer_create(context, &plan, producer);
    cs_device_leave(&guard);
    return status;
}

static void destroy(cs_endpoint *endpoint) {
    cushare_writer *writer = CS_CONTAINER(endpoint, cushare_writer, endpoint);
    cs_producer *producer = writer->sender.producer;
    cs_producer_ref(producer);
    cs_producer_close(producer);
    if (writer->sender.state) {
        writer->ops->destroy(&writer->sender);
    }
    cs_producer_unref(producer);
}

static void stop(cushare_writer *writer) {
    if (writer->sender.state && writer->ops->stop) {
        writer->ops->stop(&writer->sender);
    }
}

static cushare_status keep_if_made(cushare_status status, cushare_writer **writer) {
    if (status != CUSHARE_OK) {
        stop(*writer);
        cs_endpoint_unref(&(*writer)->endpoint);
        *writer = NULL;
    }
    return status;
}

cushare_status cs_writer_create(cushare_context *context, const char *name,
                                const cushare_writer_options *options, const cs_sender_ops *ops,
                                cushare_writer **writer) {
    cs_producer *producer = NULL;
    cs_endpoint *endpoint = NULL;
    CS_TRY(create_producer(context, name, options, ops, &producer));
    cushare_status status =
        cs_endpoint_create(sizeof **writer, context, name, producer->monitor, &endpoint);
    if (status != CUSHARE_OK) {
        cs_producer_close(producer);
        return status;
    }
    cushare_writer *made = CS_CONTAINER(endpoint, cushare_writer, endpoint);
    endpoint->destroy = destroy;
    made->ops = ops;
    made->sender = (cs_sender){producer, endpoint->name};
    made->max_description_bytes = options->max_description_bytes ? options->max_description_bytes
                                                                 : CUSHARE_MAX_DESCRIPTION_BYTES;
    /* The application never gets the writer of an elastic ring. */
    status = cs_ring_is_elastic(&producer->plan) ? CUSHARE_OK : add_waitables(made);
    if (status == CUSHARE_OK && ops->start) {
        status = ops->start(&made->sender, options);
    }
    *writer = made;
    return keep_if_made(status, writer);
}

cushare_status cs_writer_open(cushare_context *context, const char *name,
                              const cushare_writer_options *options, const cs_sender_ops *ops,
                              uint64_t deadline, cushare_writer **writer) {
    CS_TRY(cs_writer_create(context, name, options, ops, writer));
    cushare_writer *made = *writer;
    return keep_if_made(ops->joins_reader
                            ? cs_join_reader(made->sender.producer, name, deadline)
                            : cs_server_open_name(context, name, serve, made, &made->server),
                        writer);
}

/* == Closing, and reports == */

/* A `latest` reader may need this side's help to reach a ring that has only just grown. */
static cs_progress check_imported(cs_waiter *waiter) {
    const cs_producer *producer = waiting_writer(waiter)->sender.producer;
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_reading(member) &&
            cs_ring_segments_current_is_awaiting(producer->segments, member) &&
            !cs_peer_is_silent(member->reader)) {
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
    /* A reader that is stopped is still owed the last frame, so it needs the offer now. */
    CS_EACH_MEMBER(member, writer->sender.producer->members) {
        cs_ring_segments_offer_deferred(writer->sender.producer->segments, member);
    }
    waiter.check = check_settled;
    cushare_status status = cs_wait(&waiter, deadline);
    if (status == CUSHARE_TIMEOUT) {
        explain_flush(&wait);
    }
    cs_monitor_unlock(waiter.monitor);
    return status;
}

void cs_writer_end(cushare_writer *writer, bool is_aborted) {
    cs_monitor_lock(writer->endpoint.monitor);
    cs_producer_end(writer->sender.producer, is_aborted || count_untaken(writer) > 0);
    cs_monitor_unlock(writer->endpoint.monitor);
}

void cs_writer_end_at_exit(cushare_writer *writer, bool is_aborted) {
    bool is_queue = writer->ops->pattern == CS_PATTERN_QUEUE;
    cs_producer_end_at_exit(writer->sender.producer,
                            is_aborted || (is_queue && count_untaken(writer) > 0));
}

static cs_progress check_all_taken(cs_waiter *waiter) {
    cushare_writer *writer = waiting_writer(waiter);
    return writer->ops->are_all_taken(&writer->sender, waiter) ? CS_READY
           : awaits_next_reader(writer)                        ? await_next_reader(writer, waiter)
                                                               : CS_IDLE;
}

static cushare_status explain_untaken(const writer_wait *wait) {
    return cs_fail(CUSHARE_TIMEOUT,
                   "no reader of \"%s\" took its last frames in time, and a later one will not get "
                   "them; drain the writer before closing it",
                   wait->writer->endpoint.name);
}

static cushare_status flush_to_close(cushare_writer *writer, bool is_aborted) {
    uint64_t deadline = cs_deadline(CS_CLOSING_FLUSH_MS);
    cs_monitor_lock(writer->endpoint.monitor);
    bool keeps_frames = writer->ops->pattern == CS_PATTERN_QUEUE || count_untaken(writer) > 0;
    cs_monitor_unlock(writer->endpoint.monitor);
    /* An abort does not wait for readers to come for the frames that a pattern keeps. */
    if (is_aborted && keeps_frames) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_writer_settle(writer, cs_deadline(CS_CLOSING_IMPORTS_MS), deadline));
    return writer->ops->are_all_taken && !is_aborted
               ? wait_for(&(writer_wait){writer}, check_all_taken, explain_untaken, deadline)
               : CUSHARE_OK;
}

cushare_status cs_writer_close(cushare_writer *writer, bool is_aborted) {
    cs_server_close(&writer->server);
    cs_endpoint_close(&writer->endpoint);
    cushare_status status = flush_to_close(writer, is_aborted);
    stop(writer);
    cs_writer_end(writer, is_aborted);
    cs_endpoint_unref(&writer->endpoint);
    return status;
}

cushare_status cs_writer_evict(cushare_writer *writer, uint64_t reader_id) {
    cs_monitor_lock(writer->endpoint.monitor);
    uint32_t count = cs_evict_readers(writer->sender.producer, &(cs_eviction){.id = reader_id},
                                      "the writer's program asked for that");
    cs_monitor_unlock(writer->endpoint.monitor);
    return count ? CUSHARE_OK
                 : cs_fail(CUSHARE_NOT_FOUND,
                           "no connected reader has the id %" PRIu64
                           "; take it from cushare_writer_get_connection",
                           reader_id);
}

cushare_status cs_writer_take_lost(cushare_writer *writer, cushare_frame_info *info) {
    cs_monitor_lock(writer->endpoint.monitor);
    bool has_one = writer->ops->take_lost && writer->ops->take_lost(&writer->sender, info);
    cs_monitor_unlock(writer->endpoint.monitor);
    return has_one ? CUSHARE_OK
                   : cs_fail(CUSHARE_NOT_FOUND, "no more frames of a queue have been lost");
}

cushare_status cs_writer_trim(cushare_writer *writer) {
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&writer->endpoint.context->device, &guard));
    cs_endpoint_ref(&writer->endpoint);
    cushare_status status = cs_producer_trim(writer->sender.producer);
    cs_device_leave(&guard);
    cs_endpoint_unref(&writer->endpoint);
    return status;
}

void cs_writer_get_info(cushare_writer *writer, cushare_writer_info *info) {
    const cs_producer *producer = writer->sender.producer;
    cs_monitor_lock(producer->monitor);
    const cs_ring_segment_shape *shape = &cs_ring_segments_current(producer->segments)->shape;
    info->epoch = producer->epoch;
    info->readers = count_readers(writer);
    info->readers_lost = cs_members_count_lost(producer->members);
    info->published = cs_ring_head(producer->ring);
    info->frame_bytes = shape->stride;
    info->slots = shape->slots;
    info->memory_bytes = cs_ring_segments_count_bytes(producer->segments);
    cs_monitor_unlock(producer->monitor);
}

cushare_status cs_writer_get_connection(cushare_writer *writer, uint32_t index,
                                        cushare_connection *connection) {
    cs_monitor_lock(writer->endpoint.monitor);
    cushare_status status = cs_describe_reader(writer->sender.producer, index, connection);
    cs_monitor_unlock(writer->endpoint.monitor);
    return status;
}
