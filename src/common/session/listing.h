/* What a name's server tells cushare_list(). */
#ifndef CS_LISTING_H
#define CS_LISTING_H

#include "session/link.h"

typedef struct cs_listing {
    const char *kind;
    const char *name;
    const cushare_image *image; /* or NULL */
    uint64_t bytes;
    uint64_t readers;
    uint64_t dropped;
    uint32_t transports; /* those in use, or else the one on offer */
} cs_listing;

/* The reply to "describe". */
void cs_listing_send(cs_link *link, const cs_listing *listing);

#endif
