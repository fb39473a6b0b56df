/* Edits this process's environment for the program that `cushare run` starts, and remembers which
 * variables it has set. Names must last until the process ends. */
#ifndef TOOL_ENVIRONMENT_H
#define TOOL_ENVIRONMENT_H

#include "shared/support.h"

/* Whether an entry of a list, which is `length` bytes long, is one that the caller means. */
typedef bool (*entry_test)(const char *entry, size_t length);

cushare_status environment_set(const char *name, const char *value);

/* These take a variable that holds a list of paths. They leave its other entries as they are. */
cushare_status environment_prepend(const char *name, const char *entry);
cushare_status environment_append(const char *name, const char *entry);
cushare_status environment_remove(const char *name, entry_test is_meant);
bool environment_has(const char *name, entry_test is_meant);
/* Has environment_print() show a list that already has the right value. */
cushare_status environment_keep(const char *name);

/* Prints NAME=value on stdout, for each variable that was set. */
cushare_status environment_print(void);

#endif
