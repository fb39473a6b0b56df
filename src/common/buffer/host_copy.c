/* Readies a buffer to outlive its creator: the newest version complete, and where the memory
 * itself cannot be passed on, a host copy. */
#include "buffer/holding.h"

typedef struct securing {
    cs_holding *holding;
    bool needs_copy;
} securing;

/* With the lock held. READY also while the creator writes: there is no version to wait for. */
static cs_progress newest_version(const cs_holding *holding, bool in_mirror) {
    const cs_owner_page *page = cs_holding_page(holding);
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
    const cs_publisher *publisher = wait->holding->publisher;
    const cs_subscriber *subscriber = wait->holding->subscriber;
    const cs_failure *failure = publisher ? &publisher->failure : &subscriber->failure;
    if (failure->status != CUSHARE_OK) {
        return cs_waiter_end(waiter, cs_failure_raise(failure));
    }
    if (subscriber && cs_subscriber_is_frozen(subscriber)) {
        return CS_READY;
    }
    if (subscriber && subscriber->is_gone) {
        return newest_version(wait->holding, false);
    }
    if (subscriber && wait->needs_copy && !subscriber->is_mirror_kept) {
        cushare_status status = cs_failure_raise(&subscriber->no_mirror);
        return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
    }
    return newest_version(wait->holding, wait->needs_copy);
}

static void ping(cs_waiter *waiter) {
    const cs_holding *holding = ((const securing *)waiter->subject)->holding;
    if (holding->publisher) {
        cs_publisher_ping(holding->publisher, waiter->progress);
    } else {
        cs_subscriber_ping(holding->subscriber, waiter->progress);
    }
}

static cushare_status keep_own_mirror(cs_publisher *publisher) {
    CS_TRY(cs_publisher_make_mirror(publisher, 1));
    cs_monitor_lock(publisher->monitor);
    publisher->keeps_mirror = true;
    cs_publisher_backfill(publisher);
    cs_monitor_unlock(publisher->monitor);
    return CUSHARE_OK;
}

static void ask_for_mirror(cs_subscriber *subscriber) {
    cs_monitor_lock(subscriber->monitor);
    if (!subscriber->is_gone && !subscriber->is_mirror_kept) {
        cs_message message;
        cs_message_begin(&message, "need_mirror");
        cs_message_put_number(&message, "generation",
                              cs_subscriber_only_view(subscriber)->offer.generation);
        cs_message_put_number(&message, "keep", 1);
        subscriber->no_mirror.status = CUSHARE_OK;
        cs_link_send(subscriber->contact.link, &message);
    }
    cs_monitor_unlock(subscriber->monitor);
}

/* With the creator gone the bytes never change again, so any holder that maps them can copy them.
 */
static cushare_status take_snapshot(cs_holding *holding) {
    cs_subscriber *subscriber = holding->subscriber;
    cs_monitor_lock(subscriber->monitor);
    const cs_offer *offer = &cs_subscriber_only_view(subscriber)->offer;
    bool is_needed = (subscriber->is_gone || cs_subscriber_is_frozen(subscriber)) &&
                     !subscriber->snapshot && !offer->mirror_is_snapshot &&
                     !(offer->mirror.kind && newest_version(holding, true) == CS_READY);
    cs_monitor_unlock(subscriber->monitor);
    if (!is_needed) {
        return CUSHARE_OK;
    }
    if (!(holding->transport & CUSHARE_TRANSPORTS_ZERO_COPY) ||
        newest_version(holding, false) != CS_READY) {
        return cs_fail(
            CUSHARE_NO_TRANSPORT,
            "the creator has gone without leaving a host copy of the last version, and this "
            "holder cannot make one; share from a holder that maps the buffer");
    }
    cs_region *snapshot = NULL;
    uint64_t bytes = holding->origin->bytes;
    CS_TRY(cs_region_create(subscriber->context, CS_REGION_HOST, bytes, CS_MEMORY_POPULATE,
                            &snapshot));
    cushare_status status = bytes ? cs_device_copy_now(&subscriber->context->device, snapshot->host,
                                                       holding->data, bytes)
                                  : CUSHARE_OK;
    cs_monitor_lock(subscriber->monitor);
    if (status == CUSHARE_OK && !subscriber->snapshot) {
        subscriber->snapshot = cs_region_ref(snapshot);
    }
    cs_monitor_unlock(subscriber->monitor);
    cs_region_unref(&snapshot);
    return status;
}

static cushare_status secure(cs_holding *holding, bool needs_copy, uint64_t deadline) {
    if (needs_copy && holding->publisher) {
        CS_TRY(keep_own_mirror(holding->publisher));
    } else if (needs_copy) {
        ask_for_mirror(holding->subscriber);
    }
    securing wait = {holding, needs_copy};
    cs_waiter waiter = {.context = holding->desk->context,
                        .monitor = cs_holding_monitor(holding),
                        .check = check_secured,
                        .ping = ping,
                        .subject = &wait};
    cs_monitor_lock(waiter.monitor);
    cushare_status status = cs_wait(&waiter, deadline);
    cs_monitor_unlock(waiter.monitor);
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status,
                       "the buffer's newest version%s was not complete in time; wait longer",
                       needs_copy ? ", or its host copy," : "");
    }
    return status == CUSHARE_OK && needs_copy && holding->subscriber ? take_snapshot(holding)
                                                                     : status;
}

cushare_status cs_holding_secure(cs_holding *holding, bool needs_copy, uint64_t deadline) {
    if (cs_holding_has(holding, CS_TRAIT_COHERENT)) {
        return CUSHARE_OK;
    }
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&holding->desk->context->device, &guard));
    cushare_status status = secure(holding, needs_copy, deadline);
    cs_device_leave(&guard);
    return status;
}
