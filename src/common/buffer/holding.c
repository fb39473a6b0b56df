#include "buffer/holding.h"

#include <stdlib.h>

/* A connection that breaks does not prove that the owner has gone, but a free address does. */
enum { ATTACH_ATTEMPTS = 8 };

static void close_subscriber(cs_subscriber *subscriber) {
    if (subscriber) {
        cs_monitor *monitor = cs_monitor_ref(subscriber->monitor);
        cs_monitor_lock(monitor);
        cs_subscriber_close(subscriber);
        cs_monitor_unlock(monitor);
        cs_monitor_unref(monitor);
    }
}

static void destroy(cs_holding *holding) {
    close_subscriber(holding->subscriber);
    close_subscriber(holding->own_reader);
    if (holding->publisher) {
        cs_publisher_close(holding->publisher);
    }
    cs_description_free(&holding->notes);
    uv_mutex_destroy(&holding->joining);
    free(holding);
}

static void release_when_unheld(cs_job *job) {
    cs_holding_unref(CS_CONTAINER(job, cs_holding, unheld_job));
}

/* ipc memory stays allocated here while others hold it, and only this context can let a newcomer
 * import it. So the holding stays too, and they can go on sharing it. */
static bool keep_for_others(cs_holding *holding) {
    cs_publisher *publisher = holding->publisher;
    if (!publisher || holding->kind != CS_REGION_IPC || cs_holding_has(holding, CS_TRAIT_ALIAS) ||
        holding->desk->is_stopped) {
        return false;
    }
    cs_monitor_lock(publisher->monitor);
    bool is_held = cs_publisher_count_holders(publisher) > 0;
    if (is_held) {
        publisher->unheld_job = &cs_holding_ref(holding)->unheld_job;
    }
    cs_monitor_unlock(publisher->monitor);
    return is_held;
}

void cs_holding_release_kept(cs_desk *desk) {
    CS_LIST_EACH(node, &desk->holdings) {
        cs_holding *holding = CS_CONTAINER(node, cs_holding, node);
        if (!holding->publisher) {
            continue;
        }
        cs_monitor_lock(holding->publisher->monitor);
        bool is_kept = holding->publisher->unheld_job != NULL;
        holding->publisher->unheld_job = NULL;
        cs_monitor_unlock(holding->publisher->monitor);
        if (is_kept) {
            cs_holding_release_locked(holding);
        }
    }
}

static cushare_status allocate(cs_desk *desk, cs_holding **holding) {
    cs_holding *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->joining) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->desk = desk;
    made->references = 1;
    cs_job_init(&made->unheld_job, release_when_unheld);
    *holding = made;
    return CUSHARE_OK;
}

cs_holding *cs_holding_ref(cs_holding *holding) {
    cs_add32(&holding->references, 1);
    return holding;
}

void cs_holding_release_locked(cs_holding *holding) {
    if (cs_add32(&holding->references, -1) == 0 && !keep_for_others(holding)) {
        cs_list_remove(&holding->node);
        destroy(holding);
    } else if (holding->publisher) {
        /* Someone may be waiting for the buffer to be unshared. */
        cs_monitor_wake_unlocked(holding->publisher->monitor);
    }
}

void cs_holding_unref(cs_holding *holding) {
    cs_monitor *monitor = holding->desk->monitor;
    cs_monitor_lock(monitor);
    cs_holding_release_locked(holding);
    cs_monitor_unlock(monitor);
}

static bool suits(const cs_holding *holding, const cs_wishes *wishes) {
    if (holding->id != wishes->buffer_id ||
        !(wishes->is_hold_only || (holding->transport & wishes->policy.transports))) {
        return false;
    }
    cs_monitor_lock(cs_holding_monitor(holding));
    bool has_failed = holding->subscriber && holding->subscriber->failure.status != CUSHARE_OK;
    cs_monitor_unlock(cs_holding_monitor(holding));
    return !has_failed;
}

/* Finds a suitable holding, or else lists `fresh` (if not NULL) and gives that. */
static cs_holding *find_or_list(cs_desk *desk, const cs_wishes *wishes, cs_holding *fresh) {
    cs_holding *found = NULL;
    cs_monitor_lock(desk->monitor);
    CS_LIST_EACH(node, &desk->holdings) {
        if (wishes && suits(CS_CONTAINER(node, cs_holding, node), wishes)) {
            found = cs_holding_ref(CS_CONTAINER(node, cs_holding, node));
            break;
        }
    }
    if (!found && fresh) {
        cs_list_append(&desk->holdings, &fresh->node);
    }
    cs_monitor_unlock(desk->monitor);
    return found ? found : fresh;
}

cs_holding *cs_holding_find(cs_desk *desk, const cs_wishes *wishes) {
    return find_or_list(desk, wishes, NULL);
}

cushare_status cs_holding_create(cs_desk *desk, cs_publisher *publisher, cs_description *notes,
                                 cs_holding **holding) {
    cushare_status status = allocate(desk, holding);
    if (status != CUSHARE_OK) {
        cs_publisher_close(publisher);
        cs_description_free(notes);
        return status;
    }
    cs_choice choice;
    cs_publisher_own_choice(publisher, &choice);
    cs_holding *made = *holding;
    made->publisher = publisher;
    made->id = publisher->origin.id;
    made->origin = &publisher->origin;
    made->kind = publisher->current->data->source.kind;
    made->transport = choice.transport;
    made->data = cs_region_data(publisher->current->data);
    made->notes = *notes;
    find_or_list(desk, NULL, made);
    return CUSHARE_OK;
}

