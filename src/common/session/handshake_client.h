/* A reader's half of its session with an owner. With the monitor's lock held. */
#ifndef CS_HANDSHAKE_CLIENT_H
#define CS_HANDSHAKE_CLIENT_H

#include "ring/consumer.h"
#include "session/peer.h"

/* Starts the handshake on a new link, or from its handler on one that a writer made, whose
 * reference it takes over, also when it fails. `name` is a channel's, or NULL. */
cushare_status cs_handshake_attach(cushare_context *context, cs_monitor *monitor, cs_link *link,
                                   const char *name, const cs_attach_options *options,
                                   cs_consumer **consumer);
/* Waits for its end. CUSHARE_PEER_LOST or CUSHARE_NOT_FOUND if the owner went meanwhile. */
cushare_status cs_handshake_await(cs_consumer *consumer, uint64_t deadline);
/* Opens a buffer whose owner has gone, from an export. It lets go of the lock meanwhile, and needs
 * the CUDA context to be current. Close the consumer, if it is set, also after a failure. */
cushare_status cs_handshake_adopt(cushare_context *context, cs_monitor *monitor, cs_message *export,
                                  const cs_attach_options *options, cs_consumer **consumer);

/* Its index among the owner's members. */
uint32_t cs_handshake_index(const cs_consumer *consumer);
cs_peer *cs_peer_of_consumer(const cs_consumer *consumer);

/* Asks a buffer's owner to keep its mirror current for good. */
void cs_handshake_ask_to_keep_mirror(cs_consumer *consumer);
/* Fails if the owner has refused. */
cushare_status cs_handshake_is_mirror_kept(const cs_consumer *consumer, bool *is_kept);

#endif
