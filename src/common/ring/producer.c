/* A producer owns its page, ring, fences, members, segments and downloader, under its monitor's
 * lock. Its handle, each session and each queued job hold a reference.
 *
 * It goes from OPEN to ENDED to CLOSED. Then the reaper waits for the GPU, hangs up on the members
 * and lets the segments go. The links stay open until then, since readers take their end to mean
 * that no more fences will complete. */
#include "ring/producer.h"
#include "base/text.h"
#include "cuda/copies.h"
#include "runtime/turns.h"
#include "ring/stalls.h"
#include "ring/state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MIGRATION_TIMEOUT (3600 * CS_SECOND)
#define WATCH_EVERY (100 * CS_MILLISECOND)

typedef enum producer_phase { OPEN, ENDED, CLOSED } producer_phase;

typedef struct producer_state {
    cs_producer fixed;
    uint32_t references;
    producer_phase phase;
    cs_failure failure;
    cs_failure refusal;
    cs_ring ring;
    cs_armed_page armed;
    cs_producer_observer *observer;
    cs_fences *fences;
    cs_downloader *downloader; /* made with the first mirror */
    uint64_t published_bytes;
    cs_ring_needs recent; /* of the frames since the trim job was posted */
    bool is_trim_posted;
    bool is_discarded[CUSHARE_MAX_SLOTS]; /* with no fence, so it waits for the whole device */
    bool is_lingering;
    uint64_t pinged_at;
    uint64_t closed_at;
    uint64_t migrating_since;
    cs_stall_site stalls;
    cs_awaited awaited;
    bool has_culprit;
    uint64_t watching_since; /* 0 unless the watch job is posted */
    uint64_t watched_head;
    uint64_t watch_due;
    bool is_eviction_due;
    cs_job watch_job;
    cs_job discard_job;
    cs_job migrate_job;
    cs_job trim_job;
    cs_job finish_job;
    cs_job destroy_job;
} producer_state;

static producer_state *state_of(const cs_producer *producer) {
    return CS_CONTAINER(producer, producer_state, fixed);
}

void cs_producer_ref(cs_producer *producer) {
    cs_add32(&state_of(producer)->references, 1);
}

void cs_producer_unref(cs_producer *producer) {
    producer_state *self = state_of(producer);
    if (cs_add32(&self->references, -1) == 0) {
        cs_worker_post(producer->context->reaper, &self->destroy_job);
    }
}

static void post_job(cs_producer *producer, cs_worker *worker, cs_job *job, uint64_t due) {
    cs_producer_ref(producer);
    if (!cs_worker_post_at(worker, job, due)) {
        cs_producer_unref(producer);
    }
}

void cs_producer_notify(cs_producer *producer) {
    cs_bell_prepare();
    cs_members_ring_doorbells(producer->members);
    cs_monitor_wake(producer->monitor);
}

void cs_producer_fail(cs_producer *producer, cushare_status status) {
    producer_state *self = state_of(producer);
    if (status != CUSHARE_OK) {
        cs_failure_keep(&self->failure, status);
        cs_downloader_stop(self->downloader);
        cs_store32(&self->ring.page->signals.fault, 1);
        cs_producer_notify(producer);
    }
}

cushare_status cs_producer_check(const cs_producer *producer) {
    return cs_failure_raise(&state_of(producer)->failure);
}

cushare_status cs_producer_check_for_fault(cs_producer *producer, cushare_status status) {
    if (status == CUSHARE_CUDA && cs_context_check_health(producer->context) != CUSHARE_OK) {
        cs_monitor_lock(producer->monitor);
        cs_producer_fail(producer, status);
        cs_monitor_unlock(producer->monitor);
    }
    return status;
}

void cs_producer_ping(cs_producer *producer, cs_progress progress) {
    if (!cs_ping_is_due(&state_of(producer)->pinged_at)) {
        return;
    }
    if (progress == CS_BUSY) {
        cs_producer_fail(producer, cs_context_check_health(producer->context));
    }
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_in_ring(member)) {
            cs_peer_ping(member->reader);
        }
    }
}

