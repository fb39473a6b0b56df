/* What crosses the connection once both sides are known. docs/protocol.md describes it. */
#ifndef BRIDGE_MESSAGES_H
#define BRIDGE_MESSAGES_H

#include "failure.h"

typedef enum message_type {
    MESSAGE_PING = 1,
    MESSAGE_ERROR,
    MESSAGE_ASK,
    MESSAGE_CHANNEL,
    MESSAGE_QUEUE,
    MESSAGE_BUFFER,
    MESSAGE_START,
    MESSAGE_ADDRESS,
    MESSAGE_FRAME,
    MESSAGE_DATA,
    MESSAGE_INTACT,
    MESSAGE_PROGRESS,
    MESSAGE_END
} message_type;

enum { MESSAGE_NUMBERS = 5, MESSAGE_HEAD_BYTES = 8 + 8 * MESSAGE_NUMBERS };

/* The puller's counts since the connection began. */
typedef struct progress {
    uint64_t published; /* frames that have arrived whole */
    uint64_t done;      /* those that its readers have finished with, or lost */
    uint64_t losses;    /* how often they have lost some */
    uint64_t unwanted;  /* jobs among those done that no worker took */
    uint64_t room;      /* how many frames may be on their way beyond the published ones */
} progress;

typedef struct message {
    message_type type;
    union {
        uint64_t numbers[MESSAGE_NUMBERS];
        uint64_t status; /* of an ERROR, whose body is its text */
        struct {
            uint64_t is_latest, wants_ucx;
        } ask; /* the body is the name */
        struct {
            uint64_t bytes, id;
        } buffer; /* the body is its description */
        struct {
            uint64_t version, sent_ns; /* the puller gives the first, and the server the second */
        } start;
        uint64_t intact_version;
        uint64_t first_tag; /* of an ADDRESS, whose body is a UCX worker's */
        struct {
            uint64_t bytes, sent_ns, sequence, time_ns, redeliveries;
        } frame;             /* the body is its description */
        uint64_t data_bytes; /* of DATA: those that follow its head */
        progress progress;
    };
    const char *body; /* a received one has a NUL after it */
    uint32_t body_bytes;
} message;

/* Refuses a type that is unknown, and a body that is too long for it. */
cushare_status message_parse_head(const unsigned char head[MESSAGE_HEAD_BYTES], message *parsed);
void message_print_head(const message *given, unsigned char head[MESSAGE_HEAD_BYTES]);
/* The failure for a message that is not the one expected: its own, if it is an error. */
cushare_status message_fail(const message *unexpected);

#endif
