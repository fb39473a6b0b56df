#include "ring/calls.h"
#include "ring/state.h"

/* CUSHARE_MAX_SLOTS if the slot has been reused, which means that the server is done with it. A
 * request that came back from another replica can be in the ring twice. */
static uint32_t find_newest(const cs_ring *ring, uint64_t request) {
    uint32_t found = CUSHARE_MAX_SLOTS;
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (ring->slots[slot].request == request &&
            (found == CUSHARE_MAX_SLOTS ||
             ring->slots[slot].sequence > ring->slots[found].sequence)) {
            found = slot;
        }
    }
    return found;
}

static bool is_passed_by_server(const cs_producer *producer, uint32_t slot) {
    return cs_members_only_cursor(producer->members) > producer->ring->slots[slot].sequence;
}

bool cs_producer_withdraw(cs_producer *producer, uint64_t request) {
    uint32_t slot = find_newest(producer->ring, request);
    if (slot == CUSHARE_MAX_SLOTS) {
        return true;
    }
    cs_ring_withdraw(producer->ring, slot);
    return is_passed_by_server(producer, slot);
}

cs_recall cs_producer_recall(cs_producer *producer, uint64_t request, cs_entry *entry) {
    cs_ring *ring = producer->ring;
    uint32_t slot = find_newest(ring, request);
    if (slot == CUSHARE_MAX_SLOTS || is_passed_by_server(producer, slot)) {
        return CS_RECALL_TAKEN;
    }
    if (cs_ring_settled(ring, slot) != CS_READY) {
        return CS_RECALL_LATER;
    }
    const cs_member *server = cs_members_only(producer->members);
    if (server && !cs_ring_withdraw_untaken(ring, server->peer, slot)) {
        return CS_RECALL_TAKEN;
    }
    *entry = ring->page->entries[ring->slots[slot].sequence % CUSHARE_MAX_SLOTS];
    cs_ring_set_lent(ring, slot, true);
    return CS_RECALL_UNTAKEN;
}

cs_unreleased cs_producer_count_unreleased(cs_producer *producer, uint64_t request) {
    cs_ring *ring = producer->ring;
    const cs_member *client = cs_members_only(producer->members);
    cs_unreleased counts = {0};
    for (uint32_t slot = 0; client && slot < CUSHARE_MAX_SLOTS; slot++) {
        const cs_ring_slot *state = &ring->slots[slot];
        if (!state->readable) {
            continue;
        }
        bool is_unreleased = !state->passed && cs_ring_availability(ring, slot) != CS_READY;
        counts.all += is_unreleased;
        if (state->request == request) {
            cs_entry entry = {.sequence = state->sequence, .slot = slot};
            counts.of_request += is_unreleased;
            counts.is_unwanted |= !is_unreleased && cs_ring_has_acknowledged(client->peer, &entry);
        }
    }
    return counts;
}
