/* Parses a tool's command line, and prints the help, the version or the mistake. */
#ifndef TOOL_USAGE_H
#define TOOL_USAGE_H

#include "shared/print.h"

/* Returns the command to run, with its options' targets filled in. NULL means that something was
 * printed instead, and the program must return *exit_code. */
const tool_command *tool_read_command_line(const tool_command *program, char **argv,
                                           int *exit_code);

/* Prints the message and where to find help, and returns TOOL_USAGE. */
int tool_usage_error(const char *format, ...) CS_PRINTF(1, 2);

#endif
