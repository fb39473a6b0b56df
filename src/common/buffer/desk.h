/* A context's desk: the buffers that it holds, the tickets that it honours, and the addresses at
 * which other processes ask for them. Its monitor's lock comes before any endpoint's. */
#ifndef CS_DESK_H
#define CS_DESK_H

#include "buffer/ticket_book.h"
#include "session/client.h"
#include "session/server.h"

#define CS_KEPT_CLIENTS 2

typedef struct cs_desk {
    cs_service service;
    cushare_context *context;
    uint64_t id;
    uv_mutex_t opening; /* for the two servers; taken before the monitor's lock */
    cs_server *server;
    cs_server *keeper;

    cs_monitor *monitor; /* for the rest */
    cs_list holdings;
    cs_ticket_book book;
    cs_job expiry_job;
    bool is_keeping;
    bool is_stopped;
    /* Connections to other desks, newest first, so that a ticket costs one round trip. */
    struct {
        uint64_t desk;
        cs_client *client;
    } clients[CS_KEPT_CLIENTS];
} cs_desk;

/* None of these is called with the lock held, unless it says so. */

cushare_status cs_desk_get(cushare_context *context, cs_desk **desk);
/* Starts to listen at the desk's own address, unless it does already. */
cushare_status cs_desk_listen(cs_desk *desk);
cushare_status cs_desk_listen_as_keeper(cs_desk *desk, uint64_t keeper_id);
/* With the lock held: makes sure that the ticket's expiry will be noticed. */
void cs_desk_watch_expiry(cs_desk *desk, const cs_ticket *ticket);

/* Lends a connection to another desk. After an exchange that ended in step, give it back. */
cushare_status cs_desk_borrow_client(cs_desk *desk, uint64_t other, uint64_t deadline,
                                     cs_client **client);
void cs_desk_return_client(cs_desk *desk, uint64_t other, cs_client **client);

/* Asks the desk that a ticket names to "redeem" or "revoke" it. On success the caller has the
 * client, to give back; it frees the reply whatever the status. */
cushare_status cs_desk_ask(cs_desk *desk, const cs_ticket *ticket, const char *type,
                           bool has_buffer, uint64_t deadline, cs_client **client,
                           cs_message *reply);

/* The desk of the keeper with this name; "" is the one that is started on demand. */
uint64_t cs_keeper_id(const char *name);
/* keeper.c: leaves a durable ticket with its keeper, starting the default one if need be. */
cushare_status cs_keeper_deposit(struct cs_holding *holding, cs_ticket *ticket, const char *keeper,
                                 uint64_t deadline);

static inline void cs_message_put_ticket(cs_message *message, const cs_ticket *ticket) {
    char text[CUSHARE_TICKET_BYTES];
    cs_ticket_print(ticket, text);
    cs_message_put_text(message, "ticket", text);
}

#endif
