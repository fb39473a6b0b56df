/* A consumer owns its page, its peer, its mappings of the owner's page and segments, its fences and
 * its uploader, under its monitor's lock. Its handle and its link each hold a reference.
 *
 * `loans` is the sum of its mappings' `loans`, and counts releases that still wait for the GPU.
 * Once it is closed and that is 0, the reaper waits for the GPU, unmaps, and only then hangs up:
 * the link's end tells the owner that its memory is free of this reader. */
#include "ring/consumer.h"
#include "ring/members.h"
#include "ring/doorbell.h"
#include "ring/state.h"

#include <stdlib.h>
#include <string.h>

/* Far more than a ring that grows by halves up to 1 TiB can have alive. */
enum { MOST_MAPPINGS = 2 * CUSHARE_MAX_SLOTS };

typedef enum consumer_phase { JOINING, READY, CLOSED, FINISHING } consumer_phase;

/* Releases of one slot that had no fence, and so wait for the whole device. */
typedef struct unfenced_releases {
    cs_mapping *mapping;
    uint32_t count;
} unfenced_releases;

typedef struct consumer_state {
    cs_consumer fixed;
    uint32_t references;
    consumer_phase phase;
    uint32_t link; /* a cs_link_state; atomic */
    cs_failure failure;
    cs_ring_reader ring;
    cs_armed_page armed;
    cs_peer_doorbell doorbell;
    cs_fences *fences;     /* NULL until the owner has been met */
    cs_uploader *uploader; /* made with the first private copy */
    cs_list mappings;
    bool is_importing;
    bool is_parked;
    uint64_t first;
    uint32_t loans;
    uint32_t unfenced_count;
    uint32_t draining_count;
    unsigned char draining[CUSHARE_MAX_SLOTS]; /* slots whose release may not have completed */
    unfenced_releases unfenced[CUSHARE_MAX_SLOTS];
    uint64_t pinged_at;
    uint64_t finishing_since;
    cs_job release_job;
    cs_job finish_job;
    cs_job destroy_job;
} consumer_state;

static consumer_state *state_of(const cs_consumer *consumer) {
    return CS_CONTAINER(consumer, consumer_state, fixed);
}

void cs_consumer_ref(cs_consumer *consumer) {
    cs_add32(&state_of(consumer)->references, 1);
}

void cs_consumer_unref(cs_consumer *consumer) {
    consumer_state *self = state_of(consumer);
    if (cs_add32(&self->references, -1) == 0) {
        cs_worker_post(consumer->context->reaper, &self->destroy_job);
    }
}

void cs_consumer_park(cs_consumer *consumer) {
    consumer_state *self = state_of(consumer);
    self->is_parked = true;
    cs_monitor_leave_armed(consumer->monitor, &self->armed);
}

void cs_consumer_unpark(cs_consumer *consumer) {
    consumer_state *self = state_of(consumer);
    self->is_parked = false;
    cs_monitor_arm_in(consumer->monitor, &self->armed, &self->ring.page->signals);
}

static void wake_waiters(const consumer_state *self) {
    if (self->is_parked) {
        cs_activity_set(self->fixed.options.activity.page, self->fixed.options.activity.index);
    }
    cs_monitor_wake(self->fixed.monitor);
}

void cs_consumer_notify(cs_consumer *consumer) {
    consumer_state *self = state_of(consumer);
    cs_bell_prepare();
    if (self->ring.owner) {
        cs_peer_doorbell_ring(&self->doorbell, &self->ring.owner->signals);
    }
    wake_waiters(self);
}

static void stop_taking(cs_consumer *consumer) {
    cs_store32(&consumer->ring->page->signals.ended, CS_ENDED_CLOSED);
    cs_consumer_notify(consumer);
}

void cs_consumer_fail(cs_consumer *consumer, cushare_status status) {
    if (status != CUSHARE_OK) {
        cs_failure_keep(&state_of(consumer)->failure, status);
        stop_taking(consumer);
    }
}

