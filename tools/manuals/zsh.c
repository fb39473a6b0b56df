/* The completion gives _arguments one double-quoted specification for each option and operand. */
#include "manuals.h"

#include <stdio.h>

/* Double quotes give the first four a meaning, and a bracket would end a description. */
static const char special[] = "\"$`\\]";

static void print_value(const tool_option *option, const char *label) {
    putchar(':');
    print_escaped(label, ":");
    if (option->choices) {
        printf(":(%s)", option->choices);
    } else if (option->kind == TOOL_FILE) {
        printf(":_files");
    } else if (option->kind == TOOL_FOLDER) {
        printf(":_directories");
    } else {
        printf(": ");
    }
}

static void print_specification(const tool_option *option) {
    if (option->kind == TOOL_PROGRAM) {
        printf("*:::program:_normal");
        return;
    }
    if (tool_is_operand(option)) {
        printf("%s", option->kind == TOOL_NAMES ? "*" : "");
        print_value(option, option->name);
        return;
    }
    int length = tool_option_length(option);
    printf("%.*s%s[", length, option->name, option->kind == TOOL_FLAG ? "" : "=");
    print_escaped(tool_option_text(option).text, special);
    putchar(']');
    if (option->kind != TOOL_FLAG) {
        print_value(option, option->name + length + 1);
    }
}

static void print_arguments(const tool_command *command) {
    puts("  _arguments -S \\");
    for (const tool_option *option = command->options; option->name; option++) {
        if (option->help) {
            printf("    \"");
            print_specification(option);
            puts("\" \\");
        }
    }
    puts("    '(- *)--help[print the help]' '(- *)--version[print the version]'");
}

static void print_case(const tool_command *command) {
    printf("%s)\n", tool_command_word(command));
    print_arguments(command);
    puts("  ;;");
}

static void print_summary(const tool_command *command) {
    printf("  \"%s:", tool_command_word(command));
    print_escaped(command->summary, special);
    puts("\"");
}

void print_zsh_completion(const tool_command *program) {
    printf("#compdef %s\n\n", program->name);
    if (!program->commands) {
        print_arguments(program);
        return;
    }
    puts("local -a commands=(");
    visit_commands(program, print_summary);
    puts(")\n"
         "if (( CURRENT == 2 )); then\n"
         "  _describe command commands\n"
         "  return\n"
         "fi\n\n"
         "shift words\n"
         "(( CURRENT-- ))\n"
         "case $words[1] in");
    visit_commands(program, print_case);
    puts("esac");
}
