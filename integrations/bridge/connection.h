/* The one connection between the two sides. It carries their messages, and notices when it is cut
 * or silent. One thread calls these. */
#ifndef BRIDGE_CONNECTION_H
#define BRIDGE_CONNECTION_H

#include "events.h"
#include "messages.h"
#include "tls.h"

/* The longest that a side should wait for anything else before it looks at the connection. */
enum { NAP_MS = 100 };

typedef struct connection connection;

/* Takes over the stream, also when it fails, and finishes its handshake. */
cushare_status connection_open(tls *stream, uint64_t silence_ns, connection **self);
/* Tells the other side of the thread's failure, unless `status` is CUSHARE_OK, and waits a moment
 * for what was sent to arrive. It keeps cushare_last_error(). Takes NULL. */
void connection_close(connection *self, cushare_status status);
int connection_socket(const connection *self);

/* These wait for room for as long as the other side lives, and return CUSHARE_END if it leaves.
 * What they send may stay in a buffer until this side next sleeps. */
cushare_status connection_send(connection *self, message sent);
cushare_status connection_send_data(connection *self, const void *data, size_t bytes);

/* Gives the next message, or CUSHARE_TIMEOUT if there is none yet. It lasts until the next call.
 * DATA stays the next message until connection_receive_data() has taken its bytes. */
cushare_status connection_poll(connection *self, message *received);
/* Waits for the next one, which must be of this type. */
cushare_status connection_expect(connection *self, message_type type, message *received);
/* For a side that expects no message now. */
cushare_status connection_check(connection *self);
/* Waits for the next bytes of a frame, from one DATA message or more. */
cushare_status connection_receive_data(connection *self, void *data, size_t bytes);

/* Sleeps until a message may have come, or one of the watches is ready. The first watch is for the
 * connection itself, which fills it in. */
void connection_wait(connection *self, watch watches[MOST_WATCHES], uint64_t timeout_ms);

#endif
