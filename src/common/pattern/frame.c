#include "pattern/frame.h"
#include "base/trace.h"

void cs_frame_lend(cushare_frame *frame, const cs_loan *loan, char *data, uint64_t epoch) {
    frame->loan = *loan;
    frame->data = data;
    frame->epoch = epoch;
    frame->is_on_loan = true;
    frame->on_end = (cs_frame_callback){NULL, NULL};
    frame->endpoint->held++;
}

cushare_status cs_frame_lend_received(cushare_frame *frame, const cs_loan *loan) {
    const cs_entry *entry = &loan->entry;
    cushare_status status = CUSHARE_OK;
    CS_TRACE_BEGIN("receive", frame->endpoint->name, entry->sequence);
    if (entry->description_bytes) {
        status = cs_description_unpack(&frame->description,
                                       cs_mapping_description(loan->mapping, entry->slot),
                                       entry->description_bytes, entry->bytes);
    }
    CS_TRACE_END();
    if (status != CUSHARE_OK) {
        /* The frame is used up, and a lossless reader must not skip it in silence. */
        cs_consumer_fail(loan->consumer, status);
        cs_consumer_abandon(loan);
        return status;
    }
    cs_frame_lend(frame, loan, cs_mapping_slot(loan->mapping, entry->slot),
                  loan->consumer->welcome.epoch);
    return CUSHARE_OK;
}

cushare_status cs_frame_check_on_loan(const cushare_frame *frame) {
    if (!frame) {
        return cs_fail_null("frame");
    }
    CS_TRY(cs_context_check(frame->endpoint->context));
    if (!frame->is_on_loan) {
        return cs_fail(
            CUSHARE_INVALID_STATE,
            "the frame has been published or released already; do not use it after that");
    }
    return CUSHARE_OK;
}

cushare_status cs_frame_check_received(const cushare_frame *frame) {
    CS_TRY(cs_frame_check_on_loan(frame));
    return frame->loan.consumer
               ? CUSHARE_OK
               : cs_fail(CUSHARE_INVALID_STATE,
                         "the frame was acquired, not received; publish it instead");
}

cs_region *cs_frame_region(const cushare_frame *frame) {
    return frame->loan.consumer ? cs_mapping_region(frame->loan.mapping) : frame->segment->data;
}

cushare_status cs_frame_get_import(cushare_frame *frame, void **imported, uint64_t *offset) {
    const cs_loan *loan = &frame->loan;
    const cs_ring_segment_shape *shape =
        loan->consumer ? &loan->mapping->offer.shape : &frame->segment->shape;
    cs_region *region = cs_frame_region(frame);
    *offset = cs_region_handle(region)->offset + cs_shape_offset(shape, loan->entry.slot);
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&frame->endpoint->context->device, &guard));
    cushare_status status = cs_region_get_foreign(region, imported);
    cs_device_leave(&guard);
    return status;
}

static bool is_queued(const cushare_frame *frame) {
    return frame->loan.consumer->welcome.pattern == CS_PATTERN_QUEUE;
}

static bool is_passed_on(const cushare_frame *frame) {
    return frame->loan.consumer->options.acknowledges == CS_ACKNOWLEDGES_ALL;
}

void cs_frame_acknowledge(cushare_frame *frame) {
    if (is_queued(frame) || is_passed_on(frame)) {
        cs_monitor_lock(frame->endpoint->monitor);
        cs_consumer_acknowledge(&frame->loan);
        cs_monitor_unlock(frame->endpoint->monitor);
    }
}

cushare_status cs_frame_requeue(cushare_frame *frame) {
    if (!is_queued(frame) || !is_passed_on(frame)) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "only a queue's frame can go back, from a reader whose acknowledges is 2");
    }
    cs_consumer_give_back(&frame->loan, CS_JOB_NOT_BEGUN);
    return CUSHARE_OK;
}

bool cs_frame_fail_job(cushare_frame *frame) {
    bool is_job = frame->loan.consumer && is_queued(frame);
    if (is_job) {
        cs_consumer_give_back(&frame->loan, CS_JOB_FAILED);
    }
    return is_job;
}

void cs_frame_get_info(const cushare_frame *frame, cushare_frame_info *info) {
    const cs_entry *entry = &frame->loan.entry;
    uint64_t sequence = entry->origin ? entry->origin : entry->sequence;
    *info = (cushare_frame_info){
        0, sequence, entry->time_ns, frame->epoch, frame->loan.dropped, entry->request};
    if (frame->loan.consumer) {
        info->peer_pid = cs_peer_pid(frame->loan.consumer->owner);
        info->is_queued = is_queued(frame);
        info->redeliveries = info->is_queued ? entry->redeliveries : 0;
        info->is_part = (entry->flags & CS_ENTRY_PART) != 0;
        info->is_cancelled = frame->loan.consumer->welcome.pattern == CS_PATTERN_REQUESTS &&
                             cs_consumer_is_cancelled(&frame->loan);
    }
}

cushare_status cs_frame_release(cushare_frame *frame, void *stream) {
    cs_endpoint *endpoint = frame->endpoint;
    cs_frame_callback on_end = frame->on_end;
    uint64_t request = frame->loan.entry.request;
    cs_release release;
    CS_TRY(cs_release_begin(endpoint->context, stream, &release));
    CS_TRACE_BEGIN("release", endpoint->name, frame->loan.entry.sequence);
    cs_monitor_lock(endpoint->monitor);
    cushare_status status =
        frame->loan.consumer
            ? cs_consumer_release(&frame->loan, &release)
            : cs_producer_discard(frame->producer, frame->loan.entry.slot, &release);
    cs_frame_recycle(frame);
    cs_monitor_wake(endpoint->monitor);
    cs_monitor_unlock(endpoint->monitor);
    CS_TRACE_END();
    cs_device_leave(&release.guard);
    if (on_end.run && status != CUSHARE_OK) {
        CS_KEEPING_ERROR(on_end.run(on_end.owner, request, false));
    } else if (on_end.run) {
        on_end.run(on_end.owner, request, false);
    }
    cs_endpoint_unref(endpoint);
    return status;
}

cushare_status cs_frame_give_up(cushare_frame *frame, void *stream, cushare_status status) {
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, status);
    if (cs_frame_release(frame, stream) == CUSHARE_CAPTURING) {
        cs_frame_release(frame, CUSHARE_STREAM_UNKNOWN);
    }
    return cs_failure_raise(&cause);
}
