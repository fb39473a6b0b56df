#include "formats/tensor_list.h"

#include <stdlib.h>
#include <string.h>

static bool count_bytes(const cushare_tensor *tensor, uint64_t *bytes) {
    bool is_empty = false;
    *bytes = tensor->dtype.bits / 8;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        is_empty = is_empty || tensor->shape[i] == 0;
        if (!cs_multiply(*bytes, cs_max((uint64_t)tensor->shape[i], 1), bytes) ||
            *bytes > CUSHARE_MAX_BYTES) {
            return false;
        }
    }
    *bytes = is_empty ? 0 : *bytes;
    return true;
}

cushare_status tensor_list_add(tensor_list *list, const char *name, const listed_tensor *tensor) {
    listed_tensor added = *tensor;
    if (!count_bytes(&added.tensor, &added.bytes)) {
        return fail_format("the shape of \"%.200s\" is over the limit of 1 TiB", name);
    }
    if (list->count == list->room) {
        size_t room = list->room * 2 + 16;
        listed_tensor *larger = realloc(list->items, room * sizeof *larger);
        if (!larger) {
            return tool_fail_memory();
        }
        list->items = larger;
        list->room = room;
    }
    added.name = cs_text_duplicate(name);
    if (!added.name) {
        return tool_fail_memory();
    }
    list->items[list->count++] = added;
    return CUSHARE_OK;
}

static int compare_names(const void *one, const void *other) {
    return strcmp(((const listed_tensor *)one)->name, ((const listed_tensor *)other)->name);
}

cushare_status tensor_list_sort_names(tensor_list *list) {
    if (list->count > 1) {
        qsort(list->items, list->count, sizeof *list->items, compare_names);
    }
    for (size_t i = 1; i < list->count; i++) {
        if (compare_names(&list->items[i - 1], &list->items[i]) == 0) {
            return fail_format("two tensors are named \"%.200s\"", list->items[i].name);
        }
    }
    return CUSHARE_OK;
}

const listed_tensor *tensor_list_find(const tensor_list *list, const char *name) {
    listed_tensor key = {(char *)name};
    return list->count ? bsearch(&key, list->items, list->count, sizeof key, compare_names) : NULL;
}

static int compare_places(const void *one, const void *other) {
    const listed_tensor *a = one;
    const listed_tensor *b = other;
    if (a->file != b->file) {
        return a->file < b->file ? -1 : 1;
    }
    return a->tensor.offset == b->tensor.offset  ? compare_names(a, b)
           : a->tensor.offset < b->tensor.offset ? -1
                                                 : 1;
}

void tensor_list_sort_places(tensor_list *list) {
    if (list->count > 1) {
        qsort(list->items, list->count, sizeof *list->items, compare_places);
    }
}

void tensor_list_free(tensor_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].name);
    }
    free(list->items);
    cJSON_Delete(list->metadata);
    *list = (tensor_list){0};
}
