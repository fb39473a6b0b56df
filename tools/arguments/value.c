#include "arguments/value.h"
#include "arguments/help.h"
#include "shared/failure.h"
#include "shared/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

static cushare_status refuse(const tool_option *option, const char *text, const char *wanted) {
    return tool_fail(CUSHARE_INVALID_ARGUMENT, "%.*s needs %s, not \"%s\"",
                     tool_option_length(option), option->name, wanted, text);
}

static cushare_status store_number(const tool_option *option, const char *text) {
    uint64_t most = option->most ? option->most : CUSHARE_MAX_BYTES;
    uint64_t value = 0;
    char wanted[160];
    bool parsed;
    if (option->kind == TOOL_SIZE) {
        parsed = tool_parse_size(text, &value);
        (void)snprintf(wanted, sizeof wanted, "a size from %s to %s, such as 65536 or 4M",
                       tool_size_text(option->least).text, tool_size_text(most).text);
    } else if (option->kind == TOOL_TIME && option->most) {
        parsed = tool_parse_time(text, &value);
        (void)snprintf(wanted, sizeof wanted, "a number of seconds from %g to %g",
                       (double)option->least / 1e3, (double)most / 1e3);
    } else if (option->kind == TOOL_TIME) {
        parsed = tool_parse_time(text, &value);
        (void)snprintf(wanted, sizeof wanted, "a number of seconds%s, such as 2, 0.5 or 10m",
                       option->least ? " above 0" : "");
    } else {
        parsed = tool_parse_count(text, &value);
        (void)snprintf(wanted, sizeof wanted, "a whole number from %" PRIu64 " to %" PRIu64,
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
    (void)snprintf(word, sizeof word, "%s", text);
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

static bool is_among(const char *choices, const char *text) {
    for (const char *word = choices; *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        if (strlen(text) == length && strncmp(word, text, length) == 0) {
            return true;
        }
        word += length;
    }
    return false;
}

cushare_status tool_store_value(const tool_option *option, const char *text) {
    if (option->kind == TOOL_DEVICE) {
        return store_device(option, text);
    }
    if (option->kind == TOOL_COUNT || option->kind == TOOL_SIZE || option->kind == TOOL_TIME) {
        return store_number(option, text);
    }
    if (option->kind == TOOL_CHOICE && !is_among(option->choices, text)) {
        return refuse(option, text, tool_choices_text(option).text);
    }
    *(const char **)option->target = text;
    return CUSHARE_OK;
}
