#include "environment.h"
#include "shared/print.h"

#include <stdio.h>
#include <stdlib.h>

static const char *names_set[16];
static size_t count_set;

/* Returns a copy for free(), which is empty if the variable is unset; NULL without memory. */
static char *value_of(const char *name) {
    char empty[1];
    size_t size = sizeof empty;
    if (uv_os_getenv(name, empty, &size) != UV_ENOBUFS) {
        return calloc(1, 1);
    }
    char *value = calloc(1, size);
    if (value) {
        (void)uv_os_getenv(name, value, &size);
    }
    return value;
}

cushare_status environment_keep(const char *name) {
    for (size_t i = 0; i < count_set; i++) {
        if (strcmp(names_set[i], name) == 0) {
            return CUSHARE_OK;
        }
    }
    if (count_set == CS_COUNT(names_set)) {
        return tool_fail(CUSHARE_LIMIT, "cannot set %s: too many variables are set", name);
    }
    names_set[count_set++] = name;
    return CUSHARE_OK;
}

cushare_status environment_set(const char *name, const char *value) {
    int error = uv_os_setenv(name, value);
    if (error) {
        return tool_fail(CUSHARE_SYSTEM, "cannot set %s: %s", name, uv_strerror(error));
    }
    return environment_keep(name);
}

/* An empty list gets no separator, since an empty entry would mean the current folder. */
static cushare_status add_entry(const char *name, const char *entry, bool is_first) {
    char *list = value_of(name);
    size_t size = list ? strlen(list) + strlen(entry) + 2 : 0;
    char *joined = list ? malloc(size) : NULL;
    if (joined) {
        const char separator[] = {list[0] ? tool_os_loader.separator : '\0', '\0'};
        (void)snprintf(joined, size, "%s%s%s", is_first ? entry : list, separator,
                       is_first ? list : entry);
    }
    cushare_status status = joined ? environment_set(name, joined) : tool_fail_memory();
    free(joined);
    free(list);
    return status;
}

cushare_status environment_prepend(const char *name, const char *entry) {
    return add_entry(name, entry, true);
}

cushare_status environment_append(const char *name, const char *entry) {
    return add_entry(name, entry, false);
}

/* Returns whether it took any entry out of the list. */
static bool remove_entries(const char *name, char *list, entry_test is_meant) {
    const char separators[] = {tool_os_loader.separator,
                               strcmp(name, "LD_PRELOAD") == 0 ? ' ' : '\0', '\0'};
    bool has_removed = false;
    for (char *entry = list; *entry;) {
        size_t length = strcspn(entry, separators);
        char *next = entry + length + (entry[length] != '\0');
        if (!is_meant(entry, length)) {
            entry = next;
            continue;
        }
        has_removed = true;
        /* The last entry takes the separator before it along. */
        entry -= entry[length] == '\0' && entry > list;
        memmove(entry, next, strlen(next) + 1);
    }
    return has_removed;
}

cushare_status environment_remove(const char *name, entry_test is_meant) {
    char *list = value_of(name);
    if (!list) {
        return tool_fail_memory();
    }
    cushare_status status =
        remove_entries(name, list, is_meant) ? environment_set(name, list) : CUSHARE_OK;
    free(list);
    return status;
}

bool environment_has(const char *name, entry_test is_meant) {
    char *list = value_of(name);
    bool has = list && remove_entries(name, list, is_meant);
    free(list);
    return has;
}

cushare_status environment_print(void) {
    for (size_t i = 0; i < count_set; i++) {
        char *value = value_of(names_set[i]);
        if (!value) {
            return tool_fail_memory();
        }
        tool_print(TOOL_STDOUT, "%s=", names_set[i]);
        tool_print_text(TOOL_STDOUT, value);
        tool_print(TOOL_STDOUT, "\n");
        free(value);
    }
    return CUSHARE_OK;
}