void cs_producer_observe(cs_producer *producer, cs_producer_observer *observer) {
    state_of(producer)->observer = observer;
}

void cs_producer_note_refusal(cs_producer *producer, cushare_status status) {
    cs_failure_keep(&state_of(producer)->refusal, status);
}

cushare_status cs_producer_take_refusal(cs_producer *producer) {
    cushare_status status = cs_failure_raise(&state_of(producer)->refusal);
    state_of(producer)->refusal.status = CUSHARE_OK;
    return status;
}

static void tell_of_loss(const producer_state *self, const cs_member *member) {
    if (self->observer && cs_member_is_in_ring(member)) {
        self->observer->losing(self->observer, member);
    }
}

static void trim_later(producer_state *self) {
    uint64_t after = self->fixed.plan.trim_after;
    if (after && !self->is_trim_posted && self->phase != CLOSED) {
        self->is_trim_posted = true;
        post_job(&self->fixed, self->fixed.context->setup, &self->trim_job,
                 cushare_now_ns() + after);
    }
}

void cs_producer_remove(cs_producer *producer, cs_member *member, bool may_still_read) {
    producer_state *self = state_of(producer);
    trim_later(self);
    tell_of_loss(self, member);
    cs_stall_forget(&state_of(producer)->stalls, member);
    if (may_still_read) {
        cs_member_note_cut_off(member);
    }
    cs_ring_segments_forget(producer->segments, member, may_still_read);
    cs_member_remove(member);
    cs_monitor_wake(producer->monitor);
}

void cs_producer_evict(cs_producer *producer, cs_member *member, const char *why) {
    tell_of_loss(state_of(producer), member);
    cs_stall_forget(&state_of(producer)->stalls, member);
    cs_member_evict(member, &cs_ring_segments_current(producer->segments)->shape);
    cs_ring_segments_note_evicted(producer->segments, member);
    cs_monitor_wake(producer->monitor);
    cs_log(producer->context, CUSHARE_LOG_WARNING, producer->plan.name, "evicted %s: %s",
           cs_member_title(member).text, why);
    cs_link_send_error(cs_peer_link(member->reader),
                       cs_fail(CUSHARE_EVICTED,
                               "the writer evicted this reader, as %s; close it, and open it again",
                               why));
}

const cs_member *cs_producer_find_culprit(cs_producer *producer) {
    producer_state *self = state_of(producer);
    bool has_room = self->awaited == CS_AWAITS_SLOT && cs_producer_take(producer, NULL) == CS_READY;
    const cs_member *culprit =
        cs_stalls_update(&self->stalls, self->awaited != CS_AWAITS_NOTHING && !has_room);
    self->has_culprit = culprit != NULL;
    return culprit;
}

/* A long wait is looked at less often, though always in time for an eviction. */
static void watch_later(producer_state *self) {
    uint64_t now = cushare_now_ns();
    uint64_t pause = cs_min(cs_max((now - self->watching_since) / 8, WATCH_EVERY), CS_SECOND);
    if (self->fixed.plan.evict_after) {
        pause = cs_min(pause, cs_max(self->fixed.plan.evict_after / 10, CS_MILLISECOND));
    }
    self->watch_due = now + pause;
    post_job(&self->fixed, self->fixed.context->loop, &self->watch_job, self->watch_due);
}

static void watch(cs_job *job) {
    producer_state *self = CS_CONTAINER(job, producer_state, watch_job);
    cs_producer *producer = &self->fixed;
    cs_monitor_lock(producer->monitor);
    bool has_moved = self->watched_head != self->ring.head;
    self->watched_head = self->ring.head;
    if (self->phase == CLOSED || self->awaited == CS_AWAITS_NOTHING) {
        self->watching_since = 0;
    } else {
        uint64_t now = cushare_now_ns();
        self->watching_since = has_moved ? now : self->watching_since;
        /* A pause of this process, as by Ctrl-Z, may have stopped its readers too. */
        cs_stalls_excuse(&self->stalls, now - cs_min(now, self->watch_due));
        cs_producer_find_culprit(producer);
        self->is_eviction_due = !has_moved && cs_stalls_handle(&self->stalls);
        if (self->is_eviction_due) {
            cs_monitor_wake(producer->monitor);
        }
        watch_later(self);
    }
    cs_monitor_unlock(producer->monitor);
    cs_producer_unref(producer);
}

