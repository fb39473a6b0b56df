#include "formats/npy.h"
#include "formats/little_endian.h"

#include <inttypes.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, VERSION_BYTES = 2, ALIGNMENT = 64 };

static const struct {
    const char *name;
    cushare_dtype dtype;
} types[] = {
    {"b1", {CUSHARE_DTYPE_BOOL, 8, 1}},     {"u1", {CUSHARE_DTYPE_UINT, 8, 1}},
    {"u2", {CUSHARE_DTYPE_UINT, 16, 1}},    {"u4", {CUSHARE_DTYPE_UINT, 32, 1}},
    {"u8", {CUSHARE_DTYPE_UINT, 64, 1}},    {"i1", {CUSHARE_DTYPE_INT, 8, 1}},
    {"i2", {CUSHARE_DTYPE_INT, 16, 1}},     {"i4", {CUSHARE_DTYPE_INT, 32, 1}},
    {"i8", {CUSHARE_DTYPE_INT, 64, 1}},     {"f2", {CUSHARE_DTYPE_FLOAT, 16, 1}},
    {"f4", {CUSHARE_DTYPE_FLOAT, 32, 1}},   {"f8", {CUSHARE_DTYPE_FLOAT, 64, 1}},
    {"c8", {CUSHARE_DTYPE_COMPLEX, 64, 1}}, {"c16", {CUSHARE_DTYPE_COMPLEX, 128, 1}},
};

bool npy_recognises(const char *start, size_t bytes) {
    return bytes >= MAGIC_BYTES && memcmp(start, MAGIC, MAGIC_BYTES) == 0;
}

/* The header is a Python dict. These move along it, and never past its end. */
typedef struct scanner {
    const char *at;
    const char *end;
} scanner;

static bool take(scanner *text, const char *word) {
    while (text->at < text->end && (*text->at == ' ' || *text->at == '\n')) {
        text->at++;
    }
    size_t length = strlen(word);
    bool is_there = (size_t)(text->end - text->at) >= length && memcmp(text->at, word, length) == 0;
    text->at += is_there ? length : 0;
    return is_there;
}

static bool take_string(scanner *text, char *out, size_t size) {
    const char *quote = take(text, "'") ? "'" : take(text, "\"") ? "\"" : NULL;
    const char *close = quote ? memchr(text->at, *quote, (size_t)(text->end - text->at)) : NULL;
    if (close) {
        cs_format(out, size, "%.*s", (int)(close - text->at), text->at);
        text->at = close + 1;
    }
    return close != NULL;
}

static bool take_shape(scanner *text, cushare_tensor *tensor) {
    if (!take(text, "(")) {
        return false;
    }
    for (tensor->rank = 0; !take(text, ")"); tensor->rank++) {
        const char *first = text->at;
        int64_t size = 0;
        for (;
             text->at < text->end && *text->at >= '0' && *text->at <= '9' && size < INT64_MAX / 100;
             text->at++) {
            size = size * 10 + (*text->at - '0');
        }
        if (text->at == first || tensor->rank == CUSHARE_MAX_RANK) {
            return false;
        }
        tensor->shape[tensor->rank] = size;
        /* Python 2 wrote long integers so. */
        take(text, "L");
        if (!take(text, ",") && (text->at == text->end || *text->at != ')')) {
            return false;
        }
    }
    return true;
}

static cushare_status take_type(scanner *text, listed_tensor *tensor) {
    char type[32];
    if (!take_string(text, type, sizeof type)) {
        return fail_format("it has a structured dtype; save each field as an array of its own");
    }
    const char *name = type + (type[0] && strchr("<>|=", type[0]));
    for (size_t i = 0; i < CS_COUNT(types); i++) {
        if (strcmp(name, types[i].name) == 0) {
            cushare_dtype dtype = types[i].dtype;
            tensor->tensor.dtype = dtype;
            tensor->swap_bytes =
                type[0] == '>' ? dtype.bits / (dtype.code == CUSHARE_DTYPE_COMPLEX ? 16U : 8U) : 0;
            return CUSHARE_OK;
        }
    }
    return fail_format("it has the unknown dtype \"%s\"; use a number type or bool", type);
}