cushare_status cs_consumer_check(const cs_consumer *consumer) {
    return cs_failure_raise(&state_of(consumer)->failure);
}

void cs_consumer_check_for_fault(cs_consumer *consumer) {
    cushare_status status = cs_context_check_health(consumer->context);
    if (status != CUSHARE_OK) {
        /* The reader does not leave the ring, so that the owner reports the fault and can evict it.
         */
        cs_failure_keep(&state_of(consumer)->failure, status);
        cs_store32(&consumer->ring->page->signals.fault, 1);
        cs_consumer_notify(consumer);
    }
}

void cs_consumer_ping(cs_consumer *consumer, cs_progress progress) {
    if (progress == CS_BUSY && cs_ping_is_due(&state_of(consumer)->pinged_at)) {
        cs_consumer_check_for_fault(consumer);
        cs_peer_ping(consumer->owner);
    }
}

static cushare_status owner_status(const consumer_state *self) {
    const cs_owner_page *page = self->ring.owner;
    if (page && cs_load32(&page->signals.fault)) {
        return CUSHARE_PEER_FAULT;
    }
    uint32_t ended = page ? cs_load32(&page->signals.ended) : 0;
    if (ended) {
        return ended == CS_ENDED_CLOSED ? CUSHARE_END : CUSHARE_PEER_LOST;
    }
    return self->link == CS_LINK_UP ? CUSHARE_OK : CUSHARE_PEER_LOST;
}

cs_owner_state cs_consumer_owner_state(const cs_consumer *consumer) {
    const consumer_state *self = state_of(consumer);
    cushare_status status = owner_status(self);
    return (cs_owner_state){status, self->link != CS_LINK_UP || status == CUSHARE_PEER_FAULT};
}

void cs_consumer_describe(const cs_consumer *consumer, cushare_connection *connection) {
    const consumer_state *self = state_of(consumer);
    connection->id = consumer->welcome.reader_id;
    connection->delivery =
        consumer->options.is_lossless ? CUSHARE_DELIVERY_ALL : CUSHARE_DELIVERY_LATEST;
    connection->held = cs_consumer_count_held(consumer);
    cs_reader_page_describe(self->ring.page, connection);
    connection->peer_status =
        self->failure.status == CUSHARE_EVICTED ? CUSHARE_EVICTED : owner_status(self);
    cs_peer_describe(consumer->owner, connection);
    if (self->phase != READY ||
        (connection->peer_status && connection->peer_status != CUSHARE_TIMEOUT)) {
        return;
    }
    const cs_mailbox *mailboxes = self->ring.owner->mailboxes;
    connection->stalled_ms = cs_ms_since(cs_load64(&mailboxes[self->ring.index].stalled_since_ns));
    cs_phrase culprit;
    uint64_t stalled_ms = cs_consumer_find_culprit(consumer, &culprit);
    cs_summarise_stall(connection, culprit.text, stalled_ms);
}

uint64_t cs_consumer_find_culprit(const cs_consumer *consumer, cs_phrase *title) {
    uint64_t longest = 0;
    *title = (cs_phrase){""};
    for (uint32_t i = 0; i < CUSHARE_MAX_READERS; i++) {
        const cs_mailbox *mailbox = &consumer->ring->owner->mailboxes[i];
        uint64_t ms = cs_ms_since(cs_load64(&mailbox->stalled_since_ns));
        if (ms > longest) {
            bool is_same_namespace =
                cs_load64(&mailbox->owner_pid) == (uint64_t)cs_peer_pid(consumer->owner);
            int64_t pid = is_same_namespace ? (int64_t)cs_load64(&mailbox->reader_pid) : 0;
            longest = ms;
            *title = i == consumer->ring->index
                         ? (cs_phrase){"this reader"}
                         : cs_reader_title(cs_load64(&mailbox->reader_id), pid, "");
        }
    }
    return longest;
}

