#include "arguments/parse.h"
#include "arguments/help.h"
#include "arguments/value.h"
#include "shared/failure.h"

typedef struct parser {
    tool_request *request;
    tool_name_check check_name;
    char **next;    /* the arguments not yet read, which end with NULL */
    uint64_t given; /* a bit for each of the command's options that has had a value */
} parser;

static uint64_t bit_of(const parser *state, const tool_option *option) {
    return UINT64_C(1) << (option - state->request->command->options);
}

static bool is_given(const parser *state, const tool_option *option) {
    return state->given & bit_of(state, option);
}

static cushare_status store(parser *state, const tool_option *option, char *text) {
    state->given |= bit_of(state, option);
    if (option->kind == TOOL_NAME || option->kind == TOOL_NAMES) {
        TOOL_TRY(state->check_name(text));
    }
    if (option->kind == TOOL_PROGRAM) {
        *(char ***)option->target = state->next - 1;
        while (*state->next) {
            state->next++;
        }
        return CUSHARE_OK;
    }
    if (option->kind != TOOL_NAMES) {
        return tool_store_value(option, text);
    }
    /* The list grows over arguments that have been read, so it needs no memory of its own. */
    tool_names *names = option->target;
    if (names->count == 0) {
        names->items = state->next - 1;
    }
    names->items[names->count++] = text;
    return CUSHARE_OK;
}

/* `after_name` is the rest of the option's own argument: "=value", or nothing. */
static cushare_status read_value(parser *state, const tool_option *option, char *after_name) {
    int length = tool_option_length(option);
    if (option->kind == TOOL_FLAG) {
        *(bool *)option->target = true;
        return *after_name
                   ? tool_fail(CUSHARE_INVALID_ARGUMENT, "%s takes no value; leave out \"%s\"",
                               option->name, after_name)
                   : CUSHARE_OK;
    }
    if (is_given(state, option)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "%.*s is given twice; leave one out", length,
                         option->name);
    }
    if (!*after_name && !*state->next) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "%.*s needs a value; write %s", length,
                         option->name, option->name);
    }
    return store(state, option, *after_name ? after_name + 1 : *state->next++);
}

static cushare_status read_option(parser *state, char *argument) {
    int length = (int)strcspn(argument, "=");
    bool has_operands = false;
    for (const tool_option *option = state->request->command->options; option->name; option++) {
        has_operands |= tool_is_operand(option);
        if (tool_option_length(option) == length &&
            strncmp(option->name, argument, (size_t)length) == 0) {
            return read_value(state, option, argument + length);
        }
    }
    return tool_fail(
        CUSHARE_INVALID_ARGUMENT, "unknown option \"%.*s\"%s", length, argument,
        has_operands && argument[1] != '-' ? "; put -- before a name that starts with a dash" : "");
}

static cushare_status read_operand(parser *state, char *argument) {
    for (const tool_option *option = state->request->command->options; option->name; option++) {
        if (tool_is_operand(option) && (!is_given(state, option) || option->kind == TOOL_NAMES)) {
            return store(state, option, argument);
        }
    }
    return tool_fail(CUSHARE_INVALID_ARGUMENT, "unexpected argument \"%s\"", argument);
}

/* Returns whether the argument asks for the help or the version, which is then the reply. */
static bool answer(tool_request *request, const char *argument) {
    const char *name = request->command->name;
    if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
        tool_append_help(request->reply, sizeof request->reply, request->command);
    } else if (strcmp(argument, "--version") == 0) {
        tool_append(request->reply, sizeof request->reply, "%.*s %s\n", (int)strcspn(name, " "),
                    name, cushare_version());
    }
    return request->reply[0] != '\0';
}

static cushare_status fill_in_the_rest(const parser *state) {
    for (const tool_option *option = state->request->command->options; option->name; option++) {
        if (is_given(state, option)) {
            continue;
        }
        if (option->default_value) {
            TOOL_TRY(tool_store_value(option, option->default_value));
        } else if (tool_is_operand(option) && option->name[0] != '[') {
            return tool_fail(CUSHARE_INVALID_ARGUMENT, "%.*s is missing; give %s",
                             (int)strcspn(option->name, "."), option->name, option->help);
        }
    }
    return CUSHARE_OK;
}

static cushare_status read_arguments(parser *state) {
    bool only_operands = false;
    while (*state->next) {
        char *argument = *state->next++;
        if (only_operands || argument[0] != '-' || argument[1] == '\0') {
            TOOL_TRY(read_operand(state, argument));
        } else if (strcmp(argument, "--") == 0) {
            only_operands = true;
        } else if (answer(state->request, argument)) {
            return CUSHARE_OK;
        } else {
            TOOL_TRY(read_option(state, argument));
        }
    }
    return fill_in_the_rest(state);
}

static cushare_status choose_command(tool_request *request, const char *word) {
    for (const tool_command *command = request->command->commands; command->name; command++) {
        if (strcmp(word, tool_command_word(command)) == 0) {
            request->command = command;
            return CUSHARE_OK;
        }
    }
    if (word[0] == '-') {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "unknown option \"%s\"; a command comes before its options", word);
    }
    return tool_fail(CUSHARE_INVALID_ARGUMENT, "unknown command \"%s\"", word);
}

cushare_status tool_parse(const tool_command *program, tool_name_check check_name, char **argv,
                          tool_request *request) {
    parser state = {.request = request, .check_name = check_name, .next = argv + 1};
    *request = (tool_request){.command = program};
    if (!program->commands) {
        return read_arguments(&state);
    }
    const char *word = *state.next++;
    if (!word) {
        answer(request, "--help");
        return CUSHARE_INVALID_ARGUMENT;
    }
    if (strcmp(word, "help") == 0) {
        TOOL_TRY(*state.next ? choose_command(request, *state.next) : CUSHARE_OK);
        word = "--help";
    }
    if (answer(request, word)) {
        return CUSHARE_OK;
    }
    TOOL_TRY(choose_command(request, word));
    return read_arguments(&state);
}
