#include "actors.h"
#include "ring/state.h"

#include <string.h>

enum { READERS = MODEL_ACTORS - 1, OWNER = READERS, CHUNKS = 2, CHUNK_BYTES = 1 };

typedef enum stage { SEEKING, ARRIVING, USING, MIRRORING } stage;

typedef struct actor {
    uint32_t index; /* a reader's, or OWNER */
    stage stage;
    uint64_t next; /* a reader's oldest acceptable frame */
    cs_entry entry;
    uint32_t armings;
    uint32_t answered[READERS];
    bool is_armed;
    cs_ring ring;
    cs_ring_reader reader;
} actor;

static scenario plan;
static slip chosen_slip;

static cs_owner_page owner_page;
static cs_reader_page reader_pages[READERS];
static cs_ring_peer peers[READERS];
static uint32_t doorbells[MODEL_ACTORS];
/* A frame's data is its sequence number. */
static uint64_t data[CUSHARE_MAX_SLOTS];
static uint64_t mirror[CUSHARE_MAX_SLOTS][CHUNKS];

static cs_signals *signals_of(uint32_t index) {
    return index == OWNER ? &owner_page.signals : &reader_pages[index].signals;
}

/* cs_producer_notify() and cs_consumer_notify() */
static void notify(actor *self) {
    cs_bell_prepare();
    uint32_t count = plan.polls ? 0 : self->index == OWNER ? self->ring.peer_count : 1;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = self->index == OWNER ? i : OWNER;
        if (cs_bell_is_due(signals_of(other), &self->answered[i])) {
            model_ring(&doorbells[other]);
        }
    }
}

/* One turn of cs_wait(). */
static bool await(actor *self, cs_progress (*check)(actor *)) {
    bool looks = !self->is_armed || chosen_slip != SLEEPS_WITHOUT_A_LAST_LOOK;
    cs_progress progress = looks ? check(self) : CS_IDLE;
    if (self->is_armed) {
        if (progress == CS_IDLE) {
            model_sleep(&doorbells[self->index]);
        }
        cs_bell_disarm(signals_of(self->index));
        self->is_armed = false;
    } else if (progress == CS_IDLE && !plan.polls) {
        cs_bell_arm(signals_of(self->index), &self->armings);
        self->is_armed = true;
    }
    return progress == CS_READY;
}

/* Frames take turns on the streams, so that they finish in any order. */
static unsigned stream_for(uint64_t sequence) {
    return (unsigned)(sequence % MODEL_STREAMS);
}

/* == The owner == */

/* The caller's work, then cs_producer_publish(). */
static void fill_and_publish(actor *self, uint32_t slot) {
    uint64_t sequence = self->ring.head + 1;
    cs_entry entry = {.slot = slot, .bytes = CHUNKS * CHUNK_BYTES};
    if (plan.medium == ON_GPU) {
        entry.flags = CS_ENTRY_FENCED;
        entry.stamp = ++self->ring.slots[slot].stamp;
        model_gpu_store(stream_for(sequence), &data[slot], sequence);
        model_gpu_store(stream_for(sequence), &owner_page.fences[slot].filled, entry.stamp);
    } else {
        cs_store64(&data[slot], sequence);
    }
    cs_ring_publish(&self->ring, &entry);
    notify(self);
}

/* cs_downloader_announce() and cs_downloader_start() */
static void download(actor *self, uint32_t slot, uint64_t sequence) {
    cs_fence_word counter =
        cs_ring_announce_mirror(&self->ring, slot, sequence, CHUNKS * CHUNK_BYTES, CHUNK_BYTES);
    for (uint32_t chunk = 0; chunk < CHUNKS; chunk++) {
        if (chosen_slip == COUNTS_A_CHUNK_BEFORE_COPYING) {
            model_gpu_store(0, counter.word, counter.base + chunk + 1);
        }
        model_gpu_store(0, &mirror[slot][chunk], sequence);
        model_gpu_store(0, counter.word, counter.base + chunk + 1);
    }
}

static cs_progress check_slot(actor *self) {
    uint32_t slot = 0;
    cs_progress progress = cs_ring_take(&self->ring, &slot);
    self->entry.slot = progress == CS_READY ? slot : 0;
    return progress;
}

static bool own(void *variables) {
    actor *self = variables;
    if (self->stage == SEEKING) {
        self->stage = await(self, check_slot) ? USING : SEEKING;
    } else if (self->stage == USING) {
        /* A download is announced before its frame, or after it as by cs_producer_backfill(). */
        bool backfills = plan.medium == THROUGH_MIRROR && model_choose();
        if (plan.medium == THROUGH_MIRROR && !backfills) {
            download(self, self->entry.slot, self->ring.head + 1);
        }
        fill_and_publish(self, self->entry.slot);
        self->entry.slot = 0;
        self->stage = backfills ? MIRRORING : SEEKING;
    } else {
        download(self, self->ring.newest_slot, self->ring.head);
        notify(self);
        self->stage = SEEKING;
    }
    return self->ring.head < plan.frames || self->stage != SEEKING;
}

/* == Readers == */

