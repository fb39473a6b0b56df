/* Short ways to build and read cJSON objects. A missing object or key reads as empty. */
#ifndef TOOL_JSON_H
#define TOOL_JSON_H

#include "shared/support.h"

#include <cjson/cJSON.h>

/* Each replaces the key if it is there. Text that is not UTF-8 is escaped, to keep JSON valid. */
void tool_json_set(cJSON *object, const char *key, cJSON *value);
void tool_json_set_text(cJSON *object, const char *key, const char *text);
void tool_json_set_number(cJSON *object, const char *key, double number);
void tool_json_set_flag(cJSON *object, const char *key, bool flag);
/* Adds an empty object to an array, and returns it. */
cJSON *tool_json_append(cJSON *array);

cJSON *tool_json_get(const cJSON *object, const char *key);
const char *tool_json_text(const cJSON *object, const char *key);
double tool_json_number(const cJSON *object, const char *key);
bool tool_json_flag(const cJSON *object, const char *key);
bool tool_json_is(const cJSON *object, const char *key, const char *text);
/* The first object in `array` that has this text under `key`, or NULL. */
cJSON *tool_json_find(const cJSON *array, const char *key, const char *text);

/* Sets "transport", "unpinned" and "reasons": [{"transport", "reason"}]. */
void tool_json_set_connection(cJSON *object, const cushare_connection *connection);
/* Appends those reasons as one line: "vmm, ipc: why; mapped: why". */
void tool_json_append_reasons(const cJSON *object, char *text, size_t size);

#endif
