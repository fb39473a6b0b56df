#include "formats/safetensors.h"
#include "formats/little_endian.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* cJSON takes about 100 bytes for each, and a tensor is about 8 of them. */
enum { MOST_JSON_VALUES = 12000000 };
#define LARGEST_EXACT_NUMBER 9007199254740992.0

/* DLPack's codes for the floats of 8 bits and fewer. */
enum { E4M3FN = 10, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0FNU, E2M3FN, E3M2FN, E2M1FN };

static const struct {
    const char *name;
    cushare_dtype dtype;
} types[] = {
    {"BOOL", {CUSHARE_DTYPE_BOOL, 8, 1}},
    {"U8", {CUSHARE_DTYPE_UINT, 8, 1}},
    {"U16", {CUSHARE_DTYPE_UINT, 16, 1}},
    {"U32", {CUSHARE_DTYPE_UINT, 32, 1}},
    {"U64", {CUSHARE_DTYPE_UINT, 64, 1}},
    {"I8", {CUSHARE_DTYPE_INT, 8, 1}},
    {"I16", {CUSHARE_DTYPE_INT, 16, 1}},
    {"I32", {CUSHARE_DTYPE_INT, 32, 1}},
    {"I64", {CUSHARE_DTYPE_INT, 64, 1}},
    {"F16", {CUSHARE_DTYPE_FLOAT, 16, 1}},
    {"F32", {CUSHARE_DTYPE_FLOAT, 32, 1}},
    {"F64", {CUSHARE_DTYPE_FLOAT, 64, 1}},
    {"BF16", {CUSHARE_DTYPE_BFLOAT, 16, 1}},
    {"C64", {CUSHARE_DTYPE_COMPLEX, 64, 1}},
    {"F8_E4M3", {E4M3FN, 8, 1}},
    {"F8_E4M3FNUZ", {E4M3FNUZ, 8, 1}},
    {"F8_E5M2", {E5M2, 8, 1}},
    {"F8_E5M2FNUZ", {E5M2FNUZ, 8, 1}},
    {"F8_E8M0", {E8M0FNU, 8, 1}},
    {"F6_E2M3", {E2M3FN, 6, 1}},
    {"F6_E3M2", {E3M2FN, 6, 1}},
    {"F4", {E2M1FN, 4, 1}},
};

/* PyTorch has F4 only in pairs along the last dimension, so a description holds it that way. */
static void pair_up(cushare_tensor *tensor) {
    if (tensor->dtype.code == E2M1FN && tensor->rank > 0 &&
        tensor->shape[tensor->rank - 1] % 2 == 0) {
        tensor->dtype.lanes = 2;
        tensor->shape[tensor->rank - 1] /= 2;
    }
}

static cushare_tensor unpaired(cushare_tensor tensor) {
    if (tensor.dtype.code == E2M1FN && tensor.dtype.lanes == 2) {
        tensor.dtype.lanes = 1;
        tensor.shape[0] = tensor.rank > 0 ? tensor.shape[0] : 1;
        tensor.rank = (uint32_t)cs_max(tensor.rank, 1);
        tensor.shape[tensor.rank - 1] *= 2;
    }
    return tensor;
}

const char *safetensors_type_name(cushare_dtype dtype) {
    dtype = unpaired((cushare_tensor){.dtype = dtype}).dtype;
    for (size_t i = 0; i < CS_COUNT(types); i++) {
        if (memcmp(&types[i].dtype, &dtype, sizeof dtype) == 0) {
            return types[i].name;
        }
    }
    return NULL;
}

cushare_status safetensors_header_bytes(const unsigned char start[SAFETENSORS_LENGTH_BYTES],
                                        uint64_t file_bytes, uint64_t *header_bytes) {
    *header_bytes = get_little_endian(start, SAFETENSORS_LENGTH_BYTES);
    if (*header_bytes > SAFETENSORS_MOST_HEADER_BYTES) {
        return fail_format(
            "it is neither a .npy file, nor safetensors with a header within the limit of 100 MB");
    }
    if (!cs_range_fits(SAFETENSORS_LENGTH_BYTES, *header_bytes, file_bytes)) {
        return fail_format("it is truncated: it ends inside its header");
    }
    return CUSHARE_OK;
}

static cushare_status parse_object(const char *text, size_t bytes, const char *what, cJSON **json) {
    size_t values = 0;
    bool is_in_string = false;
    for (size_t i = 0; i < bytes; i++) {
        if (text[i] == '\0' || (text[i] == '\\' && strncmp(text + i, "\\u0000", 6) == 0)) {
            return fail_format("its %s has a NUL character, which no name can hold", what);
        }
        values += !is_in_string && strchr(",[{", text[i]);
        is_in_string = is_in_string != (text[i] == '"');
        i += text[i] == '\\';
    }
    if (values > MOST_JSON_VALUES) {
        return fail_format("its %s has more entries than a buffer can describe", what);
    }
    *json = cs_text_is_utf8(text) ? cJSON_ParseWithOpts(text, NULL, true) : NULL;
    if (!cJSON_IsObject(*json)) {
        cJSON_Delete(*json);
        *json = NULL;
        return fail_format("its %s is not a JSON object in UTF-8", what);
    }
    return CUSHARE_OK;
}

