/* An uploader owns the copies from host memory to a reader's own slots, under the monitor's lock.
 * Each slot's `uploaded` word rises by one for each whole frame that is queued. */
#include "cuda/copies.h"
#include "base/trace.h"
#include "staging/staging.h"

#include <stdlib.h>

/* An upload is this side's own work, so it may outlast the timeout: by this, and 1 ns a byte. */
#define UPLOAD_GRACE CS_SECOND

typedef struct slot_upload {
    uint64_t sequence;     /* the frame that the rest is about */
    uint32_t redeliveries; /* a job that failed may have written to this side's copy */
    uint64_t queued_bytes;
    uint32_t target; /* what `uploaded` will reach */
    bool is_queued;
} slot_upload;

struct cs_uploader {
    cs_fences *fences;
    cs_ring_reader *ring;
    slot_upload slots[CUSHARE_MAX_SLOTS];
};

cushare_status cs_uploader_create(cs_fences *fences, cs_ring_reader *ring, cs_uploader **uploader) {
    CS_TRY(cs_fences_make_side_stream(fences));
    *uploader = calloc(1, sizeof **uploader);
    if (!*uploader) {
        return cs_fail_memory();
    }
    (*uploader)->fences = fences;
    (*uploader)->ring = ring;
    return CUSHARE_OK;
}

void cs_uploader_destroy(cs_uploader *self) {
    free(self);
}

static bool is_about(const slot_upload *upload, const cs_entry *entry) {
    return upload->sequence == entry->sequence && upload->redeliveries == entry->redeliveries;
}

cs_upload_state cs_uploader_state(const cs_uploader *self, const cs_entry *entry) {
    const slot_upload *upload = self ? &self->slots[entry->slot] : NULL;
    if (!upload || !is_about(upload, entry) || upload->queued_bytes == 0) {
        return CS_UPLOAD_NOT_BEGUN;
    }
    if (!upload->is_queued) {
        return CS_UPLOAD_PARTLY_QUEUED;
    }
    return cs_load32(cs_ring_upload_word(self->ring, entry->slot)) == upload->target
               ? CS_UPLOAD_DONE
               : CS_UPLOAD_QUEUED;
}

static cushare_status queue_copy(cs_uploader *self, const cs_mapping *mapping, uint32_t slot,
                                 uint64_t arrived, bool is_whole) {
    slot_upload *upload = &self->slots[slot];
    void *stream = cs_fences_side_stream(self->fences);
    uint64_t at = upload->queued_bytes;
    if (arrived > at) {
        const char *from =
            cs_region_host(mapping->shared) + cs_shape_offset(&mapping->offer.shape, slot);
        cushare_piece piece = {cs_mapping_slot(mapping, slot) + at, from + at, arrived - at};
        CS_TRACE_BEGIN("upload", "", upload->sequence);
        cushare_status status = cs_queue_upload(&piece, stream);
        CS_TRACE_END();
        CS_TRY(status);
        upload->queued_bytes = arrived;
        if (!is_whole && cs_driver_batches()) {
            cs_cu.cuStreamQuery(stream);
        }
    }
    if (is_whole) {
        CS_TRY(cs_fences_submit(self->fences, stream, cs_ring_upload_word(self->ring, slot),
                                upload->target + 1));
        upload->target++;
        upload->is_queued = true;
    }
    return CUSHARE_OK;
}

cushare_status cs_uploader_advance(cs_uploader *self, const cs_mapping *mapping,
                                   const cs_entry *entry, cs_waiter *waiter) {
    slot_upload *upload = &self->slots[entry->slot];
    if (!is_about(upload, entry)) {
        *upload = (slot_upload){.sequence = entry->sequence,
                                .redeliveries = entry->redeliveries,
                                .target = upload->target};
    }
    uint64_t arrived;
    cs_progress progress = cs_staging_arrival(mapping, self->ring, entry, &arrived);
    /* Once the frame is filled, copies follow each other closely. Spin for as long as the rest of
     * them may take, though not for a writer that has stopped half way. */
    if (waiter && progress != CS_IDLE && (arrived > upload->queued_bytes || !waiter->spin_until) &&
        (arrived > 0 || cs_ring_is_filled(self->ring, entry))) {
        waiter->spin_until = cs_next_chunk_deadline(arrived);
    }
    if (!upload->is_queued && progress != CS_IDLE) {
        CS_TRY(queue_copy(self, mapping, entry->slot, arrived, progress == CS_READY));
    }
    if (waiter && !waiter->grace_until && cs_uploader_state(self, entry) == CS_UPLOAD_QUEUED) {
        waiter->grace_until = cushare_now_ns() + UPLOAD_GRACE + entry->bytes;
    }
    return CUSHARE_OK;
}
