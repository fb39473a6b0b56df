#include "command.h"

static cushare_status fail_encoding(void) {
    return cs_fail(CUSHARE_INVALID_ARGUMENT, "a program's arguments and variables must be UTF-8");
}

/* Backslashes are special only before a quote, where each must be doubled. */
static char *quote(char *out, const char *argument) {
    size_t backslashes = 0;
    *out++ = '"';
    for (const char *next = argument;; next++) {
        if (*next == '"' || !*next) {
            size_t escapes = backslashes + (*next == '"');
            memset(out, '\\', escapes);
            out += escapes;
        }
        if (!*next) {
            break;
        }
        backslashes = *next == '\\' ? backslashes + 1 : 0;
        *out++ = *next;
    }
    *out++ = '"';
    return out;
}

cushare_status cs_command_line(const char *const *argv, wchar_t **line) {
    size_t size = 1;
    for (size_t i = 0; argv[i]; i++) {
        size += 2 * strlen(argv[i]) + 3;
    }
    char *text = malloc(size);
    *line = malloc(size * sizeof **line);
    cushare_status status = CUSHARE_OK;
    if (text && *line) {
        char *end = text;
        for (size_t i = 0; argv[i]; i++) {
            end = quote(end, argv[i]);
            *end = ' ';
            end += argv[i + 1] != NULL;
        }
        *end = 0;
        status = cs_win_widen(text, *line, size) ? CUSHARE_OK : fail_encoding();
    } else {
        status = cs_fail_memory();
    }
    free(text);
    return status;
}

/* A name can start with '=', as the record of a drive's current folder does. */
static int compare_names(const wchar_t *one, const wchar_t *other) {
    int one_length = 1 + (int)wcscspn(one + 1, L"=");
    int other_length = 1 + (int)wcscspn(other + 1, L"=");
    return CompareStringOrdinal(one, one_length, other, other_length, TRUE) - CSTR_EQUAL;
}

/* Keeps the block, of `used` characters, sorted as Windows expects. Returns its new length. */
static size_t put_variable(wchar_t *block, size_t used, const wchar_t *variable) {
    wchar_t *place = block;
    while (place < block + used && compare_names(place, variable) < 0) {
        place += wcslen(place) + 1;
    }
    bool replaces = place < block + used && compare_names(place, variable) == 0;
    size_t removed = replaces ? wcslen(place) + 1 : 0;
    size_t added = wcslen(variable) + 1;
    wmemmove(place + added, place + removed, (size_t)(block + used - place) - removed);
    wmemcpy(place, variable, added);
    return used + added - removed;
}

cushare_status cs_command_environment(const char *const *overrides, wchar_t **block) {
    wchar_t *current = GetEnvironmentStringsW();
    if (!current) {
        return cs_fail_memory();
    }
    size_t used = 0;
    while (current[used]) {
        used += wcslen(current + used) + 1;
    }
    size_t extra = 2;
    for (size_t i = 0; overrides && overrides[i]; i++) {
        extra += strlen(overrides[i]) + 1;
    }
    wchar_t *variable = calloc(extra, sizeof *variable);
    *block = calloc(used + extra, sizeof **block);
    cushare_status status = variable && *block ? CUSHARE_OK : cs_fail_memory();
    used = 0;
    for (const wchar_t *next = current; status == CUSHARE_OK && *next; next += wcslen(next) + 1) {
        used = put_variable(*block, used, next);
    }
    for (size_t i = 0; status == CUSHARE_OK && overrides && overrides[i]; i++) {
        if (!cs_win_widen(overrides[i], variable, extra)) {
            status = fail_encoding();
        } else if (variable[0]) {
            used = put_variable(*block, used, variable);
        }
    }
    if (status == CUSHARE_OK) {
        wmemset(*block + used, 0, 2);
    }
    free(variable);
    FreeEnvironmentStringsW(current);
    return status;
}
