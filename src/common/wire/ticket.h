/* A ticket and its text, format 1: "cushare1-", then URL-safe base64. */
#ifndef CS_TICKET_H
#define CS_TICKET_H

#include "base/status.h"
#include "base/uuid.h"

#define CS_SECRET_BYTES 16

/* Beside the public flags: it was issued under a directory. */
#define CS_TICKET_IN_DIRECTORY 64U
#define CS_TICKET_PUBLIC_FLAGS                                                                     \
    ((uint32_t)(CUSHARE_TICKET_MULTIPLE_USE | CUSHARE_TICKET_DURABLE | CUSHARE_TICKET_HOST_COPY))

typedef struct cs_ticket {
    uint64_t directory_id; /* who redeems it: the issuer, or its keeper */
    uint64_t buffer_id;
    uint64_t offset;
    uint64_t bytes;
    uint64_t expires_unix_ms; /* 0: never */
    uint64_t flags;
    unsigned char secret[CS_SECRET_BYTES];
    cs_uuid uuid;
} cs_ticket;

void cs_ticket_print(const cs_ticket *ticket, char text[CUSHARE_TICKET_BYTES]);
cushare_status cs_ticket_parse(const char *text, cs_ticket *ticket);

/* A ticket for multiple use that never expires also fits in a handle of cushare/ipc.h. */
#define CS_TICKET_HANDLE_BYTES 64
typedef enum cs_ticket_use {
    CS_TICKET_FOR_NOTHING, /* the bytes are no handle of cushare's */
    CS_TICKET_FOR_MEMORY,
    CS_TICKET_FOR_EVENT
} cs_ticket_use;

void cs_ticket_to_handle(const cs_ticket *ticket, cs_ticket_use use,
                         char handle[CS_TICKET_HANDLE_BYTES]);
cs_ticket_use cs_ticket_from_handle(const char handle[CS_TICKET_HANDLE_BYTES], cs_ticket *ticket);

/* Fails with the message for EXPIRED, USED or REVOKED. */
cushare_status cs_ticket_fail(cushare_status state);
cushare_status cs_ticket_check_expiry(const cs_ticket *ticket);
/* For a ticket that nobody remembers. */
cushare_status cs_ticket_fail_forgotten(const cs_ticket *ticket);

#endif