uint64_t cs_consumer_count_ring_bytes(const cs_consumer *consumer) {
    uint64_t bytes = 0;
    CS_LIST_EACH(node, &state_of(consumer)->mappings) {
        const cs_mapping *mapping = CS_CONTAINER(node, cs_mapping, node);
        bool is_mirrored = mapping->is_usable &&
                           mapping->choice.transport == CUSHARE_TRANSPORT_STAGED &&
                           !mapping->offer.data.kind->is_on_host;
        bytes += cs_shape_bytes(&mapping->offer.shape) * (1 + is_mirrored);
    }
    return bytes;
}

static void report_private_bytes(const consumer_state *self) {
    uint64_t bytes = 0;
    CS_LIST_EACH(node, &self->mappings) {
        const cs_mapping *mapping = CS_CONTAINER(node, cs_mapping, node);
        bytes += mapping->is_usable && mapping->copy ? cs_shape_bytes(&mapping->offer.shape) : 0;
    }
    cs_store64(&self->ring.page->private_bytes, bytes);
}

cs_mapping *cs_consumer_find_mapping(const cs_consumer *consumer, uint32_t segment) {
    const cs_list *mappings = &state_of(consumer)->mappings;
    for (cs_list *node = mappings->previous; node != mappings; node = node->previous) {
        cs_mapping *mapping = CS_CONTAINER(node, cs_mapping, node);
        if (mapping->offer.shape.id == segment) {
            return mapping;
        }
    }
    return NULL;
}

static void remove_mapping(cs_mapping *mapping) {
    CS_ASSERT(mapping->loans == 0);
    cs_list_remove(&mapping->node);
    cs_mapping_free(mapping);
    free(mapping);
}

static bool has_room_for(const cs_consumer *consumer, const cs_offer *offer) {
    size_t count = 0;
    CS_LIST_EACH(node, &state_of(consumer)->mappings) {
        count++;
    }
    return count < MOST_MAPPINGS && !cs_consumer_find_mapping(consumer, offer->shape.id);
}

cushare_status cs_consumer_add_mapping(cs_consumer *consumer, cs_message *message,
                                       cs_mapping **mapping) {
    cs_mapping *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cs_list_init(&made->node);
    cs_offer *offer = &made->offer;
    if (cs_offer_unpack(message, offer) == CUSHARE_OK) {
        cs_message_require(message, has_room_for(consumer, offer), "shape.id");
    }
    made->choice = (cs_choice){.segment = offer->shape.id, .reasons = offer->reasons};
    cushare_status status = cs_message_check(message);
    if (status != CUSHARE_OK) {
        remove_mapping(made);
        return status;
    }
    cs_list_append(&state_of(consumer)->mappings, &made->node);
    *mapping = made;
    return CUSHARE_OK;
}

void cs_consumer_begin_import(cs_consumer *consumer) {
    state_of(consumer)->is_importing = true;
    cs_monitor_unlock(consumer->monitor);
}

void cs_consumer_end_import(cs_consumer *consumer) {
    cs_monitor_lock(consumer->monitor);
    state_of(consumer)->is_importing = false;
}

cushare_status cs_consumer_enable_mapping(cs_consumer *consumer, cs_mapping *mapping) {
    consumer_state *self = state_of(consumer);
    if (mapping->copy && !self->uploader) {
        CS_TRY(cs_uploader_create(self->fences, &self->ring, &self->uploader));
    }
    mapping->is_usable = true;
    report_private_bytes(self);
    return CUSHARE_OK;
}

void cs_consumer_remove_mapping(cs_consumer *consumer, cs_mapping *mapping) {
    remove_mapping(mapping);
    report_private_bytes(state_of(consumer));
}

void cs_consumer_locate(cs_consumer *consumer, cs_loan *frame) {
    const cs_entry *entry = &frame->entry;
    frame->consumer = consumer;
    frame->mapping = NULL;
    frame->dropped = 0;
    cs_mapping *mapping = cs_consumer_find_mapping(consumer, entry->segment);
    if (!mapping || !mapping->is_usable) {
        return;
    }
    const cs_ring_segment_shape *shape = &mapping->offer.shape;
    if (!cs_shape_has_slot(shape, entry->slot) || entry->bytes > shape->stride ||
        entry->description_bytes > shape->description_stride) {
        cs_consumer_fail(consumer, cs_fail(CUSHARE_PROTOCOL,
                                           "the owner published a frame that lies outside its "
                                           "ring; check it for stray writes to shared memory"));
    } else {
        frame->mapping = mapping;
    }
}

