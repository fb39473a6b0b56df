/* Shared pages. The input is a script of the real calls of an owner and of three readers, mixed
 * with stray writes to the pages. Nothing may reach outside a page, a frame or the ring; and a
 * reader that scribbles on its own page must not cost the other two a frame. */
#include "base/numbers.h"
#include "fuzz.h"
#include "ring/state.h"

enum { LOSSLESS, LATEST, SCRIBBLER, READERS, MOST_SLOTS = 6 };

typedef struct world {
    cs_ring ring;
    cs_ring_peer peers[READERS];
    cs_ring_reader readers[READERS];
    bool holds[READERS][MOST_SLOTS];
    uint64_t next; /* the lossless reader's */
    const uint8_t *script;
    size_t left;
} world;

static cs_owner_page owner_page;
static cs_owner_page stray_owner_page;
static cs_reader_page reader_pages[READERS];

static uint64_t draw(world *self, size_t bytes) {
    uint64_t value = 0;
    consume(&self->script, &self->left, &value, bytes);
    return value;
}

static void publish(world *self) {
    uint32_t slot = UINT32_MAX;
    if (cs_ring_take(&self->ring, &slot) != CS_READY) {
        return;
    }
    INVARIANT(slot < self->ring.slot_count);
    INVARIANT(!self->holds[LOSSLESS][slot] && !self->holds[LATEST][slot]);
    INVARIANT(self->ring.slots[slot].sequence < self->next);
    cs_entry entry = {.slot = slot};
    cs_ring_publish(&self->ring, &entry);
}

static void receive_next(world *self) {
    cs_entry entry;
    bool is_there = cs_ring_read_entry(&self->readers[LOSSLESS], self->next, &entry);
    INVARIANT(is_there == (self->next <= self->ring.head));
    if (is_there) {
        INVARIANT(cs_ring_is_offered(&self->readers[LOSSLESS], &entry, false));
        cs_ring_hold(&self->readers[LOSSLESS], entry.slot);
        cs_ring_advance(&self->readers[LOSSLESS], ++self->next);
        self->holds[LOSSLESS][entry.slot] = true;
    }
}

static void receive_latest(world *self) {
    cs_entry entry;
    if (cs_ring_read_entry(&self->readers[LATEST], self->ring.head, &entry)) {
        INVARIANT(cs_ring_claim(&self->readers[LATEST], &entry, false));
        self->holds[LATEST][entry.slot] = true;
    }
}

static void release(world *self, int reader) {
    uint32_t slot = (uint32_t)draw(self, 1) % MOST_SLOTS;
    cs_ring_let_go(&self->readers[reader], slot);
    self->holds[reader][slot] = false;
}

static void scribble_as_reader(world *self) {
    cs_reader_page *page = &reader_pages[SCRIBBLER];
    uint32_t slot = (uint32_t)draw(self, 1) % MOST_SLOTS;
    page->claims[slot] = (uint32_t)draw(self, 4);
    page->slots[slot].released = (uint32_t)draw(self, 4);
    page->signals.ended = (uint32_t)draw(self, 1);
    page->cursor = draw(self, 8);
    INVARIANT(cs_ring_cursor(&self->peers[SCRIBBLER]) >= self->peers[SCRIBBLER].first);
}

static void read_from_scribbling_owner(world *self) {
    cs_owner_page *page = &stray_owner_page;
    uint64_t sequence = draw(self, 8);
    cs_entry *shared = &page->entries[sequence % CUSHARE_MAX_SLOTS];
    consume(&self->script, &self->left, shared, sizeof(cs_entry));
    uint32_t slot = shared->slot % CUSHARE_MAX_SLOTS;
    consume(&self->script, &self->left, &page->slots[slot], offsetof(cs_owner_slot, unused));
    consume(&self->script, &self->left, &page->fences[slot], offsetof(cs_owner_fences, unused));

    static cs_reader_page own;
    cs_ring_reader reader = {page, &own};
    cs_entry entry = {0};
    page->mailboxes[0] = (cs_mailbox){.state = page->slots[slot].state, .entry = *shared};
    cs_ring_read_mail(&reader, sequence, &entry);
    INVARIANT(entry.slot < CUSHARE_MAX_SLOTS);
    if (!cs_ring_read_entry(&reader, sequence, &entry)) {
        return;
    }
    INVARIANT(entry.slot < CUSHARE_MAX_SLOTS && entry.sequence == sequence && sequence != 0);
    uint64_t arrived = UINT64_MAX;
    cs_progress progress = cs_ring_mirrored(&reader, &entry, &arrived);
    INVARIANT(progress == CS_READY  ? arrived == entry.bytes
              : progress == CS_BUSY ? arrived < cs_max(entry.bytes, 1)
                                    : arrived == 0);
    bool is_claimed = cs_ring_claim(&reader, &entry, cs_ring_is_filled(&reader, &entry));
    INVARIANT(own.claims[entry.slot] == is_claimed);
}

static void set_up(world *self) {
    memset(&owner_page, 0, sizeof owner_page);
    memset(reader_pages, 0, sizeof reader_pages);
    self->ring.page = &owner_page;
    self->ring.slot_count = (uint32_t)draw(self, 1) % MOST_SLOTS + 1;
    self->next = 1;
    for (int i = 0; i < READERS; i++) {
        bool is_lossless = i == LOSSLESS || (i == SCRIBBLER && draw(self, 1) % 2);
        self->peers[i] = (cs_ring_peer){&reader_pages[i], 1, is_lossless};
        self->readers[i].owner = &owner_page;
        self->readers[i].page = &reader_pages[i];
        cs_ring_add_peer(&self->ring, &self->peers[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    world self = {.script = data, .left = size};
    set_up(&self);
    while (self.left > 0) {
        uint64_t action = draw(&self, 1) % 8;
        switch (action) {
        case 0:
            publish(&self);
            break;
        case 1:
            receive_next(&self);
            break;
        case 2:
            receive_latest(&self);
            break;
        case 3:
        case 4:
            release(&self, action == 3 ? LOSSLESS : LATEST);
            break;
        case 5:
            scribble_as_reader(&self);
            break;
        case 6:
            read_from_scribbling_owner(&self);
            break;
        default:
            cs_ring_remove_peer(&self.ring, &self.peers[SCRIBBLER]);
            INVARIANT(self.ring.peer_count == 2 && self.ring.claiming_peers == 1);
        }
    }
    return 0;
}
