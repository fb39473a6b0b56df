/* The servers that a client is connected to: one, or each replica of the name. With the client's
 * lock held, which comes before that of each writer of requests. */
#ifndef CS_REPLICA_SET_H
#define CS_REPLICA_SET_H

#include "pattern/picker.h"
#include "pattern/writer.h"

typedef enum cs_replica_state {
    CS_REPLICA_JOINING,
    CS_REPLICA_SERVING,
    CS_REPLICA_CLOSING, /* it takes no more requests, and may still answer */
    CS_REPLICA_ENDED
} cs_replica_state;

typedef struct cs_replica {
    cs_list node;
    uint32_t index; /* of its address */
    cs_replica_state state;
    cushare_writer *requests;
    cs_link *link;    /* while it joins */
    cs_picker picker; /* of its replies */
    uint32_t users;   /* requests that are out there, which keep it in the set */
    cs_failure end;   /* why no more replies will come */
} cs_replica;

#define CS_REPLICA_AT(list_node) CS_CONTAINER(list_node, cs_replica, node)

typedef struct cs_replica_set cs_replica_set;

/* The client outlives the set. */
cushare_status cs_replicas_create(cs_endpoint *client, const cushare_client_options *options,
                                  cs_replica_set **set);
/* Ends every connection, and so cancels the requests. A replica stays until it has no users. */
void cs_replicas_close(cs_replica_set *set);
void cs_replicas_destroy(cs_replica_set *set);
const cs_list *cs_replicas_list(const cs_replica_set *set);

/* Moves the joins along, and notices servers that have closed. */
void cs_replicas_refresh(cs_replica_set *set);
/* On the setup worker. Drops the replicas that are of no more use, and looks for new ones if that
 * is due, for which it lets go of the lock. Gives when it must run again, or CS_NEVER. */
uint64_t cs_replicas_search(cs_replica_set *set);
/* Whether a client that is in use should look for further replicas now. */
bool cs_replicas_is_search_due(const cs_replica_set *set);
/* Moves a replica on to a later state. For ENDED, the thread's message says why. */
void cs_replicas_note_loss(cs_replica_set *set, cs_replica *replica, cs_replica_state state,
                           cushare_status why);

/* Whether a request that its server has not taken could ever go to another. */
bool cs_replicas_can_change(const cs_replica_set *set);
/* Fails, for good, once no server is left and none is awaited. */
cushare_status cs_replicas_check(const cs_replica_set *set);
/* Fails if the last search ended in a refusal, and no other server is left. */
cushare_status cs_replicas_check_refusal(const cs_replica_set *set);
/* Whether it has yet to search, or has found a server that it has yet to join. */
bool cs_replicas_are_joining(const cs_replica_set *set);
bool cs_replicas_are_serving(const cs_replica_set *set);

/* Gives the least busy, and counts one more request in its queue; or NULL if none is serving. With
 * `instead_of`, only another that has nothing queued will do. */
cs_replica *cs_replicas_choose(cs_replica_set *set, const cs_replica *instead_of);
/* For a request that was not sent after all. */
void cs_replica_uncount(const cs_replica *replica);
/* The connection of the replica that was chosen last. */
void cs_replicas_describe(const cs_replica_set *set, cushare_connection *connection);

#endif
