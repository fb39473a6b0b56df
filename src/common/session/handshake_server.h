/* The owner's half of a reader's session. */
#ifndef CS_HANDSHAKE_SERVER_H
#define CS_HANDSHAKE_SERVER_H

#include "ring/producer.h"

/* On the loop, without the lock: takes over a link whose first message is "attach". */
cushare_status cs_handshake_serve(cs_producer *producer, cs_link *link, cs_message *attach);

#endif
