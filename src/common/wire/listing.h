/* What an operator asks of a name's owner: to describe itself and its peers, or to evict one. */
#ifndef CS_LISTING_H
#define CS_LISTING_H

#include "base/report.h"
#include "base/transports.h"
#include "wire/fields.h"

/* As many as fit in one message. */
#define CS_MOST_LISTED_BUFFERS 128
#define CS_MOST_LISTED_PEERS 48
/* In all the messages of one name. */
#define CS_MOST_PEERS 4096

/* "describe". A name with many peers is asked again for the rest. */
typedef struct cs_listing_request {
    uint32_t first_peer;
} cs_listing_request;

/* "evict". It is answered with "done", or with an error. */
typedef struct cs_eviction {
    const char *name;
    uint64_t pid;
    uint64_t id;              /* it counts if `pid` is 0 */
    uint64_t own_pid;         /* the sender's, which shows whether both number processes alike */
    uint64_t expires_unix_ms; /* by then the sender has given up, and said that it failed */
} cs_eviction;

static inline bool cs_eviction_is_for(const cs_eviction *eviction, int64_t pid, uint64_t id) {
    return eviction->pid ? eviction->pid == (uint64_t)pid : eviction->id == id;
}

/* `name` is the one that this side serves, and `sender` the sender's process as it sees it. */
cushare_status cs_eviction_unpack(cs_message *message, const char *name, int64_t sender,
                                  cs_eviction *eviction);
/* Answers a request that has found `count` readers. */
cushare_status cs_eviction_conclude(const cs_eviction *eviction, uint32_t count, cs_message *reply);

/* What a peer is to a name. A holder maps a buffer without reading versions, or maps nothing. */
typedef enum cs_role {
    CS_ROLE_READER,
    CS_ROLE_WRITER,
    CS_ROLE_CLIENT,
    CS_ROLE_HOLDER,
    CS_ROLE_COUNT
} cs_role;

/* The part of a cushare_connection that is listed. */
typedef struct cs_listed_peer {
    uint64_t id;
    uint64_t pid;
    uint64_t lag;
    uint64_t dropped;
    uint64_t held_ms;
    uint64_t stalled_ms;
    uint64_t memory_bytes;
    uint32_t held;
    uint8_t transport;
    uint8_t delivery;
    uint8_t status;
    uint8_t role;
    char program[CS_PROGRAM_BYTES];
} cs_listed_peer;

/* One buffer that a keeper holds. It has no ticket's secret. */
typedef struct cs_kept_buffer {
    uint64_t id;
    uint64_t bytes;
    uint64_t tickets;
    uint64_t expires_unix_ms; /* 0 for never */
} cs_kept_buffer;

/* "description": what a name's server or a keeper tells cushare_list(). */
typedef struct cs_listing {
    const char *kind;
    const char *name;
    const cushare_image *image; /* or NULL. It is sent as `image_label` */
    uint64_t bytes;
    uint64_t readers;
    uint64_t dropped;
    uint64_t published;
    uint64_t published_bytes;
    uint64_t lag; /* of the reader that is furthest behind */
    uint64_t memory_bytes;
    uint32_t transports; /* those in use, or else the one on offer */
    bool is_durable;
    bool is_shared; /* a server that is one of several replicas */
    const char *image_label;
    const char *program;
    uint64_t own_pid;    /* as in cs_eviction */
    uint32_t first_peer; /* as it was asked for */
    uint32_t peer_count; /* also those that are not in this message */
    cs_blob peers;       /* a cs_listed_peer for each that is */
    uint64_t buffers;    /* these two are a keeper's */
    cs_blob held;        /* a cs_kept_buffer for each of the oldest */
} cs_listing;

/* The largest count in a listing, which JSON's numbers hold exactly. */
#define CS_LARGEST_COUNT (UINT64_C(1) << 48)

/* Starts the answer to a "describe". The peers will lie in `room`. */
void cs_listing_prepare(cs_listing *listing, cs_message *request,
                        cs_listed_peer room[CS_MOST_LISTED_PEERS]);
/* Lists a peer, and adds it to the totals. */
void cs_listing_add_peer(cs_listing *listing, cs_role role, const cushare_connection *peer);
void cs_listing_begin(cs_message *message, const cs_listing *listing);

extern const cs_message_type cs_listing_request_message, cs_listing_message, cs_eviction_message;

#endif
