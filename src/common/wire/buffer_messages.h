/* The messages about buffers. docs/protocol.md says who sends each, and what answers it. */
#ifndef CS_BUFFER_MESSAGES_H
#define CS_BUFFER_MESSAGES_H

#include "wire/fields.h"
#include "wire/messages.h"

/* A range's flags are CUSHARE_BUFFER_COHERENT, DURABLE and ANY_WRITER, and these. */
enum {
    CS_RANGE_POOLED = 1 << 16,   /* its bytes are used again once everybody has let go */
    CS_RANGE_IN_PLACE = 1 << 17, /* it is the caller's own memory */
    CS_RANGE_EXPORTED = 1 << 18  /* it is from cushare_buffer_export() */
};

/* What never changes about a range. It travels as bytes, since every open sends it. */
typedef struct cs_range_info {
    uint64_t id;
    uint64_t home;    /* the directory that counts its holders */
    uint64_t segment; /* the one that its first copy lies in */
    uint64_t offset;
    uint64_t bytes;
    uint32_t flags;
    uint32_t max_copies;
    uint32_t description_bytes;
    uint32_t unused;
} cs_range_info;

/* A range's segments are its parts. Copy k is part 2k, and its mirror is the next. */
#define CS_PART_OF_COPY(copy, is_mirror) (2 * (copy) + (is_mirror))
enum {
    CS_PART_PAGES = 2 * CUSHARE_MAX_COPIES,
    CS_PART_DESCRIPTION, /* only if that is too long for a message */
    CS_PART_SNAPSHOT,    /* a host copy that a holder made after the creator had gone */
    CS_PART_COUNT
};
#define CS_LONGEST_INLINE_DESCRIPTION 4096

typedef struct cs_part {
    uint64_t number;
    uint64_t segment;
} cs_part;

/* A range, as a "held" or a "deposit" describes it. */
typedef struct cs_range_details {
    cs_range_info info;
    cs_blob parts; /* a cs_part for each but the first */
    cs_blob description;
    cushare_status home_status;
} cs_range_details;

/* What never changes about a segment. */
typedef struct cs_segment_info {
    uint64_t id;
    uint64_t owner;   /* the directory of the context that made it */
    uint64_t witness; /* the segment that is verified instead, if it has no tail */
    uint64_t bytes;
    uint64_t process_id;
    uint64_t cuda_context;
    cs_policy policy;
    cs_uuid uuid;
    bool is_cached; /* more ranges of it are likely to come, so importers keep it for a while */
} cs_segment_info;

/* "hold": takes a hold on a ticket's range, or on the range with an id. */
typedef struct cs_hold_request {
    const char *ticket;
    const char *program;
    uint64_t range;
    bool is_at_once; /* the open cannot fail once this is answered */
    bool joins;      /* the holder is going to use the buffer's versions */
    bool takes_over;
} cs_hold_request;

/* "held" answers it. */
typedef struct cs_hold_reply {
    cs_range_details range;
    uint32_t member;    /* for a holder that joins */
    uint32_t echo_cell; /* where this holder's echoes go in the owner's segments */
    bool is_busy;       /* nothing is held, because another open of the ticket is under way */
} cs_hold_reply;

/* "segment" has the segment's memory and reasons too. With a range, it adds a part to that. */
typedef struct cs_segment_message {
    cs_segment_info info;
    uint64_t range;
    uint32_t part;
} cs_segment_message;

/* "fetch" asks for a "segment", and "fetch_piece" for the "piece" at an offset of the caller's own
 * memory. "verify" tells the owner how an import went. */
typedef struct cs_segment_request {
    uint64_t segment;
    uint64_t offset;
    uint32_t echo_cell;
    bool has_echo;
    bool has_kind_failed;
    unsigned char echo[CS_CANARY_BYTES];
} cs_segment_request;

/* "deposit" leaves a ticket with a keeper, and "deposit_name" a name. With a member in place of a
 * ticket, the keeper becomes the buffer's home, and that member its writer. */
typedef struct cs_deposit {
    cs_range_details range;
    const char *ticket;
    const char *name;
    uint64_t group;
    uint32_t member;
} cs_deposit;

/* "revoke" ends a ticket or a group. "found" gives the ticket behind a name. */
typedef struct cs_ticket_message {
    const char *ticket;
    uint64_t group;
} cs_ticket_message;

/* Notes are news that needs no answer. Any message can carry some, and "notes" has nothing else. */
typedef enum cs_note_kind {
    CS_NOTE_RELEASE,    /* gives back `value` holds on a range or segment */
    CS_NOTE_PASSED_ON,  /* a keeper depends on the sender's hold */
    CS_NOTE_OPENED,     /* the open that the request numbered `id` began has succeeded */
    CS_NOTE_NOT_OPENED, /* it has failed; `value` is 1 if the opener never saw its hold */
    CS_NOTE_STATUS,     /* `value` says what has become of a range's creator */
    CS_NOTE_LEAVE,      /* the member `value` is done with a buffer's versions */
    CS_NOTE_RESIGN,     /* it is no longer the buffer's writer */
    CS_NOTE_RING,       /* asks a buffer's home to wake other members */
    CS_NOTE_WAKE,       /* the home does so */
    CS_NOTE_EVICT /* the home asks a buffer's writer to evict the holder with the id `value` */
} cs_note_kind;

typedef struct cs_note {
    uint64_t id;
    uint32_t kind;
    uint32_t value;
} cs_note;

enum { CS_MOST_NOTES = 64 };

/* What any of these messages may have besides its own fields. */
typedef struct cs_envelope {
    uint64_t request; /* the number that its reply is to have; 0 if none is wanted */
    uint64_t reply;
    cs_blob notes;
} cs_envelope;

extern const cs_message_type cs_envelope_type;
extern const cs_message_type cs_hold_type;
extern const cs_message_type cs_held_type;
extern const cs_message_type cs_segment_type;
extern const cs_message_type cs_fetch_type;
extern const cs_message_type cs_fetch_piece_type;
extern const cs_message_type cs_verify_type;
extern const cs_message_type cs_deposit_type;
extern const cs_message_type cs_deposit_name_type;
extern const cs_message_type cs_revoke_type;
extern const cs_message_type cs_found_type;

#endif
