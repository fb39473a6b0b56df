/* A publisher's frame path: taking slots, publishing them, and filling the mirror. */
#include "session/publisher.h"

#define VACATING_TIMEOUT (3600 * CS_SECOND)

/* Slots of older generations would otherwise keep their memory until they happened to be reused. */
static void vacate_old_slots(cs_publisher *publisher) {
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS && publisher->old_generations; slot++) {
        const cs_generation *generation = publisher->slots[slot].generation;
        bool is_newest =
            slot == publisher->ring.newest_slot && publisher->ring.slots[slot].readable;
        if (generation && generation != publisher->current && !is_newest &&
            cs_ring_seize(&publisher->ring, slot) == CS_READY) {
            cs_publisher_move_slot(publisher, slot, NULL);
        }
    }
}

/* A queued job holds a reference. */
static void post_job(cs_publisher *publisher, cs_worker *worker, cs_job *job, uint64_t due) {
    cs_publisher_ref(publisher);
    if (!cs_worker_post_at(worker, job, due)) {
        cs_publisher_unref(publisher);
    }
}

/* For a writer that goes quiet after growing. It looks less and less often, and then no more. */
static void vacate_later(cs_publisher *publisher) {
    uint64_t now = cushare_now_ns();
    uint64_t waited = now - publisher->vacating_since;
    if (publisher->old_generations && !publisher->is_closed && waited < VACATING_TIMEOUT) {
        post_job(publisher, &publisher->context->setup, &publisher->vacate_job,
                 now + 10 * CS_MILLISECOND + waited / 2);
    }
}

void cs_publisher_run_vacating(cs_job *job) {
    cs_publisher *publisher = CS_CONTAINER(job, cs_publisher, vacate_job);
    cs_monitor_lock(publisher->monitor);
    if (!publisher->is_closed) {
        vacate_old_slots(publisher);
        vacate_later(publisher);
    }
    cs_monitor_unlock(publisher->monitor);
    cs_publisher_unref(publisher);
}

void cs_publisher_lend(cs_publisher *publisher, uint32_t slot) {
    publisher->ring.slots[slot].lent = true;
    if (publisher->slots[slot].generation != publisher->current) {
        cs_publisher_move_slot(publisher, slot, publisher->current);
    }
}

cs_progress cs_publisher_take(cs_publisher *publisher, uint32_t *slot) {
    if (publisher->pending_imports) {
        /* A reader that has closed answers no offer, and counting notices that it has. */
        cs_publisher_count_readers(publisher);
    }
    if (publisher->pending_imports) {
        return CS_IDLE;
    }
    uint32_t found = 0;
    if (!slot) {
        return cs_ring_find(&publisher->ring, &found);
    }
    vacate_old_slots(publisher);
    cs_progress progress = cs_ring_take(&publisher->ring, slot);
    if (progress == CS_READY) {
        cs_publisher_lend(publisher, *slot);
    }
    return progress;
}

char *cs_publisher_slot_data(const cs_publisher *publisher, uint32_t slot) {
    const cs_generation *generation = publisher->slots[slot].generation;
    return cs_region_data(generation->data) + slot * generation->stride;
}

char *cs_publisher_slot_notes(const cs_publisher *publisher, uint32_t slot) {
    return publisher->slots[slot].generation->notes->host + slot * publisher->plan.notes_stride;
}

static cushare_status fence_slot(cs_publisher *publisher, uint32_t slot, void *stream) {
    cs_ring_slot *state = &publisher->ring.slots[slot];
    CS_TRY(cs_fences_submit(&publisher->fences, stream, &publisher->ring.page->fences[slot].filled,
                            state->stamp + 1));
    state->stamp++;
    state->passed = false;
    return CUSHARE_OK;
}

static bool is_mirrored(const cs_publisher *publisher, const cs_generation *generation) {
    return generation->mirror && (generation->mirror_users || publisher->keeps_mirror);
}

static void announce_download(cs_publisher *publisher, uint32_t slot, uint64_t sequence) {
    cs_slot *state = &publisher->slots[slot];
    uint32_t newest = publisher->ring.newest_slot;
    bool has_backlog = cs_load32(&publisher->ring.page->fences[newest].mirrored) !=
                       publisher->ring.slots[newest].mirror_target;
    uint32_t chunk_bytes = cs_staging_chunk_bytes(state->bytes, has_backlog);
    state->mirrored_sequence = sequence;
    state->download =
        (cs_download){.to = state->generation->mirror->host + slot * state->generation->stride,
                      .from = cs_publisher_slot_data(publisher, slot),
                      .bytes = state->bytes,
                      .chunk_bytes = chunk_bytes,
                      .word = &publisher->ring.page->fences[slot].mirrored,
                      .base = cs_ring_announce_mirror(&publisher->ring, slot, sequence,
                                                      state->bytes, chunk_bytes)};
}

static void post_downloads(cs_publisher *publisher, uint64_t due) {
    post_job(publisher, &publisher->context->copier, &publisher->download_job, due);
}

static void leave_download_to_copier(cs_publisher *publisher, uint32_t slot) {
    publisher->slots[slot].is_download_due = true;
    publisher->download_due_since = cushare_now_ns();
    post_downloads(publisher, 0);
}

