/* A subscriber's frame path, as far as frames and buffer versions have it in common. */
#include "session/subscriber.h"

/* An upload is this side's own work, so it may outlast the timeout: by this, and 1 ns a byte. */
#define UPLOAD_GRACE CS_SECOND
#define CHUNK_TIMEOUT CS_MILLISECOND
#define SLOW_LINK_BYTES_PER_NS 8

cs_view *cs_subscriber_view_of(cs_subscriber *subscriber, const cs_entry *entry) {
    cs_view *view = cs_subscriber_find_view(subscriber, entry->generation);
    if (!view || !view->is_usable) {
        return NULL;
    }
    const cs_offer *offer = &view->offer;
    if (entry->slot >= offer->slots || entry->bytes > offer->stride ||
        entry->notes_bytes > offer->notes_stride) {
        cs_subscriber_fail(subscriber, cs_fail(CUSHARE_PROTOCOL,
                                               "the owner published a frame that lies outside its "
                                               "ring; check it for stray writes to shared memory"));
        return NULL;
    }
    return view;
}

static cs_progress arrival(const cs_subscriber *subscriber, const cs_loan *loan, uint64_t *bytes) {
    if (loan->view->reads_mirror && !loan->view->offer.mirror_is_snapshot) {
        return cs_ring_mirrored(subscriber->ring.owner, &loan->entry, bytes);
    }
    bool is_filled = cs_ring_is_filled(subscriber->ring.owner, &loan->entry);
    *bytes = is_filled ? loan->entry.bytes : 0;
    return is_filled ? CS_READY : CS_BUSY;
}

cs_progress cs_subscriber_arrival(const cs_subscriber *subscriber, const cs_loan *loan) {
    uint64_t bytes;
    return arrival(subscriber, loan, &bytes);
}

static uint32_t *uploaded_word(const cs_subscriber *subscriber, uint32_t slot) {
    return &subscriber->ring.page->fences[slot].uploaded;
}

static bool is_uploaded(const cs_subscriber *subscriber, uint32_t slot) {
    const cs_upload *upload = &subscriber->uploads[slot];
    return upload->is_queued && cs_load32(uploaded_word(subscriber, slot)) == upload->target;
}

/* Once the frame is filled, copies follow each other closely. Spin for as long as the rest of
 * them may take, though not for a writer that has stopped half way. */
static void pace(const cs_subscriber *subscriber, const cs_loan *loan, cs_waiter *waiter,
                 uint64_t arrived) {
    if (arrived > 0 || cs_ring_is_filled(subscriber->ring.owner, &loan->entry)) {
        waiter->spin_until = cushare_now_ns() + CHUNK_TIMEOUT + arrived / SLOW_LINK_BYTES_PER_NS;
    }
}

cs_progress cs_subscriber_deliver(cs_subscriber *subscriber, const cs_loan *loan, cs_waiter *waiter,
                                  bool *has_arrived) {
    const cs_view *view = loan->view;
    uint32_t slot = loan->entry.slot;
    uint64_t arrived;
    cs_progress progress = arrival(subscriber, loan, &arrived);
    *has_arrived = progress == CS_READY;
    if (!view->copy || loan->entry.bytes == 0) {
        return progress;
    }
    cs_upload *upload = &subscriber->uploads[slot];
    if (upload->sequence != loan->entry.sequence) {
        *upload = (cs_upload){.sequence = loan->entry.sequence, .target = upload->target};
    }
    if (waiter && progress != CS_IDLE && (arrived > upload->queued_bytes || !waiter->spin_until)) {
        pace(subscriber, loan, waiter, arrived);
    }
    if (!upload->is_queued && progress != CS_IDLE) {
        cushare_status status =
            cs_staging_upload(&subscriber->fences, upload, cs_view_slot_data(view, slot),
                              view->shared->host + slot * view->offer.stride, arrived, *has_arrived,
                              uploaded_word(subscriber, slot));
        if (status != CUSHARE_OK) {
            cs_subscriber_check_health(subscriber);
            cs_subscriber_fail(subscriber, subscriber->failure.status ? CUSHARE_OK : status);
            return CS_BUSY;
        }
    }
    if (!upload->is_queued) {
        return progress;
    }
    *has_arrived = true;
    if (is_uploaded(subscriber, slot)) {
        return CS_READY;
    }
    if (waiter && !waiter->grace_until) {
        waiter->grace_until = cushare_now_ns() + UPLOAD_GRACE + loan->entry.bytes;
    }
    return CS_BUSY;
}

