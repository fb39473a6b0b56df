/* An endpoint owns its waitables, its spare frames and a writer's producer, under its monitor's
 * lock, and is a user of its context. A frame is either spare or on loan, and then belongs to the
 * one thread that uses it. */
#include "api/frame.h"
#include "base/options.h"
#include "base/text.h"
#include "session/handshake_client.h"
#include "wire/description.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct endpoint_state {
    cs_endpoint fixed;
    void *handle;
    void (*destroy)(void *handle);
    uint64_t max_description_bytes;
    uint32_t references;
    cs_list spare_frames;
    uint32_t held;
    bool is_closed;
    cushare_image last_image; /* its width is 0 if the last frame had none */
} endpoint_state;

struct cushare_frame {
    cs_list node;
    endpoint_state *endpoint;
    bool is_on_loan;
    char *data;
    uint64_t epoch;
    uint64_t description_room; /* in a writer's frame */
    cs_consumer *consumer;     /* NULL in a writer's frame */
    cs_loan loan;              /* a writer's frame uses only the entry */
    cs_description description;
    cs_frame_duty duty;
};

static endpoint_state *state_of(const cs_endpoint *endpoint) {
    return CS_CONTAINER(endpoint, endpoint_state, fixed);
}

cushare_status cs_endpoint_create(cushare_context *context, const char *name, cs_producer *producer,
                                  uint64_t max_description_bytes, void *handle,
                                  void (*destroy)(void *handle), cs_endpoint **endpoint) {
    endpoint_state *made = calloc(1, sizeof *made);
    cushare_status status = made ? CUSHARE_OK : cs_fail_memory();
    if (status != CUSHARE_OK) {
        goto free_state;
    }
    if (producer) {
        made->fixed.monitor = cs_monitor_ref(producer->monitor);
    } else {
        status = cs_monitor_create(&made->fixed.monitor);
    }
    if (status != CUSHARE_OK) {
        goto free_state;
    }
    cs_context_add_user(context);
    made->fixed.context = context;
    made->fixed.producer = producer;
    cs_text_copy(made->fixed.name, sizeof made->fixed.name, name);
    made->handle = handle;
    made->destroy = destroy;
    made->max_description_bytes = max_description_bytes;
    made->references = 1;
    cs_list_init(&made->spare_frames);
    *endpoint = &made->fixed;
    return CUSHARE_OK;

free_state:
    free(made);
    if (producer) {
        cs_producer_close(producer);
    }
    return status;
}

cushare_status cs_endpoint_add_waitable(cs_endpoint *endpoint, cs_event event, cs_waiter waiter) {
    CS_TRY(cs_waitable_create(&endpoint->waitables[event]));
    waiter.context = endpoint->context;
    waiter.monitor = endpoint->monitor;
    cs_waitable_bind(endpoint->waitables[event], &waiter);
    return CUSHARE_OK;
}

static void each_waitable(const cs_endpoint *endpoint, void (*act)(cushare_waitable *waitable)) {
    for (int event = 0; event < CS_EVENT_COUNT; event++) {
        if (endpoint->waitables[event]) {
            act(endpoint->waitables[event]);
        }
    }
}

void cs_endpoint_close_waitables(cs_endpoint *endpoint) {
    each_waitable(endpoint, cs_waitable_close);
}

void cs_endpoint_refresh(cs_endpoint *endpoint) {
    each_waitable(endpoint, cs_waitable_refresh);
}

void cs_endpoint_ref(cs_endpoint *endpoint) {
    cs_add32(&state_of(endpoint)->references, 1);
}

void cs_endpoint_unref(cs_endpoint *endpoint) {
    endpoint_state *self = state_of(endpoint);
    if (cs_add32(&self->references, -1) != 0) {
        return;
    }
    CS_ASSERT(self->held == 0);
    CS_LIST_EACH(node, &self->spare_frames) {
        cushare_frame *frame = CS_CONTAINER(node, cushare_frame, node);
        cs_description_free(&frame->description);
        free(frame);
    }
    cushare_context *context = endpoint->context;
    if (endpoint->producer) {
        cs_producer_close(endpoint->producer);
    }
    each_waitable(endpoint, cs_waitable_destroy);
    cs_monitor_unref(endpoint->monitor);
    self->destroy(self->handle);
    free(self);
    cs_context_remove_user(context);
}

