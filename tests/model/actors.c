#include "actors.h"
#include "ring/ring.h"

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
    bool is_wanted;
    bool has_given_up;
    uint32_t reads;
    uint64_t turn_by; /* the last version that a waiting reader may be given */
    uint64_t cursor;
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

/* cs_publisher_notify() and cs_subscriber_notify() */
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

/* The caller's work, then cs_publisher_publish(). */
static void fill_and_publish(actor *self, uint32_t slot) {
    uint64_t sequence = self->ring.head + 1;
    cs_entry entry = {.slot = slot, .bytes = CHUNKS * CHUNK_BYTES, .fenced = plan.medium == ON_GPU};
    if (entry.fenced) {
        entry.stamp = ++self->ring.slots[slot].stamp;
        model_gpu_store(stream_for(sequence), &data[slot], sequence);
        model_gpu_store(stream_for(sequence), &owner_page.fences[slot].filled, entry.stamp);
    } else {
        cs_store64(&data[slot], sequence);
    }
    cs_ring_publish(&self->ring, &entry);
    notify(self);
}

/* announce_download() and cs_staging_download() */
static void download(actor *self, uint32_t slot, uint64_t sequence) {
    uint32_t *counter = &owner_page.fences[slot].mirrored;
    uint32_t base =
        cs_ring_announce_mirror(&self->ring, slot, sequence, CHUNKS * CHUNK_BYTES, CHUNK_BYTES);
    for (uint32_t chunk = 0; chunk < CHUNKS; chunk++) {
        if (chosen_slip == COUNTS_A_CHUNK_BEFORE_COPYING) {
            model_gpu_store(0, counter, base + chunk + 1);
        }
        model_gpu_store(0, &mirror[slot][chunk], sequence);
        model_gpu_store(0, counter, base + chunk + 1);
    }
}

static cs_progress check_slot(actor *self) {
    uint32_t slot = 0;
    cs_progress progress = cs_ring_take(&self->ring, &slot);
    self->entry.slot = progress == CS_READY ? slot : 0;
    return progress;
}

/* check_exclusive() */
static cs_progress check_exclusive(actor *self) {
    if (!self->is_wanted) {
        if (chosen_slip != IGNORES_WAITING_READERS && cs_ring_is_awaited(&self->ring)) {
            return CS_IDLE;
        }
        self->is_wanted = true;
        cs_ring_want(&self->ring, 0);
    }
    cs_progress unclaimed = cs_ring_unclaimed(&self->ring, 0);
    return cs_progress_both(unclaimed, cs_ring_settled(&self->ring, 0));
}

/* acquire_to_write(), whose last call may time out. */
static bool acquire_to_write(actor *self) {
    if (self->is_wanted && self->ring.head + 1 == plan.frames && model_choose()) {
        cs_ring_unwant(&self->ring, 0);
        if (chosen_slip != GIVES_UP_IN_SILENCE) {
            notify(self);
        }
        self->has_given_up = true;
    } else if (await(self, check_exclusive)) {
        cs_ring_begin(&self->ring, 0);
        self->is_wanted = false;
        return true;
    }
    return false;
}

