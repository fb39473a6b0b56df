/* Words a table for people. The manual page and the completions use the same pieces as --help. */
#ifndef TOOL_HELP_H
#define TOOL_HELP_H

#include "arguments/table.h"

typedef struct tool_phrase {
    char text[512];
} tool_phrase;

/* The text of each result lasts until the end of the calling statement. */
/* Returns "bytes or frames" for the choices "bytes frames". */
tool_phrase tool_choices_text(const tool_option *option);
/* Returns the option's help, with the values that it allows and its default. */
tool_phrase tool_option_text(const tool_option *option);
/* Returns what follows the command's name in a usage line, such as "[OPTION]... NAME". */
tool_phrase tool_synopsis_text(const tool_command *command);

/* Adds all that --help prints to the text in `out`. */
void tool_append_help(char *out, size_t size, const tool_command *command);

#endif
