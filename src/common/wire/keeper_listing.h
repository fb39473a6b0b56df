/* The part of a keeper's "description" that says what it holds. It has no ticket's secret. */
#ifndef CS_KEEPER_LISTING_H
#define CS_KEEPER_LISTING_H

#include "wire/message.h"

/* As many as fit in one message. */
#define CS_MOST_LISTED_BUFFERS 128

typedef struct cs_kept_buffer {
    uint64_t id;
    uint64_t bytes;
    uint64_t tickets;
    uint64_t expires_unix_ms; /* 0 for never */
} cs_kept_buffer;

typedef struct cs_keeper_listing {
    uint64_t bytes;
    uint64_t buffers;
    cs_kept_buffer held[CS_MOST_LISTED_BUFFERS]; /* the oldest */
} cs_keeper_listing;

void cs_keeper_listing_put(cs_message *message, const cs_keeper_listing *listing);
void cs_keeper_listing_take(cs_message *message, cs_keeper_listing *listing);

#endif
