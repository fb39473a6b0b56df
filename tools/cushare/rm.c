#include "commands.h"
#include "ticket_text.h"
#include "transfer.h"

enum { DEFAULT_TIMEOUT_MS = 10000 };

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

int rm_main(int argc, char **argv) {
    const char *argument = NULL;
    int64_t timeout_ms = DEFAULT_TIMEOUT_MS;
    const tool_option options[] = {
        {.name = "TICKET|NAME",
         .kind = TOOL_TEXT,
         .target = &argument,
         .help = "a ticket, or - to read one from standard input; or a durable name"},
        transfer_timeout_option(&timeout_ms,
                                "the longest wait for the ticket's holder (default: 10)"),
    };
    const tool_command command = {"cushare rm",
                                  "Ends a ticket without opening it, or a durable name. Its memory "
                                  "is freed once nothing else holds it.",
                                  options, CS_COUNT(options)};
    int exit_code;
    if (!tool_parse(&command, argc, argv, &exit_code)) {
        return exit_code;
    }
    tool_endpoint endpoint;
    cushare_status status = tool_endpoint_open(&endpoint, TOOL_DEVICE_HOST);
    exit_code = tool_exit_code(
        status == CUSHARE_OK ? end_ticket_or_name(endpoint.context, argument, timeout_ms) : status);
    tool_endpoint_close(&endpoint);
    return exit_code;
}
