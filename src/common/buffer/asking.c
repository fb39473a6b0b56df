/* Requests to other desks. */
#include "buffer/desk.h"

#include <string.h>

cushare_status cs_desk_borrow_client(cs_desk *desk, uint64_t other, uint64_t deadline,
                                     cs_client **client) {
    *client = NULL;
    cs_monitor_lock(desk->monitor);
    for (size_t i = 0; i < CS_KEPT_CLIENTS && !*client; i++) {
        if (desk->clients[i].desk == other) {
            *client = desk->clients[i].client;
            desk->clients[i].client = NULL;
        }
    }
    cs_monitor_unlock(desk->monitor);
    if (*client) {
        return CUSHARE_OK;
    }
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(other, address);
    return cs_client_open(desk->context, address, deadline, client);
}

void cs_desk_return_client(cs_desk *desk, uint64_t other, cs_client **client) {
    cs_monitor_lock(desk->monitor);
    size_t gap = 0;
    while (gap + 1 < CS_KEPT_CLIENTS && desk->clients[gap].client) {
        gap++;
    }
    cs_client_close(&desk->clients[gap].client);
    memmove(&desk->clients[1], &desk->clients[0], gap * sizeof desk->clients[0]);
    desk->clients[0].desk = other;
    desk->clients[0].client = *client;
    *client = NULL;
    cs_monitor_unlock(desk->monitor);
}

static cushare_status fail_desk_gone(const cs_desk *desk, const cs_ticket *ticket) {
    bool is_in_directory = desk->context->name_space.directory != NULL;
    if (is_in_directory != !!(ticket->flags & CS_TICKET_IN_DIRECTORY)) {
        return cs_fail(
            CUSHARE_NOT_FOUND,
            "the ticket was issued %s CUSHARE_DIR, and this side has %s; give both the same",
            is_in_directory ? "without" : "with", is_in_directory ? "one" : "none");
    }
    if (ticket->desk == cs_keeper_id("")) {
        /* This keeper exits when it holds nothing. */
        return cs_ticket_fail_forgotten(ticket);
    }
    if (ticket->flags & CUSHARE_TICKET_DURABLE) {
        return cs_fail(CUSHARE_PEER_LOST,
                       "the keeper that held the ticket has gone; ask for a new ticket");
    }
    return cs_fail(CUSHARE_PEER_LOST,
                   "the ticket's issuer has exited or closed its context; ask for a "
                   "durable ticket, which outlives it");
}

cushare_status cs_desk_ask(cs_desk *desk, const cs_ticket *ticket, const char *type,
                           bool has_buffer, uint64_t deadline, cs_client **client,
                           cs_message *reply) {
    const char *reply_type = strcmp(type, "redeem") == 0 ? "grant" : "done";
    cushare_status status = CUSHARE_PEER_LOST;
    memset(reply, 0, sizeof *reply);
    /* Each kept connection may be to a keeper that has since made way for another. */
    for (int attempt = 0; attempt <= CS_KEPT_CLIENTS && status == CUSHARE_PEER_LOST; attempt++) {
        status = cs_desk_borrow_client(desk, ticket->desk, deadline, client);
        if (status != CUSHARE_OK) {
            break;
        }
        cs_message request;
        cs_message_begin(&request, type);
        cs_message_put_ticket(&request, ticket);
        cs_message_put_number(&request, "has_buffer", has_buffer);
        cs_message_free(reply);
        status = cs_client_call(*client, &request, reply_type, deadline, reply);
        if (status != CUSHARE_OK) {
            cs_client_close(client);
        }
    }
    return status == CUSHARE_NOT_FOUND ? fail_desk_gone(desk, ticket) : status;
}