bool cs_consumer_find_frame(cs_consumer *consumer, uint64_t sequence, cs_loan *frame) {
    if (!cs_ring_read_entry(consumer->ring, sequence, &frame->entry)) {
        return false;
    }
    cs_consumer_locate(consumer, frame);
    return true;
}

cs_progress cs_consumer_arrival(const cs_loan *frame) {
    uint64_t bytes;
    return cs_staging_arrival(frame->mapping, frame->consumer->ring, &frame->entry, &bytes);
}

cs_progress cs_consumer_deliver(const cs_loan *frame, cs_waiter *waiter, bool *has_arrived) {
    cs_consumer *consumer = frame->consumer;
    consumer_state *self = state_of(consumer);
    cs_progress progress = cs_consumer_arrival(frame);
    *has_arrived = progress == CS_READY;
    if (!frame->mapping->copy || frame->entry.bytes == 0) {
        return progress;
    }
    cushare_status status =
        cs_uploader_advance(self->uploader, frame->mapping, &frame->entry, waiter);
    if (status != CUSHARE_OK) {
        cs_consumer_check_for_fault(consumer);
        if (self->failure.status == CUSHARE_OK) {
            cs_consumer_fail(consumer, status);
        }
        return CS_BUSY;
    }
    cs_upload_state upload = cs_uploader_state(self->uploader, &frame->entry);
    if (upload < CS_UPLOAD_QUEUED) {
        return cs_progress_both(progress, CS_BUSY);
    }
    *has_arrived = true;
    return upload == CS_UPLOAD_DONE ? CS_READY : CS_BUSY;
}

bool cs_consumer_has_queued_upload(const cs_loan *frame) {
    return cs_uploader_state(state_of(frame->consumer)->uploader, &frame->entry) >=
           CS_UPLOAD_QUEUED;
}

void cs_consumer_lend(const cs_loan *loan) {
    consumer_state *self = state_of(loan->consumer);
    CS_ASSERT(self->phase == READY);
    self->loans++;
    loan->mapping->loans++;
    cs_store64(&self->ring.page->lent_at_ns[loan->entry.slot], cushare_now_ns());
}

static cs_reader_slot *words_of(const cs_loan *loan) {
    return &loan->consumer->ring->page->slots[loan->entry.slot];
}

void cs_consumer_acknowledge(const cs_loan *loan) {
    cs_store64(&words_of(loan)->acknowledged, loan->entry.sequence);
    cs_consumer_notify(loan->consumer);
}

bool cs_consumer_is_cancelled(const cs_loan *request) {
    const cs_consumer *consumer = request->consumer;
    return !cs_ring_is_offered(consumer->ring, &request->entry, true) ||
           cs_load32(&consumer->ring->owner->signals.ended) ||
           cs_consumer_link(consumer) != CS_LINK_UP;
}

void cs_consumer_give_back(const cs_loan *loan, cs_given_back why) {
    cs_store32(&words_of(loan)->given_back, why);
}

uint32_t cs_consumer_count_loans(const cs_consumer *consumer) {
    return state_of(consumer)->loans;
}

uint32_t cs_consumer_count_held(const cs_consumer *consumer) {
    return state_of(consumer)->loans - state_of(consumer)->unfenced_count;
}

uint32_t cs_consumer_count_draining(cs_consumer *consumer) {
    consumer_state *self = state_of(consumer);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < self->draining_count; i++) {
        unsigned char slot = self->draining[i];
        if (cs_load32(&self->ring.page->slots[slot].released) != self->ring.releases[slot]) {
            self->draining[kept++] = slot;
        }
    }
    self->draining_count = kept;
    return kept;
}

