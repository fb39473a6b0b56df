/* A reader's half of its session with an owner. With the monitor's lock held. */
#ifndef CS_HANDSHAKE_CLIENT_H
#define CS_HANDSHAKE_CLIENT_H

#include "ring/consumer.h"
#include "session/peer.h"

/* Starts the handshake. The link is new, or a writer has sent "join" on it and this is its handler.
 * It takes over a reference on the link, also when it fails. */
cushare_status cs_handshake_attach(cushare_context *context, cs_monitor *monitor, cs_link *link,
                                   const char *name, const cs_attach_options *options,
                                   cs_consumer **consumer);
/* Waits for its end. CUSHARE_PEER_LOST or CUSHARE_NOT_FOUND if the owner went meanwhile. */
cushare_status cs_handshake_await(cs_consumer *consumer, uint64_t deadline);

cs_peer *cs_peer_of_consumer(const cs_consumer *consumer);

#endif
