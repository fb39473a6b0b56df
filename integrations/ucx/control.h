/* The TCP connection beside UCX, which carries the messages and notices a link that is cut or
 * silent. One thread calls these. */
#ifndef BRIDGE_CONTROL_H
#define BRIDGE_CONTROL_H

#include "messages.h"

typedef struct control control;

/* Takes over the socket, also when it fails. */
cushare_status control_open(int socket, uint64_t silence_ns, control **link);
/* Waits a moment for what was sent to arrive. Takes NULL. */
void control_close(control *link);
int control_socket(const control *link);

cushare_status control_send(control *link, message sent);
/* Tells the other side of the thread's failure, and gives the status back. */
cushare_status control_send_failure(control *link, cushare_status status);
/* Gives the next message, or CUSHARE_TIMEOUT if there is none yet. It lasts until the next call. */
cushare_status control_poll(control *link, message *received);
/* Waits for one of this type, or of any with 0. */
cushare_status control_expect(control *link, message_type type, message *received);
/* For a side that expects no message now. */
cushare_status control_check(control *link);

#endif
