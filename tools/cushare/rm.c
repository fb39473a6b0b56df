#include "commands.h"
#include "ticket_text.h"
#include "transfer.h"

static cushare_status end_ticket_or_name(cushare_context *context, const char *argument,
                                         int64_t timeout_ms) {
    if (!is_meant_as_ticket(argument)) {
        cushare_status status = cushare_buffer_remove(context, argument, timeout_ms);
        return status == CUSHARE_NOT_FOUND
                   ? tool_fail(status,
                               "\"%s\" is not a cushare ticket, and no buffer has that name; "
                               "`cushare ls` shows those that do",
                               argument)
                   : status;
    }
    ticket_text ticket;
    TOOL_TRY(ticket_text_read(&ticket, argument));
    return cushare_ticket_revoke(context, ticket.text, timeout_ms);
}

int rm_main(void) {
    tool_endpoint endpoint;
    cushare_status status = tool_endpoint_open(&endpoint, TOOL_DEVICE_HOST);
    if (status == CUSHARE_OK) {
        status = end_ticket_or_name(endpoint.context, given.ticket_or_name, given.timeout_ms);
    }
    int exit_code = tool_exit_code(status);
    tool_endpoint_close(&endpoint);
    return exit_code;
}
