#include "manuals.h"

#include <ctype.h>
#include <stdio.h>

static const char syntax[] =
    "Options may come before or after operands, and take their value after a space or =. An "
    "argument of -- ends them. A size takes K, M, G or T for powers of 1024, or KB, MB, GB or TB "
    "for powers of 1000. A time is in seconds, or takes ms, s, m, h or d. A device may also be "
    "written cuda:N or cpu.";

/* Prints `text` and a newline, so that roff shows every character as it is typed in a shell. */
static void print_line(const char *text) {
    for (const char *at = text; *at; at++) {
        if (*at == '.' && (at == text || at[-1] == '\n')) {
            printf("\\&");
        }
        switch (*at) {
        case '-':
            printf("\\-");
            break;
        case '\\':
            printf("\\e");
            break;
        case '\'':
            printf("\\(aq");
            break;
        case '`':
            printf("\\(ga");
            break;
        default:
            putchar(*at);
        }
    }
    putchar('\n');
}

static void print_entry(const char *name, const char *text) {
    printf(".TP\n.B ");
    print_line(name);
    print_line(text);
}

static void print_details(const char *request, const char *details) {
    if (details) {
        puts(request);
        print_line(details);
    }
}

static void print_synopsis(const tool_command *command) {
    printf("\\fB");
    print_escaped(command->name, "-");
    printf("\\fR ");
    print_line(tool_synopsis_text(command).text);
}

static void print_options(const tool_command *command) {
    for (const tool_option *option = command->options; option->name; option++) {
        if (option->help) {
            print_entry(option->name, tool_option_text(option).text);
            print_details(".IP", option->details);
        }
    }
}

static void print_command(const tool_command *command) {
    printf(".SS ");
    print_line(command->name);
    print_line(command->description);
    print_details(".PP", command->details);
    print_options(command);
}

void print_man_page(const tool_program *program) {
    const tool_command *command = &program->command;
    printf(".TH ");
    for (const char *letter = command->name; *letter; letter++) {
        putchar(toupper((unsigned char)*letter));
    }
    printf(" 1 \"\" \"cushare %d\" \"User Commands\"\n", CUSHARE_VERSION_MAJOR);
    /* Hyphenation would break options and variables across lines. */
    printf(".nh\n.ad l\n.SH NAME\n");
    print_escaped(command->name, "-");
    printf(" \\- ");
    print_line(command->summary);
    puts(".SH SYNOPSIS\n.nf");
    visit_commands(command, print_synopsis);
    puts(".fi\n.SH DESCRIPTION");
    print_line(command->description);
    print_details(".PP", command->details);
    puts(".SH OPTIONS");
    print_line(syntax);
    print_entry("-h, --help", "print the help");
    print_entry("--version", "print the version");
    if (command->commands) {
        puts(".SH COMMANDS");
        visit_commands(command, print_command);
    } else {
        print_options(command);
    }
    puts(".SH ENVIRONMENT");
    for (const tool_variable *variable = program->environment; variable->name; variable++) {
        print_entry(variable->name, variable->help);
    }
    puts(".SH EXIT STATUS");
    print_line(program->exit_status);
    if (program->examples) {
        puts(".SH EXAMPLES\n.nf");
        print_line(program->examples);
        puts(".fi");
    }
    puts(".SH SEE ALSO");
    print_line(program->see_also);
}
