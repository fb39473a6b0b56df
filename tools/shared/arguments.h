/* Command lines: `--name value`, `--name=value`, `--`, and options before or after operands.
 * Every command gets --help and --version. */
#ifndef TOOL_ARGUMENTS_H
#define TOOL_ARGUMENTS_H

#include "shared/print.h"

/* A device is an ordinal or one of these. */
enum { TOOL_DEVICE_AUTO = -1, TOOL_DEVICE_HOST = -2 };

/* What an option takes, and so what its target points to. */
typedef enum tool_option_kind {
    TOOL_FLAG,  /* bool */
    TOOL_TEXT,  /* const char * */
    TOOL_NAME,  /* const char *: the name of a channel, buffer or keeper */
    TOOL_COUNT, /* uint64_t */
    TOOL_SIZE,  /* uint64_t, in bytes */
    TOOL_TIME,  /* int64_t, in milliseconds */
    TOOL_DEVICE /* int */
} tool_option_kind;

/* An option if its name starts with "--", else an operand. An operand whose name is in brackets
 * may be left out. A target keeps its value unless the argument is given. */
typedef struct tool_option {
    const char *name; /* with its value's name: "--frame-bytes N", "--json", "NAME", "[FILE|-]" */
    tool_option_kind kind;
    void *target;
    const char *help; /* NULL hides an option */
    uint64_t least;   /* for a count, size or time */
    uint64_t most;    /* 0: CUSHARE_MAX_BYTES */
} tool_option;

typedef struct tool_command {
    const char *name; /* "cushare send" */
    const char *summary;
    const tool_option *options;
    size_t option_count; /* at most 64 */
} tool_command;

/* Reads argv[1] onward. If it returns false, it has printed help, the version or an error, and
 * the command must return *exit_code. */
bool tool_parse(const tool_command *command, int argc, char **argv, int *exit_code);

/* Prints the message and where to find help, and returns TOOL_USAGE. */
int tool_usage_error(const char *format, ...) CS_PRINTF(1, 2);
/* Prints "PROGRAM VERSION", and returns the exit code. */
int tool_print_version(void);

tool_option tool_device_option(int *device);
tool_option tool_flag_option(const char *name, bool *flag, const char *help);

#endif
