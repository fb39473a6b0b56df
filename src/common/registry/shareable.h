/* What an ordinary ticket keeps alive: an allocation, or a hold on a range. */
#ifndef CS_SHAREABLE_H
#define CS_SHAREABLE_H

#include "wire/message.h"

typedef struct cs_shareable cs_shareable;

/* They run with the registry's lock held. */
typedef struct cs_shareable_kind {
    void (*add_ticket)(cs_shareable *shareable);
    void (*remove_ticket)(cs_shareable *shareable);
    /* Starts the "grant" that answers a redeem. */
    void (*begin_export)(cs_shareable *shareable, cs_message *message);
    uint32_t required; /* the capabilities that its opener needs */
} cs_shareable_kind;

struct cs_shareable {
    const cs_shareable_kind *kind;
};

#endif
