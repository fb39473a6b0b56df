#include "shared/arguments.h"
#include "shared/units.h"

#include <inttypes.h>
#include <ctype.h>
#include <string.h>

enum { HELP_INDENT = 24 };

tool_option tool_device_option(int *device) {
    return (tool_option){.name = "--device N|host|auto",
                         .kind = TOOL_DEVICE,
                         .target = device,
                         .help = "a GPU's number, the host, or the first GPU that admits this "
                                 "process and else the host (default: auto)"};
}

tool_option tool_flag_option(const char *name, bool *flag, const char *help) {
    return (tool_option){.name = name, .kind = TOOL_FLAG, .target = flag, .help = help};
}

int tool_usage_error(const char *format, ...) {
    char text[TOOL_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(text, sizeof text, format, arguments);
    va_end(arguments);
    tool_error("%s", text);
    tool_print(TOOL_STDERR, "Try '%s --help'.\n", tool_name);
    return TOOL_USAGE;
}

int tool_print_version(void) {
    tool_print(TOOL_STDOUT, "%.*s %s\n", (int)strcspn(tool_name, " "), tool_name,
               cushare_version());
    return tool_exit_code(CUSHARE_OK);
}

static bool is_operand(const tool_option *option) {
    return option->name[0] != '-';
}

/* The length of "--name", without its value's name. */
static int name_length(const tool_option *option) {
    return (int)strcspn(option->name, " ");
}

static void print_help_entry(const char *name, const char *help) {
    char lead[128];
    cs_format(lead, sizeof lead, "  %-*s", HELP_INDENT - 2, name);
    if (strlen(name) > HELP_INDENT - 4) {
        tool_print(TOOL_STDOUT, "  %s\n", name);
        cs_format(lead, sizeof lead, "%*s", HELP_INDENT, "");
    }
    tool_print_wrapped(TOOL_STDOUT, lead, HELP_INDENT, help);
}

static int print_help(const tool_command *command) {
    tool_print(TOOL_STDOUT, "Usage: %s [OPTION]...", command->name);
    for (size_t i = 0; i < command->option_count; i++) {
        if (is_operand(&command->options[i])) {
            tool_print(TOOL_STDOUT, " %s", command->options[i].name);
        }
    }
    tool_print_wrapped(TOOL_STDOUT, "\n\n", 0, command->summary);
    tool_print(TOOL_STDOUT, "\n");
    for (size_t i = 0; i < command->option_count; i++) {
        if (command->options[i].help) {
            print_help_entry(command->options[i].name, command->options[i].help);
        }
    }
    print_help_entry("-h, --help", "print this help");
    print_help_entry("--version", "print the version");
    tool_print(TOOL_STDOUT, "\nExit status: 0 for success, 1 for failure, 2 for wrong usage.\n");
    return tool_exit_code(CUSHARE_OK);
}

static cushare_status refuse(const tool_option *option, const char *text, const char *wanted) {
    return tool_fail(CUSHARE_INVALID_ARGUMENT, "%.*s needs %s, not \"%s\"", name_length(option),
                     option->name, wanted, text);
}

static cushare_status store_number(const tool_option *option, const char *text) {
    uint64_t most = option->most ? option->most : CUSHARE_MAX_BYTES;
    uint64_t value = 0;
    char wanted[160];
    bool parsed;
    if (option->kind == TOOL_SIZE) {
        parsed = tool_parse_size(text, &value);
        cs_format(wanted, sizeof wanted, "a size from %s to %s, such as 65536 or 4M",
                  tool_size_text(option->least).text, tool_size_text(most).text);
    } else if (option->kind == TOOL_TIME) {
        parsed = tool_parse_time(text, &value);
        cs_format(wanted, sizeof wanted, "a number of seconds%s, such as 2, 0.5 or 10m",
                  option->least ? " above 0" : "");
    } else {
        parsed = tool_parse_count(text, &value);
        cs_format(wanted, sizeof wanted, "a whole number from %" PRIu64 " to %" PRIu64,
                  option->least, most);
    }
    if (!parsed || value < option->least || value > most) {
        return refuse(option, text, wanted);
    }
    memcpy(option->target, &value, sizeof value);
    return CUSHARE_OK;
}

static cushare_status store_device(const tool_option *option, const char *text) {
    int *device = option->target;
    uint64_t ordinal;
    char word[32];
    cs_text_copy(word, sizeof word, text);
    for (char *letter = word; *letter; letter++) {
        *letter = (char)tolower((unsigned char)*letter);
    }
    if (strcmp(word, "auto") == 0) {
        *device = TOOL_DEVICE_AUTO;
    } else if (strcmp(word, "host") == 0 || strcmp(word, "cpu") == 0) {
        *device = TOOL_DEVICE_HOST;
    } else if (strcmp(word, "cuda") == 0) {
        *device = 0;
    } else if (tool_parse_count(text + (strncmp(word, "cuda:", 5) == 0 ? 5 : 0), &ordinal) &&
               ordinal <= INT32_MAX) {
        *device = (int)ordinal;
    } else {
        return refuse(option, text, "a GPU's number, host or auto");
    }
    return CUSHARE_OK;
}

static cushare_status store(const tool_option *option, const char *text) {
    if (option->kind == TOOL_DEVICE) {
        return store_device(option, text);
    }
    if (option->kind != TOOL_TEXT && option->kind != TOOL_NAME) {
        return store_number(option, text);
    }
    if (option->kind == TOOL_NAME) {
        TOOL_TRY(cs_name_check(text));
    }
    *(const char **)option->target = text;
    return CUSHARE_OK;
}

typedef struct parser {
    const tool_command *command;
    char **next; /* the arguments not yet read */
    char **end;
    uint64_t given; /* a bit for each of the command's options */
} parser;

static bool is_given(const parser *state, size_t index) {
    return (state->given >> index) & 1;
}

static cushare_status read_value(parser *state, size_t index, const char *after_name) {
    const tool_option *option = &state->command->options[index];
    const char *problem = NULL;
    if (option->kind == TOOL_FLAG) {
        *(bool *)option->target = true;
        problem = *after_name ? "takes no value" : NULL;
    } else if (is_given(state, index)) {
        problem = "is given twice";
    } else if (!*after_name && state->next == state->end) {
        problem = "needs a value";
    } else {
        state->given |= UINT64_C(1) << index;
        return store(option, *after_name ? after_name + 1 : *state->next++);
    }
    return problem ? tool_fail(CUSHARE_INVALID_ARGUMENT, "%.*s %s", name_length(option),
                               option->name, problem)
                   : CUSHARE_OK;
}

static cushare_status read_option(parser *state, const char *argument) {
    int length = (int)strcspn(argument, "=");
    bool has_operands = false;
    for (size_t i = 0; i < state->command->option_count; i++) {
        const tool_option *option = &state->command->options[i];
        has_operands |= is_operand(option);
        if (name_length(option) == length && strncmp(option->name, argument, (size_t)length) == 0) {
            return read_value(state, i, argument + length);
        }
    }
    return tool_fail(
        CUSHARE_INVALID_ARGUMENT, "unknown option \"%.*s\"%s", length, argument,
        has_operands && argument[1] != '-' ? "; put -- before a name that starts with a dash" : "");
}

/* The index of the first operand that has not been given, or the count of options. */
static size_t next_operand(const parser *state) {
    size_t index = 0;
    while (index < state->command->option_count &&
           (!is_operand(&state->command->options[index]) || is_given(state, index))) {
        index++;
    }
    return index;
}

static cushare_status read_operand(parser *state, const char *argument) {
    size_t index = next_operand(state);
    if (index == state->command->option_count) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "unexpected argument \"%s\"", argument);
    }
    state->given |= UINT64_C(1) << index;
    return store(&state->command->options[index], argument);
}

bool tool_parse(const tool_command *command, int argc, char **argv, int *exit_code) {
    parser state = {.command = command, .next = argv + 1, .end = argv + argc};
    cushare_status status = CUSHARE_OK;
    bool only_operands = false;
    tool_name = command->name;
    *exit_code = TOOL_SUCCESS;
    while (status == CUSHARE_OK && state.next < state.end) {
        const char *argument = *state.next++;
        if (only_operands || argument[0] != '-' || argument[1] == '\0') {
            status = read_operand(&state, argument);
        } else if (strcmp(argument, "--") == 0) {
            only_operands = true;
        } else if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
            *exit_code = print_help(command);
            return false;
        } else if (strcmp(argument, "--version") == 0) {
            *exit_code = tool_print_version();
            return false;
        } else {
            status = read_option(&state, argument);
        }
    }
    size_t missing = next_operand(&state);
    if (status != CUSHARE_OK) {
        *exit_code = tool_usage_error("%s", cushare_last_error());
    } else if (missing < command->option_count && command->options[missing].name[0] != '[') {
        *exit_code = tool_usage_error("%s is missing", command->options[missing].name);
    }
    return *exit_code == TOOL_SUCCESS;
}