static cushare_status parse_header(scanner text, listed_tensor *tensor, bool *is_fortran) {
    enum { TYPE = 1, ORDER = 2, SHAPE = 4 };
    unsigned seen = 0;
    char key[32];
    bool is_good = take(&text, "{");
    while (is_good && take_string(&text, key, sizeof key) && take(&text, ":")) {
        if (strcmp(key, "descr") == 0) {
            TOOL_TRY(take_type(&text, tensor));
            seen |= TYPE;
        } else if (strcmp(key, "fortran_order") == 0) {
            *is_fortran = take(&text, "True");
            is_good = *is_fortran || take(&text, "False");
            seen |= ORDER;
        } else {
            is_good = strcmp(key, "shape") == 0 && take_shape(&text, &tensor->tensor);
            seen |= SHAPE;
        }
        take(&text, ",");
    }
    if (!is_good || !take(&text, "}") || seen != (TYPE | ORDER | SHAPE)) {
        return fail_format("its header is damaged, or has a shape of over 16 dimensions");
    }
    return CUSHARE_OK;
}

cushare_status npy_parse(const char *start, size_t bytes, uint64_t file_bytes, tensor_list *list) {
    int version = bytes > MAGIC_BYTES ? start[MAGIC_BYTES] : 1;
    size_t length_bytes = version == 1 ? 2 : 4;
    size_t header_start = MAGIC_BYTES + VERSION_BYTES + length_bytes;
    if (version < 1 || version > 3) {
        return fail_format("it is .npy version %d, and 1 to 3 are known", version);
    }
    uint64_t data_start =
        header_start + (bytes < header_start
                            ? 0
                            : get_little_endian(start + header_start - length_bytes, length_bytes));
    if (data_start > bytes) {
        return fail_format(data_start > NPY_MOST_START_BYTES
                               ? "its header is over the limit of 64 KiB"
                               : "it is truncated: it ends inside its header");
    }
    listed_tensor found = {.tensor.offset = data_start};
    bool is_fortran = false;
    TOOL_TRY(
        parse_header((scanner){start + header_start, start + data_start}, &found, &is_fortran));
    TOOL_TRY(tensor_list_add(list, "array", &found));
    listed_tensor *added = &list->items[list->count - 1];
    if (added->bytes > file_bytes - data_start) {
        return fail_format("it is truncated: its shape needs %" PRIu64
                           " bytes, and it has %" PRIu64,
                           added->bytes, file_bytes - data_start);
    }
    int64_t stride = 1;
    for (uint32_t i = 0; is_fortran && added->bytes > 0 && i < added->tensor.rank; i++) {
        added->tensor.strides[i] = stride;
        stride *= added->tensor.shape[i];
    }
    return CUSHARE_OK;
}

cushare_status npy_begin(const cushare_tensor *tensor, bool is_fortran,
                         char start[NPY_WRITTEN_START_BYTES], size_t *bytes) {
    enum {
        HEADER_START = MAGIC_BYTES + VERSION_BYTES + 2,
        ROOM = NPY_WRITTEN_START_BYTES - HEADER_START
    };
    const char *type = NULL;
    for (size_t i = 0; i < CS_COUNT(types); i++) {
        type = memcmp(&types[i].dtype, &tensor->dtype, sizeof tensor->dtype) == 0 ? types[i].name
                                                                                  : type;
    }
    if (!type) {
        return fail_format("NumPy has no type for these elements; save them as .safetensors");
    }
    char *header = start + HEADER_START;
    cs_format(header, ROOM, "{'descr': '%c%s', 'fortran_order': %s, 'shape': (",
              tensor->dtype.bits == 8 ? '|' : '<', type, is_fortran ? "True" : "False");
    for (uint32_t i = 0; i < tensor->rank; i++) {
        cs_append(header, ROOM, "%" PRId64 ",", tensor->shape[i]);
    }
    cs_append(header, ROOM, "), }");
    size_t used = HEADER_START + strlen(header);
    *bytes = (size_t)cs_round_up(used + 1, ALIGNMENT);
    memset(start + used, ' ', *bytes - used);
    start[*bytes - 1] = '\n';
    memcpy(start, MAGIC "\1", MAGIC_BYTES + VERSION_BYTES);
    put_little_endian(header - 2, 2, *bytes - HEADER_START);
    return CUSHARE_OK;
}
