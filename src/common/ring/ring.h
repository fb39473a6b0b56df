/* The slot state machine of channels and buffers. It only reads and writes shared pages: no locks,
 * no I/O, no waiting. Each side calls its functions from one thread at a time. */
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

/* == The owner's side == */

typedef struct cs_ring_peer {
    const cs_reader_page *page;
    uint64_t first; /* the first frame that it is owed */
    bool lossless;
    /* Its `cursor` and `armed` when it missed its turn at a buffer. It has none until one changes.
     */
    uint32_t lapsed_armed;
    uint64_t lapsed_cursor;
} cs_ring_peer;

typedef struct cs_ring_slot {
    uint64_t sequence;      /* of the last frame published here */
    uint64_t bytes;         /* of that frame */
    uint64_t tag;           /* likewise */
    uint32_t stamp;         /* what `filled` will reach */
    uint32_t mirror_target; /* what `mirrored` will reach */
    bool readable;          /* that frame is intact */
    bool lent;
    bool passed; /* the owner's fences and every lossless reader are known to be done with it */
} cs_ring_slot;

typedef struct cs_ring {
    cs_owner_page *page;
    uint64_t head;
    uint32_t slot_count; /* slots that may be taken; those above may still hold frames */
    uint32_t next_slot;
    uint32_t newest_slot;
    uint32_t peer_count;
    bool is_tagged;          /* its entries have a tag and a mark */
    bool is_queue;           /* an entry is shown only when it is assigned */
    uint32_t claiming_peers; /* those that are not lossless */
    cs_ring_peer *peers[CUSHARE_MAX_READERS];
    cs_ring_slot slots[CUSHARE_MAX_SLOTS];
} cs_ring;

void cs_ring_add_peer(cs_ring *ring, cs_ring_peer *peer);
void cs_ring_remove_peer(cs_ring *ring, cs_ring_peer *peer);

/* Whether the owner's own GPU work on a slot is done. */
cs_progress cs_ring_settled(const cs_ring *ring, uint32_t slot);
/* Whether a reader is done with a slot. */
cs_progress cs_ring_left_by(const cs_ring *ring, const cs_ring_peer *peer, uint32_t slot);
/* The next frame that a lossless reader will take. */
uint64_t cs_ring_cursor(const cs_ring_peer *peer);

/* Finds a slot that cs_ring_seize() would probably get. */
cs_progress cs_ring_find(cs_ring *ring, uint32_t *slot);
/* Finds and seizes one. */
cs_progress cs_ring_take(cs_ring *ring, uint32_t *slot);
/* Takes a slot out of the readers' reach if nobody uses it, and else changes nothing. */
cs_progress cs_ring_seize(cs_ring *ring, uint32_t slot);

/* Seizing in steps, for a buffer, whose writer holds off new readers while it waits: want it,
 * until cs_ring_unclaimed(), then begin; or give up and unwant it. */
bool cs_ring_is_awaited(const cs_ring *ring);
void cs_ring_end_turns(cs_ring *ring);
void cs_ring_want(cs_ring *ring, uint32_t slot);
cs_progress cs_ring_unclaimed(const cs_ring *ring, uint32_t slot);
void cs_ring_unwant(cs_ring *ring, uint32_t slot);
void cs_ring_begin(cs_ring *ring, uint32_t slot);
/* After the begin: tells the readers that no frame is coming, and that the last one is lost. */
void cs_ring_discard(cs_ring *ring, uint32_t slot);

/* Gives the entry its sequence number, and shows it to the readers. */
void cs_ring_publish(cs_ring *ring, cs_entry *entry);
/* Before memory that dies with its owner is freed under a reader that was cut off. That reader may
 * not have seen its link end, so it checks with cs_ring_is_segment_withdrawn() after reading. */
void cs_ring_withdraw_segment(cs_ring *ring, uint32_t segment);
/* For a lossless reader that checks with cs_ring_is_withdrawn(): takes a published frame back.
 * The caller then reads that reader's cursor, and if it has not passed the frame, it is safe. */
void cs_ring_withdraw(cs_ring *ring, uint32_t slot);

/* == A queue ==
 * The entry at a reader's index is its mailbox. The reader asks for frame number n, counting from
 * 1, and the owner puts one there under this sequence number. */
