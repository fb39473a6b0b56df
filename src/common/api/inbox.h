/* The name of a reader with many writers, or of a server: who comes to it, and their replies. */
#ifndef CS_INBOX_H
#define CS_INBOX_H

#include "api/frame.h"
#include "pattern/collector.h"

typedef struct cs_inbox cs_inbox;

/* These two without the lock. Close it also after a failure; it then has no collector. It is freed
 * with free(), after the endpoint's last reference. */
cushare_status cs_inbox_create(cs_endpoint *endpoint, const cs_attach_options *options,
                               bool is_server, cs_inbox **inbox);
void cs_inbox_close(cs_inbox *inbox);
/* With the lock held. */
cs_collector *cs_inbox_collector(const cs_inbox *inbox);

/* == replies.c == */

/* Makes a received frame a request, whose end is an answer through `replies`. */
void cs_request_begin(cushare_frame *request, cushare_writer *replies);

#endif