static void evict_overdue(cs_producer *producer) {
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_stall(member)->is_overdue) {
            cs_phrase why;
            cs_format(why.text, sizeof why.text, "it held the writer up for %" PRIu64 " ms",
                      cs_ms_since(cs_member_stall(member)->since));
            cs_producer_evict(producer, member, why.text);
        }
    }
}

bool cs_producer_is_eviction_due(const cs_producer *producer, cs_awaited awaited) {
    return state_of(producer)->is_eviction_due && state_of(producer)->awaited == awaited;
}

bool cs_producer_note_awaited(cs_producer *producer, cs_awaited awaited) {
    producer_state *self = state_of(producer);
    self->awaited = awaited;
    if (self->is_eviction_due) {
        self->is_eviction_due = false;
        cs_producer_find_culprit(producer);
        evict_overdue(producer);
        return awaited != CS_AWAITS_NOTHING;
    }
    if (awaited == CS_AWAITS_NOTHING && self->has_culprit) {
        cs_producer_find_culprit(producer);
    } else if (awaited != CS_AWAITS_NOTHING && !self->watching_since && self->phase != CLOSED) {
        self->watching_since = cushare_now_ns();
        watch_later(self);
    }
    return false;
}

/* Frees the old segments of a writer that publishes no more after growing. The job looks less and
 * less often, and gives up after MIGRATION_TIMEOUT. */
static void migrate_later(producer_state *self) {
    uint64_t now = cushare_now_ns();
    uint64_t waited = now - self->migrating_since;
    if (self->phase != CLOSED && waited < MIGRATION_TIMEOUT) {
        post_job(&self->fixed, self->fixed.context->setup, &self->migrate_job,
                 now + 10 * CS_MILLISECOND + waited / 2);
    }
}

static void migrate(cs_job *job) {
    producer_state *self = CS_CONTAINER(job, producer_state, migrate_job);
    cs_monitor_lock(self->fixed.monitor);
    if (self->phase != CLOSED && cs_ring_segments_migrate(self->fixed.segments)) {
        migrate_later(self);
    }
    cs_monitor_unlock(self->fixed.monitor);
    cs_producer_unref(&self->fixed);
}

static cushare_status trim_to(producer_state *self, cs_ring_needs needs) {
    CS_TRY(cs_ring_segments_trim(self->fixed.segments, &needs));
    cs_monitor_lock(self->fixed.monitor);
    if (self->phase != CLOSED && cs_ring_segments_migrate(self->fixed.segments)) {
        self->migrating_since = cushare_now_ns();
        migrate_later(self);
    }
    cs_monitor_unlock(self->fixed.monitor);
    return CUSHARE_OK;
}

cushare_status cs_producer_trim(cs_producer *producer) {
    return trim_to(state_of(producer), (cs_ring_needs){0});
}

/* It posts itself again, until `trim_after` has passed without a frame. */
static void trim(cs_job *job) {
    producer_state *self = CS_CONTAINER(job, producer_state, trim_job);
    cs_monitor_lock(self->fixed.monitor);
    cs_ring_needs recent = self->recent;
    self->recent = (cs_ring_needs){0};
    self->is_trim_posted = false;
    if (recent.stride > 0) {
        trim_later(self);
    }
    cs_monitor_unlock(self->fixed.monitor);
    if (trim_to(self, recent) != CUSHARE_OK) {
        cs_log(self->fixed.context, CUSHARE_LOG_WARNING, self->fixed.plan.name,
               "cannot trim a ring: %s", cushare_last_error());
    }
    cs_producer_unref(&self->fixed);
}