/* With the monitor's lock held. On failure *subscriber may still need closing. */
static cushare_status attach(cs_monitor *monitor, uint64_t desk, const cs_wishes *wishes,
                             uint64_t deadline, cs_subscriber **subscriber) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(desk, address);
    cushare_status status = CUSHARE_PEER_LOST;
    for (uint64_t attempt = 0; attempt < ATTACH_ATTEMPTS && status == CUSHARE_PEER_LOST;
         attempt++) {
        if (*subscriber) {
            cs_subscriber_close(*subscriber);
            *subscriber = NULL;
        }
        cs_link *link = NULL;
        cs_monitor_unlock(monitor);
        status =
            cs_sleep_until(monitor->context, cushare_now_ns() + attempt * attempt * CS_MILLISECOND);
        status = status == CUSHARE_OK ? cs_link_connect(monitor->context, address, deadline, &link)
                                      : status;
        cs_monitor_lock(monitor);
        status =
            status == CUSHARE_OK ? cs_subscriber_attach(monitor, link, wishes, subscriber) : status;
        status = status == CUSHARE_OK ? cs_subscriber_await(*subscriber, deadline) : status;
    }
    return status;
}

/* `grant` may be NULL, if the owner is known to be there. */
static cushare_status subscribe(cushare_context *context, uint64_t desk, cs_message *grant,
                                const cs_wishes *wishes, uint64_t deadline,
                                cs_subscriber **subscriber) {
    cs_monitor *monitor = NULL;
    CS_TRY(cs_monitor_create(context, &monitor));
    cs_monitor_lock(monitor);
    cushare_status status = attach(monitor, desk, wishes, deadline, subscriber);
    bool is_frozen = grant && (status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_FAULT);
    if (status != CUSHARE_OK && *subscriber) {
        cs_subscriber_close(*subscriber);
        *subscriber = NULL;
    }
    cs_device_guard guard;
    status = is_frozen ? cs_device_enter(&context->device, &guard) : status;
    if (is_frozen && status == CUSHARE_OK) {
        status = cs_subscriber_adopt(monitor, grant, wishes, subscriber);
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK && *subscriber) {
        cs_subscriber_close(*subscriber);
        *subscriber = NULL;
    }
    cs_monitor_unlock(monitor);
    cs_monitor_unref(monitor);
    return status;
}

static cushare_status take_in(cs_holding *holding) {
    const cs_subscriber *subscriber = holding->subscriber;
    cs_monitor_lock(subscriber->monitor);
    const cs_view *view = cs_subscriber_only_view(subscriber);
    holding->id = subscriber->origin.id;
    holding->origin = &subscriber->origin;
    holding->kind = view->offer.data.kind;
    holding->transport = view->choice.transport;
    holding->data = view->shared ? cs_view_slot_data(view, 0) : NULL;
    cushare_status status =
        cs_description_unpack(&holding->notes, view->notes ? view->notes->host : NULL,
                              subscriber->origin.notes_bytes, subscriber->origin.bytes);
    cs_monitor_unlock(subscriber->monitor);
    return status;
}

cushare_status cs_holding_open(cs_desk *desk, cs_message *grant, const cs_wishes *wishes,
                               uint64_t deadline, cs_holding **holding) {
    uint64_t owner = cs_message_number(grant, "desk", UINT64_MAX);
    cs_message_require(grant, wishes->buffer_id != 0, "id");
    CS_TRY(cs_message_check(grant));
    cs_holding *made = NULL;
    CS_TRY(allocate(desk, &made));
    cushare_status status =
        subscribe(desk->context, owner, grant, wishes, deadline, &made->subscriber);
    status = status == CUSHARE_OK ? take_in(made) : status;
    /* Another thread may have opened it meanwhile, and there is to be one mapping. */
    *holding = status == CUSHARE_OK ? find_or_list(desk, wishes, made) : NULL;
    if (*holding != made) {
        destroy(made);
    }
    return status;
}

cushare_status cs_holding_reader(cs_holding *holding, uint64_t deadline,
                                 cs_subscriber **subscriber) {
    if (!holding->publisher) {
        *subscriber = holding->subscriber;
        return CUSHARE_OK;
    }
    cs_desk *desk = holding->desk;
    cs_wishes wishes = {.buffer_id = holding->id, .is_own = true};
    uv_mutex_lock(&holding->joining);
    cushare_status status = holding->own_reader ? CUSHARE_OK : cs_desk_listen(desk);
    if (status == CUSHARE_OK && !holding->own_reader) {
        status = subscribe(desk->context, desk->id, NULL, &wishes, cs_exchange_deadline(deadline),
                           &holding->own_reader);
    }
    *subscriber = holding->own_reader;
    uv_mutex_unlock(&holding->joining);
    return status;
}

void cs_holding_begin_grant(cs_holding *holding, cs_message *message, const char *type) {
    cs_offer offer;
    cs_monitor_lock(cs_holding_monitor(holding));
    if (holding->publisher) {
        const cs_generation *generation = holding->publisher->current;
        cs_publisher_describe_generation(holding->publisher, generation, &offer);
        offer.mirror = generation->mirror ? generation->mirror->source : offer.mirror;
    } else {
        offer = cs_subscriber_only_view(holding->subscriber)->offer;
        if (holding->subscriber->snapshot) {
            offer.mirror = holding->subscriber->snapshot->source;
            offer.mirror_is_snapshot = true;
        }
    }
    cs_monitor_unlock(cs_holding_monitor(holding));
    cs_message_begin(message, type);
    cs_origin_put(message, holding->origin);
    cs_offer_put(message, &offer);
}
