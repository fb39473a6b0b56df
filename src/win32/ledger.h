/* How handles cross a link.
 *
 * A sender that controls its peer *pushes*: it duplicates a handle into the peer, where it
 * outlives the sender. One that does not, such as the ordinary peer of an elevated process,
 * *offers* a copy of its own, which the peer pulls.
 *
 * The handles' values never travel in the pipe. They lie in the slots of a section that the two
 * ends share, and whoever empties a slot owns its handle: the receiver when it reads the message
 * or closes, or the sender when it withdraws. So an abandoned handle is closed exactly once. A
 * pushed value is believed only from a peer that has full control of this process anyway. */
#ifndef CS_WIN32_LEDGER_H
#define CS_WIN32_LEDGER_H

#include "system.h"

#define CS_MAX_UNREAD 512

typedef struct cs_peer {
    DWORD pid;
    HANDLE process; /* NULL if it has gone, or cannot be opened */
    bool reachable; /* `process` has PROCESS_DUP_HANDLE */
    bool takes_pushes;
    bool may_push;
} cs_peer;

/* What a client tells the server, so that it finds the section. */
typedef struct cs_ledger_key {
    uint32_t pushed;
    int32_t section;
    unsigned char cookie[16];
} cs_ledger_key;

typedef struct cs_ledger cs_ledger;

/* The client creates and the server joins. Each takes over peer->process, also when it fails.
 * Joining gives CUSHARE_DENIED if neither process can reach the other. */
cushare_status cs_ledger_create(const cs_peer *peer, cs_ledger_key *key, cs_ledger **made);
cushare_status cs_ledger_join(const cs_peer *peer, const cs_ledger_key *key, cs_ledger **made);
const cs_peer *cs_ledger_peer(const cs_ledger *ledger);

/* For every message, with or without handles, and by one sender at a time: stage it, write it to
 * the pipe, and say whether that worked. */
cushare_status cs_ledger_stage(cs_ledger *ledger, const cs_handle *handles, size_t count);
void cs_ledger_settle(cs_ledger *ledger, bool written);
/* For every message that is read from the pipe. */
cushare_status cs_ledger_receive(cs_ledger *ledger, cs_handle *handles, size_t count);

/* Closes the handles that were not received. Offers stay open, for a while, for a live peer. */
void cs_ledger_close(cs_ledger *ledger, bool peer_closed_pipe);

cushare_status cs_peer_fail_lost(void);
cushare_status cs_peer_fail_unreachable(void);
cushare_status cs_peer_fail_stalled(void);

#endif
