/* The reader's half of the handshake. Messages are handled on the setup worker, with the lock
 * held except while waiting for the driver. */
#include "session/subscriber.h"

#include <stdlib.h>

/* Far more than a ring that grows by halves up to 1 TiB can have alive. */
enum { MOST_VIEWS = 2 * CUSHARE_MAX_SLOTS };

static void begin_slow_work(cs_subscriber *subscriber) {
    subscriber->is_importing = true;
    cs_monitor_unlock(subscriber->monitor);
}

static void end_slow_work(cs_subscriber *subscriber) {
    cs_monitor_lock(subscriber->monitor);
    subscriber->is_importing = false;
}

static bool is_buffer(const cs_subscriber *subscriber) {
    return subscriber->wishes.buffer_id != 0;
}

static bool has_versions(const cs_subscriber *subscriber) {
    return !(subscriber->origin.policy.traits & CS_TRAIT_COHERENT);
}

static cushare_status open_fences(cs_subscriber *subscriber) {
    cs_reader_page *page = subscriber->ring.page;
    cs_fences fences;
    begin_slow_work(subscriber);
    cushare_status status =
        cs_fences_open(&fences, subscriber->context, page->fences, sizeof page->fences);
    end_slow_work(subscriber);
    subscriber->fences = fences;
    return status;
}

cushare_status cs_subscriber_meet_owner(cs_subscriber *subscriber, cs_message *message) {
    cs_origin *origin = &subscriber->origin;
    cs_origin_take(message, origin);
    cs_message_require(message,
                       is_buffer(subscriber) == !!(origin->policy.traits & CS_TRAIT_BUFFER) &&
                           (is_buffer(subscriber) ? origin->id == subscriber->wishes.buffer_id
                                                  : origin->policy.traits == 0),
                       "id");
    CS_TRY(cs_message_check(message));
    void *address = NULL;
    CS_TRY(cs_os_memory_map(origin->page, sizeof(cs_owner_page),
                            CS_MEMORY_READ_ONLY | CS_MEMORY_POPULATE, &address));
    subscriber->ring.owner = address;
    subscriber->contact.signals = &subscriber->ring.owner->signals;
    if (!is_buffer(subscriber)) {
        cs_os_handle_close(&origin->page);
    }
    if (subscriber->wishes.is_hold_only) {
        return CUSHARE_OK;
    }
    subscriber->has_unfenced_work = !has_versions(subscriber);
    return has_versions(subscriber) ? open_fences(subscriber) : CUSHARE_OK;
}

static cushare_status on_welcome(cs_subscriber *subscriber, cs_message *message) {
    subscriber->contact.id = cs_message_number(message, "reader", UINT64_MAX);
    subscriber->cell = (uint32_t)cs_message_number(message, "cell", CUSHARE_MAX_READERS - 1);
    CS_TRY(cs_subscriber_meet_owner(subscriber, message));
    return cs_contact_take_doorbell(&subscriber->contact, message);
}

static bool is_in_process(const cs_subscriber *subscriber) {
    return subscriber->contact.link &&
           subscriber->origin.process_id == subscriber->context->process_id &&
           cs_link_peer_pid(subscriber->contact.link) == uv_os_getpid();
}

/* A holder that maps nothing still wants something that outlives the owner. */
static cushare_status hold(cs_subscriber *subscriber, cs_view *view) {
    cs_region_kind kind = view->offer.data.kind;
    view->needs_mirror = (kind == CS_REGION_IPC || kind == CS_REGION_PRIVATE) &&
                         !view->offer.mirror.kind && subscriber->contact.link &&
                         !(subscriber->origin.policy.traits & (CS_TRAIT_COHERENT | CS_TRAIT_ALIAS));
    if (!view->offer.notes.kind || view->notes) {
        return CUSHARE_OK;
    }
    return cs_region_import(subscriber->context, &view->offer.notes, false, CS_MEMORY_READ_ONLY,
                            &view->notes);
}