static cushare_status fence_release(consumer_state *self, uint32_t slot, void *stream) {
    CS_TRY(cs_fences_submit(self->fences, stream, &self->ring.page->slots[slot].released,
                            self->ring.releases[slot] + 1));
    self->ring.releases[slot]++;
    for (uint32_t i = 0; i < self->draining_count; i++) {
        if (self->draining[i] == slot) {
            return CUSHARE_OK;
        }
    }
    self->draining[self->draining_count++] = (unsigned char)slot;
    return CUSHARE_OK;
}

static void finish_if_unused(consumer_state *self) {
    if (self->phase == CLOSED && self->loans == 0) {
        self->phase = FINISHING;
        self->finishing_since = cushare_now_ns();
        cs_worker_post(self->fixed.context->reaper, &self->finish_job);
    }
}

static void end_loan(consumer_state *self, uint32_t slot, cs_mapping *mapping) {
    CS_ASSERT(self->loans > 0 && mapping->loans > 0);
    self->loans--;
    mapping->loans--;
    cs_store64(&self->ring.page->lent_at_ns[slot], 0);
    cs_ring_let_go(&self->ring, slot);
    cs_consumer_notify(&self->fixed);
    finish_if_unused(self);
}

/* A release that comes during the wait needs a wait of its own, and posts this again. */
static void finish_unfenced_releases(cs_job *job) {
    consumer_state *self = CS_CONTAINER(job, consumer_state, release_job);
    unfenced_releases covered[CUSHARE_MAX_SLOTS];
    cs_monitor_lock(self->fixed.monitor);
    memcpy(covered, self->unfenced, sizeof covered);
    memset(self->unfenced, 0, sizeof covered);
    cs_monitor_unlock(self->fixed.monitor);
    cs_await_all_streams(&self->fixed.context->device);
    cs_monitor_lock(self->fixed.monitor);
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        for (; covered[slot].count > 0; covered[slot].count--) {
            self->unfenced_count--;
            end_loan(self, slot, covered[slot].mapping);
        }
    }
    cs_monitor_unlock(self->fixed.monitor);
}

static cushare_status check_intact(const consumer_state *self, const cs_loan *loan) {
    if (self->link == CS_LINK_CUT) {
        return cs_fail(self->failure.status,
                       "the connection broke during the loan, so distrust what was read: %s",
                       self->failure.message);
    }
    if (loan->mapping->choice.transport == CUSHARE_TRANSPORT_IPC &&
        cs_ring_is_segment_withdrawn(self->ring.owner, loan->mapping->offer.shape.id)) {
        return cs_fail(CUSHARE_PEER_LOST,
                       "the owner dropped this connection and freed the memory during the loan, so "
                       "distrust what was read; the owner's log says why");
    }
    return CUSHARE_OK;
}

cushare_status cs_consumer_release(const cs_loan *loan, const cs_release *release) {
    cs_consumer *consumer = loan->consumer;
    consumer_state *self = state_of(consumer);
    uint32_t slot = loan->entry.slot;
    /* A queue looks for each acknowledgement itself, but any other writer must be told. */
    if (consumer->options.acknowledges == CS_ACKNOWLEDGES_ALL &&
        consumer->welcome.pattern != CS_PATTERN_QUEUE &&
        cs_load64(&words_of(loan)->acknowledged) != loan->entry.sequence) {
        cs_store64(&self->ring.page->unacknowledged, loan->entry.sequence);
    }
    cushare_status status = release->status;
    bool is_fenced = release->stream != CUSHARE_STREAM_UNKNOWN;
    if (is_fenced && !cs_fences_can_skip(self->fences, release->stream, false)) {
        status = fence_release(self, slot, release->stream);
        is_fenced = status == CUSHARE_OK;
    }
    if (status == CUSHARE_OK) {
        status = check_intact(self, loan);
    } else {
        cs_consumer_check_for_fault(consumer);
    }
    if (is_fenced) {
        end_loan(self, slot, loan->mapping);
    } else {
        self->unfenced[slot].mapping = loan->mapping;
        self->unfenced[slot].count++;
        self->unfenced_count++;
        cs_worker_post(consumer->context->reaper, &self->release_job);
    }
    return status;
}

