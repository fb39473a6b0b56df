/* A downloader owns the copies from a ring's slots to their mirrors, under the monitor's lock. A
 * slot is not reused until its last chunk has arrived, so it has at most one download. One that is
 * left to the copier holds references on its memory. */
#include "staging/staging.h"
#include "base/trace.h"

#include <stdlib.h>

/* The cost of one more chunk and its fence, as the bytes that the bus carries in that time. */
#define CHUNK_COST_BYTES (256 * CS_KIB)
/* Behind another frame the bus is busy both ways already, so chunks can be this much larger. */
#define BACKLOG_FACTOR 4
/* So that queueing a huge frame does not fill the driver's queue, and block. */
#define MOST_CHUNKS 256

typedef struct slot_download {
    uint64_t sequence;
    char *to;
    const char *from;
    uint64_t bytes;
    uint32_t chunk_bytes;
    cs_fence_word fence;
    cs_region *data; /* these two are set while it is left to the copier */
    cs_region *mirror;
} slot_download;

struct cs_downloader {
    cs_download_site site;
    cs_job copier_job;
    uint32_t copier_runs; /* queued or running */
    uint64_t due_since;
    bool is_stopped;
    slot_download slots[CUSHARE_MAX_SLOTS];
};

/* A frame takes about size + chunk + (size / chunk) * cost, which is least where the chunk is
 * the square root of size * cost. */
uint32_t cs_choose_chunk_bytes(uint64_t bytes, bool has_backlog) {
    uint64_t chunk = CHUNK_COST_BYTES;
    while (2 * chunk * chunk <= bytes * CHUNK_COST_BYTES) {
        chunk *= 2;
    }
    chunk *= has_backlog ? BACKLOG_FACTOR : 1;
    while (chunk < CS_GIB && chunk * MOST_CHUNKS < bytes) {
        chunk *= 2;
    }
    return (uint32_t)chunk;
}

/* Into pageable memory it blocks until done. */
static cushare_status queue_copies(const cs_download_site *site, const slot_download *download,
                                   void *stream) {
    uint32_t count = (uint32_t)cs_chunk_count(download->bytes, download->chunk_bytes);
    cushare_status status = CUSHARE_OK;
    CS_TRACE_BEGIN("download", "", download->sequence);
    for (uint32_t chunk = 0; chunk < count && status == CUSHARE_OK; chunk++) {
        uint64_t at = (uint64_t)chunk * download->chunk_bytes;
        uint64_t bytes = cs_min(download->chunk_bytes, download->bytes - at);
        if (bytes > 0) {
            status = CS_CU(cuMemcpyDtoHAsync, download->to + at,
                           cs_device_address(download->from + at), bytes, stream);
        }
        if (status == CUSHARE_OK) {
            status = cs_fences_submit(site->fences, stream, download->fence.word,
                                      download->fence.base + chunk + 1);
        }
    }
    CS_TRACE_END();
    return status;
}

static void fail_unless_ok(cs_downloader *self, cushare_status status) {
    if (status != CUSHARE_OK) {
        self->site.fail(self->site.owner, status);
    }
}

static void post_to_copier(cs_downloader *self, uint64_t due) {
    self->copier_runs += cs_worker_post_at(self->site.context->copier, &self->copier_job, due);
}

/* The oldest due download whose slot is filled, or CUSHARE_MAX_SLOTS. */
static uint32_t next_download(const cs_downloader *self, bool *some_must_wait) {
    uint32_t next = CUSHARE_MAX_SLOTS;
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (!self->slots[slot].data) {
            continue;
        }
        if (!cs_ring_has_filled(self->site.ring, slot)) {
            *some_must_wait = true;
        } else if (next == CUSHARE_MAX_SLOTS ||
                   self->slots[slot].sequence < self->slots[next].sequence) {
            next = slot;
        }
    }
    return next;
}

