#include "named_tensors.h"

#include <stdlib.h>
#include <string.h>

/* Python starts the metadata of a nested value with this, then JSON (see docs/python.md) and a NUL.
 * Descriptions that release 1.1 packed have all their names there. */
#define OUTLINE_MARK "cushare.outline"

typedef struct naming {
    const cushare_description *description;
    tensor_list *list;
    char name[4096];
} naming;

static cushare_status add_tensor(naming *self, size_t index, const char *name) {
    listed_tensor found = {.tensor = self->description->tensors[index]};
    found.tensor.dtype.lanes = (uint16_t)cs_max(found.tensor.dtype.lanes, 1);
    return tensor_list_add(self->list, name, &found);
}

/* NOLINTNEXTLINE(misc-no-recursion): cJSON limits the depth. */
static cushare_status add_outlined(naming *self, const cJSON *outline) {
    if (cJSON_IsNumber(outline) && outline->valueint >= 0 &&
        (size_t)outline->valueint < self->description->tensor_count) {
        return add_tensor(self, (size_t)outline->valueint, self->name[0] ? self->name : "array");
    }
    const char *kind = cJSON_GetStringValue(cJSON_GetArrayItem(outline, 0));
    bool is_dict = kind && strcmp(kind, "dict") == 0;
    if (!is_dict && !(kind && (strcmp(kind, "list") == 0 || strcmp(kind, "tuple") == 0))) {
        return fail_format("\"%.200s\" is not an array, and the file could not hold it",
                           self->name);
    }
    size_t length = strlen(self->name);
    int position = 0;
    const cJSON *item;
    cJSON_ArrayForEach(item, cJSON_GetArrayItem(outline, 1)) {
        const cJSON *key = is_dict ? cJSON_GetArrayItem(item, 0) : NULL;
        char number[32];
        cs_format(number, sizeof number, "%.17g",
                  cJSON_IsNumber(key) ? key->valuedouble : position++);
        const char *part = cJSON_IsString(key) ? key->valuestring : number;
        if (length + 1 + strlen(part) >= sizeof self->name) {
            return fail_format("the name \"%.200s...\" is over 4 KiB", part);
        }
        cs_format(self->name + length, sizeof self->name - length, "%s%s", length ? "." : "", part);
        TOOL_TRY(add_outlined(self, is_dict ? cJSON_GetArrayItem(item, 1) : item));
    }
    return CUSHARE_OK;
}

static cushare_status add_described(naming *self) {
    const char *const *names = self->description->names;
    size_t count = self->description->tensor_count;
    if (count == 0) {
        return fail_format("the buffer describes no tensors; `cushare get` writes its bytes");
    }
    for (size_t i = 0; i < count; i++) {
        cs_format(self->name, sizeof self->name, "%zu", i);
        const char *unnamed = count > 1 ? self->name : "array";
        TOOL_TRY(add_tensor(self, i, names ? names[i] : unnamed));
    }
    return CUSHARE_OK;
}

static cJSON *parse_strings(const char *text, size_t bytes) {
    cJSON *object = cJSON_ParseWithLength(text, bytes);
    const cJSON *item;
    bool is_text = cJSON_IsObject(object);
    cJSON_ArrayForEach(item, object) {
        is_text = is_text && cJSON_IsString(item);
    }
    if (!is_text) {
        cJSON_Delete(object);
    }
    return is_text ? object : NULL;
}

cushare_status named_tensors_list(const cushare_description *description, tensor_list *list,
                                  bool *drops_metadata) {
    naming self = {description, list, ""};
    const char *text = description->metadata;
    size_t bytes = description->metadata_bytes;
    bool has_mark =
        bytes > sizeof OUTLINE_MARK && memcmp(text, OUTLINE_MARK, sizeof OUTLINE_MARK) == 0;
    const char *end =
        has_mark ? memchr(text + sizeof OUTLINE_MARK, '\0', bytes - sizeof OUTLINE_MARK) : NULL;
    cJSON *outline = end ? cJSON_Parse(text + sizeof OUTLINE_MARK) : NULL;
    cushare_status status = end ? add_outlined(&self, outline) : add_described(&self);
    cJSON_Delete(outline);
    TOOL_TRY(status);
    size_t skipped = end ? (size_t)(end + 1 - text) : 0;
    list->metadata = bytes > skipped ? parse_strings(text + skipped, bytes - skipped) : NULL;
    *drops_metadata = bytes > skipped && !list->metadata;
    return tensor_list_sort_names(list);
}
