/* The slot state machine: the functions of ring.h and state.h that start with cs_ring. */
#include "ring/state.h"

void cs_ring_add_peer(cs_ring *ring, cs_ring_peer *peer) {
    ring->peers[ring->peer_count++] = peer;
    ring->claiming_peers += !peer->lossless;
}

void cs_ring_remove_peer(cs_ring *ring, cs_ring_peer *peer) {
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (ring->slots[slot].assignee == peer) {
            ring->slots[slot].assignee = NULL;
        }
    }
    for (uint32_t i = 0; i < ring->peer_count; i++) {
        if (ring->peers[i] == peer) {
            ring->peers[i] = ring->peers[--ring->peer_count];
            ring->claiming_peers -= !peer->lossless;
            return;
        }
    }
}

cs_ring_counts cs_ring_count(const cs_ring *ring) {
    cs_ring_counts counts = {ring->slot_count, 0, ring->peer_count - ring->claiming_peers,
                             ring->claiming_peers};
    for (uint32_t slot = 0; slot < ring->slot_count; slot++) {
        counts.lent_slots += ring->slots[slot].lent;
    }
    return counts;
}

uint64_t cs_ring_head(const cs_ring *ring) {
    return ring->head;
}

void cs_ring_set_lent(cs_ring *ring, uint32_t slot, bool is_lent) {
    ring->slots[slot].lent = is_lent;
}

bool cs_ring_has_filled(const cs_ring *ring, uint32_t slot) {
    return cs_load32(&ring->page->fences[slot].filled) == ring->slots[slot].stamp;
}

static bool has_mirrored(const cs_ring *ring, uint32_t slot) {
    return cs_load32(&ring->page->fences[slot].mirrored) == ring->slots[slot].mirror_target;
}

bool cs_ring_is_mirroring(const cs_ring *ring) {
    return !has_mirrored(ring, ring->newest_slot);
}

cs_progress cs_ring_settled(const cs_ring *ring, uint32_t slot) {
    return cs_ring_has_filled(ring, slot) && has_mirrored(ring, slot) ? CS_READY : CS_BUSY;
}

uint64_t cs_ring_cursor(const cs_ring_peer *peer) {
    uint64_t cursor = cs_load64(&peer->page->cursor);
    return cursor > peer->first ? cursor : peer->first;
}

cs_progress cs_ring_left_by(const cs_ring *ring, const cs_ring_peer *peer, uint32_t slot) {
    /* The reader claims before it advances, so the cursor must be read before the claim. */
    if (peer->lossless && ring->slots[slot].sequence >= cs_ring_cursor(peer) &&
        (peer->is_followed || !cs_load32(&peer->page->signals.ended))) {
        return CS_IDLE;
    }
    uint32_t claim = cs_load32(&peer->page->claims[slot]);
    if (claim & CS_CLAIM_HELD) {
        return CS_IDLE;
    }
    return claim == cs_load32(&peer->page->slots[slot].released) << 1 ? CS_READY : CS_BUSY;
}

static cs_progress left_by_all(const cs_ring *ring, uint32_t slot, bool lossless) {
    cs_progress progress = CS_READY;
    for (uint32_t i = 0; i < ring->peer_count && progress != CS_IDLE; i++) {
        if (ring->peers[i]->lossless == lossless) {
            progress = cs_progress_both(progress, cs_ring_left_by(ring, ring->peers[i], slot));
        }
    }
    return progress;
}

static cs_progress unclaimed(const cs_ring *ring, uint32_t slot) {
    const cs_ring_slot *state = &ring->slots[slot];
    /* A queue gives a frame to another reader only once the last cannot be reading it. So only the
     * last needs a look, and idle readers cost nothing. */
    if (ring->is_queue) {
        return state->assignee ? cs_ring_left_by(ring, state->assignee, slot) : CS_READY;
    }
    return ring->claiming_peers ? left_by_all(ring, slot, false) : CS_READY;
}