/* Lets go of the lock meanwhile. */
static void download_now(cs_downloader *self, uint32_t slot) {
    slot_download download = self->slots[slot];
    self->slots[slot].data = NULL;
    self->slots[slot].mirror = NULL;
    cs_monitor_unlock(self->site.monitor);
    void *stream = cs_fences_side_stream(self->site.fences);
    cushare_status status = queue_copies(&self->site, &download, stream);
    cs_stream_finish(stream);
    cs_region_unref(&download.data);
    cs_region_unref(&download.mirror);
    cs_monitor_lock(self->site.monitor);
    fail_unless_ok(self, status);
}

static void run_on_copier(cs_job *job) {
    cs_downloader *self = CS_CONTAINER(job, cs_downloader, copier_job);
    cs_monitor *monitor = cs_monitor_ref(self->site.monitor);
    cs_monitor_lock(monitor);
    bool some_must_wait = false;
    uint32_t slot = next_download(self, &some_must_wait);
    if (slot < CUSHARE_MAX_SLOTS) {
        download_now(self, slot);
        post_to_copier(self, 0);
    } else if (some_must_wait) {
        fail_unless_ok(self, cs_device_check_health(&self->site.context->device));
        post_to_copier(self, cs_poll_again_at(self->due_since));
    }
    self->copier_runs--;
    cs_monitor_unlock(monitor);
    cs_monitor_unref(monitor);
}

cushare_status cs_downloader_create(const cs_download_site *site, cs_downloader **downloader) {
    CS_TRY(cs_fences_make_side_stream(site->fences));
    *downloader = calloc(1, sizeof **downloader);
    if (!*downloader) {
        return cs_fail_memory();
    }
    (*downloader)->site = *site;
    cs_job_init(&(*downloader)->copier_job, run_on_copier);
    return CUSHARE_OK;
}

void cs_downloader_announce(cs_downloader *self, const cs_download *download) {
    cs_ring *ring = self->site.ring;
    slot_download *state = &self->slots[download->slot];
    CS_ASSERT(!state->data);
    state->sequence = download->sequence;
    state->to = cs_region_host(download->segment->mirror) +
                cs_shape_offset(&download->segment->shape, download->slot);
    state->from = download->source ? download->source
                                   : cs_ring_segment_slot(download->segment, download->slot);
    state->bytes = download->bytes;
    state->chunk_bytes = download->use == CS_MIRROR_UPLOADED
                             ? cs_choose_chunk_bytes(download->bytes, cs_ring_is_mirroring(ring))
                             : (uint32_t)CS_GIB;
    state->fence = cs_ring_announce_mirror(ring, download->slot, download->sequence,
                                           download->bytes, state->chunk_bytes);
}

void cs_downloader_start(cs_downloader *self, const cs_download *download, bool is_fenced,
                         void *stream) {
    slot_download *state = &self->slots[download->slot];
    CS_ASSERT(state->sequence == download->sequence);
    if (self->is_stopped) {
        return;
    }
    /* A copy into pageable memory would block the caller until its kernels were done. */
    bool can_queue = cs_region_is_pinned(download->segment->mirror) &&
                     (!is_fenced || (stream != CUSHARE_STREAM_UNKNOWN &&
                                     cs_fences_follow(self->site.fences, stream) == CUSHARE_OK));
    if (can_queue) {
        void *on = download->source ? stream : cs_fences_side_stream(self->site.fences);
        fail_unless_ok(self, queue_copies(&self->site, state, on));
        return;
    }
    state->data = cs_region_ref(download->segment->data);
    state->mirror = cs_region_ref(download->segment->mirror);
    self->due_since = cushare_now_ns();
    post_to_copier(self, 0);
}

bool cs_downloader_has_announced(const cs_downloader *self, uint32_t slot, uint64_t sequence) {
    return self->slots[slot].sequence == sequence;
}

void cs_downloader_stop(cs_downloader *self) {
    for (uint32_t slot = 0; self && slot < CUSHARE_MAX_SLOTS; slot++) {
        self->is_stopped = true;
        cs_region_unref(&self->slots[slot].data);
        cs_region_unref(&self->slots[slot].mirror);
    }
}

bool cs_downloader_is_quiet(const cs_downloader *self) {
    return !self || self->copier_runs == 0;
}

void cs_downloader_destroy(cs_downloader *self) {
    CS_ASSERT(cs_downloader_is_quiet(self));
    free(self);
}
