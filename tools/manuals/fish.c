/* The completion has one `complete` line for each command and each option. */
#include "manuals.h"

#include <stdio.h>

static void print_description(const char *text) {
    printf(" -d '");
    print_escaped(text, "'\\");
    puts("'");
}

/* Starts a line that applies only after the command's word, if the program has commands. */
static void start_line(const tool_command *command) {
    printf("complete -c %s", tool_command_line.command.name);
    if (*tool_command_word(command)) {
        printf(" -n 'contains -- %s (commandline -opc)[2]'", tool_command_word(command));
    }
}

static void print_option(const tool_option *option) {
    printf(" -l %.*s", tool_option_length(option) - 2, option->name + 2);
    if (option->choices) {
        printf(" -x -a '%s'", option->choices);
    } else if (option->kind == TOOL_FOLDER) {
        printf(" -x -a '(__fish_complete_directories)'");
    } else if (option->kind == TOOL_FILE) {
        printf(" -r -F");
    } else if (option->kind != TOOL_FLAG) {
        printf(" -x");
    }
    print_description(tool_option_text(option).text);
}

static void print_command(const tool_command *command) {
    bool takes_files = false;
    if (*tool_command_word(command)) {
        printf("\ncomplete -c %s -n __fish_use_subcommand -f -a %s", tool_command_line.command.name,
               tool_command_word(command));
        print_description(command->summary);
    }
    for (const tool_option *option = command->options; option->name; option++) {
        if (tool_is_operand(option)) {
            takes_files |= option->kind == TOOL_FILE || option->kind == TOOL_PROGRAM;
        } else if (option->help) {
            start_line(command);
            print_option(option);
        }
    }
    if (!takes_files) {
        start_line(command);
        puts(" -f");
    }
}

void print_fish_completion(const tool_command *program) {
    printf("# fish completion for %s\n\n", program->name);
    printf("complete -c %s -s h -l help -d 'print the help'\n", program->name);
    printf("complete -c %s -l version -d 'print the version'\n", program->name);
    visit_commands(program, print_command);
}
