/* The build links this with one program's table, and runs it to write that program's manual page
 * and completions. It needs only the C library, so that a cross-build can compile it for the
 * machine that it runs on. */
#include "manuals.h"

#include <stdio.h>

void visit_commands(const tool_command *program, void (*visit)(const tool_command *command)) {
    if (!program->commands) {
        visit(program);
        return;
    }
    for (const tool_command *command = program->commands; command->name; command++) {
        visit(command);
    }
}

void print_escaped(const char *text, const char *special) {
    for (; *text; text++) {
        printf(strchr(special, *text) ? "\\%c" : "%c", *text);
    }
}

static bool print_file(const char *format) {
    const tool_command *program = &tool_command_line.command;
    if (strcmp(format, "man") == 0) {
        print_man_page(&tool_command_line);
    } else if (strcmp(format, "bash") == 0) {
        print_bash_completion(program);
    } else if (strcmp(format, "zsh") == 0) {
        print_zsh_completion(program);
    } else if (strcmp(format, "fish") == 0) {
        print_fish_completion(program);
    } else {
        return false;
    }
    return true;
}

int main(int argc, char **argv) {
    if (argc != 2 || !print_file(argv[1])) {
        (void)fprintf(stderr, "Usage: %s man|bash|zsh|fish\n", argv[0]);
        return 2;
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("cannot write to standard output");
        return 1;
    }
    return 0;
}