cushare_status cs_publisher_publish(cs_publisher *publisher, cs_entry *entry, void *stream) {
    CS_TRY(cs_failure_raise(&publisher->failure));
    uint32_t slot = entry->slot;
    cs_slot *state = &publisher->slots[slot];
    cs_fences *fences = &publisher->fences;
    bool needs_download = is_mirrored(publisher, state->generation);
    if (needs_download) {
        /* Beside a download, asking is always worth it. */
        fences->skip_idle_checks = 0;
    }
    entry->fenced = stream != CUSHARE_STREAM_UNKNOWN && !cs_fences_can_skip(fences, stream);
    if (entry->fenced) {
        CS_TRY(fence_slot(publisher, slot, stream));
    }
    entry->stamp = publisher->ring.slots[slot].stamp;
    entry->generation = state->generation->id;
    entry->time_ns = cushare_now_ns();
    state->bytes = entry->bytes;
    if (needs_download) {
        announce_download(publisher, slot, publisher->ring.head + 1);
    }
    cs_ring_publish(&publisher->ring, entry);
    cs_publisher_notify(publisher);
    if (publisher->old_generations) {
        publisher->vacating_since = entry->time_ns;
        vacate_later(publisher);
    }
    if (!needs_download) {
        return CUSHARE_OK;
    }
    /* Readers already know of the frame, so they upload while later chunks are being queued.
     * A copy into pageable memory would block the caller until its kernels were done. */
    if (state->generation->mirror->is_pinned &&
        (!entry->fenced || cs_fences_follow(fences, stream) == CUSHARE_OK)) {
        cs_publisher_fail(publisher, cs_staging_download(fences, &state->download));
    } else {
        leave_download_to_copier(publisher, slot);
    }
    return CUSHARE_OK;
}

cushare_status cs_publisher_discard(cs_publisher *publisher, uint32_t slot, void *stream) {
    if (stream != CUSHARE_STREAM_UNKNOWN && !cs_fences_can_skip(&publisher->fences, stream)) {
        CS_TRY(fence_slot(publisher, slot, stream));
    }
    publisher->ring.slots[slot].lent = false;
    cs_monitor_wake(publisher->monitor);
    return CUSHARE_OK;
}

cs_progress cs_publisher_settled(const cs_publisher *publisher) {
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (publisher->slots[slot].generation &&
            cs_ring_settled(&publisher->ring, slot) != CS_READY) {
            return CS_BUSY;
        }
    }
    return CS_READY;
}

void cs_publisher_backfill(cs_publisher *publisher) {
    uint32_t slot = publisher->ring.newest_slot;
    const cs_slot *state = &publisher->slots[slot];
    if (publisher->ring.slots[slot].readable && state->generation &&
        is_mirrored(publisher, state->generation) &&
        state->mirrored_sequence != publisher->ring.head) {
        announce_download(publisher, slot, publisher->ring.head);
        leave_download_to_copier(publisher, slot);
        cs_publisher_notify(publisher);
    }
}

/* The oldest due download whose slot is filled, or CUSHARE_MAX_SLOTS. */
static uint32_t next_download(const cs_publisher *publisher, bool *some_must_wait) {
    uint32_t next = CUSHARE_MAX_SLOTS;
    *some_must_wait = false;
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        const cs_slot *state = &publisher->slots[slot];
        if (!state->is_download_due || publisher->failure.status != CUSHARE_OK) {
            continue;
        }
        if (cs_load32(&publisher->ring.page->fences[slot].filled) !=
            publisher->ring.slots[slot].stamp) {
            *some_must_wait = true;
        } else if (next == CUSHARE_MAX_SLOTS ||
                   state->mirrored_sequence < publisher->slots[next].mirrored_sequence) {
            next = slot;
        }
    }
    return next;
}

/* Lets go of the lock meanwhile. The slot is not reused until its last chunk has landed. */
static void download_now(cs_publisher *publisher, uint32_t slot) {
    cs_slot *state = &publisher->slots[slot];
    cs_download download = state->download;
    cs_region *data = cs_region_ref(state->generation->data);
    cs_region *mirror = cs_region_ref(state->generation->mirror);
    state->is_download_due = false;
    cs_monitor_unlock(publisher->monitor);
    cushare_status status = cs_staging_download(&publisher->fences, &download);
    cs_stream_finish(publisher->fences.side_stream);
    cs_region_unref(&data);
    cs_region_unref(&mirror);
    cs_monitor_lock(publisher->monitor);
    cs_publisher_fail(publisher, status);
}

void cs_publisher_run_downloads(cs_job *job) {
    cs_publisher *publisher = CS_CONTAINER(job, cs_publisher, download_job);
    cs_monitor_lock(publisher->monitor);
    bool some_must_wait = false;
    uint32_t slot = next_download(publisher, &some_must_wait);
    if (slot < CUSHARE_MAX_SLOTS) {
        download_now(publisher, slot);
        post_downloads(publisher, 0);
    } else if (some_must_wait) {
        cs_publisher_fail(publisher, cs_device_check_health(&publisher->context->device));
        post_downloads(publisher, cs_poll_again_at(publisher->download_due_since));
    }
    cs_monitor_unlock(publisher->monitor);
    cs_publisher_unref(publisher);
}
