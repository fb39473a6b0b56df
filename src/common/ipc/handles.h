/* The 64-byte handles of cushare/ipc.h, each of which is a ticket for multiple use. */
#ifndef CS_IPC_HANDLES_H
#define CS_IPC_HANDLES_H

#include "wire/ticket.h"

cushare_status cs_ipc_handle_issue(cushare_buffer *buffer, cs_ticket_use use,
                                   char handle[CS_TICKET_HANDLE_BYTES]);
/* In the context that issued it. */
void cs_ipc_handle_revoke(cushare_context *context, const char handle[CS_TICKET_HANDLE_BYTES]);
cushare_status cs_ipc_handle_open(cushare_context *context,
                                  const char handle[CS_TICKET_HANDLE_BYTES], cs_ticket_use use,
                                  cushare_buffer **buffer);

#endif