void cs_endpoint_close(cs_endpoint *endpoint) {
    state_of(endpoint)->is_closed = true;
    cs_monitor_wake(endpoint->monitor);
}

cushare_status cs_endpoint_check_open(const cs_endpoint *endpoint) {
    if (state_of(endpoint)->is_closed) {
        return cs_fail(CUSHARE_CLOSED, "this end of \"%s\" has been closed", endpoint->name);
    }
    return CUSHARE_OK;
}

uint32_t cs_endpoint_count_held(const cs_endpoint *endpoint) {
    return state_of(endpoint)->held;
}

bool cs_endpoint_last_image(const cs_endpoint *endpoint, cushare_image *image) {
    *image = state_of(endpoint)->last_image;
    return image->width != 0;
}

cushare_status cs_frame_prepare(cs_endpoint *endpoint, cushare_frame **frame) {
    cs_list *node = cs_list_pop(&state_of(endpoint)->spare_frames);
    *frame = node ? CS_CONTAINER(node, cushare_frame, node) : calloc(1, sizeof **frame);
    if (!*frame) {
        return cs_fail_memory();
    }
    (*frame)->endpoint = state_of(endpoint);
    cs_description_clear(&(*frame)->description);
    return CUSHARE_OK;
}

void cs_frame_recycle(cushare_frame *frame) {
    frame->endpoint->held -= frame->is_on_loan;
    frame->is_on_loan = false;
    cs_list_append(&frame->endpoint->spare_frames, &frame->node);
}

static void lend(cushare_frame *frame, char *data, uint64_t epoch) {
    frame->data = data;
    frame->epoch = epoch;
    frame->is_on_loan = true;
    frame->duty = (cs_frame_duty){NULL, NULL};
    frame->endpoint->held++;
}

void cs_frame_lend_slot(cushare_frame *frame, uint32_t slot, uint64_t bytes) {
    const cs_producer *producer = frame->endpoint->fixed.producer;
    frame->loan = (cs_loan){.entry = {.slot = slot, .bytes = bytes}};
    const cs_segment *segment = cs_segments_of_slot(producer->segments, slot);
    frame->description_room = segment->shape.description_stride;
    lend(frame, cs_segment_slot(segment, slot), producer->info.id);
}

cushare_status cs_frame_lend_received(cushare_frame *frame, cs_consumer *consumer,
                                      const cs_loan *loan) {
    const cs_entry *entry = &loan->entry;
    cushare_status status = CUSHARE_OK;
    if (entry->description_bytes) {
        status = cs_description_unpack(&frame->description,
                                       cs_mapping_description(loan->mapping, entry->slot),
                                       entry->description_bytes, entry->bytes);
    }
    if (status != CUSHARE_OK) {
        /* The frame is spent, and a lossless reader must not go on as if it had not been. */
        cs_consumer_fail(consumer, status);
        cs_consumer_abandon(consumer, loan);
        return status;
    }
    frame->consumer = consumer;
    frame->loan = *loan;
    lend(frame, cs_mapping_slot(loan->mapping, entry->slot), consumer->owner.id);
    return CUSHARE_OK;
}

static cushare_status check_on_loan(const cushare_frame *frame) {
    if (!frame) {
        return cs_fail_null("frame");
    }
    CS_TRY(cs_context_check(frame->endpoint->fixed.context));
    if (!frame->is_on_loan) {
        return cs_fail(
            CUSHARE_INVALID_STATE,
            "the frame has been published or released already; do not use it after that");
    }
    return CUSHARE_OK;
}