static cs_progress update_passed(cs_ring *ring, uint32_t slot) {
    cs_ring_slot *state = &ring->slots[slot];
    if (state->lent || (ring->kept_from && state->sequence >= ring->kept_from)) {
        return CS_IDLE;
    }
    if (state->passed) {
        return CS_READY;
    }
    cs_progress progress =
        ring->peer_count > ring->claiming_peers ? left_by_all(ring, slot, true) : CS_READY;
    if (progress != CS_IDLE) {
        progress = cs_progress_both(progress, cs_ring_settled(ring, slot));
    }
    state->passed = progress == CS_READY;
    return progress;
}

cs_progress cs_ring_availability(cs_ring *ring, uint32_t slot) {
    cs_progress progress = update_passed(ring, slot);
    return progress == CS_IDLE ? CS_IDLE : cs_progress_both(progress, unclaimed(ring, slot));
}

cs_progress cs_ring_find(cs_ring *ring, uint32_t *slot) {
    uint32_t first = ring->first_slot;
    uint32_t count = ring->slot_count;
    uint32_t candidate = ring->next_slot - first < count ? ring->next_slot : first;
    /* Looking at all slots in one go saves a cache miss on the readers' pages for each frame. */
    if (!ring->slots[candidate].passed) {
        uint32_t in_use = 0;
        for (uint32_t i = 0; i < count; i++) {
            in_use += update_passed(ring, first + i) != CS_READY;
        }
        ring->most_in_use = in_use > ring->most_in_use ? in_use : ring->most_in_use;
    }
    bool has_newest = ring->newest_slot - first < count && ring->slots[ring->newest_slot].readable;
    cs_progress nearest = CS_IDLE;
    for (uint32_t i = 0; i < count && nearest != CS_READY; i++) {
        if (!has_newest || candidate != ring->newest_slot) {
            nearest = cs_progress_either(nearest, cs_ring_availability(ring, candidate));
            *slot = candidate;
        }
        candidate = candidate + 1 < first + count ? candidate + 1 : first;
    }
    /* The newest frame goes last, and never while a `latest` reader may want it. */
    if (nearest != CS_READY && has_newest && ring->claiming_peers == 0) {
        nearest = cs_progress_either(nearest, cs_ring_availability(ring, ring->newest_slot));
        *slot = ring->newest_slot;
    }
    return nearest;
}

cs_progress cs_ring_take(cs_ring *ring, uint32_t *slot) {
    cs_progress progress = CS_IDLE;
    /* A claim that moves during the search can make it miss a free slot, so search again. */
    for (int attempt = ring->claiming_peers ? 4 : 1; attempt > 0; attempt--) {
        progress = cs_ring_find(ring, slot);
        if (progress != CS_READY) {
            continue;
        }
        if (cs_ring_seize(ring, *slot) == CS_READY) {
            ring->next_slot = *slot + 1;
            return CS_READY;
        }
        progress = CS_BUSY;
    }
    return progress;
}

static void set_phase(cs_ring *ring, uint32_t slot, cs_phase phase) {
    cs_store64(&ring->page->slots[slot].state, CS_STATE(ring->slots[slot].sequence, phase));
}

cs_progress cs_ring_seize(cs_ring *ring, uint32_t slot) {
    cs_progress progress = cs_ring_availability(ring, slot);
    if (progress == CS_READY && ring->claiming_peers && ring->slots[slot].readable) {
        /* This races with cs_ring_claim(). Each side stores its intent, fences, and then reads the
         * other's. Acquire and release order would let both go ahead. */
        set_phase(ring, slot, CS_PHASE_WANTED);
        cs_memory_barrier();
        progress = unclaimed(ring, slot);
        if (progress != CS_READY) {
            set_phase(ring, slot, CS_PHASE_READY);
        }
    }
    if (progress == CS_READY) {
        set_phase(ring, slot, CS_PHASE_WRITING);
        ring->slots[slot].readable = false;
        ring->slots[slot].assignee = NULL;
    }
    return progress;
}