void cs_subscriber_lend(cs_subscriber *subscriber, const cs_loan *loan) {
    subscriber->loans++;
    loan->view->uses++;
}

uint32_t cs_subscriber_count_draining(cs_subscriber *subscriber) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < subscriber->draining_count; i++) {
        if (cs_ring_is_draining(&subscriber->ring, subscriber->draining[i])) {
            subscriber->draining[kept++] = subscriber->draining[i];
        }
    }
    subscriber->draining_count = kept;
    return kept;
}

static cushare_status fence_release(cs_subscriber *subscriber, uint32_t slot, void *stream) {
    cs_fences *fences = &subscriber->fences;
    /* A version can be released again before its last release has landed. One stream for all of
     * them keeps the word from going backwards. */
    if (subscriber->wishes.buffer_id && stream != fences->side_stream) {
        CS_TRY(cs_fences_follow(fences, stream));
        stream = fences->side_stream;
    }
    CS_TRY(cs_fences_submit(fences, stream, &subscriber->ring.page->fences[slot].released,
                            subscriber->ring.fences[slot] + 1));
    subscriber->ring.fences[slot]++;
    for (uint32_t i = 0; i < subscriber->draining_count; i++) {
        if (subscriber->draining[i] == slot) {
            return CUSHARE_OK;
        }
    }
    subscriber->draining[subscriber->draining_count++] = (unsigned char)slot;
    return CUSHARE_OK;
}

cushare_status cs_subscriber_end_loan(cs_subscriber *subscriber, const cs_loan *loan,
                                      void *stream) {
    uint32_t slot = loan->entry.slot;
    if (stream != CUSHARE_STREAM_UNKNOWN && !cs_fences_can_skip(&subscriber->fences, stream)) {
        CS_TRY(fence_release(subscriber, slot, stream));
    }
    subscriber->loans--;
    loan->view->uses--;
    /* The handles on one buffer share one claim. */
    if (!subscriber->wishes.buffer_id || subscriber->loans == 0) {
        cs_ring_let_go(&subscriber->ring, slot);
    }
    cs_subscriber_notify(subscriber);
    cs_subscriber_finish_if_unused(subscriber);
    return CUSHARE_OK;
}

void cs_subscriber_abandon(cs_subscriber *subscriber, const cs_loan *loan) {
    const cs_upload *upload = &subscriber->uploads[loan->entry.slot];
    bool is_uploading = upload->sequence == loan->entry.sequence && upload->queued_bytes > 0 &&
                        !is_uploaded(subscriber, loan->entry.slot);
    cs_device_guard guard;
    if (is_uploading && cs_device_enter(&subscriber->context->device, &guard) == CUSHARE_OK) {
        /* Without this fence the upload might read a later frame, into a copy that nobody uses. */
        fence_release(subscriber, loan->entry.slot, subscriber->fences.side_stream);
        cs_device_leave(&guard);
    }
    cs_subscriber_end_loan(subscriber, loan, CUSHARE_STREAM_UNKNOWN);
}

cushare_status cs_subscriber_check_intact(const cs_subscriber *subscriber, const cs_loan *loan) {
    if (subscriber->is_cut) {
        return cs_fail(subscriber->failure.status,
                       "the connection broke during the loan, so distrust what was read: %s",
                       subscriber->failure.message);
    }
    if (subscriber->wishes.buffer_id &&
        !cs_ring_is_offered(subscriber->ring.owner, &loan->entry, true)) {
        return cs_fail(CUSHARE_INCOMPLETE,
                       "the creator dropped this holder and wrote during the read; "
                       "open the buffer again");
    }
    return CUSHARE_OK;
}