void cs_producer_note_needs(cs_producer *producer, uint64_t bytes, uint64_t description_bytes) {
    producer_state *self = state_of(producer);
    self->recent.stride = cs_max(self->recent.stride, cs_max(bytes, 1));
    self->recent.description_stride = cs_max(self->recent.description_stride, description_bytes);
    trim_later(self);
}

uint64_t cs_producer_count_published_bytes(const cs_producer *producer) {
    return state_of(producer)->published_bytes;
}

cs_progress cs_producer_take(cs_producer *producer, uint32_t *slot) {
    if (cs_ring_segments_await_lossless(producer->segments)) {
        return CS_IDLE;
    }
    if (!slot) {
        uint32_t found = 0;
        return cs_ring_find(producer->ring, &found);
    }
    cs_ring_segments_migrate(producer->segments);
    cs_progress progress = cs_ring_take(producer->ring, slot);
    if (progress == CS_READY) {
        producer->ring->slots[*slot].lent = true;
        cs_ring_segments_move_slot(producer->segments, *slot);
    }
    return progress;
}

static cushare_status fence_slot(producer_state *self, uint32_t slot, void *stream) {
    cs_ring_slot *state = &self->ring.slots[slot];
    CS_TRY(cs_fences_submit(self->fences, stream, &self->ring.page->fences[slot].filled,
                            state->stamp + 1));
    state->stamp++;
    state->passed = false;
    return CUSHARE_OK;
}

static cs_download plan_download(const producer_state *self, const cs_entry *entry) {
    const cs_ring_segment *segment = cs_ring_segments_of_slot(self->fixed.segments, entry->slot);
    return (cs_download){cs_ring_segments_mirror_use(self->fixed.segments, segment), segment,
                         entry->slot, self->ring.head + 1, entry->bytes};
}

/* Tells the readers of a frame. */
static void announce(producer_state *self, cs_entry *entry, const cs_download *download) {
    cs_producer *producer = &self->fixed;
    entry->stamp = self->ring.slots[entry->slot].stamp;
    entry->segment = download->segment->shape.id;
    uint64_t now = cushare_now_ns();
    entry->time_ns = entry->time_ns ? entry->time_ns : now;
    self->published_bytes += entry->bytes;
    /* A reader that has left by now is not owed this frame. */
    if (!self->ring.is_queue) {
        cs_members_count_reading(producer->members);
    }
    if (download->use != CS_MIRROR_UNREAD) {
        cs_downloader_announce(self->downloader, download);
    }
    cs_ring_publish(&self->ring, entry);
    if (self->observer && self->observer->published) {
        self->observer->published(self->observer, entry);
        cs_monitor_wake(producer->monitor);
    } else {
        cs_producer_notify(producer);
    }
    if (cs_ring_segments_have_old(producer->segments)) {
        self->migrating_since = now;
        migrate_later(self);
    }
}

cushare_status cs_producer_publish(cs_producer *producer, cs_entry *entry, void *stream) {
    producer_state *self = state_of(producer);
    CS_TRY(cs_failure_raise(&self->failure));
    CS_ASSERT(self->ring.slots[entry->slot].lent);
    cs_download download = plan_download(self, entry);
    bool is_mirrored = download.use != CS_MIRROR_UNREAD;
    /* Beside a download, asking whether the stream is idle is always worth it. */
    bool is_fenced = !cs_fences_can_skip(self->fences, stream, is_mirrored);
    if (is_fenced) {
        CS_TRY(fence_slot(self, entry->slot, stream));
        entry->flags |= CS_ENTRY_FENCED;
    }
    announce(self, entry, &download);
    /* Readers already know of the frame, so they upload while later chunks are being queued. */
    if (is_mirrored) {
        cs_downloader_start(self->downloader, &download, is_fenced, stream);
    }
    return CUSHARE_OK;
}

