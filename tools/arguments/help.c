#include "arguments/help.h"
#include "shared/text.h"

enum { COMMAND_INDENT = 10, OPTION_INDENT = 24 };

tool_phrase tool_choices_text(const tool_option *option) {
    tool_phrase phrase = {""};
    const char *last_space = strrchr(option->choices, ' ');
    for (const char *at = option->choices; *at; at++) {
        if (*at == ' ') {
            tool_append(phrase.text, sizeof phrase.text, at == last_space ? " or" : ",");
        }
        tool_append(phrase.text, sizeof phrase.text, "%c", *at);
    }
    return phrase;
}

tool_phrase tool_option_text(const tool_option *option) {
    tool_phrase phrase = {""};
    if (option->kind == TOOL_CHOICE) {
        tool_append(phrase.text, sizeof phrase.text, "%s: ", tool_choices_text(option).text);
    }
    tool_append(phrase.text, sizeof phrase.text, "%s", option->help);
    if (option->default_value) {
        tool_append(phrase.text, sizeof phrase.text, " (default: %s)", option->default_value);
    }
    return phrase;
}

tool_phrase tool_synopsis_text(const tool_command *command) {
    if (command->commands) {
        return (tool_phrase){"COMMAND [ARGUMENT]..."};
    }
    tool_phrase phrase = {"[OPTION]..."};
    for (const tool_option *option = command->options; option->name; option++) {
        if (tool_is_operand(option)) {
            tool_append(phrase.text, sizeof phrase.text, " %s", option->name);
        }
    }
    return phrase;
}

/* The first line is not indented, since it follows a name that takes up those columns. */
static void append_wrapped(char *out, size_t size, int indent, const char *text) {
    for (const char *next = text; *next; next += strspn(next, " ")) {
        size_t length = tool_line_length(next, TOOL_COLUMNS - indent);
        tool_append(out, size, "%*s%.*s\n", next == text ? 0 : indent, "", (int)length, next);
        next += length;
    }
}

static void append_entry(char *out, size_t size, int indent, const char *name, const char *text) {
    if ((int)strlen(name) + 4 > indent) {
        tool_append(out, size, "  %s\n%*s", name, indent, "");
    } else {
        tool_append(out, size, "  %-*s", indent - 2, name);
    }
    append_wrapped(out, size, indent, text);
}

static void append_commands(char *out, size_t size, const tool_command *program) {
    for (const tool_command *command = program->commands; command->name; command++) {
        append_entry(out, size, COMMAND_INDENT, tool_command_word(command), command->summary);
    }
    tool_append(out, size,
                "\n'%s COMMAND --help' lists a command's options.\n"
                "'%s --version' prints the version.\n",
                program->name, program->name);
}

static void append_options(char *out, size_t size, const tool_command *command) {
    const char *exit_status = "0 for success, 1 for failure, 2 for wrong usage";
    for (const tool_option *option = command->options; option->name; option++) {
        if (option->kind == TOOL_PROGRAM) {
            exit_status = "the program's; 127 if it is not found, 126 if it cannot be run;\n1 for "
                          "another failure before it starts, 2 for wrong usage";
        }
        if (option->help) {
            append_entry(out, size, OPTION_INDENT, option->name, tool_option_text(option).text);
        }
    }
    append_entry(out, size, OPTION_INDENT, "-h, --help", "print this help");
    append_entry(out, size, OPTION_INDENT, "--version", "print the version");
    tool_append(out, size, "\nExit status: %s.\n", exit_status);
}

void tool_append_help(char *out, size_t size, const tool_command *command) {
    tool_append(out, size, "Usage: %s %s\n\n", command->name, tool_synopsis_text(command).text);
    append_wrapped(out, size, 0, command->description);
    tool_append(out, size, "\n");
    if (command->commands) {
        append_commands(out, size, command);
    } else {
        append_options(out, size, command);
    }
}
