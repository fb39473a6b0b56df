/* The owner's half of the handshake. Messages are handled on the setup worker. */
#include "session/publisher.h"

#include <inttypes.h>
#include <stdlib.h>

/* Enough for a reader to pin tens of GiB. */
#define TRIAL_TIMEOUT (60 * CS_SECOND)

static cushare_status read_wishes(cs_peer *peer, cs_message *attach) {
    bool is_buffer = peer->publisher->plan.policy.traits & CS_TRAIT_BUFFER;
    peer->ring.lossless = cs_message_number(attach, "lossless", 1) && !is_buffer;
    peer->max_held = (uint32_t)cs_message_number(attach, "max_held", CUSHARE_MAX_SLOTS);
    peer->is_bystander = cs_message_number(attach, "bystander", 1);
    peer->is_own = cs_message_number(attach, "own", 1) && is_buffer;
    cs_handle page = cs_message_take_handle(attach, "page");
    cs_message_require(attach, page != CS_NO_HANDLE, "page");
    void *address = NULL;
    cushare_status status = cs_contact_take_doorbell(&peer->contact, attach);
    if (status == CUSHARE_OK) {
        status = cs_os_memory_map(page, sizeof(cs_reader_page),
                                  CS_MEMORY_READ_ONLY | CS_MEMORY_POPULATE, &address);
    }
    cs_os_handle_close(&page);
    if (status == CUSHARE_OK) {
        peer->ring.page = address;
        peer->contact.signals = &peer->ring.page->signals;
    }
    return status;
}

static cushare_status fail_closed(void) {
    return cs_fail(CUSHARE_NOT_FOUND, "the owner has closed");
}

static cushare_status enlist(cs_publisher *publisher, cs_peer *peer) {
    if (publisher->is_closed) {
        return fail_closed();
    }
    if (publisher->failure.status != CUSHARE_OK) {
        return cs_fail(CUSHARE_PEER_FAULT, "the owner has failed: %s", publisher->failure.message);
    }
    peer->arrived_at = cushare_now_ns();
    CS_LIST_EACH(node, &publisher->peers) {
        const cs_peer *other = CS_PEER_AT(node);
        if (!other->is_ready && peer->arrived_at - other->arrived_at > TRIAL_TIMEOUT) {
            cs_link_close(other->contact.link,
                          cs_fail(CUSHARE_TIMEOUT, "it never finished its trial"));
        }
    }
    while (peer->index < CUSHARE_MAX_READERS && publisher->is_index_taken[peer->index]) {
        peer->index++;
    }
    if (peer->index == CUSHARE_MAX_READERS) {
        return cs_fail(CUSHARE_LIMIT, "it has %d readers already, which is the limit; close one",
                       CUSHARE_MAX_READERS);
    }
    cs_list_append(&publisher->peers, &peer->node);
    uint32_t reserved = cs_publisher_reserved_slots(publisher);
    if (reserved > CUSHARE_MAX_SLOTS) {
        cs_list_remove(&peer->node);
        return cs_fail(
            CUSHARE_LIMIT,
            "the readers would reserve %u slots, and a ring has at most %d; lower max_held",
            (unsigned)reserved, CUSHARE_MAX_SLOTS);
    }
    publisher->is_index_taken[peer->index] = true;
    peer->is_listed = true;
    return CUSHARE_OK;
}

static cushare_status welcome(cs_publisher *publisher, cs_peer *peer) {
    if (publisher->is_closed) {
        return fail_closed();
    }
    peer->contact.id = ++publisher->last_peer_id;
    cs_message message;
    cs_message_begin(&message, "welcome");
    cs_origin_put(&message, &publisher->origin);
    cs_message_put_number(&message, "reader", peer->contact.id);
    cs_message_put_number(&message, "cell", peer->index);
    cs_message_put_handle(&message, "doorbell", publisher->monitor->doorbell);
    cs_link_send(peer->contact.link, &message);
    CS_LIST_EACH(node, &publisher->generations) {
        cs_generation *generation = CS_CONTAINER(node, cs_generation, node);
        if (!generation->is_retired) {
            cs_publisher_offer(publisher, generation, peer);
        }
    }
    return CUSHARE_OK;
}

/* The handlers are called with the lock held, and let go of it while they wait for the driver. */

static cushare_status on_attach(cs_publisher *publisher, cs_peer *peer, cs_message *message) {
    CS_TRY(read_wishes(peer, message));
    CS_TRY(enlist(publisher, peer));
    if (cs_publisher_reserved_slots(publisher) > publisher->current->slots) {
        cs_monitor_unlock(publisher->monitor);
        cushare_status status = cs_publisher_grow(publisher, 0);
        cs_monitor_lock(publisher->monitor);
        CS_TRY(status);
    }
    return welcome(publisher, peer);
}