bool cs_producer_mirrors_first(cs_producer *producer, const cs_entry *entry, const void *source,
                               void *stream) {
    cs_download download = plan_download(state_of(producer), entry);
    /* The download holds up the caller's stream, so it must be shorter than a wait for a turn. */
    return entry->bytes > 0 && download.use != CS_MIRROR_UNREAD &&
           cs_region_is_pinned(download.segment->mirror) &&
           entry->bytes / CS_SLOW_BUS_BYTES_PER_NS < cs_turns_wait_ns(producer->context) &&
           cs_is_device_range(source, entry->bytes) &&
           cs_cu.cuStreamQuery(stream) == CS_CUDA_SUCCESS;
}

static cushare_status fill_behind_download(producer_state *self, const cs_download *download,
                                           void *stream) {
    uint32_t slot = download->slot;
    cushare_piece piece = {cs_ring_segment_slot(download->segment, slot), download->source,
                           download->bytes};
    CS_TRY(cs_turns_copy_behind_download(self->fixed.context, &piece, stream));
    return cs_fences_submit(self->fences, stream, &self->ring.page->fences[slot].filled,
                            self->ring.slots[slot].stamp);
}

cushare_status cs_producer_publish_from(cs_producer *producer, cs_entry *entry, const void *source,
                                        void *stream) {
    producer_state *self = state_of(producer);
    CS_TRY(cs_failure_raise(&self->failure));
    cs_ring_slot *state = &self->ring.slots[entry->slot];
    cs_download download = plan_download(self, entry);
    download.source = source;
    state->stamp++;
    state->passed = false;
    entry->flags |= CS_ENTRY_FENCED;
    announce(self, entry, &download);
    cs_downloader_start(self->downloader, &download, false, stream);
    cs_producer_fail(producer, fill_behind_download(self, &download, stream));
    return CUSHARE_OK;
}

static void take_back(producer_state *self, uint32_t slot) {
    self->ring.slots[slot].lent = false;
    cs_monitor_wake(self->fixed.monitor);
}

/* A slot that is discarded during the wait needs a wait of its own, and posts this again. */
static void finish_discards(cs_job *job) {
    producer_state *self = CS_CONTAINER(job, producer_state, discard_job);
    bool is_covered[CUSHARE_MAX_SLOTS];
    cs_monitor_lock(self->fixed.monitor);
    memcpy(is_covered, self->is_discarded, sizeof is_covered);
    cs_monitor_unlock(self->fixed.monitor);
    cs_await_all_streams(&self->fixed.context->device);
    cs_monitor_lock(self->fixed.monitor);
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (is_covered[slot]) {
            self->is_discarded[slot] = false;
            take_back(self, slot);
        }
    }
    cs_monitor_unlock(self->fixed.monitor);
    cs_producer_unref(&self->fixed);
}

cushare_status cs_producer_discard(cs_producer *producer, uint32_t slot,
                                   const cs_release *release) {
    producer_state *self = state_of(producer);
    cushare_status status = release->status;
    if (release->stream != CUSHARE_STREAM_UNKNOWN) {
        if (!cs_fences_can_skip(self->fences, release->stream, false)) {
            status = fence_slot(self, slot, release->stream);
        }
        if (status == CUSHARE_OK) {
            take_back(self, slot);
            return CUSHARE_OK;
        }
    }
    if (status != CUSHARE_OK) {
        cs_producer_fail(producer, cs_context_check_health(producer->context));
    }
    self->is_discarded[slot] = true;
    post_job(producer, producer->context->reaper, &self->discard_job, 0);
    return status;
}

cs_progress cs_producer_settled(const cs_producer *producer) {
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (cs_ring_segments_of_slot(producer->segments, slot) &&
            cs_ring_settled(producer->ring, slot) != CS_READY) {
            return CS_BUSY;
        }
    }
    return CS_READY;
}

static void fail_for_downloader(void *producer, cushare_status status) {
    cs_producer_fail(producer, status);
}