static bool own(void *variables) {
    actor *self = variables;
    if (self->stage == SEEKING) {
        bool has_slot = plan.kind == CHANNEL ? await(self, check_slot)
                                             : self->ring.head == 0 || acquire_to_write(self);
        self->stage = has_slot ? USING : SEEKING;
    } else if (self->stage == USING) {
        /* A download is announced before its frame, or after it as by cs_publisher_backfill(). */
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
    return !self->has_given_up && (self->ring.head < plan.frames || self->stage != SEEKING);
}

/* == Readers == */

/* cs_subscriber_deliver(), which uploads the chunks that have arrived. */
static cs_progress check_arrival(actor *self) {
    const cs_entry *entry = &self->entry;
    if (plan.medium != THROUGH_MIRROR) {
        bool is_filled =
            chosen_slip == READS_BEFORE_FILLED || cs_ring_is_filled(&owner_page, entry);
        return is_filled ? CS_READY : CS_BUSY;
    }
    uint64_t bytes = 0;
    cs_progress progress = cs_ring_mirrored(&owner_page, entry, &bytes);
    if (bytes > 0 && bytes <= CHUNKS * CHUNK_BYTES) {
        uint64_t found = cs_load64(&mirror[entry->slot][bytes / CHUNK_BYTES - 1]);
        model_require(found == entry->sequence, WRONG_DATA);
    }
    return bytes > 0 && chosen_slip == TAKES_PART_FOR_WHOLE ? CS_READY : progress;
}

static cs_progress check_next(actor *self) {
    cs_entry entry = {0};
    if (!cs_ring_read_entry(&owner_page, self->next, &entry)) {
        return CS_IDLE;
    }
    self->entry = entry;
    return CS_READY;
}

/* The end of pick_next(). */
static void take_next(actor *self) {
    if (chosen_slip == ADVANCES_BEFORE_HOLDING) {
        cs_ring_advance(&self->reader, self->next + 1);
    }
    cs_ring_hold(&self->reader, self->entry.slot);
    cs_ring_advance(&self->reader, self->next + 1);
}

static cs_progress claim_newest(actor *self, uint64_t head) {
    cs_entry entry = {0};
    if (head < self->next || !cs_ring_read_entry(&owner_page, head, &entry) ||
        !cs_ring_is_offered(&owner_page, &entry, false)) {
        return CS_IDLE;
    }
    if (!cs_ring_claim(&self->reader, &entry, false)) {
        notify(self);
        return CS_BUSY;
    }
    self->entry = entry;
    return CS_READY;
}

/* pick_latest() */
static cs_progress check_latest(actor *self) {
    return claim_newest(self, cs_load64(&owner_page.head));
}

/* queue_for() */
static void queue_for(actor *self, uint64_t sequence) {
    if (self->cursor == 0 ? sequence != 0 : sequence < self->cursor) {
        self->cursor = sequence;
        cs_ring_advance(&self->reader, sequence);
        notify(self);
    }
}

/* find_version() */
static cs_progress check_version(actor *self) {
    uint64_t head = cs_load64(&owner_page.head);
    if (self->cursor && !self->turn_by) {
        self->turn_by = head + 1;
    }
    if (claim_newest(self, head) != CS_READY) {
        queue_for(self, head + 1 > self->next ? head + 1 : self->next);
        return CS_IDLE;
    }
    model_require(!self->turn_by || head <= self->turn_by, STARVED);
    self->turn_by = 0;
    return CS_READY;
}

/* The caller's work, then cs_subscriber_end_loan(). */
static void use_and_release(actor *self) {
    uint32_t slot = self->entry.slot;
    uint64_t sequence = self->entry.sequence;
    if (plan.medium == ON_GPU) {
        /* A buffer's releases all go through one stream. */
        unsigned stream = plan.kind == BUFFER ? 0 : stream_for(sequence);
        model_gpu_expect(stream, &data[slot], sequence);
        if (chosen_slip != RELEASES_WITHOUT_A_FENCE) {
            model_gpu_store(stream, &self->reader.page->fences[slot].released,
                            ++self->reader.fences[slot]);
        }
    } else {
        const uint64_t *word = plan.medium == ON_HOST ? &data[slot] : &mirror[slot][CHUNKS - 1];
        model_require(cs_load64(word) == sequence, WRONG_DATA);
    }
    cs_ring_let_go(&self->reader, slot);
    notify(self);
}

/* A channel's reader must get the last frame, and a buffer's reads twice. Beside another reader,
 * one that claims reads only once, to keep the states few. */
static bool read_frames(void *variables) {
    actor *self = variables;
    bool is_lossless = peers[self->index].lossless;
    if (self->stage == SEEKING) {
        cs_progress (*check)(actor *) = plan.kind == BUFFER ? check_version
                                        : is_lossless       ? check_next
                                                            : check_latest;
        self->stage = await(self, check) ? ARRIVING : SEEKING;
        return true;
    }
    if (self->stage == ARRIVING) {
        self->stage = await(self, check_arrival) ? USING : ARRIVING;
        if (self->stage == USING && is_lossless) {
            take_next(self);
        } else if (self->stage == USING) {
            queue_for(self, 0);
        }
        return true;
    }
    use_and_release(self);
    self->next = plan.kind == BUFFER ? self->next : self->entry.sequence + 1;
    memset(&self->entry, 0, sizeof self->entry);
    self->stage = SEEKING;
    if (!is_lossless && plan.lossless_readers + plan.claiming_readers > 1) {
        return false;
    }
    return plan.kind == BUFFER ? ++self->reads < 2 : self->next <= plan.frames;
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
    if (cs_ring_read_entry(&owner_page, 1, &self->entry)) {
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
