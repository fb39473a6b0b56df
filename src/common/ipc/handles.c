#include "ipc/handles.h"

/* CUDA's own open needs nothing of the maker, so a program sets no timeout. This one is long enough
 * for a maker on a loaded machine, and still no hang. */
#define OPEN_TIMEOUT_MS 30000

cushare_status cs_ipc_handle_issue(cushare_buffer *buffer, cs_ticket_use use,
                                   char handle[CS_TICKET_HANDLE_BYTES]) {
    cushare_ticket_options options = {.struct_size = sizeof options,
                                      .flags = CUSHARE_TICKET_MULTIPLE_USE};
    char text[CUSHARE_TICKET_BYTES];
    cs_ticket ticket;
    CS_TRY(cushare_buffer_share_ticket(buffer, &options, 0, text));
    CS_TRY(cs_ticket_parse(text, &ticket));
    cs_ticket_to_handle(&ticket, use, handle);
    return CUSHARE_OK;
}

void cs_ipc_handle_revoke(cushare_context *context, const char handle[CS_TICKET_HANDLE_BYTES]) {
    char text[CUSHARE_TICKET_BYTES];
    cs_ticket ticket;
    cs_ticket_from_handle(handle, &ticket);
    cs_ticket_print(&ticket, text);
    CS_KEEPING_ERROR(cushare_ticket_revoke(context, text, 0));
}

static cushare_status explain(cushare_status status, const char *what) {
    switch (status) {
    case CUSHARE_PEER_LOST:
        return cs_fail(status, "the process that made the handle has exited or reset its device, "
                               "or is in another network namespace; keep it running until the "
                               "handle is open, and between containers give both one CUSHARE_DIR");
    case CUSHARE_END:
    case CUSHARE_TICKET_REVOKED:
        return cs_fail(status,
                       "the %s of this handle no longer exists; its maker must keep it until the "
                       "handle is open",
                       what);
    case CUSHARE_TIMEOUT:
        return cs_fail(status, "the process that made the handle did not answer in 30 s; check "
                               "that it is not stopped, or out of descriptors");
    case CUSHARE_TICKET_INVALID:
        return cs_fail(status, "the handle has been altered; pass on all its 64 bytes unchanged");
    case CUSHARE_NO_TRANSPORT:
        return cs_fail(status,
                       "%s. To share host memory instead, start the handle's maker with "
                       "CUSHARE_TRANSPORT=mapped",
                       cushare_last_error());
    default:
        return status;
    }
}

cushare_status cs_ipc_handle_open(cushare_context *context,
                                  const char handle[CS_TICKET_HANDLE_BYTES], cs_ticket_use use,
                                  cushare_buffer **buffer) {
    const char *what = use == CS_TICKET_FOR_EVENT ? "event" : "memory";
    cushare_open_options options = {.struct_size = sizeof options,
                                    .flags = CUSHARE_BUFFER_ALLOW_MAPPED};
    char text[CUSHARE_TICKET_BYTES];
    cs_ticket ticket;
    if (cs_ticket_from_handle(handle, &ticket) != use) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "this is no %s handle of cushare's; pass on all 64 bytes, from a process "
                       "that uses cushare/ipc.h, or `cushare run` where `vmm` works",
                       what);
    }
    cs_ticket_print(&ticket, text);
    return explain(cushare_buffer_open_ticket(context, text, &options, OPEN_TIMEOUT_MS, buffer),
                   what);
}
