/* Serves one address: accepts links, and passes on their requests. */
#ifndef CS_SERVER_H
#define CS_SERVER_H

#include "session/link.h"

typedef struct cs_server cs_server;

/* Answers a request, on the loop. A failure is sent to the peer, with the thread's message. The
 * link stays the server's until cs_link_hand_over(). */
typedef cushare_status cs_server_handler(void *owner, cs_link *link, cs_message *message);

/* Call these two with no lock held, and not on the loop. After the close, the address is free and
 * the handler is not called again. `label` is as for cs_os_listen(). */
cushare_status cs_server_open(cushare_context *context, const char *address, const char *label,
                              cs_server_handler *handler, void *owner, cs_server **server);
void cs_server_close(cs_server **server);

/* cs_server_open() for the name of a channel or buffer. */
cushare_status cs_server_open_name(cushare_context *context, const char *name,
                                   cs_server_handler *handler, void *owner, cs_server **server);

/* Fails with CUSHARE_NAME_IN_USE: `subject`, such as "the name \"a\" is in use", then who has the
 * address, and then `remedy`. */
cushare_status cs_server_fail_in_use(const cushare_context *context, const char *address,
                                     const char *remedy, const char *subject, ...) CS_PRINTF(4, 5);

/* Checks that a request to a name is of the type that `kind`, such as "channel", serves. */
cushare_status cs_server_check_request(cs_message *message, const char *type, const char *name,
                                       const char *kind);

#endif
