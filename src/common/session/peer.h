/* What either end of a session knows of the other: its link, how it reaches the memory, and whether
 * it answers. With the endpoint's lock held. */
#ifndef CS_PEER_H
#define CS_PEER_H

#include "session/link.h"
#include "base/report.h"
#include "wire/messages.h"

typedef struct cs_peer cs_peer;

/* Packs a struct, and sends it. A failure ends the link. */
void cs_send_packed(cs_link *link, const cs_message_type *type, const void *value);

/* Takes a reference on the link. */
cushare_status cs_peer_create(cushare_context *context, cs_link *link, const char *name,
                              cs_peer **peer);
void cs_peer_destroy(cs_peer *peer);
cs_link *cs_peer_link(const cs_peer *peer);
int64_t cs_peer_pid(const cs_peer *peer);
void cs_peer_set_program(cs_peer *peer, const char *program);
const char *cs_peer_program(const cs_peer *peer);

/* Records and logs a choice. `is_open` says that frames may have used an earlier one. */
void cs_peer_choose(cs_peer *peer, const cs_choice *choice, bool is_open);

/* A ping makes the peer look at its CUDA context, and shows whether it is running. */
void cs_peer_ping(cs_peer *peer);
void cs_peer_note_pong(cs_peer *peer);
bool cs_peer_is_silent(const cs_peer *peer);

/* Fills in its process and its transport, and a peer_status of OK becomes TIMEOUT if it is silent.
 */
void cs_peer_describe(const cs_peer *peer, cushare_connection *connection);

#endif
