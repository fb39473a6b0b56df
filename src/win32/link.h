/* A link is a message-mode named pipe. The client's first message is a greeting, and all the
 * others, in both directions, are frames. */
#ifndef CS_WIN32_LINK_H
#define CS_WIN32_LINK_H

#include "ledger.h"

#define CS_GREETING_MAGIC 0x31575343 /* "CSW1" */

typedef struct cs_greeting {
    uint32_t magic;
    FILETIME started; /* tells the client from a later process with its id */
    cs_ledger_key key;
} cs_greeting;

typedef enum cs_frame_kind {
    CS_FRAME_MESSAGE = 1,
    CS_FRAME_GOODBYE = 2,
    CS_FRAME_WRONG_USER = 3,
    CS_FRAME_UNREACHABLE = 4
} cs_frame_kind;

typedef struct cs_frame_header {
    uint16_t kind;
    uint16_t handle_count;
} cs_frame_header;

/* Writes one whole message at once, or nothing. */
cushare_status cs_pipe_write(HANDLE pipe, const void *bytes, size_t length);
cushare_status cs_pipe_signal(HANDLE pipe, cs_frame_kind kind);

/* Each takes over its arguments, also when it fails. cs_link_accept gives NULL for a client that
 * it turns away. */
cushare_status cs_link_create(HANDLE pipe, cs_ledger *ledger, cs_os_link **made);
cs_os_link *cs_link_accept(const cs_os_namespace *name_space, HANDLE pipe,
                           const cs_greeting *greeting);

#endif