cushare_status cs_producer_make_mirror(cs_producer *producer, uint32_t segment) {
    producer_state *self = state_of(producer);
    if (!self->downloader) {
        cs_download_site site = {producer->context, producer->monitor,   producer->ring,
                                 self->fences,      fail_for_downloader, producer};
        CS_TRY(cs_downloader_create(&site, &self->downloader));
    }
    cs_monitor_unlock(producer->monitor);
    cushare_status status = cs_ring_segments_make_mirror(producer->segments, segment);
    cs_monitor_lock(producer->monitor);
    return status;
}

static void backfill_slot(cs_producer *producer, uint32_t slot) {
    producer_state *self = state_of(producer);
    const cs_ring_segment *segment = cs_ring_segments_of_slot(producer->segments, slot);
    if (!segment || !self->ring.slots[slot].readable) {
        return;
    }
    cs_download download = {cs_ring_segments_mirror_use(producer->segments, segment), segment, slot,
                            self->ring.slots[slot].sequence, self->ring.slots[slot].bytes};
    if (download.use != CS_MIRROR_UNREAD &&
        !cs_downloader_has_announced(self->downloader, slot, download.sequence)) {
        cs_downloader_announce(self->downloader, &download);
        cs_downloader_start(self->downloader, &download, true, CUSHARE_STREAM_UNKNOWN);
        cs_producer_notify(producer);
    }
}

void cs_producer_backfill(cs_producer *producer) {
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (producer->plan.mirrors_backlog || slot == producer->ring->newest_slot) {
            backfill_slot(producer, slot);
        }
    }
}

static void destroy(cs_job *job) {
    producer_state *self = CS_CONTAINER(job, producer_state, destroy_job);
    cs_producer *producer = &self->fixed;
    cushare_context *context = producer->context;
    bool is_quiet = true;
    if (self->downloader) {
        cs_monitor_lock(producer->monitor);
        is_quiet = cs_downloader_is_quiet(self->downloader);
        cs_monitor_unlock(producer->monitor);
    }
    if (!is_quiet || !cs_fences_are_quiet(self->fences)) {
        cs_worker_post_at(context->reaper, job, cs_poll_again_at(self->closed_at));
        return;
    }
    cs_downloader_destroy(self->downloader);
    cs_ring_segments_destroy(producer->segments);
    cs_members_destroy(producer->members);
    cs_fences_close(self->fences);
    if (self->ring.page) {
        cs_os_memory_unmap(self->ring.page, sizeof *self->ring.page);
    }
    cs_os_handle_close(&producer->page);
    cs_monitor_unref(producer->monitor);
    cs_context_count_lingering(context, -(int)self->is_lingering);
    free(self);
    cs_context_unref(context);
}

/* A member that maps `ipc` memory keeps its link, and that keeps the memory. */
static void hang_up_on_members(producer_state *self) {
    cs_producer *producer = &self->fixed;
    CS_EACH_MEMBER(member, producer->members) {
        if (!cs_ring_segments_are_pinned_by(producer->segments, member)) {
            cs_link_close(cs_peer_link(member->reader), CUSHARE_CLOSED);
        } else if (!self->is_lingering) {
            self->is_lingering = true;
            cs_context_count_lingering(producer->context, 1);
        }
    }
}

static void finish(cs_job *job) {
    producer_state *self = CS_CONTAINER(job, producer_state, finish_job);
    cs_producer *producer = &self->fixed;
    cushare_context *context = producer->context;
    cs_monitor_lock(producer->monitor);
    bool is_settled = cs_producer_settled(producer) == CS_READY;
    if (!is_settled) {
        cs_producer_fail(producer, cs_device_check_health(&context->device));
    }
    bool has_failed = self->failure.status != CUSHARE_OK;
    cs_monitor_unlock(producer->monitor);
    if (!is_settled && !has_failed) {
        cs_worker_post_at(context->reaper, job, cs_poll_again_at(self->closed_at));
        return;
    }
    if (has_failed) {
        cs_await_all_streams(&context->device);
    }
    cs_monitor_lock(producer->monitor);
    hang_up_on_members(self);
    cs_ring_segments_finish(producer->segments);
    cs_monitor_unlock(producer->monitor);
    cs_producer_unref(producer);
}

