/* The slot state machine of a channel. It only reads and writes shared pages: no locks, no I/O, no
 * waiting. Each side calls its functions from one thread at a time. The state itself, and the
 * functions that only ring/ needs, are in state.h. */
#ifndef CS_RING_H
#define CS_RING_H

#include "wire/pages.h"

/* How to wait for something, ordered from nearest to farthest. */
typedef enum cs_progress {
    CS_READY,
    CS_BUSY, /* GPU work is submitted, and its end wakes nobody: poll */
    CS_IDLE  /* some CPU must act first, and will ring: sleep */
} cs_progress;

static inline cs_progress cs_progress_both(cs_progress a, cs_progress b) {
    return a > b ? a : b;
}

static inline cs_progress cs_progress_either(cs_progress a, cs_progress b) {
    return a < b ? a : b;
}

/* == Doorbells ==
 * The sleeper arms, looks once more, and sleeps. The waker changes its page, calls
 * cs_bell_prepare(), and rings if cs_bell_is_due(). Both fence between their store and their
 * load, so at least one of them sees the other. */

void cs_bell_arm(cs_signals *own, uint32_t *armings);
void cs_bell_disarm(cs_signals *own);
void cs_bell_prepare(void);
bool cs_bell_is_due(const cs_signals *peer, uint32_t *answered);

/* A waker that has an activity page sets its flag there before it rings. The sleeper takes a
 * group's word, then the words of that group's writers, and then looks at those writers. */
void cs_activity_set(cs_activity_page *page, uint32_t index);
/* Clears a word, and says whether it was set. */
static inline bool cs_activity_take(uint32_t *word) {
    if (!cs_load32(word)) {
        return false;
    }
    cs_store32(word, 0);
    cs_memory_barrier();
    return true;
}

/* == The owner's side == */

typedef struct cs_ring cs_ring;
/* One reader, as the owner sees it. */
typedef struct cs_ring_peer cs_ring_peer;

typedef struct cs_ring_counts {
    uint32_t slots;
    uint32_t lent_slots;
    uint32_t lossless_readers;
    uint32_t claiming_readers; /* all the others */
} cs_ring_counts;

cs_ring_counts cs_ring_count(const cs_ring *ring);
/* The newest frame's sequence number. */
uint64_t cs_ring_head(const cs_ring *ring);
/* The oldest frame that a reader may still take. */
uint64_t cs_ring_cursor(const cs_ring_peer *peer);
/* Finds a slot that is probably free, and changes nothing that readers see. */
cs_progress cs_ring_find(cs_ring *ring, uint32_t *slot);
/* A slot that is lent is not reused, whatever the readers do. Publishing ends the loan. */
void cs_ring_set_lent(cs_ring *ring, uint32_t slot, bool is_lent);

/* In a queue, a reader asks for one frame at a time. `number` counts its requests from 1. */
bool cs_ring_has_asked(const cs_ring_peer *peer, uint64_t number);
void cs_ring_assign(cs_ring *ring, const cs_ring_peer *peer, uint64_t number,
                    const cs_entry *entry);
/* Takes the frame back, unless the reader has taken it. */
bool cs_ring_recall(cs_ring *ring, const cs_ring_peer *peer, uint64_t number);
/* For a reader that is cut off but may still run. */
void cs_ring_clear_mailbox(cs_ring *ring, const cs_ring_peer *peer);
bool cs_ring_has_taken(const cs_ring_peer *peer, uint64_t number);
/* Whether the reader has taken and released the frame. */
cs_progress cs_ring_has_finished(const cs_ring *ring, const cs_ring_peer *peer, uint64_t number,
                                 uint32_t slot);
bool cs_ring_has_acknowledged(const cs_ring_peer *peer, const cs_entry *entry);
cs_given_back cs_ring_given_back(const cs_ring_peer *peer, uint32_t slot);

/* Even an empty frame has one chunk, so that its fence is passed on. */
static inline uint64_t cs_chunk_count(uint64_t bytes, uint32_t chunk_bytes) {
    return bytes ? (bytes - 1) / chunk_bytes + 1 : 1;
}

/* A word for a GPU fence to write, and the value that it has before the first such fence. */
typedef struct cs_fence_word {
    uint32_t *word;
    uint32_t base;
} cs_fence_word;

/* Tells the readers that a frame is being mirrored. Chunk k, from 1, sets the word to base + k. */
cs_fence_word cs_ring_announce_mirror(cs_ring *ring, uint32_t slot, uint64_t sequence,
                                      uint64_t bytes, uint32_t chunk_bytes);
/* Whether the newest frame is still on its way to the mirror. */
bool cs_ring_is_mirroring(const cs_ring *ring);
/* Whether the GPU work that writes the slot's frame is done. */
bool cs_ring_has_filled(const cs_ring *ring, uint32_t slot);

/* == A reader's side == */

typedef struct cs_ring_reader cs_ring_reader;

/* The newest frame's sequence number. */
uint64_t cs_ring_read_head(const cs_ring_reader *reader);
/* False if the frame is not published yet, or its entry has been reused. The slot number is in
 * range; the caller checks the rest. */
bool cs_ring_read_entry(const cs_ring_reader *reader, uint64_t sequence, cs_entry *entry);
bool cs_ring_is_filled(const cs_ring_reader *reader, const cs_entry *entry);
/* How many of the frame's bytes are in the mirror. READY when all are; IDLE if it is not being
 * mirrored. */
cs_progress cs_ring_mirrored(const cs_ring_reader *reader, const cs_entry *entry, uint64_t *bytes);
/* The word that counts the slot's uploads, for a GPU fence to write. */
uint32_t *cs_ring_upload_word(cs_ring_reader *reader, uint32_t slot);

/* Whether the slot still holds the frame, and takes new readers. An owner that `is_gone` may have
 * left a slot WANTED, and will never write to it. */
bool cs_ring_is_offered(const cs_ring_reader *reader, const cs_entry *entry, bool is_gone);
/* For a `latest` reader. After a failure, wake the owner, which may have seen the claim. */
bool cs_ring_claim(cs_ring_reader *reader, const cs_entry *entry, bool is_gone);
/* For a lossless reader, whose cursor already protects the slot. */
void cs_ring_hold(cs_ring_reader *reader, uint32_t slot);
void cs_ring_advance(cs_ring_reader *reader, uint64_t cursor);
/* WITHDRAWN if the client has taken this request back, and WANTED while it decides. Call it after
 * advancing past the frame. */
cs_phase cs_ring_read_request_phase(const cs_ring_reader *reader, const cs_entry *entry);
void cs_ring_count_dropped(cs_ring_reader *reader, uint64_t frames);
/* These two set `awaited` and `asked`, and say whether that is news for the owner. */
bool cs_ring_await(cs_ring_reader *reader, uint64_t sequence);
bool cs_ring_ask(cs_ring_reader *reader, uint64_t number);

typedef enum cs_mail { CS_MAIL_NONE, CS_MAIL_RECALLED, CS_MAIL_FRAME } cs_mail;

/* A queue's answer to request `number`. While a recall is undecided, there is none. */
cs_mail cs_ring_read_mail(const cs_ring_reader *reader, uint64_t number, cs_entry *entry);
/* False if the owner is recalling the frame. The claim then stays until it has decided. */
bool cs_ring_take_assigned(cs_ring_reader *reader, uint32_t slot, uint64_t number);
void cs_ring_let_go(cs_ring_reader *reader, uint32_t slot);

#endif
