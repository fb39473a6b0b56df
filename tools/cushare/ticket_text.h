/* A ticket as people pass it: on the command line, or with "-" on standard input. */
#ifndef TOOL_TICKET_TEXT_H
#define TOOL_TICKET_TEXT_H

#include "shared/support.h"

typedef struct ticket_text {
    char text[4096];
} ticket_text;

/* Whether the argument is meant as a ticket, be it a damaged one, and not as a name. */
bool is_meant_as_ticket(const char *argument);
cushare_status ticket_text_read(ticket_text *ticket, const char *argument);

#endif
