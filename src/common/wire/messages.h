/* The control messages, as structs. docs/protocol.md gives their keys.
 *
 * A `put` borrows the struct's handles. A `take` owns them, also if it finds the message broken,
 * which cs_message_check() then reports. Its text points into the message. */
#ifndef CS_MESSAGES_H
#define CS_MESSAGES_H

#include "base/transports.h"
#include "base/uuid.h"
#include "wire/message.h"

#define CS_CANARY_BYTES 16

/* What the memory is for. The bits are part of the protocol, and unknown ones are ignored. */
typedef enum cs_trait {
    CS_TRAIT_BUFFER = 1,
    CS_TRAIT_COHERENT = 2,
    CS_TRAIT_ALLOW_MAPPED = 4,
    CS_TRAIT_ALIAS = 8,
    CS_TRAIT_PRIVATE = 16 /* never offered to a peer */
} cs_trait;

typedef struct cs_policy {
    uint32_t transports;
    uint32_t traits;
} cs_policy;

/* What a peer can do beyond protocol 1. They travel as names, in keys that release 1.0 ignores. */
typedef enum cs_capability {
    CS_CAPABILITY_ANY_KIND = 1, /* it stages memory of a kind that it does not know */
    CS_CAPABILITY_RANGES = 2,   /* it opens ranges of pools */
    CS_CAPABILITY_QUEUE = 4,    /* it takes the frames that are assigned to it */
    CS_CAPABILITY_REQUESTS = 8, /* it reads the tags of requests and replies */
    CS_CAPABILITY_COPIES = 16   /* it holds buffers that have several copies */
} cs_capability;

#define CS_OWN_CAPABILITIES                                                                        \
    ((uint32_t)(CS_CAPABILITY_ANY_KIND | CS_CAPABILITY_RANGES | CS_CAPABILITY_QUEUE |              \
                CS_CAPABILITY_REQUESTS | CS_CAPABILITY_COPIES))

/* Fails with CUSHARE_PROTOCOL, naming the first of `needed` that the peer lacks. */
cushare_status cs_capabilities_check(uint32_t needed, uint32_t of_peer);

/* This version's, in a request that has no struct. */
void cs_capabilities_put(cs_message *message);
uint32_t cs_capabilities_take(cs_message *message);

/* "attach": what a reader asks of an owner. */
typedef struct cs_attach {
    const char *name;   /* of a channel */
    uint64_t buffer_id; /* otherwise */
    uint64_t client;    /* for a client's replies: the epoch of its requests */
    uint32_t max_held;
    uint32_t capabilities;
    bool is_lossless;
    bool is_passive; /* it takes no frames */
    bool is_own;     /* it is in the creating context */
    cs_handle page;
    cs_handle doorbell;
} cs_attach;

void cs_attach_put(cs_message *message, const cs_attach *attach);
void cs_attach_take(cs_message *message, cs_attach *attach);

/* An owner, as it introduces itself in a "welcome" or an export. */
typedef struct cs_owner_info {
    uint64_t id;       /* a channel's epoch, or a buffer's id */
    uint64_t registry; /* where a buffer's owner takes new holders */
    uint64_t process_id;
    uint64_t cuda_context;
    uint64_t bytes;             /* a buffer's */
    uint32_t description_bytes; /* likewise */
    uint32_t capabilities;
    uint32_t required; /* the capabilities without which nobody may join */
    cs_policy policy;
    cs_uuid uuid;
    cs_handle page; /* a pool's segment has none */
} cs_owner_info;

void cs_owner_info_put(cs_message *message, const cs_owner_info *owner);
/* Also checks the message, and that this version has the required capabilities. */
cushare_status cs_owner_info_take(cs_message *message, cs_owner_info *owner);

/* "store" and "held": what never changes about a buffer with several copies. */
typedef struct cs_store_info {
    cs_owner_info owner; /* its first writer */
    uint32_t max_copies;
    bool is_durable;
    cs_reasons reasons;
} cs_store_info;

void cs_store_info_put(cs_message *message, const cs_store_info *info);
cushare_status cs_store_info_take(cs_message *message, cs_store_info *info);

/* The rest of a "welcome". */
typedef struct cs_welcome {
    uint64_t reader_id;
    uint32_t cell; /* where the reader's echo goes */
    cs_handle doorbell;
} cs_welcome;

void cs_welcome_put(cs_message *message, const cs_welcome *welcome);
void cs_welcome_take(cs_message *message, cs_welcome *welcome);

/* How a reader reaches one segment, and why not in a better way. */
typedef struct cs_choice {
    uint32_t segment;
    cushare_transport transport;
    bool is_unpinned;
    cs_reasons reasons;
} cs_choice;

/* Fills in the transport and the reasons, after the connection's other fields. */
void cs_choice_describe(const cs_choice *choice, cushare_connection *connection);

/* "imported", "need_mirror" or "refused": what came of an offer. */
typedef struct cs_import_report {
    cs_choice choice;
    bool has_kind_failed; /* on the owner's own GPU, which counts against the kind */
    bool keeps_mirror;    /* the mirror is to stay current for good */
    bool has_echo;
    unsigned char echo[CS_CANARY_BYTES];
} cs_import_report;

void cs_import_report_put(cs_message *message, const cs_import_report *report);
void cs_import_report_take(cs_message *message, cs_import_report *report);

/* "retire", "retired", "distrust" and "mirror" are about one segment. */
void cs_segment_message_begin(cs_message *message, const char *type, uint32_t segment);
uint32_t cs_segment_message_take(cs_message *message);

/* "ready": the first frame that the reader is owed. */
void cs_ready_begin(cs_message *message, uint64_t first);
uint64_t cs_ready_take(cs_message *message);

void cs_reasons_put(cs_message *message, const cs_reasons *reasons);
void cs_reasons_take(cs_message *message, cs_reasons *reasons);

/* "description": what a name's server tells cushare_list(). */
typedef struct cs_listing {
    const char *kind;
    const char *name;
    const cushare_image *image; /* or NULL */
    uint64_t bytes;
    uint64_t readers;
    uint64_t dropped;
    uint64_t published;
    uint64_t published_bytes;
    uint64_t lag; /* of the reader that is furthest behind */
    uint64_t memory_bytes;
    uint32_t transports; /* those in use, or else the one on offer */
    bool is_durable;
} cs_listing;

/* The largest count in a listing, which JSON's numbers hold exactly. */
#define CS_LARGEST_COUNT (UINT64_C(1) << 48)

void cs_listing_begin(cs_message *message, const cs_listing *listing);

#endif
