/* What only the producers of requests and of replies do. With the monitor's lock held. */
#ifndef CS_CALLS_H
#define CS_CALLS_H

#include "ring/producer.h"

/* Takes a request back, and says whether the server may have it already. */
bool cs_producer_withdraw(cs_producer *producer, uint64_t request);

typedef enum cs_recall {
    CS_RECALL_TAKEN,  /* the server may have it, and will not hear of this */
    CS_RECALL_LATER,  /* the GPU has yet to fill it */
    CS_RECALL_UNTAKEN /* the server never will have it */
} cs_recall;

/* Takes a request back unless the server has it, and then gives its entry. Its slot is lent. */
cs_recall cs_producer_recall(cs_producer *producer, uint64_t request, cs_entry *entry);

/* The frames that a client has yet to release. */
typedef struct cs_unreleased {
    uint32_t all;
    uint32_t of_request;
    bool is_unwanted; /* it has thrown one of that request's away */
} cs_unreleased;

cs_unreleased cs_producer_count_unreleased(cs_producer *producer, uint64_t request);

#endif