static void write_entry(cs_entry *shared, const cs_entry *entry) {
    cs_store64(&shared->sequence, 0);
    cs_store64(&shared->bytes, entry->bytes);
    cs_store64(&shared->time_ns, entry->time_ns);
    cs_store32(&shared->slot, entry->slot);
    cs_store32(&shared->segment, entry->segment);
    cs_store32(&shared->flags, entry->flags);
    cs_store32(&shared->stamp, entry->stamp);
    cs_store32(&shared->description_bytes, entry->description_bytes);
    cs_store64(&shared->origin, entry->origin);
    cs_store32(&shared->redeliveries, entry->redeliveries);
    cs_store64(&shared->request, entry->request);
    cs_store64(&shared->sequence, entry->sequence);
}

void cs_ring_publish(cs_ring *ring, cs_entry *entry) {
    entry->sequence = ++ring->head;
    cs_ring_slot *slot = &ring->slots[entry->slot];
    slot->sequence = entry->sequence;
    slot->bytes = entry->bytes;
    slot->request = entry->request;
    slot->readable = true;
    slot->lent = false;
    slot->passed = false;
    ring->newest_slot = entry->slot;
    set_phase(ring, entry->slot, CS_PHASE_READY);
    if (!ring->is_queue) {
        write_entry(&ring->page->entries[entry->sequence % CUSHARE_MAX_SLOTS], entry);
    }
    cs_store64(&ring->page->head, entry->sequence);
}

void cs_ring_withdraw(cs_ring *ring, uint32_t slot) {
    if (ring->slots[slot].readable) {
        set_phase(ring, slot, CS_PHASE_WITHDRAWN);
    }
    cs_memory_barrier();
}

/* This races with cs_ring_read_request_phase(), as cs_ring_recall() does with a queue's reader. */
bool cs_ring_withdraw_untaken(cs_ring *ring, const cs_ring_peer *server, uint32_t slot) {
    uint64_t sequence = ring->slots[slot].sequence;
    if (cs_ring_cursor(server) > sequence) {
        return false;
    }
    set_phase(ring, slot, CS_PHASE_WANTED);
    cs_memory_barrier();
    bool is_taken = cs_ring_cursor(server) > sequence;
    set_phase(ring, slot, is_taken ? CS_PHASE_READY : CS_PHASE_WITHDRAWN);
    return !is_taken;
}

void cs_ring_withdraw_segment(cs_ring *ring, uint32_t segment) {
    cs_owner_page *page = ring->page;
    if (!cs_ring_is_segment_withdrawn(page, segment)) {
        cs_store32(&page->withdrawn_segments[segment % CS_COUNT(page->withdrawn_segments)],
                   segment);
    }
}

bool cs_ring_is_segment_withdrawn(const cs_owner_page *owner, uint32_t segment) {
    uint32_t last =
        cs_load32(&owner->withdrawn_segments[segment % CS_COUNT(owner->withdrawn_segments)]);
    return last != 0 && last >= segment;
}

bool cs_ring_has_asked(const cs_ring_peer *peer, uint64_t number) {
    return cs_load64(&peer->page->asked) >= number;
}

void cs_ring_assign(cs_ring *ring, const cs_ring_peer *peer, uint64_t number,
                    const cs_entry *entry) {
    cs_mailbox *mailbox = &ring->page->mailboxes[peer->index];
    ring->slots[entry->slot].assignee = peer;
    write_entry(&mailbox->entry, entry);
    cs_store64(&mailbox->state, CS_STATE(number, CS_PHASE_READY));
}

/* This races with cs_ring_take_assigned(). Each side stores its intent, fences, and reads the
 * other's. If both see it, the owner decides. */
bool cs_ring_recall(cs_ring *ring, const cs_ring_peer *peer, uint64_t number) {
    uint64_t *state = &ring->page->mailboxes[peer->index].state;
    cs_store64(state, CS_STATE(number, CS_PHASE_WANTED));
    cs_memory_barrier();
    bool is_taken = cs_ring_has_taken(peer, number);
    cs_store64(state, CS_STATE(number, is_taken ? CS_PHASE_READY : CS_PHASE_WITHDRAWN));
    return !is_taken;
}

void cs_ring_clear_mailbox(cs_ring *ring, const cs_ring_peer *peer) {
    cs_store64(&ring->page->mailboxes[peer->index].state, 0);
    cs_memory_barrier();
}