void cs_consumer_abandon(const cs_loan *loan) {
    consumer_state *self = state_of(loan->consumer);
    cs_upload_state upload = cs_uploader_state(self->uploader, &loan->entry);
    cs_device_guard guard;
    if (upload != CS_UPLOAD_NOT_BEGUN && upload != CS_UPLOAD_DONE &&
        cs_device_enter(&self->fixed.context->device, &guard) == CUSHARE_OK) {
        /* Without this fence the upload might read a later frame, into a copy that nobody uses. */
        fence_release(self, loan->entry.slot, cs_fences_side_stream(self->fences));
        cs_device_leave(&guard);
    }
    end_loan(self, loan->entry.slot, loan->mapping);
}

static void destroy(cs_job *job) {
    consumer_state *self = CS_CONTAINER(job, consumer_state, destroy_job);
    cushare_context *context = self->fixed.context;
    CS_ASSERT(cs_list_is_empty(&self->mappings) && self->loans == 0);
    cs_uploader_destroy(self->uploader);
    cs_fences_close(self->fences);
    cs_os_memory_unmap(self->ring.page, sizeof *self->ring.page);
    if (self->ring.owner) {
        cs_os_memory_unmap((void *)self->ring.owner, sizeof *self->ring.owner);
    }
    cs_os_handle_close(&self->doorbell.handle);
    cs_peer_destroy(self->fixed.owner);
    cs_monitor_unref(self->fixed.monitor);
    free(self);
    cs_context_unref(context);
}

static void hang_up(cs_job *job) {
    consumer_state *self = CS_CONTAINER(job, consumer_state, finish_job);
    cs_link_close(cs_peer_link(self->fixed.owner), CUSHARE_CLOSED);
    cs_consumer_unref(&self->fixed);
}

static void finish(cs_job *job) {
    consumer_state *self = CS_CONTAINER(job, consumer_state, finish_job);
    cs_consumer *consumer = &self->fixed;
    cushare_context *context = consumer->context;
    cs_monitor_lock(consumer->monitor);
    bool must_wait = self->is_importing || !cs_fences_are_quiet(self->fences) ||
                     (cs_consumer_count_draining(consumer) > 0 &&
                      cs_device_check_health(&context->device) == CUSHARE_OK);
    cs_monitor_unlock(consumer->monitor);
    if (must_wait) {
        cs_worker_post_at(context->reaper, job, cs_poll_again_at(self->finishing_since));
        return;
    }
    cs_monitor_lock(consumer->monitor);
    CS_LIST_EACH(node, &self->mappings) {
        remove_mapping(CS_CONTAINER(node, cs_mapping, node));
    }
    cs_monitor_unlock(consumer->monitor);
    /* The reaper runs its jobs in order, so this one comes after the unmapping. */
    job->run = hang_up;
    cs_worker_post(context->reaper, job);
}

void cs_consumer_close(cs_consumer *consumer) {
    consumer_state *self = state_of(consumer);
    CS_ASSERT(self->phase < CLOSED);
    self->phase = CLOSED;
    self->is_parked = false;
    stop_taking(consumer);
    cs_monitor_forget(&self->armed);
    finish_if_unused(self);
}

bool cs_consumer_is_closed(const cs_consumer *consumer) {
    return state_of(consumer)->phase >= CLOSED;
}

cushare_status cs_consumer_become_ready(cs_consumer *consumer, cs_message *message) {
    consumer_state *self = state_of(consumer);
    cs_ready ready;
    CS_TRY(cs_message_unpack(message, &cs_ready_message, &ready));
    CS_TRY(cs_message_check_that(message, !cs_list_is_empty(&self->mappings) && ready.first > 0,
                                 "first"));
    CS_LIST_EACH(node, &self->mappings) {
        cs_mapping *mapping = CS_CONTAINER(node, cs_mapping, node);
        if (mapping->is_usable) {
            cs_offer_close_handles(&mapping->offer);
        }
    }
    self->phase = READY;
    self->first = ready.first;
    return CUSHARE_OK;
}

