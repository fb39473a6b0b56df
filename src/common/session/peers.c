/* A publisher's readers: their coming and going, and reports on them. */
#include "session/publisher.h"

#include <inttypes.h>

void cs_peer_join_ring(cs_peer *peer, uint64_t first) {
    peer->ring.first = first;
    peer->is_in_ring = true;
    cs_ring_add_peer(&peer->publisher->ring, &peer->ring);
}

static void leave_ring(cs_peer *peer) {
    if (peer->is_in_ring) {
        peer->is_in_ring = false;
        cs_ring_remove_peer(&peer->publisher->ring, &peer->ring);
    }
}

static void keep_standings(cs_peer *peer, unsigned kept) {
    cs_publisher *publisher = peer->publisher;
    CS_LIST_EACH(node, &publisher->generations) {
        cs_generation *generation = CS_CONTAINER(node, cs_generation, node);
        cs_publisher_set_standing(publisher, generation, peer,
                                  generation->standing[peer->index] & kept);
    }
}

static uint32_t count_held(const cs_peer *peer) {
    uint32_t held = 0;
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        held += cs_load32(&peer->ring.page->claims[slot]) & 1;
    }
    return held;
}

void cs_peer_depart(cs_peer *peer, bool died) {
    cs_publisher *publisher = peer->publisher;
    if (peer->has_departed) {
        return;
    }
    peer->has_departed = true;
    if (peer->is_listed) {
        keep_standings(peer, CS_STANDING_OFFERED | CS_STANDING_DEPENDENT);
    }
    if (!peer->is_in_ring || !peer->ring.lossless) {
        return;
    }
    uint64_t unread = cs_ring_cursor(&peer->ring);
    if (died && count_held(peer) > 0) {
        unread = cs_max(cs_min(unread, publisher->ring.head), 1);
    }
    publisher->readers_lost += died || unread <= publisher->ring.head;
    publisher->first_unread =
        publisher->first_unread ? cs_min(publisher->first_unread, unread) : unread;
}

bool cs_peer_is_reading(cs_peer *peer) {
    if (peer->is_in_ring && cs_load32(&peer->contact.signals->ended)) {
        cs_peer_depart(peer, false);
    }
    return peer->is_in_ring && !peer->has_departed;
}

void cs_peer_remove(cs_peer *peer, cushare_status why) {
    cs_publisher *publisher = peer->publisher;
    if (!peer->is_listed) {
        return;
    }
    bool died = cs_peer_is_reading(peer) && why != CUSHARE_CLOSED;
    if (died) {
        cs_log(publisher->context, CUSHARE_LOG_WARNING,
               "lost reader %" PRIu64 " (process %" PRId64 "): %s", peer->contact.id,
               cs_link_peer_pid(peer->contact.link), cushare_last_error());
    }
    cs_peer_depart(peer, died);
    /* A reader that was cut off is alive, and may go on reading what it holds. */
    if (peer->is_in_ring && why != CUSHARE_PEER_LOST &&
        !(publisher->plan.policy.traits & CS_TRAIT_BUFFER)) {
        publisher->must_move = true;
    }
    leave_ring(peer);
    keep_standings(peer, 0);
    cs_list_remove(&peer->node);
    publisher->is_index_taken[peer->index] = false;
    cs_publisher_sweep(publisher);
    cs_monitor_wake(publisher->monitor);
    if (publisher->unheld_job && cs_publisher_count_holders(publisher) == 0) {
        cs_worker_post(&publisher->context->setup, publisher->unheld_job);
        publisher->unheld_job = NULL;
    }
}

uint32_t cs_publisher_count_readers(cs_publisher *publisher) {
    uint32_t count = 0;
    CS_LIST_EACH(node, &publisher->peers) {
        count += cs_peer_is_reading(CS_PEER_AT(node));
    }
    return count;
}

uint32_t cs_publisher_count_holders(const cs_publisher *publisher) {
    uint32_t count = 0;
    CS_LIST_EACH(node, &publisher->peers) {
        count += !CS_PEER_AT(node)->is_own;
    }
    return count;
}

cushare_status cs_publisher_evict(cs_publisher *publisher, uint64_t id) {
    CS_LIST_EACH(node, &publisher->peers) {
        cs_peer *peer = CS_PEER_AT(node);
        if (peer->contact.id != id || !peer->is_in_ring) {
            continue;
        }
        cs_peer_depart(peer, false);
        leave_ring(peer);
        peer->is_evicted = true;
        publisher->must_move = true;
        cs_log(publisher->context, CUSHARE_LOG_WARNING, "evicted reader %" PRIu64, id);
        cs_link_send_error(peer->contact.link,
                           cs_fail(CUSHARE_EVICTED, "the writer evicted this reader; close it, and "
                                                    "open the channel again"));
        cs_monitor_wake(publisher->monitor);
        return CUSHARE_OK;
    }
    return cs_fail(CUSHARE_NOT_FOUND,
                   "no connected reader has the id %" PRIu64
                   "; take it from cushare_writer_get_connection",
                   id);
}

/* Whether the peer is done with every slot that holds a frame. */
static cs_progress progress_of(const cs_publisher *publisher, const cs_peer *peer) {
    cs_progress progress = CS_READY;
    for (uint32_t slot = 0; peer->is_in_ring && slot < CUSHARE_MAX_SLOTS && progress != CS_IDLE;
         slot++) {
        if (publisher->slots[slot].generation) {
            progress =
                cs_progress_both(progress, cs_ring_left_by(&publisher->ring, &peer->ring, slot));
        }
    }
    return progress;
}

