/* Each of these prints one file for a program's table on stdout. */
#ifndef TOOL_MANUALS_H
#define TOOL_MANUALS_H

#include "arguments/help.h"

void print_man_page(const tool_program *program);
void print_bash_completion(const tool_command *program);
void print_zsh_completion(const tool_command *program);
void print_fish_completion(const tool_command *program);

/* Calls `visit` for each command of the program, or for the program itself if it has none. */
void visit_commands(const tool_command *program, void (*visit)(const tool_command *command));
/* Prints `text`, with a backslash before each character that is among `special`. */
void print_escaped(const char *text, const char *special);

#endif
