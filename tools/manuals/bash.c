/* The completion matches "COMMAND/PREVIOUS_WORD" against a case for each option with a value,
 * and one for each command. Where it offers nothing, bash offers files. */
#include "manuals.h"
#include "shared/text.h"

#include <stdio.h>

static void print_cases(const tool_command *command) {
    const char *word = tool_command_word(command);
    bool has_operands = false;
    for (const tool_option *option = command->options; option->name; option++) {
        has_operands |= tool_is_operand(option);
        if (option->help && !tool_is_operand(option) && option->kind != TOOL_FLAG) {
            printf("    %s/%.*s) choices='%s' ;;\n", word, tool_option_length(option), option->name,
                   option->choices ? option->choices : "");
        }
    }
    printf("    %s/*)\n        %schoices='", word, has_operands ? "[[ $word == -* ]] && " : "");
    for (const tool_option *option = command->options; option->name; option++) {
        if (option->help && !tool_is_operand(option)) {
            printf("%.*s ", tool_option_length(option), option->name);
        }
    }
    puts("--help --version'\n        ;;");
}

static void print_word(const tool_command *command) {
    printf("%s ", tool_command_word(command));
}

void print_bash_completion(const tool_command *program) {
    /* In its POSIX mode, bash refuses a dash in a function's name. */
    char function[64] = "_";
    for (const char *letter = program->name; *letter; letter++) {
        tool_append(function, sizeof function, "%c", *letter == '-' ? '_' : *letter);
    }
    printf("# bash completion for %s\n\n%s() {\n", program->name, function);
    puts("    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}\n"
         "    local command='' choices=''\n"
         "    # bash splits --option=value into three words.\n"
         "    if [[ $word == = ]]; then\n"
         "        word=\n"
         "    elif [[ $before == = ]]; then\n"
         "        before=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "    fi");
    if (program->commands) {
        puts("    ((COMP_CWORD == 1)) || command=${COMP_WORDS[1]}");
    }
    puts("    case $command/$before in");
    visit_commands(program, print_cases);
    if (program->commands) {
        printf("    /*) choices='");
        visit_commands(program, print_word);
        puts("--help --version' ;;");
    }
    puts("    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$choices\" -- \"$word\")\n}\n");
    printf("complete -o default -F %s %s\n", function, program->name);
}
