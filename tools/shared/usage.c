#include "shared/usage.h"

int tool_usage_error(const char *format, ...) {
    char text[TOOL_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(text, sizeof text, format, arguments);
    va_end(arguments);
    tool_error("%s", text);
    tool_print(TOOL_STDERR, "Try '%s --help'.\n", tool_name);
    return TOOL_USAGE;
}

const tool_command *tool_read_command_line(const tool_command *program, char **argv,
                                           int *exit_code) {
    tool_request request;
    bool is_wrong = tool_parse(program, cs_name_check, argv, &request) != CUSHARE_OK;
    tool_name = request.command->name;
    if (request.reply[0]) {
        tool_print(is_wrong ? TOOL_STDERR : TOOL_STDOUT, "%s", request.reply);
        *exit_code = is_wrong ? TOOL_USAGE : tool_exit_code(CUSHARE_OK);
        return NULL;
    }
    if (is_wrong) {
        *exit_code = tool_usage_error("%s", cushare_last_error());
        return NULL;
    }
    return request.command;
}