bool cs_ring_has_taken(const cs_ring_peer *peer, uint64_t number) {
    return cs_load64(&peer->page->taken) >= number;
}

bool cs_ring_has_acknowledged(const cs_ring_peer *peer, const cs_entry *entry) {
    return cs_load64(&peer->page->slots[entry->slot].acknowledged) == entry->sequence;
}

cs_given_back cs_ring_given_back(const cs_ring_peer *peer, uint32_t slot) {
    return (cs_given_back)cs_load32(&peer->page->slots[slot].given_back);
}

cs_progress cs_ring_has_finished(const cs_ring *ring, const cs_ring_peer *peer, uint64_t number,
                                 uint32_t slot) {
    /* The reader claims before it counts, so the count must be read before the claim. */
    return cs_ring_has_taken(peer, number) ? cs_ring_left_by(ring, peer, slot) : CS_IDLE;
}

cs_fence_word cs_ring_announce_mirror(cs_ring *ring, uint32_t slot, uint64_t sequence,
                                      uint64_t bytes, uint32_t chunk_bytes) {
    cs_owner_slot *shared = &ring->page->slots[slot];
    uint32_t base = ring->slots[slot].mirror_target;
    ring->slots[slot].mirror_target = base + (uint32_t)cs_chunk_count(bytes, chunk_bytes);
    ring->slots[slot].passed = false;
    cs_store64(&shared->mirror_sequence, 0);
    cs_store32(&shared->mirror_base, base);
    cs_store32(&shared->mirror_chunk, chunk_bytes);
    cs_store64(&shared->mirror_sequence, sequence);
    return (cs_fence_word){&ring->page->fences[slot].mirrored, base};
}

uint64_t cs_ring_read_head(const cs_ring_reader *reader) {
    return cs_load64(&reader->owner->head);
}

/* Copies all but the sequence number. */
static void copy_entry(const cs_entry *shared, cs_entry *entry) {
    entry->bytes = cs_load64(&shared->bytes);
    entry->time_ns = cs_load64(&shared->time_ns);
    entry->slot = cs_load32(&shared->slot) % CUSHARE_MAX_SLOTS;
    entry->segment = cs_load32(&shared->segment);
    entry->flags = cs_load32(&shared->flags);
    entry->stamp = cs_load32(&shared->stamp);
    entry->description_bytes = cs_load32(&shared->description_bytes);
    entry->redeliveries = cs_load32(&shared->redeliveries);
    entry->request = cs_load64(&shared->request);
    entry->origin = cs_load64(&shared->origin);
}

bool cs_ring_read_entry(const cs_ring_reader *reader, uint64_t sequence, cs_entry *entry) {
    const cs_entry *shared = &reader->owner->entries[sequence % CUSHARE_MAX_SLOTS];
    if (sequence == 0 || cs_load64(&shared->sequence) != sequence) {
        return false;
    }
    entry->sequence = sequence;
    copy_entry(shared, entry);
    return cs_load64(&shared->sequence) == sequence;
}

bool cs_ring_is_filled(const cs_ring_reader *reader, const cs_entry *entry) {
    return !(entry->flags & CS_ENTRY_FENCED) ||
           cs_load32(&reader->owner->fences[entry->slot].filled) == entry->stamp;
}

uint32_t *cs_ring_upload_word(cs_ring_reader *reader, uint32_t slot) {
    return &reader->page->slots[slot].uploaded;
}

cs_progress cs_ring_mirrored(const cs_ring_reader *reader, const cs_entry *entry, uint64_t *bytes) {
    const cs_owner_slot *shared = &reader->owner->slots[entry->slot];
    *bytes = 0;
    if (cs_load64(&shared->mirror_sequence) != entry->sequence) {
        return CS_IDLE;
    }
    uint32_t base = cs_load32(&shared->mirror_base);
    uint32_t chunk_bytes = cs_load32(&shared->mirror_chunk);
    uint32_t chunks = cs_load32(&reader->owner->fences[entry->slot].mirrored) - base;
    if (chunk_bytes == 0 || cs_load64(&shared->mirror_sequence) != entry->sequence) {
        return CS_IDLE;
    }
    bool whole = chunks >= cs_chunk_count(entry->bytes, chunk_bytes);
    *bytes = whole ? entry->bytes : (uint64_t)chunks * chunk_bytes;
    return whole ? CS_READY : CS_BUSY;
}