static cushare_status check_acquired(const cushare_frame *frame) {
    CS_TRY(check_on_loan(frame));
    if (frame->consumer) {
        return cs_fail(CUSHARE_INVALID_STATE, "the frame was received, and is read-only; to pass "
                                              "it on, send its data through a writer");
    }
    return CUSHARE_OK;
}

cushare_status cs_frame_check_received(const cushare_frame *frame) {
    CS_TRY(check_on_loan(frame));
    return frame->consumer ? CUSHARE_OK
                           : cs_fail(CUSHARE_INVALID_STATE,
                                     "the frame was acquired, not received; publish it instead");
}

void cs_frame_stamp(cushare_frame *frame, const cs_stamps *stamps) {
    frame->loan.entry.tag = stamps->tag;
    frame->loan.entry.mark = stamps->mark;
    frame->loan.entry.time_ns = stamps->time_ns;
}

cushare_context *cs_frame_context(const cushare_frame *frame) {
    return frame->endpoint->fixed.context;
}

const cs_entry *cs_frame_entry(const cushare_frame *frame) {
    return &frame->loan.entry;
}

cs_frame_duty *cs_frame_get_duty(cushare_frame *frame) {
    return &frame->duty;
}

/* The loan keeps the region. */
static cs_region *find_region(const cushare_frame *frame) {
    if (frame->consumer) {
        return cs_mapping_region(frame->loan.mapping);
    }
    const cs_producer *producer = frame->endpoint->fixed.producer;
    cs_monitor_lock(producer->monitor);
    cs_region *region = cs_segments_of_slot(producer->segments, frame->loan.entry.slot)->data;
    cs_monitor_unlock(producer->monitor);
    return region;
}

cushare_status cs_frame_ref_region(cushare_frame *frame, cushare_context **context,
                                   cs_region **region) {
    CS_TRY(check_on_loan(frame));
    *region = cs_region_ref(find_region(frame));
    *context = cs_frame_context(frame);
    return CUSHARE_OK;
}

void *cushare_frame_data(const cushare_frame *frame) {
    return check_on_loan(frame) == CUSHARE_OK ? frame->data : NULL;
}

cushare_status cushare_frame_get_import(cushare_frame *frame, void **imported, uint64_t *offset) {
    CS_TRY(check_on_loan(frame));
    if (!imported || !offset) {
        return cs_fail_null(imported ? "offset" : "imported");
    }
    cushare_context *context = cs_frame_context(frame);
    *imported = NULL;
    if (!cs_context_has_importer(context)) {
        return cs_fail(CUSHARE_INVALID_STATE, "the context has no importer; set that option");
    }
    cs_region *region = find_region(frame);
    *offset = frame->consumer
                  ? cs_shape_offset(&frame->loan.mapping->offer.shape, frame->loan.entry.slot)
                  : (uint64_t)(frame->data - cs_region_data(region));
    *offset += cs_region_handle(region)->offset;
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&context->device, &guard));
    cushare_status status = cs_region_get_foreign(region, imported);
    cs_device_leave(&guard);
    return status;
}

uint64_t cushare_frame_bytes(const cushare_frame *frame) {
    return check_on_loan(frame) == CUSHARE_OK ? frame->loan.entry.bytes : 0;
}

static bool is_queued(const cushare_frame *frame) {
    return (frame->consumer->owner.required & CS_CAPABILITY_QUEUE) != 0;
}

cushare_status cushare_frame_acknowledge(cushare_frame *frame) {
    CS_TRY(cs_frame_check_received(frame));
    if (is_queued(frame) || frame->consumer->options.acknowledges_channels) {
        const cs_entry *entry = &frame->loan.entry;
        cs_monitor_lock(frame->consumer->monitor);
        cs_store64(&frame->consumer->ring->page->fences[entry->slot].acknowledged, entry->sequence);
        cs_consumer_notify(frame->consumer);
        cs_monitor_unlock(frame->consumer->monitor);
    }
    return CUSHARE_OK;
}

