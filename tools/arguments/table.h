/* The table that describes a program's command line. Each program has one in its command_line.c,
 * and its parsing, --help, manual page and shell completions all come from that.
 * A table holds only data, because the build also links it into tools/manuals, without the rest
 * of the program. Every array in it ends with an entry of zeros. */
#ifndef TOOL_TABLE_H
#define TOOL_TABLE_H

#include <cushare/cushare.h>

#include <stdbool.h>
#include <string.h>

/* A device is a GPU's number or one of these. */
enum { TOOL_DEVICE_AUTO = -1, TOOL_DEVICE_HOST = -2 };

/* The kind says what an option takes, and so what its target points to. */
typedef enum tool_option_kind {
    TOOL_FLAG,    /* bool */
    TOOL_TEXT,    /* const char * */
    TOOL_FILE,    /* const char *, which shells complete as a file */
    TOOL_FOLDER,  /* const char *, which shells complete as a folder */
    TOOL_CHOICE,  /* const char *, which must be one of `choices` */
    TOOL_NAME,    /* const char *, the name of a channel, buffer or keeper */
    TOOL_NAMES,   /* tool_names, for a last operand that may be repeated */
    TOOL_PROGRAM, /* char **, a last operand that takes every argument from there on */
    TOOL_COUNT,   /* uint64_t */
    TOOL_SIZE,    /* uint64_t, in bytes */
    TOOL_TIME,    /* int64_t, in milliseconds */
    TOOL_DEVICE   /* int */
} tool_option_kind;

typedef struct tool_names {
    char **items;
    int count;
} tool_names;

/* This is an option if its name starts with "--", and otherwise an operand. An operand whose name
 * is in brackets may be left out. */
typedef struct tool_option {
    const char *name; /* includes the value's name: "--slots N", "--json", "NAME", "[FILE|-]" */
    tool_option_kind kind;
    void *target;        /* keeps its value if there is neither an argument nor a `default_value` */
    const char *help;    /* NULL hides an option; for an operand it must read well after "give" */
    const char *details; /* sentences that only the manual page adds */
    const char *default_value; /* is parsed like an argument, and is shown in the help */
    const char *choices;       /* the values that shells offer, with spaces between them */
    uint64_t least;            /* bounds a count, size or time, as `most` does */
    uint64_t most;             /* 0 stands for CUSHARE_MAX_BYTES */
} tool_option;

/* A command has either options, at most 64, or commands of its own. */
typedef struct tool_command {
    const char *name;    /* includes the program's name: "cushare send" */
    const char *summary; /* a phrase for lists of commands */
    const char *description;
    const tool_option *options;
    const char *details; /* sentences that only the manual page adds */
    const struct tool_command *commands;
} tool_command;

typedef struct tool_variable {
    const char *name;
    const char *help;
} tool_variable;

/* The fields after `command` are sections of the manual page. */
typedef struct tool_program {
    tool_command command;
    const tool_variable *environment;
    const char *exit_status;
    const char *examples; /* lines for a shell, or NULL */
    const char *see_also;
} tool_program;

/* Each program's command_line.c defines this. */
extern const tool_program tool_command_line;

/* A macro for an option gives its fields, and goes between braces in a table. */
#define TOOL_DEVICE_OPTION(target, help)                                                           \
    "--device N|host|auto", TOOL_DEVICE, target, help, .default_value = "auto",                    \
                                                       .choices = "auto host 0 1"

static inline bool tool_is_operand(const tool_option *option) {
    return option->name[0] != '-';
}

/* Returns the length of "--slots" in "--slots N". */
static inline int tool_option_length(const tool_option *option) {
    return (int)strcspn(option->name, " ");
}

/* Returns "send" for "cushare send", and "" for a program. */
static inline const char *tool_command_word(const tool_command *command) {
    const char *space = strchr(command->name, ' ');
    return space ? space + 1 : "";
}

#endif