/* False unless it is an array of at most `most` whole numbers that are not negative. */
static bool read_counts(const cJSON *array, int64_t *counts, uint32_t most, uint32_t *length) {
    const cJSON *item;
    *length = 0;
    cJSON_ArrayForEach(item, array) {
        double number = item->valuedouble;
        if (*length == most || !cJSON_IsNumber(item) ||
            !(number >= 0 && number <= LARGEST_EXACT_NUMBER) || number != (double)(int64_t)number) {
            return false;
        }
        counts[(*length)++] = (int64_t)number;
    }
    return cJSON_IsArray(array);
}

static cushare_status add_tensor(const cJSON *entry, uint64_t data_start, uint64_t file_bytes,
                                 uint32_t file, tensor_list *list) {
    const char *name = entry->string;
    const char *type = cJSON_IsObject(entry) ? tool_json_text(entry, "dtype") : "";
    listed_tensor added = {.file = file};
    for (size_t i = 0; i < CS_COUNT(types); i++) {
        added.tensor.dtype = strcmp(type, types[i].name) == 0 ? types[i].dtype : added.tensor.dtype;
    }
    if (!added.tensor.dtype.bits) {
        return fail_format("\"%.200s\" has the unknown dtype \"%.40s\"", name, type);
    }
    if (!read_counts(tool_json_get(entry, "shape"), added.tensor.shape, CUSHARE_MAX_RANK,
                     &added.tensor.rank)) {
        return fail_format("the shape of \"%.200s\" is not a list of up to 16 sizes", name);
    }
    int64_t offsets[2];
    uint32_t count;
    if (!read_counts(tool_json_get(entry, "data_offsets"), offsets, 2, &count) || count != 2 ||
        offsets[0] > offsets[1]) {
        return fail_format("the data_offsets of \"%.200s\" are not a start and an end", name);
    }
    if ((uint64_t)offsets[1] > file_bytes - data_start) {
        return fail_format(
            "it is truncated, or \"%.200s\" is out of range: that ends at offset %" PRId64
            ", and the data at %" PRIu64,
            name, offsets[1], file_bytes - data_start);
    }
    added.tensor.offset = data_start + (uint64_t)offsets[0];
    pair_up(&added.tensor);
    TOOL_TRY(tensor_list_add(list, name, &added));
    uint64_t needed = list->items[list->count - 1].bytes;
    if (needed != (uint64_t)(offsets[1] - offsets[0])) {
        return fail_format("\"%.200s\" needs %" PRIu64 " bytes, and its offsets give %" PRId64,
                           name, needed, offsets[1] - offsets[0]);
    }
    return CUSHARE_OK;
}

static cushare_status add_metadata(const cJSON *metadata, tensor_list *list) {
    const cJSON *item;
    bool is_text = cJSON_IsObject(metadata) || cJSON_IsNull(metadata);
    cJSON_ArrayForEach(item, metadata) {
        is_text = is_text && cJSON_IsString(item);
    }
    if (!is_text) {
        return fail_format("its __metadata__ is not an object of strings");
    }
    /* The shards of one model all have the same. */
    if (!list->metadata && metadata->child) {
        list->metadata = cJSON_Duplicate(metadata, true);
        return list->metadata ? CUSHARE_OK : tool_fail_memory();
    }
    return CUSHARE_OK;
}

static cushare_status check_overlaps(tensor_list of_file) {
    const listed_tensor *last = NULL;
    tensor_list_sort_offsets(&of_file);
    for (size_t i = 0; i < of_file.count; i++) {
        const listed_tensor *next = &of_file.items[i];
        if (next->bytes > 0 && last && next->tensor.offset < last->tensor.offset + last->bytes) {
            return fail_format("the offsets of \"%.200s\" and \"%.200s\" overlap", last->name,
                               next->name);
        }
        last = next->bytes > 0 ? next : last;
    }
    return CUSHARE_OK;
}

cushare_status safetensors_parse(const char *header, size_t header_bytes, uint64_t file_bytes,
                                 uint32_t file, tensor_list *list) {
    cJSON *json = NULL;
    TOOL_TRY(parse_object(header, header_bytes, "header", &json));
    size_t first = list->count;
    cushare_status status = CUSHARE_OK;
    for (cJSON *entry = json->child; entry && status == CUSHARE_OK; entry = entry->next) {
        status = strcmp(entry->string, "__metadata__") == 0
                     ? add_metadata(entry, list)
                     : add_tensor(entry, SAFETENSORS_LENGTH_BYTES + header_bytes, file_bytes, file,
                                  list);
    }
    cJSON_Delete(json);
    TOOL_TRY(status);
    return list->count > first
               ? check_overlaps((tensor_list){list->items + first, list->count - first})
               : CUSHARE_OK;
}

