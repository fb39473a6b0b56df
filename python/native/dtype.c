/* Element types, under the names that NumPy, PyTorch and JAX give them. */
#include "native.h"

enum { FLOAT8_E4M3FN = 10, FLOAT8_E4M3FNUZ, FLOAT8_E5M2, FLOAT8_E5M2FNUZ, FLOAT8_E8M0FNU };
enum { FLOAT4_E2M1FN = 17 };

static const dtype_names known[] = {
    {"float32", "f", "<f4", {CUSHARE_DTYPE_FLOAT, 32, 1}},
    {"float16", "e", "<f2", {CUSHARE_DTYPE_FLOAT, 16, 1}},
    {"float64", "d", "<f8", {CUSHARE_DTYPE_FLOAT, 64, 1}},
    {"uint8", "B", "|u1", {CUSHARE_DTYPE_UINT, 8, 1}},
    {"uint16", "H", "<u2", {CUSHARE_DTYPE_UINT, 16, 1}},
    {"uint32", "I", "<u4", {CUSHARE_DTYPE_UINT, 32, 1}},
    {"uint64", sizeof(long) == 8 ? "L" : "Q", "<u8", {CUSHARE_DTYPE_UINT, 64, 1}},
    {"int8", "b", "|i1", {CUSHARE_DTYPE_INT, 8, 1}},
    {"int16", "h", "<i2", {CUSHARE_DTYPE_INT, 16, 1}},
    {"int32", "i", "<i4", {CUSHARE_DTYPE_INT, 32, 1}},
    {"int64", sizeof(long) == 8 ? "l" : "q", "<i8", {CUSHARE_DTYPE_INT, 64, 1}},
    {"bool", "?", "|b1", {CUSHARE_DTYPE_BOOL, 8, 1}},
    {"complex64", "Zf", "<c8", {CUSHARE_DTYPE_COMPLEX, 64, 1}},
    {"complex128", "Zd", "<c16", {CUSHARE_DTYPE_COMPLEX, 128, 1}},
    {"complex32", NULL, NULL, {CUSHARE_DTYPE_COMPLEX, 32, 1}},
    {"bfloat16", NULL, NULL, {CUSHARE_DTYPE_BFLOAT, 16, 1}},
    {"float8_e4m3fn", NULL, NULL, {FLOAT8_E4M3FN, 8, 1}},
    {"float8_e4m3fnuz", NULL, NULL, {FLOAT8_E4M3FNUZ, 8, 1}},
    {"float8_e5m2", NULL, NULL, {FLOAT8_E5M2, 8, 1}},
    {"float8_e5m2fnuz", NULL, NULL, {FLOAT8_E5M2FNUZ, 8, 1}},
    {"float8_e8m0fnu", NULL, NULL, {FLOAT8_E8M0FNU, 8, 1}},
    {"float4_e2m1fn_x2", NULL, NULL, {FLOAT4_E2M1FN, 4, 2}},
};

enum { KNOWN_COUNT = sizeof known / sizeof known[0] };

Py_ssize_t dtype_bytes(cushare_dtype dtype) {
    return (dtype.bits * dtype.lanes + 7) / 8;
}

const dtype_names *dtype_find(cushare_dtype dtype) {
    for (int i = 0; i < KNOWN_COUNT; i++) {
        if (memcmp(&known[i].dtype, &dtype, sizeof dtype) == 0) {
            return &known[i];
        }
    }
    return NULL;
}

int to_dtype(PyObject *name, void *dtype) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text) {
        return 0;
    }
    for (int i = 0; i < KNOWN_COUNT; i++) {
        if (strcmp(text, known[i].name) == 0 ||
            (known[i].typestr && strcmp(text, known[i].typestr) == 0)) {
            *(cushare_dtype *)dtype = known[i].dtype;
            return 1;
        }
    }
    PyErr_Format(PyExc_TypeError, "cannot share elements of type %R; use a number type or bool",
                 name);
    return 0;
}

bool dtype_from_format(const char *format, Py_ssize_t item_bytes, cushare_dtype *dtype) {
    const char *letters = format + (format[0] && strchr("@=<", format[0]));
    /* An integer's letter means different widths on different systems, so its size decides. */
    bool is_signed = letters[0] && !letters[1] && strchr("bhilqn", letters[0]);
    bool is_unsigned = letters[0] && !letters[1] && strchr("cBHILQN", letters[0]);
    if (is_signed || is_unsigned) {
        uint8_t code = is_signed ? CUSHARE_DTYPE_INT : CUSHARE_DTYPE_UINT;
        *dtype = (cushare_dtype){code, (uint8_t)(8 * item_bytes), 1};
        return true;
    }
    for (int i = 0; i < KNOWN_COUNT; i++) {
        if (known[i].format && strcmp(letters, known[i].format) == 0) {
            *dtype = known[i].dtype;
            return true;
        }
    }
    PyErr_Format(PyExc_TypeError,
                 "cannot share elements of format '%s'; use a number type or bool, in this "
                 "machine's byte order",
                 format);
    return false;
}