bool cs_ring_is_offered(const cs_ring_reader *reader, const cs_entry *entry, bool is_gone) {
    uint64_t state = cs_load64(&reader->owner->slots[entry->slot].state);
    return state == CS_STATE(entry->sequence, CS_PHASE_READY) ||
           (is_gone && state == CS_STATE(entry->sequence, CS_PHASE_WANTED));
}

void cs_ring_hold(cs_ring_reader *reader, uint32_t slot) {
    cs_store32(&reader->page->claims[slot], reader->releases[slot] << 1 | CS_CLAIM_HELD);
}

bool cs_ring_claim(cs_ring_reader *reader, const cs_entry *entry, bool is_gone) {
    cs_ring_hold(reader, entry->slot);
    cs_memory_barrier();
    if (cs_ring_is_offered(reader, entry, is_gone)) {
        return true;
    }
    cs_ring_let_go(reader, entry->slot);
    return false;
}

void cs_ring_advance(cs_ring_reader *reader, uint64_t cursor) {
    cs_store64(&reader->page->cursor, cursor);
}

void cs_ring_let_go(cs_ring_reader *reader, uint32_t slot) {
    cs_store32(&reader->page->claims[slot], reader->releases[slot] << 1);
}

cs_phase cs_ring_read_request_phase(const cs_ring_reader *reader, const cs_entry *entry) {
    cs_memory_barrier();
    uint64_t state = cs_load64(&reader->owner->slots[entry->slot].state);
    return state == CS_STATE(entry->sequence, CS_PHASE_READY)    ? CS_PHASE_READY
           : state == CS_STATE(entry->sequence, CS_PHASE_WANTED) ? CS_PHASE_WANTED
                                                                 : CS_PHASE_WITHDRAWN;
}

void cs_ring_count_dropped(cs_ring_reader *reader, uint64_t frames) {
    cs_store64(&reader->page->dropped, cs_load64(&reader->page->dropped) + frames);
}

/* It stores only a new value, since each store costs the owner a cache miss. */
static bool update(uint64_t *word, uint64_t value) {
    bool is_new = cs_load64(word) != value;
    if (is_new) {
        cs_store64(word, value);
    }
    return is_new;
}

bool cs_ring_await(cs_ring_reader *reader, uint64_t sequence) {
    return update(&reader->page->awaited, sequence);
}

bool cs_ring_ask(cs_ring_reader *reader, uint64_t number) {
    return update(&reader->page->asked, number);
}

cs_mail cs_ring_read_mail(const cs_ring_reader *reader, uint64_t number, cs_entry *entry) {
    const cs_mailbox *mailbox = &reader->owner->mailboxes[reader->index];
    uint64_t state = cs_load64(&mailbox->state);
    bool is_ready = state == CS_STATE(number, CS_PHASE_READY);
    if (!is_ready && state != CS_STATE(number, CS_PHASE_WITHDRAWN)) {
        return CS_MAIL_NONE;
    }
    /* The entry stays as it is until this reader asks again. */
    entry->sequence = cs_load64(&mailbox->entry.sequence);
    copy_entry(&mailbox->entry, entry);
    return is_ready ? CS_MAIL_FRAME : CS_MAIL_RECALLED;
}

bool cs_ring_take_assigned(cs_ring_reader *reader, uint32_t slot, uint64_t number) {
    cs_store32(&reader->page->slots[slot].given_back, CS_JOB_KEPT);
    cs_ring_hold(reader, slot);
    cs_store64(&reader->page->taken, number);
    cs_memory_barrier();
    return cs_load64(&reader->owner->mailboxes[reader->index].state) ==
           CS_STATE(number, CS_PHASE_READY);
}