bool safetensors_stays_inside(const char *path) {
    path += strncmp(path, "./", 2) == 0 ? 2 : 0;
    if (!path[0] || strpbrk(path, "\\:")) {
        return false;
    }
    for (;; path++) {
        size_t length = strcspn(path, "/");
        if (strspn(path, ". ") >= length) {
            return false;
        }
        path += length;
        if (!*path) {
            return true;
        }
    }
}

cushare_status safetensors_parse_index(const char *index, size_t bytes, cJSON **weight_map) {
    cJSON *json = NULL;
    TOOL_TRY(parse_object(index, bytes, "text", &json));
    cJSON *map = cJSON_DetachItemFromObjectCaseSensitive(json, "weight_map");
    cJSON_Delete(json);
    cushare_status status = cJSON_IsObject(map) && map->child
                                ? CUSHARE_OK
                                : fail_format("it has no weight_map, and so is no index of shards");
    for (const cJSON *entry = map ? map->child : NULL; entry && status == CUSHARE_OK;
         entry = entry->next) {
        if (!cJSON_IsString(entry) || !safetensors_stays_inside(entry->valuestring)) {
            status = fail_format("the shard of \"%.200s\" is not a path inside the index's folder",
                                 entry->string);
        }
    }
    if (status != CUSHARE_OK) {
        cJSON_Delete(map);
        return status;
    }
    *weight_map = map;
    return CUSHARE_OK;
}

/* The widest first, so that each is aligned with no gaps. */
static int compare_for_writing(const void *one, const void *other) {
    const listed_tensor *a = one;
    const listed_tensor *b = other;
    int wider = b->tensor.dtype.bits - a->tensor.dtype.bits;
    return wider ? wider : strcmp(a->name, b->name);
}

static bool add_counts(cJSON *object, const char *key, const int64_t *counts, uint32_t length) {
    cJSON *array = cJSON_AddArrayToObject(object, key);
    for (uint32_t i = 0; array && i < length; i++) {
        char text[24];
        cs_format(text, sizeof text, "%" PRId64, counts[i]);
        array = cJSON_AddItemToArray(array, cJSON_CreateRaw(text)) ? array : NULL;
    }
    return array != NULL;
}

static cushare_status describe_all(const tensor_list *list, cJSON *header) {
    int64_t offsets[2] = {0, 0};
    if (list->metadata && !cJSON_AddItemReferenceToObject(header, "__metadata__", list->metadata)) {
        return tool_fail_memory();
    }
    for (size_t i = 0; i < list->count; i++) {
        const listed_tensor *item = &list->items[i];
        const cushare_tensor tensor = unpaired(item->tensor);
        const char *type = safetensors_type_name(tensor.dtype);
        if (!type || strcmp(item->name, "__metadata__") == 0) {
            return fail_format("safetensors cannot hold \"%.200s\", for its %s", item->name,
                               type ? "name" : "type; try .npy");
        }
        offsets[0] = offsets[1];
        offsets[1] += (int64_t)item->bytes;
        cJSON *entry = cJSON_AddObjectToObject(header, item->name);
        if (!cJSON_AddStringToObject(entry, "dtype", type) ||
            !add_counts(entry, "shape", tensor.shape, tensor.rank) ||
            !add_counts(entry, "data_offsets", offsets, 2)) {
            return tool_fail_memory();
        }
    }
    return CUSHARE_OK;
}

cushare_status safetensors_begin(tensor_list *list, char **start, size_t *bytes) {
    if (list->count > 1) {
        qsort(list->items, list->count, sizeof *list->items, compare_for_writing);
    }
    cJSON *header = cJSON_CreateObject();
    cushare_status status = describe_all(list, header);
    char *text = status == CUSHARE_OK ? cJSON_PrintUnformatted(header) : NULL;
    cJSON_Delete(header);
    TOOL_TRY(status);
    size_t length = text ? strlen(text) : 0;
    *bytes = SAFETENSORS_LENGTH_BYTES + (size_t)cs_round_up(length, 8);
    *start = text ? malloc(*bytes) : NULL;
    if (*start) {
        memset(*start, ' ', *bytes);
        put_little_endian(*start, SAFETENSORS_LENGTH_BYTES, *bytes - SAFETENSORS_LENGTH_BYTES);
        memcpy(*start + SAFETENSORS_LENGTH_BYTES, text, length);
    }
    cJSON_free(text);
    return *start ? CUSHARE_OK : tool_fail_memory();
}
