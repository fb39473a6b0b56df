#include "arguments/parse.h"
#include "command_line.h"
#include "transfer.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

static cushare_status check_name(const char *name) {
    if (!name[0] || strlen(name) > CUSHARE_MAX_NAME_BYTES) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "a name has %zu bytes; give 1 to %d",
                         strlen(name), CUSHARE_MAX_NAME_BYTES);
    }
    return CUSHARE_OK;
}

static cushare_status print_reply(const char *reply) {
    if (fputs(reply, stdout) < 0 || fflush(stdout) != 0) {
        return tool_fail(CUSHARE_SYSTEM, "cannot write to standard output: %s", strerror(errno));
    }
    return CUSHARE_OK;
}

static int report_wrong_usage(const tool_request *request) {
    if (request->reply[0]) {
        (void)fputs(request->reply, stderr);
    } else {
        say("%s", cushare_last_error());
        (void)fprintf(stderr, "Try '%s --help'.\n", request->command->name);
    }
    return TOOL_USAGE;
}

static cushare_status run(ptrdiff_t command) {
    if (command == COMMAND_KEY) {
        return key_create_file(given.key_path);
    }
    bridge_options options = given.options;
    shared_key key;
    (void)signal(SIGPIPE, SIG_IGN);
    TOOL_TRY(options.trusts_network ? transfer_check_ucx() : CUSHARE_OK);
    TOOL_TRY(given.key_path ? key_read_file(given.key_path, &key) : CUSHARE_OK);
    options.key = given.key_path ? &key : NULL;
    options.silence_ns = (uint64_t)given.timeout_ms * MILLISECOND;
    options.local_name = options.local_name ? options.local_name : options.remote_name;
    return command == COMMAND_SERVE ? serve(&options) : pull(&options);
}

int main(int argc, char **argv) {
    const tool_command *program = &tool_command_line.command;
    tool_request request;
    if (argc < 1) {
        return TOOL_USAGE;
    }
    if (tool_parse(program, check_name, argv, &request) != CUSHARE_OK) {
        return report_wrong_usage(&request);
    }
    cushare_status status =
        request.reply[0] ? print_reply(request.reply) : run(request.command - program->commands);
    if (status != CUSHARE_OK) {
        say("%s: %s", cushare_status_name(status), cushare_last_error());
        return TOOL_FAILURE;
    }
    return TOOL_SUCCESS;
}
