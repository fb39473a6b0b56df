#include "formats/tensor_list.h"

#include <stdlib.h>
#include <string.h>

bool tensor_count_bytes(const cushare_tensor *tensor, uint64_t *bytes) {
    bool is_empty = false;
    uint64_t bits = dtype_bits(tensor->dtype);
    for (uint32_t i = 0; i < tensor->rank; i++) {
        is_empty = is_empty || tensor->shape[i] == 0;
        if (!cs_multiply(bits, cs_max((uint64_t)tensor->shape[i], 1), &bits) ||
            bits > CUSHARE_MAX_BYTES * 8) {
            return false;
        }
    }
    *bytes = is_empty ? 0 : (bits + 7) / 8;
    return true;
}

bool tensor_is_compact(const cushare_tensor *tensor, bool is_fortran) {
    int64_t stride = 1;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        uint32_t axis = is_fortran ? i : tensor->rank - 1 - i;
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride) {
            return false;
        }
        stride *= tensor->shape[axis];
    }
    return true;
}

cushare_status tensor_list_add(tensor_list *list, const char *name, const listed_tensor *tensor) {
    listed_tensor added = *tensor;
    if (!tensor_count_bytes(&added.tensor, &added.bytes)) {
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

static int compare_names_then_files(const void *one, const void *other) {
    const listed_tensor *a = one;
    const listed_tensor *b = other;
    int order = compare_names(a, b);
    return order ? order : (a->file > b->file) - (a->file < b->file);
}

void tensor_list_drop_superseded(tensor_list *list) {
    size_t kept = 0;
    if (list->count > 1) {
        qsort(list->items, list->count, sizeof *list->items, compare_names_then_files);
    }
    for (size_t i = 0; i < list->count; i++) {
        listed_tensor *item = &list->items[i];
        listed_tensor *last = kept ? &list->items[kept - 1] : NULL;
        item->supersedes = last && last->file != item->file && compare_names(last, item) == 0;
        if (item->supersedes) {
            free(list->items[--kept].name);
        }
        list->items[kept++] = *item;
    }
    list->count = kept;
}

listed_tensor *tensor_list_find(const tensor_list *list, const char *name) {
    listed_tensor key = {(char *)name};
    return list->count ? bsearch(&key, list->items, list->count, sizeof key, compare_names) : NULL;
}

static int compare_offsets(const void *one, const void *other) {
    const listed_tensor *a = one;
    const listed_tensor *b = other;
    if (a->file != b->file) {
        return a->file < b->file ? -1 : 1;
    }
    return a->tensor.offset == b->tensor.offset  ? compare_names(a, b)
           : a->tensor.offset < b->tensor.offset ? -1
                                                 : 1;
}

void tensor_list_sort_offsets(tensor_list *list) {
    if (list->count > 1) {
        qsort(list->items, list->count, sizeof *list->items, compare_offsets);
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
