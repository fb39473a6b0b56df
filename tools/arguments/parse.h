/* Reads a command line by its table: a command, `--name value`, `--name=value`, `--`, and options
 * before or after operands. Every command gets --help and --version.
 * The bridge compiles this folder too, so it uses only the library's public header, and leaves
 * printing to its caller. */
#ifndef TOOL_PARSE_H
#define TOOL_PARSE_H

#include "arguments/table.h"

enum { TOOL_SUCCESS = 0, TOOL_FAILURE = 1, TOOL_USAGE = 2 };

typedef struct tool_request {
    const tool_command *command; /* the one that was named, or else the program */
    char reply[4096]; /* the help or version to print in place of running it; often empty */
} tool_request;

/* Refuses a value of kind TOOL_NAME or TOOL_NAMES by failing with a message. */
typedef cushare_status (*tool_name_check)(const char *name);

/* Reads argv[1] onward into the options' targets, and may reorder argv to gather TOOL_NAMES.
 * A failure is wrong usage. The caller then prints the reply on stderr if there is one, and
 * otherwise cushare_last_error(). */
cushare_status tool_parse(const tool_command *program, tool_name_check check_name, char **argv,
                          tool_request *request);

#endif
