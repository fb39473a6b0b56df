/* The control messages of channels: a struct for each, and the type that packs and unpacks it.
 * docs/protocol.md says when each is sent. An offer and a mirror are in memory/offer.h. */
#ifndef CS_MESSAGES_H
#define CS_MESSAGES_H

#include "base/transports.h"
#include "base/uuid.h"
#include "wire/fields.h"

#define CS_CANARY_BYTES 16

/* What a buffer's memory is for. A channel's has none of these. The bits are in the protocol. */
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

/* What an importer needs to know of the process that owns some memory. */
typedef struct cs_owner_info {
    uint64_t process_id;
    uint64_t cuda_context;
    cs_policy policy;
    cs_uuid uuid;
} cs_owner_info;

/* Whom a ring's frames are for. The numbers are in the protocol. */
typedef enum cs_pattern {
    CS_PATTERN_BROADCAST, /* every reader that opens the writer's name */
    CS_PATTERN_QUEUE,     /* one of those readers, whichever asks */
    CS_PATTERN_INBOX,     /* the reader that owns the name, and has other writers too */
    CS_PATTERN_REQUESTS,  /* the server that owns the name */
    CS_PATTERN_REPLIES,   /* one client of that server */
    CS_PATTERN_COUNT
} cs_pattern;

/* Which frames a reader has finished only once its caller acknowledges them. */
typedef enum cs_acknowledgement {
    CS_ACKNOWLEDGES_NOTHING,
    CS_ACKNOWLEDGES_JOBS, /* those of a queue */
    CS_ACKNOWLEDGES_ALL   /* it passes frames on, and may give a queue's frame back */
} cs_acknowledgement;

/* A writer's first message to a reader that owns the name. */
typedef struct cs_join {
    const char *name;
    cs_pattern pattern;
} cs_join;

/* One writer's place in a reader's activity page. */
typedef struct cs_activity_offer {
    bool is_offered;
    uint32_t index;
    cs_handle page;
} cs_activity_offer;

/* A reader's first message to a writer. */
typedef struct cs_attach {
    const char *name;
    const char *program;
    uint32_t max_held;
    cs_acknowledgement acknowledges;
    bool is_lossless;
    bool is_probe; /* it only wants to learn the transport, and takes no frames */
    bool is_on_host;
    bool takes_parts; /* a client that wants the parts of streamed replies */
    cs_handle page;
    cs_handle doorbell;
    cs_activity_offer activity;
} cs_attach;

/* The writer's answer to that. */
typedef struct cs_welcome {
    cs_owner_info owner;
    const char *program;
    uint64_t epoch;
    cs_pattern pattern;
    uint64_t reader_id;
    uint32_t reader_index; /* says which mailbox is the reader's, and where its echo goes */
    cs_handle page;
    cs_handle doorbell; /* absent if the writer polls */
} cs_welcome;

/* How a reader reaches one segment, and why no better transport does. */
typedef struct cs_choice {
    uint32_t segment;
    cushare_transport transport;
    bool is_unpinned;
    cs_reasons reasons;
} cs_choice;

/* Fills in the transport and the reasons, after the connection's other fields. */
void cs_choice_describe(const cs_choice *choice, cushare_connection *connection);

/* What came of an offer: "imported", "need_mirror" or "refused". */
typedef struct cs_import_report {
    cs_choice choice;
    bool has_kind_failed; /* on the owner's own GPU, which counts against the kind */
    bool has_echo;
    unsigned char echo[CS_CANARY_BYTES]; /* random bytes that it wrote, for the owner to find */
    cushare_status status;               /* these two are set in a refusal */
    const char *text;
} cs_import_report;

/* "retire", "retired" and "echo_failed". Only the last has a text. */
typedef struct cs_segment_notice {
    uint32_t segment;
    const char *text;
} cs_segment_notice;

typedef struct cs_ready {
    uint64_t first; /* the first frame that the reader is owed */
} cs_ready;

extern const cs_message_type cs_join_message, cs_attach_message, cs_welcome_message;
extern const cs_message_type cs_imported_message, cs_need_mirror_message, cs_refused_message;
extern const cs_message_type cs_retire_message, cs_retired_message, cs_echo_failed_message;
extern const cs_message_type cs_ready_message;

/* `member` is a cs_reasons. Its keys are "PREFIX.TRANSPORT". */
void cs_reasons_put(cs_message *message, const char *prefix, const void *member);
void cs_reasons_take(cs_message *message, const char *prefix, void *member);

#endif
