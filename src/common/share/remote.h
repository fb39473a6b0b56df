/* A remote is another context, as this one reaches it: one link, over which either side sends
 * requests and notes. The link's end gives back every hold that was taken over it, so it stays open
 * while this side has one, even after a fault. Call these with the lock held. */
#ifndef CS_REMOTE_H
#define CS_REMOTE_H

#include "session/link.h"
#include "share/sharing.h"

/* The part that other files use. */
struct cs_remote {
    cs_sharing *sharing;
    uint64_t directory;             /* 0 if the other side connected */
    uint32_t its_echo_cell;         /* where its echoes go in this context's segments */
    uint32_t own_echo_cell;         /* and the other way round */
    cs_list holds;                  /* those that it has here */
    char program[CS_PROGRAM_BYTES]; /* once it has asked for one */
};

cushare_status cs_remotes_create(cs_sharing *sharing);
void cs_remotes_destroy(cs_sharing *sharing);
/* Calls `visit` with each remote. */
void cs_remotes_visit(cs_sharing *sharing, void (*visit)(cs_remote *remote, void *argument),
                      void *argument);

/* On the loop, without the lock: takes over a link that a server has accepted. */
cushare_status cs_remote_accept(cs_sharing *sharing, cs_link *link, cs_message *first);
/* Runs `exchange` with the remote at a directory. A link that breaks does not prove that the other
 * side has gone, so it then connects again. CUSHARE_NOT_FOUND with *is_gone set: nobody listens. */
cushare_status cs_remote_exchange(cs_sharing *sharing, uint64_t directory, uint64_t deadline,
                                  cushare_status (*exchange)(cs_remote *remote, void *argument),
                                  void *argument, bool *is_gone);
cs_remote *cs_remote_ref(cs_remote *remote);
/* Takes NULL. */
void cs_remote_unref(cs_remote *remote);
/* After its last hold has gone. */
void cs_remote_may_be_unused(cs_remote *remote);

/* CUSHARE_OK, CUSHARE_PEER_LOST once it has gone, or the link's fault. It sets no message. */
cushare_status cs_remote_status(const cs_remote *remote);
/* The same with the message. */
cushare_status cs_remote_check(const cs_remote *remote);
bool cs_remote_has_ended(const cs_remote *remote);
int64_t cs_remote_pid(const cs_remote *remote);

/* Sends and frees a request, and waits for its reply, which the caller frees whatever the status.
 * *number is set once it has been sent. `reply` and `number` may be NULL. */
cushare_status cs_remote_call(cs_remote *remote, cs_message *request, uint64_t deadline,
                              cs_message *reply, uint64_t *number);
/* Sends and frees the reply to the request with that number, or with 0 a message that is none.
 * Returns whether it went. If not, the link has a fault or is about to end. */
bool cs_remote_reply(cs_remote *remote, uint64_t number, cs_message *message);
/* Replies "done", or with the failure. */
void cs_remote_conclude(cs_remote *remote, uint64_t number, cushare_status status);
/* The note goes with the next message, or within a millisecond or two. */
void cs_remote_note(cs_remote *remote, cs_note_kind kind, uint64_t id, uint32_t value);
/* The same, and it goes at once. */
void cs_remote_tell(cs_remote *remote, cs_note_kind kind, uint64_t id, uint32_t value);

#endif
