/* What crosses the control connection once both sides are known. docs/protocol.md describes it. */
#ifndef BRIDGE_MESSAGES_H
#define BRIDGE_MESSAGES_H

#include "failure.h"

typedef enum message_type {
    MESSAGE_PING = 1,
    MESSAGE_ERROR,   /* first: a status. Body: its text */
    MESSAGE_ASK,     /* first: 1 for `latest`. Body: the name */
    MESSAGE_CHANNEL, /* the answer for a channel */
    MESSAGE_BUFFER,  /* first: its bytes. Body: its description */
    MESSAGE_ADDRESS, /* first: from the puller, the first tag. Body: a UCX worker's address */
    MESSAGE_ROOM,  /* first: frames that have arrived in all. Second: how many more may be sent. The
                      server's one says that it has joined */
    MESSAGE_FRAME, /* first: its bytes. Second: the sender's clock. Body: its description */
    MESSAGE_END
} message_type;

enum { MESSAGE_HEAD_BYTES = 24 };

typedef struct message {
    message_type type;
    uint32_t body_bytes;
    uint64_t first;
    uint64_t second;
    const char *body; /* a received one has a NUL after it */
} message;

/* Refuses a type that is unknown, and a body that is too long for it. */
cushare_status message_parse_head(const unsigned char head[MESSAGE_HEAD_BYTES], message *parsed);
void message_print_head(const message *given, unsigned char head[MESSAGE_HEAD_BYTES]);
/* The failure for a message that is not the one expected: its own, if it is an error. */
cushare_status message_fail(const message *unexpected);

#endif