cushare_status cushare_frame_requeue(cushare_frame *frame) {
    CS_TRY(cs_frame_check_received(frame));
    if (!is_queued(frame) || !frame->consumer->options.acknowledges_channels) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "only a queue's frame can go back, from a reader whose acknowledges is 2");
    }
    cs_store64(&frame->consumer->ring->page->fences[frame->loan.entry.slot].requeued, 1);
    return CUSHARE_OK;
}

cushare_status cushare_frame_get_info(const cushare_frame *frame, cushare_frame_info *info) {
    CS_TRY(check_on_loan(frame));
    const cs_loan *loan = &frame->loan;
    uint64_t sequence = loan->entry.origin ? loan->entry.origin : loan->entry.sequence;
    cushare_frame_info whole = {
        0, sequence, loan->entry.time_ns, frame->epoch, loan->dropped, loan->entry.tag};
    if (frame->consumer) {
        whole.peer_pid = cs_peer_pid(cs_peer_of_consumer(frame->consumer));
        whole.is_queued = is_queued(frame);
        whole.redeliveries = whole.is_queued ? loan->entry.mark : 0;
    }
    return cs_info_write(info, &whole, sizeof whole, "cushare_frame_info");
}

cushare_status cushare_frame_get_description(const cushare_frame *frame,
                                             cushare_description *description) {
    CS_TRY(check_on_loan(frame));
    return cs_info_write(description, &frame->description.description, sizeof *description,
                         "cushare_description");
}

static cushare_status describe_in_larger_slot(cushare_frame *frame,
                                              const cushare_description *description,
                                              bool *next_has_room) {
    const endpoint_state *endpoint = frame->endpoint;
    cs_description whole = {{0}, NULL, 0};
    cushare_status status = cs_description_set(&whole, description, frame->loan.entry.bytes,
                                               endpoint->max_description_bytes);
    uint32_t bytes = cs_description_packed_bytes(&whole);
    cs_description_free(&whole);
    CS_TRY(status);
    cs_monitor_lock(endpoint->fixed.monitor);
    cs_segments_demand_description(endpoint->fixed.producer->segments, bytes);
    cs_producer_note_needs(endpoint->fixed.producer, 0, bytes);
    cs_monitor_unlock(endpoint->fixed.monitor);
    *next_has_room = true;
    return cs_fail(CUSHARE_TOO_LARGE,
                   "the description takes %u bytes, more than this slot has; release the frame and "
                   "acquire another, which will have room, or set max_description_bytes",
                   (unsigned)bytes);
}

cushare_status cs_frame_describe(cushare_frame *frame, const cushare_description *description,
                                 bool *next_has_room) {
    *next_has_room = false;
    CS_TRY(check_acquired(frame));
    uint64_t cap = frame->endpoint->max_description_bytes;
    uint64_t room = cs_min(cap, frame->description_room - CS_DESCRIPTION_HEADER_BYTES);
    cushare_status status =
        cs_description_set(&frame->description, description, frame->loan.entry.bytes, room);
    return status == CUSHARE_TOO_LARGE && room < cap
               ? describe_in_larger_slot(frame, description, next_has_room)
               : status;
}

cushare_status cushare_frame_describe(cushare_frame *frame,
                                      const cushare_description *description) {
    bool next_has_room;
    return cs_frame_describe(frame, description, &next_has_room);
}

cushare_status cushare_frame_set_origin(cushare_frame *frame, const cushare_frame_info *origin) {
    cushare_frame_info given;
    CS_TRY(check_acquired(frame));
    CS_TRY(origin ? cs_options_read(&given, sizeof given, origin, "cushare_frame_info")
                  : cs_fail_null("origin"));
    frame->loan.entry.origin = given.sequence;
    frame->loan.entry.time_ns = given.time_ns;
    if (frame->endpoint->fixed.producer->ring->is_queue) {
        frame->loan.entry.mark = given.redeliveries;
    }
    return CUSHARE_OK;
}