bool cs_consumer_is_ready(const cs_consumer *consumer) {
    return state_of(consumer)->phase == READY;
}

uint64_t cs_consumer_first(const cs_consumer *consumer) {
    return state_of(consumer)->first;
}

void cs_consumer_set_link(cs_consumer *consumer, cs_link_state link) {
    cs_store32(&state_of(consumer)->link, link);
    wake_waiters(state_of(consumer));
}

cs_link_state cs_consumer_link(const cs_consumer *consumer) {
    return (cs_link_state)cs_load32(&state_of(consumer)->link);
}

static cushare_status read_welcome(consumer_state *self, cs_message *message) {
    cs_welcome *welcome = &self->fixed.welcome;
    CS_TRY(cs_message_unpack(message, &cs_welcome_message, welcome));
    cs_message_require(message, welcome->epoch != 0, "epoch");
    cs_pattern found =
        welcome->pattern == CS_PATTERN_QUEUE ? CS_PATTERN_BROADCAST : welcome->pattern;
    CS_TRY(cs_message_check_that(message, found == self->fixed.options.pattern, "pattern"));
    void *address = NULL;
    CS_TRY(cs_os_memory_map(welcome->page, sizeof(cs_owner_page),
                            CS_MEMORY_READ_ONLY | CS_MEMORY_POPULATE, &address));
    self->ring.owner = address;
    self->ring.index = welcome->reader_index;
    return cs_peer_doorbell_adopt(&self->doorbell, &welcome->doorbell);
}

cushare_status cs_consumer_meet_owner(cs_consumer *consumer, cs_message *message) {
    consumer_state *self = state_of(consumer);
    cushare_status status = read_welcome(self, message);
    cs_os_handle_close(&consumer->welcome.page);
    cs_os_handle_close(&consumer->welcome.doorbell);
    consumer->welcome.program = NULL;
    CS_TRY(status);
    cs_peer_set_program(consumer->owner, cs_message_text(message, "program"));
    cs_reader_page *page = self->ring.page;
    cs_fences *fences = NULL;
    cs_consumer_begin_import(consumer);
    status = cs_fences_open(consumer->context, page->slots, sizeof page->slots, &fences);
    cs_consumer_end_import(consumer);
    self->fences = fences;
    return status;
}

cushare_status cs_consumer_create(cushare_context *context, cs_monitor *monitor,
                                  const cs_attach_options *options, cs_link *link, const char *name,
                                  cs_handle *page, cs_consumer **consumer) {
    void *address = NULL;
    CS_TRY(cs_os_memory_create(sizeof(cs_reader_page), 0, page));
    CS_TRY(cs_os_memory_map(*page, sizeof(cs_reader_page), CS_MEMORY_POPULATE, &address));
    cs_peer *owner = NULL;
    consumer_state *made = calloc(1, sizeof *made);
    if (!made || cs_peer_create(context, link, name, &owner) != CUSHARE_OK) {
        free(made);
        cs_os_memory_unmap(address, sizeof(cs_reader_page));
        return cs_fail_memory();
    }
    cs_context_ref(context);
    made->fixed = (cs_consumer){.context = context,
                                .monitor = cs_monitor_ref(monitor),
                                .options = *options,
                                .owner = owner,
                                .ring = &made->ring};
    made->references = 1;
    made->ring.page = address;
    made->doorbell.handle = CS_NO_HANDLE;
    cs_list_init(&made->mappings);
    cs_job_init(&made->release_job, finish_unfenced_releases);
    cs_job_init(&made->finish_job, finish);
    cs_job_init(&made->destroy_job, destroy);
    cs_monitor_arm_in(monitor, &made->armed, &made->ring.page->signals);
    *consumer = &made->fixed;
    return CUSHARE_OK;
}