/* Imports, and on success starts the reply. A view that is not usable is nobody else's to touch. */
static cushare_status import(cs_subscriber *subscriber, cs_view *view, cs_message *reply) {
    cs_importer importer = {.context = subscriber->context,
                            .origin = &subscriber->origin,
                            .policy = subscriber->wishes.policy,
                            .is_own = subscriber->wishes.is_own,
                            .is_in_process = is_in_process(subscriber),
                            .is_frozen = !subscriber->contact.link};
    bool must_answer = !subscriber->is_ready && subscriber->contact.link;
    begin_slow_work(subscriber);
    cushare_status status =
        subscriber->wishes.is_hold_only ? hold(subscriber, view) : cs_view_import(view, &importer);
    cs_message_begin(reply, view->needs_mirror ? "need_mirror" : "imported");
    if (status == CUSHARE_OK && must_answer) {
        status = cs_view_answer(view, subscriber->cell, reply);
    }
    end_slow_work(subscriber);
    bool needs_side_stream =
        view->copy || (is_buffer(subscriber) && has_versions(subscriber) && view->shared &&
                       cs_context_on_device(subscriber->context));
    if (status == CUSHARE_OK && needs_side_stream) {
        status = cs_fences_make_side_stream(&subscriber->fences);
    }
    return status;
}

static cushare_status import_and_reply(cs_subscriber *subscriber, cs_view *view) {
    cs_message reply;
    cushare_status status = import(subscriber, view, &reply);
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, status);
    if (status != CUSHARE_OK) {
        cs_message_free(&reply);
        cs_message_begin_error(&reply, status);
        cs_message_put_text(&reply, "type", "refused");
    } else if (!view->needs_mirror) {
        view->is_usable = true;
        cs_contact_choose(&subscriber->contact, subscriber->context, &view->choice,
                          subscriber->is_ready);
    }
    cs_choice_put(&reply, &view->choice);
    cs_message_put_number(&reply, "import_failed", view->import_failed);
    if (subscriber->contact.link) {
        cs_link_send(subscriber->contact.link, &reply);
    }
    cs_message_free(&reply);
    if (subscriber->is_ready && view->is_usable && !is_buffer(subscriber)) {
        cs_view_drop_handles(view);
    }
    return cs_failure_raise(&cause);
}

cushare_status cs_subscriber_take_offer(cs_subscriber *subscriber, cs_message *message) {
    cs_view *view = NULL;
    CS_TRY(cs_view_create(message, &view));
    size_t count = 0;
    CS_LIST_EACH(node, &subscriber->views) {
        count++;
    }
    const cs_offer *offer = &view->offer;
    const cs_origin *origin = &subscriber->origin;
    bool fits = is_buffer(subscriber)
                    ? count == 0 && offer->slots == 1 && offer->stride == origin->bytes &&
                          offer->notes_stride >= origin->notes_bytes
                    : count < MOST_VIEWS && !cs_subscriber_find_view(subscriber, offer->generation);
    cs_message_require(message, fits && (!subscriber->contact.link || !offer->mirror_is_snapshot),
                       "generation");
    cs_list_append(&subscriber->views, &view->node);
    CS_TRY(cs_message_check(message));
    return import_and_reply(subscriber, view);
}

static cs_view *view_named_in(const cs_subscriber *subscriber, cs_message *message) {
    return cs_subscriber_find_view(subscriber,
                                   (uint32_t)cs_message_number(message, "generation", UINT32_MAX));
}

static cushare_status on_mirror(cs_subscriber *subscriber, cs_message *message) {
    cs_view *view = view_named_in(subscriber, message);
    cs_memory_handle mirror;
    cs_memory_handle_take(message, "mirror", &mirror);
    cs_message_require(message,
                       view && mirror.kind == CS_REGION_HOST &&
                           cs_memory_handle_holds(&mirror, view->offer.slots * view->offer.stride),
                       "mirror");
    if (view && !message->broken && !view->offer.mirror.kind) {
        cs_memory_handle_move(&view->offer.mirror, &mirror);
    }
    cs_memory_handle_free(&mirror);
    CS_TRY(cs_message_check(message));
    subscriber->is_mirror_kept =
        subscriber->is_mirror_kept || cs_message_number(message, "keep", 1);
    if (!view || !view->needs_mirror) {
        return CUSHARE_OK;
    }
    const char *why_unpinned = cs_message_text(message, "why_unpinned");
    if (why_unpinned[0]) {
        view->choice.is_unpinned = true;
        cs_reasons_add(&view->choice.reasons, CUSHARE_TRANSPORT_STAGED, "%s", why_unpinned);
    }
    return import_and_reply(subscriber, view);
}

static cushare_status on_distrust(cs_subscriber *subscriber, cs_message *message) {
    cs_view *view = view_named_in(subscriber, message);
    cs_message_require(message, !subscriber->is_ready && !subscriber->wishes.is_own, "type");
    CS_TRY(cs_message_check(message));
    if (!view || !view->is_usable) {
        return CUSHARE_OK;
    }
    view->is_usable = false;
    cs_view_distrust(view, cs_message_text(message, "text"));
    return import_and_reply(subscriber, view);
}