cushare_status cushare_frame_truncate(cushare_frame *frame, uint64_t bytes) {
    CS_TRY(check_acquired(frame));
    if (bytes > frame->loan.entry.bytes) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a frame of %" PRIu64 " bytes cannot grow to %" PRIu64
                       "; acquire a larger one",
                       frame->loan.entry.bytes, bytes);
    }
    CS_TRY(cs_description_check_fit(&frame->description, bytes));
    frame->loan.entry.bytes = bytes;
    return CUSHARE_OK;
}

/* With the lock held, and the CUDA context current. */
static cushare_status publish(cushare_frame *frame, void *stream) {
    cs_endpoint *endpoint = &frame->endpoint->fixed;
    cs_entry *entry = &frame->loan.entry;
    CS_TRY(cs_endpoint_check_open(endpoint));
    entry->description_bytes = cs_description_packed_bytes(&frame->description);
    if (entry->description_bytes) {
        const cs_segment *segment = cs_segments_of_slot(endpoint->producer->segments, entry->slot);
        cs_description_pack(&frame->description, cs_segment_description(segment, entry->slot));
    }
    CS_TRY(cs_producer_publish(endpoint->producer, entry, stream));
    cs_producer_note_needs(endpoint->producer, entry->bytes, entry->description_bytes);
    const cushare_image *image = frame->description.description.image;
    if (image) {
        frame->endpoint->last_image = *image;
    } else {
        frame->endpoint->last_image.width = 0;
    }
    cs_frame_recycle(frame);
    cs_endpoint_refresh(endpoint);
    return CUSHARE_OK;
}

cushare_status cushare_frame_publish(cushare_frame *frame, cushare_stream stream) {
    CS_TRY(check_acquired(frame));
    cs_endpoint *endpoint = &frame->endpoint->fixed;
    cs_frame_duty duty = frame->duty;
    uint64_t tag = frame->loan.entry.tag;
    cs_device_guard guard;
    cushare_status status = cs_context_enter(endpoint->context, stream, &guard);
    if (status == CUSHARE_OK) {
        cs_monitor_lock(endpoint->monitor);
        status = publish(frame, stream);
        cs_monitor_unlock(endpoint->monitor);
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK) {
        return cs_producer_check_for_fault(endpoint->producer, status);
    }
    if (duty.run) {
        duty.run(duty.owner, tag, true);
    }
    cs_endpoint_unref(endpoint);
    return CUSHARE_OK;
}

/* A queue's writer looks for each acknowledgement itself, but a channel's must be told. */
static cushare_status release_received(cushare_frame *frame, const cs_release *release) {
    cs_reader_page *page = frame->consumer->ring->page;
    const cs_entry *entry = &frame->loan.entry;
    if (frame->consumer->options.acknowledges_channels && !is_queued(frame) &&
        cs_load64(&page->fences[entry->slot].acknowledged) != entry->sequence) {
        cs_store64(&page->unacknowledged, entry->sequence);
    }
    return cs_consumer_release(frame->consumer, &frame->loan, release);
}

cushare_status cushare_frame_release(cushare_frame *frame, cushare_stream stream) {
    if (!frame) {
        return CUSHARE_OK;
    }
    CS_TRY(check_on_loan(frame));
    cs_endpoint *endpoint = &frame->endpoint->fixed;
    cs_frame_duty duty = frame->duty;
    uint64_t tag = frame->loan.entry.tag;
    cs_release release;
    CS_TRY(cs_release_begin(endpoint->context, stream, &release));
    cs_monitor_lock(endpoint->monitor);
    cushare_status status =
        frame->consumer ? release_received(frame, &release)
                        : cs_producer_discard(endpoint->producer, frame->loan.entry.slot, &release);
    cs_frame_recycle(frame);
    cs_monitor_wake(endpoint->monitor);
    cs_monitor_unlock(endpoint->monitor);
    cs_release_end(&release);
    if (duty.run) {
        cs_failure failure;
        failure.status = CUSHARE_OK;
        cs_failure_keep(&failure, status);
        duty.run(duty.owner, tag, false);
        cs_failure_raise(&failure);
    }
    cs_endpoint_unref(endpoint);
    return status;
}
