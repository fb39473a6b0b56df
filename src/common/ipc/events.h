/* Interprocess events. A record is a fence in the event's page, and a wait is a stream's wait for
 * that word. */
#ifndef CS_IPC_EVENTS_H
#define CS_IPC_EVENTS_H

#include "ipc/context.h"

/* Opens a handle, or with NULL makes an event. */
cushare_status cs_ipc_event_create(cs_ipc_context *context, const char *handle,
                                   cushare_ipc_event *event);
void cs_ipc_event_destroy(cushare_ipc_event event);
cs_ipc_context *cs_ipc_event_context(cushare_ipc_event event);
void cs_ipc_event_get_handle(cushare_ipc_event event, char handle[CS_TICKET_HANDLE_BYTES]);

cushare_status cs_ipc_event_record(cushare_ipc_event event, void *stream);
/* These give CUSHARE_INCOMPLETE for a record whose recorder died or failed first. */
cushare_status cs_ipc_event_enqueue_wait(cushare_ipc_event event, void *stream);
cushare_status cs_ipc_event_query(cushare_ipc_event event, bool *is_finished);
cushare_status cs_ipc_event_synchronize(cushare_ipc_event event);

/* Destroys all of a context's, and their pages. No stream may have work left. */
void cs_ipc_events_end(cs_ipc_context *context);

#endif