static cushare_status on_ready(cs_subscriber *subscriber, cs_message *message) {
    uint64_t first = cs_message_number(message, "first", UINT64_MAX >> 2);
    bool is_whole = !subscriber->is_ready && first > 0 && !cs_list_is_empty(&subscriber->views);
    CS_LIST_EACH(node, &subscriber->views) {
        cs_view *view = CS_CONTAINER(node, cs_view, node);
        if (is_buffer(subscriber)) {
            is_whole = is_whole && view->is_usable;
        } else if (view->is_usable) {
            cs_view_drop_handles(view);
        }
    }
    cs_message_require(message, is_whole, "first");
    CS_TRY(cs_message_check(message));
    subscriber->next = first;
    subscriber->last_delivered = first - 1;
    subscriber->is_ready = true;
    return CUSHARE_OK;
}

typedef struct farewell {
    cs_job job;
    cs_link *link;
    uint32_t generation;
} farewell;

static void say_retired(cs_job *job) {
    farewell *self = CS_CONTAINER(job, farewell, job);
    cs_message message;
    cs_message_begin(&message, "retired");
    cs_message_put_number(&message, "generation", self->generation);
    cs_link_send(self->link, &message);
    cs_link_unref(self->link);
    free(self);
}

static cushare_status on_retire(cs_subscriber *subscriber, cs_message *message) {
    cs_view *view = view_named_in(subscriber, message);
    cs_message_require(message, !is_buffer(subscriber) && (!view || view->uses == 0), "generation");
    CS_TRY(cs_message_check(message));
    if (!view) {
        return CUSHARE_OK;
    }
    farewell *reply = malloc(sizeof *reply);
    if (!reply) {
        return cs_fail_memory();
    }
    cs_job_init(&reply->job, say_retired);
    reply->link = cs_link_ref(subscriber->contact.link);
    reply->generation = view->offer.generation;
    cs_list_remove(&view->node);
    cs_view_free(view);
    /* Behind the unmapping, on the same worker. */
    cs_worker_post(&subscriber->context->reaper, &reply->job);
    return CUSHARE_OK;
}

static cushare_status dispatch(cs_subscriber *subscriber, cs_message *message) {
    static const struct {
        const char *type;
        cushare_status (*handle)(cs_subscriber *subscriber, cs_message *message);
    } handlers[] = {{"offer", cs_subscriber_take_offer},
                    {"mirror", on_mirror},
                    {"distrust", on_distrust},
                    {"ready", on_ready},
                    {"retire", on_retire}};
    if (cs_message_is(message, "error")) {
        return cs_message_raise(message);
    }
    if (!subscriber->ring.owner) {
        cs_message_require(message, cs_message_is(message, "welcome"), "type");
        CS_TRY(cs_message_check(message));
        return on_welcome(subscriber, message);
    }
    for (size_t i = 0; i < CS_COUNT(handlers); i++) {
        if (cs_message_is(message, handlers[i].type)) {
            return handlers[i].handle(subscriber, message);
        }
    }
    if (cs_message_is(message, "no_mirror")) {
        subscriber->no_mirror.status = CUSHARE_OK;
        cs_failure_keep(&subscriber->no_mirror, cs_message_raise(message));
    }
    return CUSHARE_OK;
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    cs_subscriber *subscriber = owner;
    cs_monitor_lock(subscriber->monitor);
    if (cs_message_is(message, "ping")) {
        cs_subscriber_check_health(subscriber);
        cs_link_say(link, "pong");
    } else if (cs_message_is(message, "pong")) {
        subscriber->contact.pinged_at = 0;
    } else if (!subscriber->is_closed && subscriber->failure.status == CUSHARE_OK) {
        cs_subscriber_fail(subscriber, dispatch(subscriber, message));
        cs_monitor_wake(subscriber->monitor);
    }
    cs_monitor_unlock(subscriber->monitor);
}

static void on_end(void *owner, cs_link *link, cushare_status why) {
    cs_subscriber *subscriber = owner;
    (void)link;
    cs_monitor_lock(subscriber->monitor);
    subscriber->is_gone = true;
    if (why != CUSHARE_PEER_LOST && why != CUSHARE_CLOSED) {
        subscriber->is_cut = true;
        cs_subscriber_fail(subscriber, why);
    }
    cs_monitor_wake(subscriber->monitor);
    cs_monitor_unlock(subscriber->monitor);
    cs_subscriber_unref(subscriber);
}

const cs_link_handler cs_subscriber_handler = {on_message, on_end, true};