static void make_ready_if_settled(cs_publisher *publisher, cs_peer *peer) {
    bool is_settled = !peer->is_ready && !peer->has_departed;
    CS_LIST_EACH(node, &publisher->generations) {
        unsigned standing = CS_CONTAINER(node, cs_generation, node)->standing[peer->index];
        is_settled = is_settled && !(standing & CS_STANDING_PENDING);
    }
    if (!is_settled) {
        return;
    }
    uint64_t head = publisher->ring.head;
    uint64_t first = peer->ring.lossless || head == 0 ? head + 1 : head;
    peer->is_ready = true;
    if (!peer->is_bystander) {
        cs_peer_join_ring(peer, first);
    }
    cs_message message;
    cs_message_begin(&message, "ready");
    cs_message_put_number(&message, "first", first);
    cs_link_send(peer->contact.link, &message);
}

/* The generation that a message is about, or NULL if it has been retired meanwhile. */
static cs_generation *live_generation(cs_publisher *publisher, cs_peer *peer, uint32_t id) {
    cs_generation *generation = cs_publisher_find_generation(publisher, id);
    if (generation && generation->is_retired) {
        cs_publisher_set_standing(publisher, generation, peer,
                                  generation->standing[peer->index] & CS_STANDING_DEPENDENT);
    }
    return generation && (generation->standing[peer->index] & CS_STANDING_OFFERED) ? generation
                                                                                   : NULL;
}

/* The trial's second half: the reader's nonce must be visible here. */
static bool has_answer_arrived(cs_publisher *publisher, const cs_peer *peer,
                               const cs_generation *generation, const unsigned char *nonce) {
    cs_region *region = cs_region_ref(generation->witness ? generation->witness : generation->data);
    cs_monitor_unlock(publisher->monitor);
    bool has_arrived = cs_region_check_answer(region, peer->index, nonce) == CUSHARE_OK;
    cs_note_import(publisher->context, region->source.kind, has_arrived);
    cs_region_unref(&region);
    cs_monitor_lock(publisher->monitor);
    return has_arrived;
}

static cushare_status on_imported(cs_publisher *publisher, cs_peer *peer, cs_message *message) {
    cs_choice choice;
    unsigned char nonce[CS_CANARY_BYTES];
    cs_choice_take(message, &choice);
    cs_message_bytes(message, "nonce", nonce, sizeof nonce);
    CS_TRY(cs_message_check(message));
    cs_generation *generation = live_generation(publisher, peer, choice.generation);
    if (generation && !peer->is_ready && cs_message_has(message, "nonce") &&
        !has_answer_arrived(publisher, peer, generation, nonce)) {
        cs_message reply;
        cs_message_begin(&reply, "distrust");
        cs_message_put_number(&reply, "generation", choice.generation);
        cs_message_put_text(&reply, "text", cushare_last_error());
        cs_link_send(peer->contact.link, &reply);
        return CUSHARE_OK;
    }
    generation = live_generation(publisher, peer, choice.generation);
    if (generation) {
        unsigned over = CS_STANDING_PENDING;
        over |= choice.transport == CUSHARE_TRANSPORT_STAGED && !peer->is_own
                    ? CS_STANDING_DEPENDENT
                    : 0;
        cs_publisher_set_standing(publisher, generation, peer,
                                  generation->standing[peer->index] & ~over);
        cs_contact_choose(&peer->contact, publisher->context, &choice, peer->is_ready);
    }
    return CUSHARE_OK;
}

static void note_failed_import(cs_publisher *publisher, const cs_generation *generation,
                               cs_message *message) {
    if (generation && cs_message_number(message, "import_failed", 1)) {
        cs_note_import(publisher->context, generation->data->source.kind, false);
    }
}

static cushare_status on_need_mirror(cs_publisher *publisher, cs_peer *peer, cs_message *message) {
    uint32_t id = (uint32_t)cs_message_number(message, "generation", UINT32_MAX);
    bool is_for_keeping = cs_message_number(message, "keep", 1);
    cs_generation *generation = live_generation(publisher, peer, id);
    note_failed_import(publisher, generation, message);
    uint32_t traits = publisher->plan.policy.traits;
    cs_message_require(message,
                       !(traits & (CS_TRAIT_COHERENT | CS_TRAIT_ALIAS)) &&
                           (!generation || generation->data->source.kind != CS_REGION_HOST) &&
                           (!is_for_keeping || (traits & CS_TRAIT_BUFFER)),
                       "type");
    CS_TRY(cs_message_check(message));
    if (generation && !generation->mirror) {
        cs_monitor_unlock(publisher->monitor);
        cushare_status status = cs_publisher_make_mirror(publisher, id);
        cs_monitor_lock(publisher->monitor);
        if (status != CUSHARE_OK && is_for_keeping) {
            /* The peer's own mapping is unharmed, so only its request fails. */
            cs_message reply;
            cs_message_begin_error(&reply, status);
            cs_message_put_text(&reply, "type", "no_mirror");
            cs_link_send(peer->contact.link, &reply);
            return CUSHARE_OK;
        }
        CS_TRY(status);
        generation = live_generation(publisher, peer, id);
    }
    if (!generation) {
        /* A retired one needs no answer, but one that was freed on closing does. */
        return peer->is_ready && !publisher->current && !is_for_keeping
                   ? cs_fail(CUSHARE_PEER_LOST,
                             "the writer closed before its last frame could be staged")
                   : CUSHARE_OK;
    }
    publisher->keeps_mirror = publisher->keeps_mirror || is_for_keeping;
    cs_publisher_set_standing(publisher, generation, peer,
                              generation->standing[peer->index] | CS_STANDING_MIRRORED);
    cs_publisher_backfill(publisher);
    cs_message reply;
    cs_message_begin(&reply, "mirror");
    cs_message_put_number(&reply, "generation", id);
    cs_message_put_number(&reply, "keep", is_for_keeping);
    cs_message_put_text(&reply, "why_unpinned", generation->why_unpinned);
    cs_memory_handle_put(&reply, "mirror", &generation->mirror->source);
    cs_link_send(peer->contact.link, &reply);
    return CUSHARE_OK;
}