/* cs_consumer_deliver(), which uploads the chunks that have arrived. */
static cs_progress check_arrival(actor *self) {
    const cs_entry *entry = &self->entry;
    if (plan.medium != THROUGH_MIRROR) {
        bool is_filled =
            chosen_slip == READS_BEFORE_FILLED || cs_ring_is_filled(&self->reader, entry);
        return is_filled ? CS_READY : CS_BUSY;
    }
    uint64_t bytes = 0;
    cs_progress progress = cs_ring_mirrored(&self->reader, entry, &bytes);
    if (bytes > 0 && bytes <= CHUNKS * CHUNK_BYTES) {
        uint64_t found = cs_load64(&mirror[entry->slot][bytes / CHUNK_BYTES - 1]);
        model_require(found == entry->sequence, WRONG_DATA);
    }
    return bytes > 0 && chosen_slip == TAKES_PART_FOR_WHOLE ? CS_READY : progress;
}

static cs_progress check_next(actor *self) {
    cs_entry entry = {0};
    if (!cs_ring_read_entry(&self->reader, self->next, &entry)) {
        return CS_IDLE;
    }
    self->entry = entry;
    return CS_READY;
}

/* The end of cs_pick_lossless(). */
static void take_next(actor *self) {
    if (chosen_slip == ADVANCES_BEFORE_HOLDING) {
        cs_ring_advance(&self->reader, self->next + 1);
    }
    cs_ring_hold(&self->reader, self->entry.slot);
    cs_ring_advance(&self->reader, self->next + 1);
}

/* cs_pick_latest() */
static cs_progress check_latest(actor *self) {
    uint64_t head = cs_ring_read_head(&self->reader);
    cs_entry entry = {0};
    if (head < self->next || !cs_ring_read_entry(&self->reader, head, &entry) ||
        !cs_ring_is_offered(&self->reader, &entry, false)) {
        return CS_IDLE;
    }
    if (!cs_ring_claim(&self->reader, &entry, false)) {
        notify(self);
        return CS_BUSY;
    }
    self->entry = entry;
    return CS_READY;
}

/* The caller's work, then cs_consumer_release(). */
static void use_and_release(actor *self) {
    uint32_t slot = self->entry.slot;
    uint64_t sequence = self->entry.sequence;
    if (plan.medium == ON_GPU) {
        unsigned stream = stream_for(sequence);
        model_gpu_expect(stream, &data[slot], sequence);
        if (chosen_slip != RELEASES_WITHOUT_A_FENCE) {
            model_gpu_store(stream, &self->reader.page->slots[slot].released,
                            ++self->reader.releases[slot]);
        }
    } else {
        const uint64_t *word = plan.medium == ON_HOST ? &data[slot] : &mirror[slot][CHUNKS - 1];
        model_require(cs_load64(word) == sequence, WRONG_DATA);
    }
    cs_ring_let_go(&self->reader, slot);
    notify(self);
}

/* A reader must get the last frame. Beside another reader,
 * one that claims reads only once, to keep the states few. */
static bool read_frames(void *variables) {
    actor *self = variables;
    bool is_lossless = peers[self->index].lossless;
    if (self->stage == SEEKING) {
        self->stage = await(self, is_lossless ? check_next : check_latest) ? ARRIVING : SEEKING;
        return true;
    }
    if (self->stage == ARRIVING) {
        self->stage = await(self, check_arrival) ? USING : ARRIVING;
        if (self->stage == USING && is_lossless) {
            take_next(self);
        }
        return true;
    }
    use_and_release(self);
    self->next = self->entry.sequence + 1;
    memset(&self->entry, 0, sizeof self->entry);
    self->stage = SEEKING;
    if (!is_lossless && plan.lossless_readers + plan.claiming_readers > 1) {
        return false;
    }
    return self->next <= plan.frames;
}

/* == An entry that is reused while a reader, which has fallen a whole lap behind, reads it == */

static bool lap(void *variables) {
    actor *self = variables;
    cs_entry entry = {.bytes = self->ring.head + 1, .time_ns = self->ring.head + 1};
    cs_ring_publish(&self->ring, &entry);
    self->ring.head += CUSHARE_MAX_SLOTS - 1;
    return self->ring.head / CUSHARE_MAX_SLOTS < plan.frames;
}

static bool read_first_entry(void *variables) {
    actor *self = variables;
    if (cs_ring_read_entry(&self->reader, 1, &self->entry)) {
        model_require(self->entry.bytes == 1 && self->entry.time_ns == 1, TORN_ENTRY);
    }
    return false;
}

verdict actors_explore(const scenario *chosen, cut omission, slip mistake, bool explains) {
    static actor owner;
    static actor reader;
    plan = *chosen;
    chosen_slip = mistake;
    program_begin(sizeof(actor), omission);
    memset(&owner, 0, sizeof owner);
    owner.index = OWNER;
    owner.ring.page = &owner_page;
    owner.ring.slot_count = plan.slots;
    uint32_t readers = plan.lossless_readers + plan.claiming_readers;
    uint32_t starts[MODEL_ACTORS];
    for (uint32_t i = 0; i < readers; i++) {
        peers[i] = (cs_ring_peer){&reader_pages[i], 1, i < plan.lossless_readers};
        cs_ring_add_peer(&owner.ring, &peers[i]);
        reader.index = i;
        reader.next = 1;
        reader.reader.owner = &owner_page;
        reader.reader.page = &reader_pages[i];
        starts[1 + i] =
            program_start(plan.kind == ENTRY_REUSE ? read_first_entry : read_frames, &reader);
    }
    starts[0] = program_start(plan.kind == ENTRY_REUSE ? lap : own, &owner);
    verdict result = search(starts, 1 + readers, explains);
    program_end();
    return result;
}
