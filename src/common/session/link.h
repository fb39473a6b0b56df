/* A connection to one peer, which carries control messages. */
#ifndef CS_LINK_H
#define CS_LINK_H

#include "runtime/context.h"
#include "wire/address.h"
#include "wire/message.h"

/* Once a peer is found, it gets this long to finish an exchange, whatever the caller's timeout. */
#define CS_EXCHANGE_TIMEOUT (5 * CS_SECOND)

typedef struct cs_link cs_link;

/* One link's calls never overlap. */
typedef struct cs_link_handler {
    void (*message)(void *owner, cs_link *link, cs_message *message);
    /* Optional, with the thread's message set. CUSHARE_PEER_LOST: the peer closed or died.
     * CUSHARE_CLOSED: this side closed. Anything else: this side cut it, for that cause. */
    void (*ended)(void *owner, cushare_status why);
    bool may_block; /* messages then go to the setup worker, not the loop */
    /* Optional. The last call: after the end, or when another handler takes over. */
    void (*release)(void *owner);
    /* Optional, on the loop. With it, a fault does not end the link, because the peer would take
     * that for this process's death. `can_hear` says whether messages and the end still arrive. A
     * message whose handles could not be received arrives without them. */
    void (*faulted)(void *owner, cushare_status why, bool can_hear);
    /* Optional, on the loop, and perhaps during another call or more than once. This side is about
     * to cut the link, which the peer will take to mean that it uses nothing any more. */
    void (*cutting)(void *owner, cushare_status why);
} cs_link_handler;

static inline uint64_t cs_exchange_deadline(uint64_t deadline) {
    return cs_max(deadline, cushare_now_ns() + CS_EXCHANGE_TIMEOUT);
}

/* Takes over `os`, also when it fails. The caller has one reference. */
cushare_status cs_link_wrap(cushare_context *context, cs_os_link *os, cs_link **link);
/* Tries again while the listener has no room, until the deadline. */
cushare_status cs_link_connect(cushare_context *context, const char *address, uint64_t deadline,
                               cs_link **link);
/* From now on the link keeps itself alive until it has ended. One that is started already is handed
 * over. */
void cs_link_start(cs_link *link, const cs_link_handler *handler, void *owner);
/* Makes a second link on the same connection, which so costs no descriptor. Each of the two ends by
 * itself. The peer must make its own before a message comes on it, so call this from a handler on
 * the loop, or before `link` is started. The branch is started, and has no handler yet. */
cushare_status cs_link_branch(cs_link *link, cs_link **branch);
/* From a handler on the loop: passes the link to another handler, with `message` if not NULL. */
void cs_link_hand_over(cs_link *link, const cs_link_handler *handler, void *owner,
                       cs_message *message);

/* Frees the message. Unless the handler has `faulted`, a failure ends the link, so callers may
 * leave it to `ended`. */
cushare_status cs_link_send(cs_link *link, cs_message *message);
/* Sends a message that is only a type. */
void cs_link_say(cs_link *link, const char *type);
/* Sends the thread's message. */
void cs_link_send_error(cs_link *link, cushare_status status);
/* Ends a started link, with the thread's message as the cause. `ended` follows, on another thread.
 */
void cs_link_close(cs_link *link, cushare_status why);

/* CUSHARE_OK until it has ended, and then why. */
cushare_status cs_link_check(cs_link *link);
/* Says which channel or buffer its log lines are about. */
void cs_link_set_name(cs_link *link, const char *name);
int64_t cs_link_peer_pid(cs_link *link);
cs_link *cs_link_ref(cs_link *link);
void cs_link_unref(cs_link *link);

#endif
