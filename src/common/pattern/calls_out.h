/* A client's requests that are out: where each is, what has come for it, and sending it again when
 * its server does not take it. With the client's lock held. */
#ifndef CS_CALLS_OUT_H
#define CS_CALLS_OUT_H

#include "pattern/replica_set.h"
#include "pattern/saved_frame.h"

typedef enum cs_call_state {
    CS_CALL_DRAFT,
    CS_CALL_SENT,
    CS_CALL_SAVED, /* it has come back from a server, and waits for another */
    CS_CALL_ENDED  /* its last frame has come, or it has failed */
} cs_call_state;

typedef struct cs_call {
    cs_list node;
    uint64_t number;
    cs_call_state state;
    cs_replica *replica;   /* while it is a DRAFT or SENT */
    cs_saved_frame *saved; /* while it is SAVED */
    cs_list frames;        /* that have come, and are not lent yet */
    uint64_t queued_since; /* when it was first seen to be waiting at this replica, or 0 */
    bool is_taken;         /* as far as is known */
    bool is_filling;       /* its caller has yet to publish it */
    bool is_cancelled;     /* before that */
    bool is_announced;     /* cushare_client_next_ready() has given it since its last news */
    bool has_part_on_loan;
    cs_failure failure; /* reported after its frames */
} cs_call;

#define CS_CALL_AT(list_node) CS_CONTAINER(list_node, cs_call, node)

typedef struct cs_calls {
    cs_endpoint *client;
    cs_replica_set *replicas;
    cs_list out; /* oldest first */
    cs_list spare;
    uint32_t count;
    uint32_t saved_count;
    uint32_t cancelled; /* since every ring of replies was last found empty */
    uint64_t last_number;
    cs_job job; /* it holds a reference on the client while it is queued or running */
    bool is_job_ticking;
} cs_calls;

cushare_status cs_calls_open(cs_calls *calls, cs_endpoint *client,
                             const cushare_client_options *options);
/* The caller holds a reference on the client, which is closed. */
void cs_calls_close(cs_calls *calls);
/* Without the lock. */
void cs_calls_destroy(cs_calls *calls);
/* Has the setup worker look at the servers and the requests now. */
void cs_calls_review_soon(cs_calls *calls);

/* Adds a DRAFT for a replica that was just chosen. */
cushare_status cs_calls_add(cs_calls *calls, cs_replica *replica, cs_call **call);
void cs_calls_note_sent(cs_calls *calls, cs_call *call);
cs_call *cs_calls_find(const cs_calls *calls, uint64_t number);
/* Throws its frames away, and forgets it. */
void cs_calls_remove(cs_calls *calls, cs_call *call);
/* The same, and tells the server. Gives whether a server may have taken it. */
bool cs_calls_cancel(cs_calls *calls, cs_call *call);

/* A waiter's check, with the CUDA context current. READY if it has given some call a frame, thrown
 * one away, or found that a server has ended. */
cs_progress cs_calls_collect(cs_calls *calls, cs_waiter *waiter);
/* Whether that would be READY. It takes nothing. */
cs_progress cs_calls_look(const cs_calls *calls, cs_waiter *waiter);
void cs_calls_ping(const cs_calls *calls, cs_progress progress);

#endif
