/* A file that `cushare load` is given: safetensors, .npy or an index, by the first byte. Whatever
 * is accepted must lie inside the file, or inside the folder. */
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "fuzz.h"

enum { FILE_BYTES = 1 << 20 };

static void check_tensors(tensor_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        const listed_tensor *item = &list->items[i];
        INVARIANT(cs_range_fits(item->tensor.offset, item->bytes, FILE_BYTES));
        INVARIANT(item->swap_bytes == 0 || item->bytes % item->swap_bytes == 0);
    }
    char *start = NULL;
    size_t bytes;
    if (tensor_list_sort_names(list) == CUSHARE_OK &&
        safetensors_begin(list, &start, &bytes) == CUSHARE_OK) {
        INVARIANT(bytes % 8 == 0);
    }
    free(start);
}

static void check_index(const char *text, size_t size) {
    cJSON *weight_map = NULL;
    const cJSON *entry;
    (void)safetensors_parse_index(text, size, &weight_map);
    cJSON_ArrayForEach(entry, weight_map) {
        const char *path = entry->valuestring;
        INVARIANT(path[0] != '/' && strncmp(path, "../", 3) != 0 && !strstr(path, "/../") &&
                  !strchr(path, '\\'));
    }
    cJSON_Delete(weight_map);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t kind;
    consume(&data, &size, &kind, 1);
    char *text = calloc(size + 1, 1);
    INVARIANT(text);
    memcpy(text, data, size);
    tensor_list list = {0};
    if (kind == 'i') {
        check_index(text, size);
    } else if ((kind == 'n' ? npy_parse(text, size, FILE_BYTES, &list)
                            : safetensors_parse(text, size, FILE_BYTES, 0, &list)) == CUSHARE_OK) {
        check_tensors(&list);
    }
    tensor_list_free(&list);
    free(text);
    return 0;
}