void cs_producer_end(cs_producer *producer, bool is_aborted) {
    producer_state *self = state_of(producer);
    if (self->phase == OPEN) {
        self->phase = ENDED;
        cs_producer_end_at_exit(producer, is_aborted);
        cs_producer_notify(producer);
    }
}

void cs_producer_end_at_exit(cs_producer *producer, bool is_aborted) {
    cs_store32(&producer->ring->page->signals.ended,
               is_aborted ? CS_ENDED_ABORTED : CS_ENDED_CLOSED);
}

void cs_producer_close(cs_producer *producer) {
    producer_state *self = state_of(producer);
    cs_monitor_lock(producer->monitor);
    CS_ASSERT(self->phase != CLOSED);
    cs_producer_end(producer, false);
    self->phase = CLOSED;
    self->closed_at = cushare_now_ns();
    cs_ring_segments_close(producer->segments);
    cs_job *timers[] = {&self->migrate_job, &self->trim_job};
    for (size_t i = 0; i < CS_COUNT(timers); i++) {
        if (cs_worker_cancel(producer->context->setup, timers[i])) {
            cs_producer_unref(producer);
        }
    }
    if (cs_worker_cancel(producer->context->loop, &self->watch_job)) {
        cs_producer_unref(producer);
    }
    cs_monitor_unlock(producer->monitor);
    cs_worker_post(producer->context->reaper, &self->finish_job);
}

cushare_status cs_producer_check_open(const cs_producer *producer) {
    if (state_of(producer)->phase == CLOSED) {
        return cs_fail(CUSHARE_NOT_FOUND, "the owner has closed");
    }
    return CUSHARE_OK;
}

static cushare_status set_up(producer_state *self) {
    cs_producer *producer = &self->fixed;
    void *address = NULL;
    CS_TRY(cs_ring_is_elastic(&producer->plan) ? cs_monitor_create_polled(&producer->monitor)
                                               : cs_monitor_create(&producer->monitor));
    CS_TRY(cs_random(&producer->epoch, sizeof producer->epoch));
    producer->epoch |= 1;
    CS_TRY(cs_os_memory_create(sizeof(cs_owner_page), 0, &producer->page));
    CS_TRY(cs_os_memory_map(producer->page, sizeof(cs_owner_page), CS_MEMORY_POPULATE, &address));
    cs_owner_page *page = address;
    self->ring.page = page;
    self->ring.is_queue = producer->plan.pattern == CS_PATTERN_QUEUE;
    cs_monitor_arm_in(producer->monitor, &self->armed, &page->signals);
    CS_TRY(cs_fences_open(producer->context, page->fences, sizeof page->fences, &self->fences));
    CS_TRY(cs_members_create(&self->ring, &producer->plan, &producer->members));
    CS_TRY(cs_ring_segments_create(producer->context, producer->monitor, &producer->plan,
                                   &self->ring, producer->members, &producer->segments));
    self->stalls = (cs_stall_site){producer->context, &producer->plan, &self->ring,
                                   producer->members, producer->segments};
    return cs_ring_segments_grow(producer->segments, producer->plan.stride);
}

cushare_status cs_producer_create(cushare_context *context, const cs_ring_plan *plan,
                                  cs_producer **producer) {
    producer_state *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cs_context_ref(context);
    made->fixed =
        (cs_producer){.context = context, .plan = *plan, .page = CS_NO_HANDLE, .ring = &made->ring};
    made->references = 1;
    cs_job_init(&made->watch_job, watch);
    cs_job_init(&made->discard_job, finish_discards);
    cs_job_init(&made->migrate_job, migrate);
    cs_job_init(&made->trim_job, trim);
    cs_job_init(&made->finish_job, finish);
    cs_job_init(&made->destroy_job, destroy);
    cushare_status status = set_up(made);
    if (status != CUSHARE_OK) {
        cs_producer_unref(&made->fixed);
        return status;
    }
    *producer = &made->fixed;
    return CUSHARE_OK;
}
