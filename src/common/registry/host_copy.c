#include "registry/host_copy.h"

typedef struct securing {
    cs_allocation *allocation;
    bool needs_copy;
} securing;

/* READY also while the creator writes: there is no version to wait for. */
static cs_progress newest_version(const cs_allocation *allocation, bool in_mirror) {
    const cs_owner_page *page = allocation->page;
    cs_entry entry;
    uint64_t mirrored;
    if (!cs_ring_read_entry(page, cs_load64(&page->head), &entry) ||
        !cs_ring_is_offered(page, &entry, true)) {
        return CS_READY;
    }
    bool is_complete = cs_ring_is_filled(page, &entry) &&
                       (!in_mirror || cs_ring_mirrored(page, &entry, &mirrored) == CS_READY);
    return is_complete ? CS_READY : CS_BUSY;
}

static cs_progress check_secured(cs_waiter *waiter) {
    const securing *wait = waiter->subject;
    const cs_consumer *consumer = wait->allocation->consumer;
    cushare_status status =
        consumer ? cs_consumer_check(consumer) : cs_producer_check(wait->allocation->producer);
    if (status != CUSHARE_OK || (consumer && cs_consumer_owner_state(consumer).is_orphaned)) {
        return cs_waiter_end(waiter, status);
    }
    if (consumer && cs_consumer_link(consumer) != CS_LINK_UP) {
        return newest_version(wait->allocation, false);
    }
    bool is_kept = true;
    if (consumer && wait->needs_copy) {
        status = cs_handshake_is_mirror_kept(consumer, &is_kept);
    }
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    return is_kept ? newest_version(wait->allocation, wait->needs_copy) : CS_IDLE;
}

static void ping(cs_waiter *waiter) {
    const cs_allocation *allocation = ((const securing *)waiter->subject)->allocation;
    if (allocation->producer) {
        cs_ping_readers(allocation->producer, waiter->progress);
    } else {
        cs_ping_owner(allocation->consumer, waiter->progress);
    }
}

/* With the creator gone the bytes never change again, so any holder that maps them can copy them.
 * It lets go of the lock meanwhile. */
static cushare_status take_snapshot(cs_allocation *allocation) {
    const cs_consumer *consumer = allocation->consumer;
    const cs_offer *offer = &cs_consumer_next_mapping(consumer, NULL)->offer;
    bool has_owner =
        cs_consumer_link(consumer) == CS_LINK_UP && !cs_consumer_owner_state(consumer).is_orphaned;
    if (has_owner || cs_allocation_has_snapshot(allocation) || offer->mirror_is_snapshot ||
        (offer->mirror.kind && newest_version(allocation, true) == CS_READY)) {
        return CUSHARE_OK;
    }
    if (!(allocation->transport & CUSHARE_TRANSPORTS_ZERO_COPY) ||
        newest_version(allocation, false) != CS_READY) {
        return cs_fail(CUSHARE_NO_TRANSPORT,
                       "the creator has gone without leaving a host copy of the last version, and "
                       "this holder cannot make one; share from a holder that maps the buffer");
    }
    cs_region *snapshot = NULL;
    uint64_t bytes = allocation->owner->bytes;
    cs_monitor_unlock(allocation->monitor);
    cushare_status status = cs_region_create(allocation->context, &cs_host_memory, bytes,
                                             CS_MEMORY_POPULATE, &snapshot);
    if (status == CUSHARE_OK && bytes > 0) {
        status = cs_device_copy_now(&allocation->context->device, cs_region_host(snapshot),
                                    allocation->data, bytes);
    }
    cs_monitor_lock(allocation->monitor);
    if (status == CUSHARE_OK) {
        cs_allocation_keep_snapshot(allocation, snapshot);
    }
    cs_region_unref(&snapshot);
    return status;
}

/* With the lock held, and the CUDA context current. */
static cushare_status secure(cs_allocation *allocation, bool needs_copy, uint64_t deadline) {
    cs_producer *producer = allocation->producer;
    if (needs_copy && producer) {
        CS_TRY(
            cs_producer_make_mirror(producer, cs_segments_current(producer->segments)->shape.id));
        cs_segments_keep_mirrors(producer->segments);
        cs_producer_backfill(producer);
    } else if (needs_copy) {
        cs_handshake_ask_to_keep_mirror(allocation->consumer);
    }
    securing wait = {allocation, needs_copy};
    cs_waiter waiter = {.context = allocation->context,
                        .monitor = allocation->monitor,
                        .check = check_secured,
                        .ping = ping,
                        .subject = &wait};
    cushare_status status = cs_wait(&waiter, deadline);
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status,
                       "the buffer's newest version%s was not complete in time; wait longer",
                       needs_copy ? ", or its host copy," : "");
    }
    CS_TRY(status);
    return needs_copy && !producer ? take_snapshot(allocation) : CUSHARE_OK;
}

cushare_status cs_allocation_secure(cs_allocation *allocation, bool needs_copy, uint64_t deadline) {
    if (cs_allocation_has(allocation, CS_TRAIT_COHERENT)) {
        return CUSHARE_OK;
    }
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&allocation->context->device, &guard));
    cs_monitor_lock(allocation->monitor);
    cushare_status status = secure(allocation, needs_copy, deadline);
    cs_monitor_unlock(allocation->monitor);
    cs_device_leave(&guard);
    return status;
}