static inline uint64_t cs_mail_number(uint32_t index, uint64_t number) {
    return number * CUSHARE_MAX_SLOTS + index;
}
bool cs_ring_has_asked(const cs_reader_page *page, uint64_t number);
void cs_ring_assign(cs_ring *ring, uint32_t index, uint64_t number, const cs_entry *entry);
/* Takes the frame back, unless the reader has taken it. */
bool cs_ring_recall(cs_ring *ring, uint32_t index, const cs_reader_page *page, uint64_t number,
                    uint64_t tag);
/* For a reader that is cut off but may still run. */
void cs_ring_clear_mailbox(cs_ring *ring, uint32_t index);
bool cs_ring_has_taken(const cs_reader_page *page, uint64_t number);
/* Whether the reader has taken and released its frame of that number. */
cs_progress cs_ring_has_finished(const cs_ring *ring, const cs_ring_peer *peer, uint64_t number,
                                 uint32_t slot);

/* Announces that a frame is being mirrored. Chunk k (from 1) sets `mirrored` to the result + k. */
uint32_t cs_ring_announce_mirror(cs_ring *ring, uint32_t slot, uint64_t sequence, uint64_t bytes,
                                 uint32_t chunk_bytes);

/* Even an empty frame has one, so that its fence is passed on. */
static inline uint64_t cs_chunk_count(uint64_t bytes, uint32_t chunk_bytes) {
    return bytes ? (bytes - 1) / chunk_bytes + 1 : 1;
}

/* == A reader's side == */

typedef struct cs_ring_reader {
    const cs_owner_page *owner;
    cs_reader_page *page;
    uint32_t fences[CUSHARE_MAX_SLOTS]; /* what each slot's `released` will reach */
} cs_ring_reader;

/* False if the frame is not published yet, or its entry has been reused. The slot number is in
 * range; the caller checks the rest. */
bool cs_ring_read_entry(const cs_owner_page *owner, uint64_t sequence, cs_entry *entry);
/* Adds the tag and the mark to an entry that is protected from reuse. */
void cs_ring_read_tag(const cs_owner_page *owner, cs_entry *entry);
bool cs_ring_is_filled(const cs_owner_page *owner, const cs_entry *entry);
/* How many of the frame's bytes are in the mirror. READY when all are; IDLE if it is not being
 * mirrored. */
cs_progress cs_ring_mirrored(const cs_owner_page *owner, const cs_entry *entry, uint64_t *bytes);

/* Whether the slot still holds the frame, and takes new readers. Once the owner has `ended`, a
 * wish to write that it never acted on does not count. */
bool cs_ring_is_offered(const cs_owner_page *owner, const cs_entry *entry, bool ended);
bool cs_ring_is_discarded(const cs_owner_page *owner, uint32_t slot, uint64_t sequence);
/* It can also be true of a segment that is 12 or more older than the withdrawn one. */
bool cs_ring_is_segment_withdrawn(const cs_owner_page *owner, uint32_t segment);
/* For a reader that is not lossless. After a failure, wake the owner: it may have seen the claim.
 */
bool cs_ring_claim(cs_ring_reader *reader, const cs_entry *entry, bool ended);
/* For a lossless reader, whose cursor already protects the slot. */
void cs_ring_hold(cs_ring_reader *reader, uint32_t slot);
void cs_ring_advance(cs_ring_reader *reader, uint64_t cursor);
/* After advancing past the frame. */
bool cs_ring_is_withdrawn(const cs_owner_page *owner, const cs_entry *entry);
typedef enum cs_mail { CS_MAIL_NONE, CS_MAIL_RECALLED, CS_MAIL_FRAME } cs_mail;
/* While a recall is undecided, there is none. */
cs_mail cs_ring_read_mail(const cs_owner_page *owner, uint64_t mail_number, uint64_t *tag);
/* The frame is this reader's only if cs_ring_read_mail() still finds it afterwards. */
void cs_ring_take_assigned(cs_ring_reader *reader, uint32_t slot, uint64_t number);
/* If GPU work may still use the slot, first submit a fence and count it in `fences`. */
void cs_ring_let_go(cs_ring_reader *reader, uint32_t slot);
bool cs_ring_is_draining(const cs_ring_reader *reader, uint32_t slot);

#endif
