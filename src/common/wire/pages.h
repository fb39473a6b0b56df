/* The shared pages of protocol 1. Each has one writing process, and each word is written either
 * by its CPU or by its fences, never both. Words that change at different times have their own
 * cache lines. docs/protocol.md gives the rules. */
#ifndef CS_PAGES_H
#define CS_PAGES_H

#include "base/compiler.h"
#include <cushare/cushare.h>

/* A slot's state is its frame's sequence number, shifted left by two, plus a phase. */
enum { CS_PHASE_READY = 0, CS_PHASE_WANTED = 1, CS_PHASE_WRITING = 2, CS_PHASE_DISCARDED = 3 };
#define CS_SLOT_STATE(sequence, phase) ((uint64_t)(sequence) << 2 | (phase))

/* One published frame. `sequence` is 0 while the rest changes. */
typedef struct cs_entry {
    uint64_t sequence;
    uint64_t bytes;
    uint64_t time_ns;
    uint32_t slot;
    uint32_t segment;
    uint32_t fenced; /* 0: complete already. 1: complete when the slot's `filled` equals `stamp` */
    uint32_t stamp;
    uint32_t description_bytes;
    /* Only in the rings of queues and requests. */
    uint32_t mark;   /* a queue's redeliveries, or 1 in a rejection */
    uint64_t tag;    /* a queue's own sequence number, or a request's number */
    uint64_t origin; /* in any ring: the sequence number that readers are told, unless it is 0 */
} cs_entry;

typedef struct cs_owner_fences {
    uint32_t filled;
    uint32_t mirrored; /* counts every chunk ever copied into this slot's mirror */
    uint32_t unused[14];
} cs_owner_fences;

typedef struct cs_owner_slot {
    uint64_t state;
    uint64_t mirror_sequence; /* the frame that the next two fields are about */
    uint32_t mirror_base;     /* `mirrored` before its first chunk */
    uint32_t mirror_chunk;    /* bytes in each chunk */
    uint32_t unused[10];
} cs_owner_slot;

/* Values of `ended`. Only a channel's writer aborts. */
enum { CS_ENDED_CLOSED = 1, CS_ENDED_ABORTED = 2 };

/* The words that both kinds of page have. */
typedef struct cs_signals {
    uint32_t armed; /* not 0: ring my doorbell, once for each new value */
    uint32_t ended; /* the owner publishes no more, or the reader takes no more */
    uint32_t fault; /* the CUDA context has failed: outstanding fences will never land */
    uint32_t unused[13];
} cs_signals;

typedef struct cs_owner_page {
    cs_owner_fences fences[CUSHARE_MAX_SLOTS];
    cs_signals signals;
    uint64_t head;       /* the newest sequence number */
    uint32_t is_settled; /* the owner has closed, and its last fence has landed */
    uint32_t unused;
    /* By segment id, modulo their count: the last one freed under a reader that was cut off. */
    uint32_t withdrawn_segments[12];
    cs_entry entries[CUSHARE_MAX_SLOTS]; /* by sequence number, modulo their count */
    cs_owner_slot slots[CUSHARE_MAX_SLOTS];
} cs_owner_page;

typedef struct cs_reader_fences {
    uint32_t released;
    uint32_t uploaded;
    uint64_t acknowledged; /* by the CPU: the last frame here that the caller has acknowledged */
    uint64_t
        requeued; /* by the CPU: 1 if the queue's frame here goes back with its job not begun */
    uint32_t unused[10];
} cs_reader_fences;

typedef struct cs_reader_page {
    cs_reader_fences fences[CUSHARE_MAX_SLOTS];
    cs_signals signals;
    uint64_t cursor;  /* channel: the next frame to take. Buffer: the one waited for, or 0. Queue:
                         how many it has asked for */
    uint64_t dropped; /* only for reports */
    uint64_t taken;   /* from a queue */
    uint64_t acknowledges; /* not 0: a release alone does not finish a queue's frame. 2: nor a
                              channel's */
    uint64_t
        awaited; /* the frame that an `all` reader last came for in vain, while holding others */
    uint64_t unacknowledged; /* the last of a channel's frames that the reader failed to pass on */
    uint64_t unused[2];
    uint32_t claims[CUSHARE_MAX_SLOTS]; /* fences submitted, shifted left by one, plus "held" */
} cs_reader_page;

/* The page of a buffer with several copies, which its description follows. All its holders map it,
 * since the writer can change. */
typedef enum cs_store_state {
    CS_STORE_HAS_WRITER,
    CS_STORE_VACANT, /* durable, and open to a new writer */
    CS_STORE_CLOSED,
    CS_STORE_LOST,
    CS_STORE_REMOVED
} cs_store_state;

#define CS_NEWEST(version, copy) ((uint64_t)(version) << 8 | (copy))
#define CS_NEWEST_VERSION(newest) ((newest) >> 8)
#define CS_NEWEST_COPY(newest) ((uint32_t)((newest) % CUSHARE_MAX_COPIES))

/* A claim is its holder's number, shifted left, plus these. The holder changes it only by compare
 * and swap, so it cannot undo the 0 that ends it. */
enum { CS_CLAIM_COPY_PLUS_ONE = 127, CS_CLAIM_NEEDS_MIRROR = 128, CS_CLAIM_SHIFT = 8 };
enum { CS_STORE_CELLS = CUSHARE_MAX_READERS + 1 };

typedef struct cs_store_cell {
    uint32_t claim;
    uint32_t transport; /* these two are only for reports */
    uint64_t pid;
} cs_store_cell;

typedef struct cs_store_page {
    uint32_t state; /* the store's; the next four are the writer's */
    uint32_t fault;
    uint32_t mirror_failed;
    uint32_t unused[11];
    uint64_t newest;
    uint64_t mirrored[CUSHARE_MAX_COPIES]; /* the version in each copy's mirror, plus one */
    cs_store_cell cells[CS_STORE_CELLS];
} cs_store_page;

_Static_assert(sizeof(cs_store_page) == 4688, "protocol 1 fixes the store's page");
_Static_assert(sizeof(cs_entry) == 64, "an entry is one cache line");
_Static_assert(sizeof(cs_owner_page) == 49280, "protocol 1 fixes the owner's page");
_Static_assert(sizeof(cs_reader_page) == 17536, "protocol 1 fixes the reader's page");

#endif