static cushare_status on_refused(cs_publisher *publisher, cs_peer *peer, cs_message *message) {
    uint32_t id = (uint32_t)cs_message_number(message, "generation", UINT32_MAX);
    note_failed_import(publisher, live_generation(publisher, peer, id), message);
    cs_log(publisher->context, CUSHARE_LOG_WARNING, "process %" PRId64 " cannot read: %s",
           cs_link_peer_pid(peer->contact.link), cs_message_text(message, "text"));
    cs_peer_depart(peer, false);
    return CUSHARE_OK;
}

static cushare_status on_retired(cs_publisher *publisher, cs_peer *peer, cs_message *message) {
    uint32_t id = (uint32_t)cs_message_number(message, "generation", UINT32_MAX);
    cs_generation *generation = cs_publisher_find_generation(publisher, id);
    if (generation && generation->is_retired) {
        cs_publisher_set_standing(publisher, generation, peer, 0);
        cs_publisher_sweep(publisher);
    }
    return cs_message_check(message);
}

static cushare_status dispatch(cs_publisher *publisher, cs_peer *peer, cs_message *message) {
    if (peer->contact.id == 0) {
        return peer->has_departed ? CUSHARE_OK : on_attach(publisher, peer, message);
    }
    if (cs_message_is(message, "imported")) {
        return on_imported(publisher, peer, message);
    }
    if (cs_message_is(message, "need_mirror")) {
        return on_need_mirror(publisher, peer, message);
    }
    if (cs_message_is(message, "refused") || cs_message_is(message, "error")) {
        return on_refused(publisher, peer, message);
    }
    if (cs_message_is(message, "retired")) {
        return on_retired(publisher, peer, message);
    }
    if (cs_message_is(message, "ping")) {
        cs_publisher_fail(publisher, cs_device_check_health(&publisher->context->device));
        cs_link_say(peer->contact.link, "pong");
    } else if (cs_message_is(message, "pong")) {
        peer->contact.pinged_at = 0;
    }
    return CUSHARE_OK;
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    cs_peer *peer = owner;
    cs_publisher *publisher = peer->publisher;
    cs_monitor_lock(publisher->monitor);
    cushare_status status = dispatch(publisher, peer, message);
    /* A closed owner may have freed the memory whose offer was still open. */
    if (status == CUSHARE_OK && !peer->is_ready && !publisher->current) {
        status = fail_closed();
    }
    if (status == CUSHARE_OK && peer->contact.id != 0) {
        make_ready_if_settled(publisher, peer);
    } else if (status != CUSHARE_OK) {
        cs_log(publisher->context, CUSHARE_LOG_WARNING, "turning process %" PRId64 " away: %s",
               cs_link_peer_pid(link), cushare_last_error());
        cs_link_send_error(link, status);
        /* A reader that may hold frames keeps its link, so that they stay protected. */
        if (!peer->is_ready || status == CUSHARE_PROTOCOL) {
            cs_link_close(link, status);
        }
        cs_peer_depart(peer, false);
    }
    cs_monitor_wake(publisher->monitor);
    cs_monitor_unlock(publisher->monitor);
}

static void on_end(void *owner, cs_link *link, cushare_status why) {
    cs_peer *peer = owner;
    cs_publisher *publisher = peer->publisher;
    cs_monitor_lock(publisher->monitor);
    cs_peer_remove(peer, why);
    cs_monitor_unlock(publisher->monitor);
    if (peer->ring.page) {
        cs_os_memory_unmap((void *)peer->ring.page, sizeof *peer->ring.page);
    }
    cs_os_handle_close(&peer->contact.doorbell);
    cs_link_unref(link);
    free(peer);
    cs_publisher_unref(publisher);
}

cushare_status cs_publisher_admit(cs_publisher *publisher, cs_link *link, cs_message *attach) {
    static const cs_link_handler handler = {on_message, on_end, true};
    cs_peer *peer = calloc(1, sizeof *peer);
    if (!peer) {
        return cs_fail_memory();
    }
    cs_list_init(&peer->node);
    cs_publisher_ref(publisher);
    peer->publisher = publisher;
    peer->contact.link = cs_link_ref(link);
    peer->contact.doorbell = CS_NO_HANDLE;
    cs_link_hand_over(link, &handler, peer, attach);
    return CUSHARE_OK;
}
