#include "model_layout.h"
#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256 };
#define UNPLACED UINT64_MAX

uint64_t model_lay_out(tensor_list *list) {
    uint64_t bytes = 0;
    tensor_list_sort_offsets(list);
    /* Past the cap, where the library refuses it, the sum stops so that it cannot wrap. */
    for (size_t i = 0; i < list->count && bytes <= CUSHARE_MAX_BYTES; i++) {
        list->items[i].place = cs_round_up(bytes, ALIGNMENT);
        bytes = list->items[i].place + list->items[i].bytes;
    }
    return bytes;
}

typedef struct tensor_text {
    char text[128];
} tensor_text;

static tensor_text text_of(const cushare_tensor *tensor) {
    tensor_text made;
    const char *type = safetensors_type_name(tensor->dtype);
    cs_format(made.text, sizeof made.text, "%s[", type ? type : "another type");
    for (uint32_t i = 0; i < tensor->rank; i++) {
        cs_append(made.text, sizeof made.text, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    }
    cs_append(made.text, sizeof made.text, "]");
    return made;
}

static bool have_same_form(const cushare_tensor *one, const cushare_tensor *other) {
    return memcmp(&one->dtype, &other->dtype, sizeof one->dtype) == 0 && one->rank == other->rank &&
           memcmp(one->shape, other->shape, one->rank * sizeof *one->shape) == 0;
}

static cushare_status fit_tensor(listed_tensor *item, const cushare_tensor *resident) {
    if (!have_same_form(&item->tensor, resident)) {
        return fail_format("\"%.200s\" is %s in the file, and %s there", item->name,
                           text_of(&item->tensor).text, text_of(resident).text);
    }
    /* Only a .npy file has strides, and those are Fortran's. */
    bool is_fortran = item->tensor.strides[0] && !tensor_is_compact(&item->tensor, false);
    if (item->bytes > 0 && !tensor_is_compact(resident, is_fortran)) {
        return fail_format("\"%.200s\" has its elements in another order there", item->name);
    }
    item->place = resident->offset;
    return CUSHARE_OK;
}

/* An empty tensor goes before one with bytes at the same place. */
static int compare_places(const void *one, const void *other) {
    const listed_tensor *a = one;
    const listed_tensor *b = other;
    if (a->place != b->place) {
        return a->place < b->place ? -1 : 1;
    }
    return (a->bytes > 0) - (b->bytes > 0);
}

static cushare_status check_placed_apart(const tensor_list *list) {
    const listed_tensor *last = NULL;
    for (const listed_tensor *item = list->items; item < list->items + list->count; item++) {
        if (item->place == UNPLACED) {
            return fail_format("\"%.200s\" is only in the file", item->name);
        }
        if (item->bytes > 0 && last && item->place < last->place + last->bytes) {
            return fail_format("\"%.200s\" and \"%.200s\" are tied there, and apart in the file",
                               last->name, item->name);
        }
        last = item->bytes > 0 ? item : last;
    }
    return CUSHARE_OK;
}

/* A file has tied weights under only one of their names, which then fills them all. */
static cushare_status check_all_filled(const tensor_list *list,
                                       const cushare_description *description) {
    for (size_t i = 0; i < description->tensor_count; i++) {
        listed_tensor key = {.tensor = description->tensors[i]};
        key.place = key.tensor.offset;
        (void)tensor_count_bytes(&key.tensor, &key.bytes);
        const listed_tensor *found =
            bsearch(&key, list->items, list->count, sizeof key, compare_places);
        if (key.bytes > 0 && !(found && have_same_form(&found->tensor, &key.tensor))) {
            return fail_format("\"%.200s\" is not in the file",
                               description->names ? description->names[i] : "array");
        }
    }
    return CUSHARE_OK;
}

cushare_status model_fit(tensor_list *list, const cushare_description *description) {
    for (size_t i = 0; i < list->count; i++) {
        list->items[i].place = UNPLACED;
    }
    for (size_t i = 0; i < description->tensor_count; i++) {
        listed_tensor *item =
            tensor_list_find(list, description->names ? description->names[i] : "array");
        TOOL_TRY(item ? fit_tensor(item, &description->tensors[i]) : CUSHARE_OK);
    }
    qsort(list->items, list->count, sizeof *list->items, compare_places);
    TOOL_TRY(check_placed_apart(list));
    return check_all_filled(list, description);
}
