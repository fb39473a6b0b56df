/* A peer owns a reference on its link, and is under its endpoint's lock. Its choice is for the
 * newest segment that has one, and at most one ping is out. */
#include "session/peer.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

struct cs_peer {
    cushare_context *context;
    cs_link *link;
    char name[CUSHARE_MAX_NAME_BYTES + 1]; /* of the channel */
    char program[CS_PROGRAM_BYTES];
    cs_choice choice;
    uint32_t downgrades;
    uint64_t pinged_at; /* 0 once it has answered */
};

void cs_send_packed(cs_link *link, const cs_message_type *type, const void *value) {
    cs_message message;
    cs_message_pack(&message, type, value);
    cs_link_send(link, &message);
}

cushare_status cs_peer_create(cushare_context *context, cs_link *link, const char *name,
                              cs_peer **peer) {
    *peer = calloc(1, sizeof **peer);
    if (!*peer) {
        return cs_fail_memory();
    }
    (*peer)->context = context;
    (*peer)->link = cs_link_ref(link);
    cs_text_copy((*peer)->name, sizeof(*peer)->name, name);
    cs_link_set_name(link, name);
    return CUSHARE_OK;
}

void cs_peer_destroy(cs_peer *peer) {
    if (peer) {
        cs_link_unref(peer->link);
        free(peer);
    }
}

cs_link *cs_peer_link(const cs_peer *peer) {
    return peer->link;
}

int64_t cs_peer_pid(const cs_peer *peer) {
    return cs_link_peer_pid(peer->link);
}

void cs_peer_set_program(cs_peer *peer, const char *program) {
    cs_text_printable(peer->program, sizeof peer->program, program);
}

const char *cs_peer_program(const cs_peer *peer) {
    return peer->program;
}

void cs_peer_choose(cs_peer *peer, const cs_choice *choice, bool is_open) {
    if (choice->segment < peer->choice.segment) {
        return;
    }
    bool is_news = choice->transport != peer->choice.transport;
    bool is_downgrade =
        is_open && cs_transport_rank(choice->transport) > cs_transport_rank(peer->choice.transport);
    peer->downgrades += is_downgrade;
    peer->choice = *choice;
    if (is_news) {
        cushare_connection connection = {0};
        cs_peer_describe(peer, &connection);
        bool is_fallback = is_downgrade || choice->transport == CUSHARE_TRANSPORT_STAGED;
        cs_log(peer->context, is_fallback ? CUSHARE_LOG_WARNING : CUSHARE_LOG_INFO, peer->name,
               "with process %" PRId64 ": %s", connection.peer_pid, connection.summary);
    }
}

void cs_peer_ping(cs_peer *peer) {
    if (peer->pinged_at == 0) {
        peer->pinged_at = cushare_now_ns();
        cs_link_say(peer->link, "ping");
    }
}

void cs_peer_note_pong(cs_peer *peer) {
    peer->pinged_at = 0;
}

bool cs_peer_is_silent(const cs_peer *peer) {
    return peer->pinged_at && cushare_now_ns() - peer->pinged_at > CS_SILENT_AFTER;
}

void cs_peer_describe(const cs_peer *peer, cushare_connection *connection) {
    if (connection->peer_status == CUSHARE_OK && cs_peer_is_silent(peer)) {
        connection->peer_status = CUSHARE_TIMEOUT;
    }
    connection->peer_pid = cs_peer_pid(peer);
    cs_text_copy(connection->peer_program, sizeof connection->peer_program, peer->program);
    connection->downgrades = peer->downgrades;
    cs_choice_describe(&peer->choice, connection);
}