cs_progress cs_publisher_drained(cs_publisher *publisher) {
    cs_progress progress = CS_READY;
    CS_LIST_EACH(node, &publisher->peers) {
        cs_peer *peer = CS_PEER_AT(node);
        if (peer->ring.lossless) {
            /* In this order, or a reader that left in between would count as done. */
            progress = cs_progress_both(progress, progress_of(publisher, peer));
            cs_peer_is_reading(peer);
        }
    }
    return progress;
}

static bool can_hold_up(const cs_publisher *publisher, const cs_peer *peer) {
    return peer->is_in_ring &&
           (peer->ring.lossless || (publisher->plan.policy.traits & CS_TRAIT_BUFFER));
}

void cs_publisher_break_deadlock(cs_publisher *publisher, cs_waiter *waiter) {
    const cs_ring *ring = &publisher->ring;
    if (ring->peer_count - ring->claiming_peers < 2 || publisher->pending_imports ||
        ring->slot_count == CUSHARE_MAX_SLOTS) {
        return;
    }
    /* Taking a frame rings nobody. */
    waiter->recheck_at = cushare_now_ns() + 100 * CS_MILLISECOND;
    for (uint32_t slot = 0; slot < ring->slot_count; slot++) {
        if (ring->slots[slot].lent) {
            return;
        }
    }
    CS_LIST_EACH(node, &publisher->peers) {
        const cs_peer *peer = CS_PEER_AT(node);
        if (peer->is_in_ring && peer->ring.lossless &&
            (cs_ring_cursor(&peer->ring) <= ring->head || count_held(peer) >= peer->max_held)) {
            return;
        }
    }
    uint32_t slot = 0;
    if (cs_ring_find(&publisher->ring, &slot) == CS_IDLE) {
        publisher->fewest_slots = ring->slot_count + 1;
        publisher->must_move = true;
    }
}

cushare_status cs_publisher_check_peers(const cs_publisher *publisher) {
    CS_LIST_EACH(node, &publisher->peers) {
        const cs_peer *peer = CS_PEER_AT(node);
        if (can_hold_up(publisher, peer) && cs_load32(&peer->contact.signals->fault) &&
            progress_of(publisher, peer) != CS_READY) {
            return cs_fail(CUSHARE_PEER_FAULT,
                           "the CUDA context of reader %" PRIu64 " (process %" PRId64
                           ") has failed, "
                           "so it will release nothing; end that process, or evict the reader",
                           peer->contact.id, cs_link_peer_pid(peer->contact.link));
        }
    }
    return CUSHARE_OK;
}

cushare_status cs_publisher_fail_timeout(const cs_publisher *publisher, const char *what) {
    const cs_peer *slowest = NULL;
    CS_LIST_EACH(node, &publisher->peers) {
        const cs_peer *peer = CS_PEER_AT(node);
        bool is_importing = publisher->current->standing[peer->index] & CS_STANDING_PENDING;
        uint64_t awaited =
            peer->ring.lossless || !peer->is_in_ring ? 0 : cs_load64(&peer->ring.page->cursor);
        bool has_turn = awaited != 0 && awaited <= publisher->ring.head;
        if (can_hold_up(publisher, peer) &&
            (is_importing || has_turn || progress_of(publisher, peer) != CS_READY) &&
            (!slowest || cs_ring_cursor(&peer->ring) < cs_ring_cursor(&slowest->ring))) {
            slowest = peer;
        }
    }
    if (!slowest) {
        return cs_fail(CUSHARE_TIMEOUT,
                       "%s in time: this side's own GPU work or loans hold the slots; publish or "
                       "release them, or wait longer",
                       what);
    }
    return cs_fail(
        CUSHARE_TIMEOUT,
        "%s in time: reader %" PRIu64 " (process %" PRId64 ") holds %u and %s; wait longer%s", what,
        slowest->contact.id, cs_link_peer_pid(slowest->contact.link), (unsigned)count_held(slowest),
        cs_contact_is_silent(&slowest->contact) ? "does not answer, as if stopped" : "is not done",
        slowest->ring.lossless ? ", or evict it" : "");
}

cushare_status cs_publisher_report_peer(cs_publisher *publisher, uint32_t index,
                                        cushare_connection *connection) {
    uint32_t passed = 0;
    CS_LIST_EACH(node, &publisher->peers) {
        cs_peer *peer = CS_PEER_AT(node);
        if (cs_peer_is_reading(peer) && passed++ == index) {
            cushare_connection known = {.held = count_held(peer),
                                        .dropped = cs_load64(&peer->ring.page->dropped)};
            return cs_contact_report(&peer->contact, &known, connection);
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND, "there is no reader at index %u: %u are connected",
                   (unsigned)index, (unsigned)passed);
}

void cs_publisher_fill_listing(cs_publisher *publisher, cs_listing *listing) {
    CS_LIST_EACH(node, &publisher->peers) {
        cs_peer *peer = CS_PEER_AT(node);
        if (cs_peer_is_reading(peer) && !peer->is_own) {
            listing->readers++;
            listing->transports |= peer->contact.choice.transport;
            listing->dropped += cs_load64(&peer->ring.page->dropped);
        }
    }
    if (!listing->transports) {
        cs_choice choice;
        cs_publisher_own_choice(publisher, &choice);
        listing->transports = choice.transport;
    }
}
