/* What each side of a ring keeps in its own memory. Only ring/ and its tests include this. */
#ifndef CS_RING_STATE_H
#define CS_RING_STATE_H

#include "ring/ring.h"

struct cs_ring_peer {
    const cs_reader_page *page;
    uint64_t first; /* the first frame that it is owed */
    bool lossless;
    uint32_t index;   /* of its mailbox */
    bool is_followed; /* what it leaves unread is for its successor */
};

typedef struct cs_ring_slot {
    uint64_t sequence;      /* of the last frame published here */
    uint64_t bytes;         /* of that frame */
    uint64_t request;       /* of that frame */
    uint32_t stamp;         /* what `filled` will reach */
    uint32_t mirror_target; /* what `mirrored` will reach */
    /* The last reader that a queue gave that frame to. */
    const cs_ring_peer *assignee;
    bool readable; /* that frame is intact */
    bool lent;
    bool passed; /* the owner's fences and every lossless reader are known to be done with it */
} cs_ring_slot;

struct cs_ring {
    cs_owner_page *page;
    uint64_t head;
    uint64_t kept_from;  /* not 0: frames from this one on wait for the next reader */
    uint32_t first_slot; /* of those that may be taken; the others may still hold frames */
    uint32_t slot_count;
    uint32_t most_in_use; /* of those slots, in any search since this was last cleared */
    uint32_t next_slot;
    uint32_t newest_slot;
    uint32_t peer_count;
    bool is_queue;           /* readers see an entry only when it is assigned to them */
    uint32_t claiming_peers; /* those that are not lossless */
    cs_ring_peer *peers[CUSHARE_MAX_READERS];
    cs_ring_slot slots[CUSHARE_MAX_SLOTS];
};

struct cs_ring_reader {
    const cs_owner_page *owner;
    cs_reader_page *page;
    uint32_t releases[CUSHARE_MAX_SLOTS]; /* what each slot's `released` will reach */
    uint32_t index;                       /* of its mailbox */
};

void cs_ring_add_peer(cs_ring *ring, cs_ring_peer *peer);
void cs_ring_remove_peer(cs_ring *ring, cs_ring_peer *peer);

/* Whether the owner's own GPU work on a slot is done. */
cs_progress cs_ring_settled(const cs_ring *ring, uint32_t slot);
/* Whether a reader is done with a slot. */
cs_progress cs_ring_left_by(const cs_ring *ring, const cs_ring_peer *peer, uint32_t slot);
/* Whether a slot could be reused now. */
cs_progress cs_ring_availability(cs_ring *ring, uint32_t slot);
/* Takes a slot out of the readers' reach if nobody uses it, and else changes nothing. */
cs_progress cs_ring_seize(cs_ring *ring, uint32_t slot);
/* Finds and seizes a slot. */
cs_progress cs_ring_take(cs_ring *ring, uint32_t *slot);
/* Gives the entry its sequence number, and shows it to the readers. */
void cs_ring_publish(cs_ring *ring, cs_entry *entry);
/* Takes a published request back. If the server's cursor is not past it afterwards, the server is
 * sure to see that. */
void cs_ring_withdraw(cs_ring *ring, uint32_t slot);
/* The same, but a request that the server has taken stays as it is, and this gives false. */
bool cs_ring_withdraw_untaken(cs_ring *ring, const cs_ring_peer *server, uint32_t slot);

/* Call it before freeing `ipc` memory under a reader that was cut off. That reader may not have
 * seen its link end, so it calls the second function after reading. That can also be true of a much
 * older segment, which shares the word. */
void cs_ring_withdraw_segment(cs_ring *ring, uint32_t segment);
bool cs_ring_is_segment_withdrawn(const cs_owner_page *owner, uint32_t segment);

#endif
