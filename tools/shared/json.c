#include "shared/json.h"

#include <string.h>

void tool_json_set(cJSON *object, const char *key, cJSON *value) {
    bool kept = tool_json_get(object, key)
                    ? cJSON_ReplaceItemInObjectCaseSensitive(object, key, value)
                    : cJSON_AddItemToObject(object, key, value);
    if (!kept) {
        cJSON_Delete(value);
    }
}

void tool_json_set_text(cJSON *object, const char *key, const char *text) {
    char escaped[4096];
    if (!cs_text_is_utf8(text)) {
        cs_text_printable(escaped, sizeof escaped, text);
        text = escaped;
    }
    tool_json_set(object, key, cJSON_CreateString(text));
}

void tool_json_set_number(cJSON *object, const char *key, double number) {
    tool_json_set(object, key, cJSON_CreateNumber(number));
}

void tool_json_set_flag(cJSON *object, const char *key, bool flag) {
    tool_json_set(object, key, cJSON_CreateBool(flag));
}

cJSON *tool_json_append(cJSON *array) {
    cJSON *object = array ? cJSON_CreateObject() : NULL;
    cJSON_AddItemToArray(array, object);
    return object;
}

cJSON *tool_json_get(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

const char *tool_json_text(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(tool_json_get(object, key));
    return text ? text : "";
}

double tool_json_number(const cJSON *object, const char *key) {
    const cJSON *number = tool_json_get(object, key);
    return cJSON_IsNumber(number) ? number->valuedouble : 0;
}

bool tool_json_flag(const cJSON *object, const char *key) {
    return cJSON_IsTrue(tool_json_get(object, key));
}

bool tool_json_is(const cJSON *object, const char *key, const char *text) {
    return strcmp(tool_json_text(object, key), text) == 0;
}

cJSON *tool_json_find(const cJSON *array, const char *key, const char *text) {
    cJSON *object;
    cJSON_ArrayForEach(object, array) {
        if (tool_json_is(object, key, text)) {
            return object;
        }
    }
    return NULL;
}

void tool_json_set_connection(cJSON *object, const cushare_connection *connection) {
    tool_json_set_text(object, "transport", cushare_transport_name(connection->transport));
    tool_json_set_flag(object, "unpinned", connection->unpinned != 0);
    cJSON *reasons = cJSON_CreateArray();
    for (uint32_t i = 0; i < connection->passed_over_count; i++) {
        const cushare_reason *passed_over = &connection->passed_over[i];
        cJSON *reason = tool_json_append(reasons);
        tool_json_set_text(reason, "transport", cushare_transport_name(passed_over->transport));
        tool_json_set_text(reason, "reason", passed_over->text);
    }
    tool_json_set(object, "reasons", reasons);
}

void tool_json_append_reasons(const cJSON *object, char *text, size_t size) {
    const char *separator = text[0] ? "; " : "";
    const cJSON *entry;
    cJSON_ArrayForEach(entry, tool_json_get(object, "reasons")) {
        const char *reason = tool_json_text(entry, "reason");
        bool shared = entry->next && tool_json_is(entry->next, "reason", reason);
        cs_append(text, size, "%s%s%s%s", separator, tool_json_text(entry, "transport"),
                  shared ? "" : ": ", shared ? "" : reason);
        separator = shared ? ", " : "; ";
    }
}
