/* The shared pages of a channel. A ring's page has one writing process, and each word is written
 * either by that process's CPU or by its GPU fences, never both. Words that change at different
 * times have their own cache lines. docs/protocol.md gives the rules. */
#ifndef CS_PAGES_H
#define CS_PAGES_H

#include "base/compiler.h"
#include <cushare/cushare.h>

/* Values of `ended`. Only a writer aborts. */
enum { CS_ENDED_CLOSED = 1, CS_ENDED_ABORTED = 2 };

/* The words that both kinds of page have. */
typedef struct cs_signals {
    uint32_t armed; /* not 0: this side sleeps, so ring its doorbell once for each new value */
    uint32_t ended; /* this side has finished with the channel */
    uint32_t fault; /* its CUDA context has failed, so its open fences will never complete */
    uint32_t unused[13];
} cs_signals;

enum {
    CS_ENTRY_FENCED = 1,    /* the frame is complete only once the slot's `filled` equals `stamp` */
    CS_ENTRY_REJECTION = 2, /* a server has refused the request, and the metadata says why */
    CS_ENTRY_PART = 4       /* more of this request's reply will follow */
};

/* One published frame. */
typedef struct cs_entry {
    uint64_t sequence; /* counts from 1; it is 0 while the rest changes */
    uint64_t bytes;
    uint64_t time_ns;
    uint32_t slot;
    uint32_t segment;
    uint32_t flags;
    uint32_t stamp;
    uint32_t description_bytes;
    uint32_t redeliveries; /* how many of a queue's workers have failed at this frame */
    uint64_t request;      /* the number of the request that this frame makes or answers, or 0 */
    uint64_t origin;       /* a relayed frame's sequence number at its source, or 0 */
} cs_entry;

typedef struct cs_owner_fences {
    uint32_t filled;   /* counts the fenced writes to this slot that have completed */
    uint32_t mirrored; /* counts every chunk ever copied into this slot's mirror */
    uint32_t unused[14];
} cs_owner_fences;

/* A slot's state is its frame's sequence number and one of these. A mailbox's is the number of its
 * reader's request and one of the first three. */
typedef enum cs_phase {
    CS_PHASE_READY,
    CS_PHASE_WANTED,    /* the owner wants it back, and is checking whether a reader has it */
    CS_PHASE_WITHDRAWN, /* the owner has taken the frame back */
    CS_PHASE_WRITING
} cs_phase;

#define CS_STATE(number, phase) ((uint64_t)(number) << 2 | (phase))

typedef struct cs_owner_slot {
    uint64_t state;
    uint64_t mirror_sequence; /* the frame that the next two fields are about */
    uint32_t mirror_base;     /* `mirrored` before its first chunk */
    uint32_t mirror_chunk;    /* bytes in each chunk */
    uint32_t unused[10];
} cs_owner_slot;

/* Where a queue puts the frame that it assigns to one reader. */
typedef struct cs_mailbox {
    uint64_t state;
    /* For reports, in any ring: since when the owner has been waiting for this reader, or 0; and
     * who that is. */
    uint64_t stalled_since_ns;
    uint64_t reader_id;
    uint64_t reader_pid;
    uint64_t owner_pid; /* whoever knows the owner by another is in another PID namespace */
    uint64_t unused[3];
    cs_entry entry;
} cs_mailbox;

typedef struct cs_owner_page {
    cs_owner_fences fences[CUSHARE_MAX_SLOTS];
    cs_signals signals;
    uint64_t head; /* the newest sequence number */
    /* By segment id, modulo their count: the last one freed under a reader that was cut off. */
    uint32_t withdrawn_segments[14];
    cs_entry entries[CUSHARE_MAX_SLOTS]; /* by sequence number, modulo their count */
    cs_owner_slot slots[CUSHARE_MAX_SLOTS];
    cs_mailbox mailboxes[CUSHARE_MAX_READERS]; /* by reader index */
} cs_owner_page;

/* Why a release does not finish a job. */
typedef enum cs_given_back { CS_JOB_KEPT, CS_JOB_NOT_BEGUN, CS_JOB_FAILED } cs_given_back;

/* The first two are written by fences, and the others by the CPU. */
typedef struct cs_reader_slot {
    uint32_t released;     /* counts the fenced releases of this slot that have completed */
    uint32_t uploaded;     /* counts the frames copied from this slot's mirror */
    uint64_t acknowledged; /* the last frame here that the caller has acknowledged */
    uint32_t given_back;   /* a cs_given_back, for the queue's frame here */
    uint32_t unused[11];
} cs_reader_slot;

/* The low bit of a claim. The rest is the value that `released` will reach. */
enum { CS_CLAIM_HELD = 1 };

typedef struct cs_reader_page {
    cs_reader_slot slots[CUSHARE_MAX_SLOTS];
    cs_signals signals;
    uint64_t cursor;         /* the oldest frame that the reader may still take */
    uint64_t dropped;        /* frames that it has skipped, for reports */
    uint64_t asked;          /* how many frames it has asked a queue for */
    uint64_t taken;          /* the last of those requests whose frame it took */
    uint64_t awaited;        /* the frame that it last came for in vain, while holding others */
    uint64_t unacknowledged; /* the last frame that it had to acknowledge, and did not */
    uint64_t private_bytes;  /* of its own copies of the ring, for reports */
    uint64_t unused;
    uint32_t claims[CUSHARE_MAX_SLOTS];
    uint64_t lent_at_ns[CUSHARE_MAX_SLOTS]; /* for reports; 0 once the loan has ended */
} cs_reader_page;

enum { CS_ACTIVITY_GROUP_SIZE = 32, CS_ACTIVITY_GROUPS = CUSHARE_MAX_WRITERS / 32 };

/* How busy a replica is. Clients choose by it, so a wrong count costs only time. */
typedef struct cs_load {
    uint32_t is_shared; /* the counts are kept only if this is set */
    uint32_t queued;    /* requests that it has yet to take; clients add to it */
    uint32_t open;      /* requests that it has taken, and not answered */
    uint32_t unused[13];
} cs_load;

/* Where a reader with many writers learns which of them to look at. They all write to it. */
typedef struct cs_activity_page {
    uint32_t groups[CS_ACTIVITY_GROUPS]; /* not 0: one of this group's writers has set its word */
    uint32_t writers[CUSHARE_MAX_WRITERS];
    cs_load load;
} cs_activity_page;

_Static_assert(sizeof(cs_entry) == 64, "an entry is one cache line");
_Static_assert(sizeof(cs_owner_page) == 82048, "the protocol fixes the owner's page");
_Static_assert(sizeof(cs_reader_page) == 19584, "the protocol fixes the reader's page");

#endif
