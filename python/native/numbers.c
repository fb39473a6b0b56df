/* Packs long lists of numbers, for which an outline's JSON is too slow. docs/python.md gives the
 * format. It has no NUL, so that a NUL still ends the outline. */
#include "native.h"

enum {
    FEWEST_ITEMS = 64, /* shorter lists, such as shapes, stay readable as JSON */
    MOST_DEPTH = 32,
    LONGEST_ITEM = 11,
    DIGIT = 0x80 /* marks a byte as seven bits of a number */
};

typedef enum pack_result { PACKED, NOT_NUMBERS, RAISED } pack_result;

typedef struct packer {
    unsigned char *bytes;
    size_t length;
    size_t room;
    size_t items;
} packer;

static bool grow(packer *self) {
    if (self->length > CUSHARE_MAX_DESCRIPTION_BYTES) {
        raise_status(CUSHARE_TOO_LARGE,
                     "a list of numbers takes more than the 16 MiB that a description holds; "
                     "send a long list as an array");
        return false;
    }
    size_t room = self->room ? 2 * self->room : 32768;
    unsigned char *bytes = PyMem_Realloc(self->bytes, room);
    if (!bytes) {
        PyErr_NoMemory();
        return false;
    }
    self->bytes = bytes;
    self->room = room;
    return true;
}

static inline pack_result put(packer *self, unsigned char tag, uint64_t number) {
    if (self->room - self->length < LONGEST_ITEM && !grow(self)) {
        return RAISED;
    }
    unsigned char *at = self->bytes + self->length;
    for (*at++ = tag; number; number >>= 7) {
        *at++ = (unsigned char)(number | DIGIT);
    }
    self->length = (size_t)(at - self->bytes);
    self->items++;
    return PACKED;
}

static pack_result pack_scalar(packer *self, PyObject *value) {
    if (PyLong_CheckExact(value)) {
        int overflows;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflows);
        return overflows    ? NOT_NUMBERS
               : number < 0 ? put(self, '-', ~(uint64_t)number)
                            : put(self, '+', (uint64_t)number);
    }
    if (PyFloat_CheckExact(value)) {
        double number = PyFloat_AsDouble(value);
        uint64_t bits;
        memcpy(&bits, &number, sizeof bits);
        return put(self, 'f', bits);
    }
    if (PyBool_Check(value)) {
        return put(self, 'b', value == Py_True);
    }
    return value == Py_None ? put(self, 'n', 0) : NOT_NUMBERS;
}

static bool is_sequence(PyObject *value) {
    return PyList_CheckExact(value) || PyTuple_CheckExact(value);
}

/* Only exact types are taken, so no Python code runs, and the lists cannot change meanwhile. */
/* NOLINTNEXTLINE(misc-no-recursion): MOST_DEPTH limits it. */
static pack_result pack_sequence(packer *self, PyObject *value, int depth) {
    bool is_list = PyList_CheckExact(value);
    Py_ssize_t count = Py_SIZE(value);
    pack_result result =
        depth < MOST_DEPTH ? put(self, is_list ? '[' : '(', (uint64_t)count) : NOT_NUMBERS;
    for (Py_ssize_t i = 0; i < count && result == PACKED; i++) {
        PyObject *item = is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i);
        result = is_sequence(item) ? pack_sequence(self, item, depth + 1) : pack_scalar(self, item);
    }
    return result;
}

/* Gives None for a value that is short, or is not only lists and tuples of numbers. */
static PyObject *pack_numbers(PyObject *module, PyObject *value) {
    (void)module;
    packer self = {0};
    pack_result result = is_sequence(value) ? pack_sequence(&self, value, 0) : NOT_NUMBERS;
    PyObject *packed = NULL;
    if (result == PACKED && self.items > FEWEST_ITEMS) {
        packed = PyBytes_FromStringAndSize((char *)self.bytes, (Py_ssize_t)self.length);
    } else if (result != RAISED) {
        packed = Py_NewRef(Py_None);
    }
    PyMem_Free(self.bytes);
    return packed;
}

/* The bytes end with a NUL, which is neither a tag nor a digit. */
typedef struct unpacker {
    const unsigned char *at;
    const unsigned char *end;
} unpacker;

static PyObject *refuse(void) {
    PyErr_SetString(PyExc_ValueError, "its packed numbers are damaged");
    return NULL;
}

static inline uint64_t take_number(unpacker *self) {
    const unsigned char *at = self->at;
    uint64_t number = 0;
    for (unsigned shift = 0; *at & DIGIT && shift < 64; shift += 7) {
        number |= (uint64_t)(*at++ ^ DIGIT) << shift;
    }
    self->at = at;
    return number;
}

static inline PyObject *unpack_scalar(unsigned char tag, uint64_t number) {
    double real;
    switch (tag) {
    case '+':
        return PyLong_FromLongLong((long long)number);
    case '-':
        return PyLong_FromLongLong(~(long long)number);
    case 'f':
        memcpy(&real, &number, sizeof real);
        return PyFloat_FromDouble(real);
    case 'b':
        return PyBool_FromLong(number != 0);
    case 'n':
        return Py_NewRef(Py_None);
    default:
        return refuse();
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): MOST_DEPTH limits it. */
static PyObject *unpack_sequence(unpacker *self, unsigned char tag, uint64_t count, int depth) {
    if (depth == MOST_DEPTH || count > (uint64_t)(self->end - self->at)) {
        return refuse();
    }
    PyObject *made = tag == '[' ? PyList_New((Py_ssize_t)count) : PyTuple_New((Py_ssize_t)count);
    for (Py_ssize_t i = 0; made && i < (Py_ssize_t)count; i++) {
        unsigned char item_tag = self->at < self->end ? *self->at++ : 0;
        uint64_t number = take_number(self);
        PyObject *item = item_tag == '[' || item_tag == '('
                             ? unpack_sequence(self, item_tag, number, depth + 1)
                             : unpack_scalar(item_tag, number);
        if (!item) {
            Py_CLEAR(made);
        } else if (tag == '[') {
            PyList_SetItem(made, i, item);
        } else {
            PyTuple_SetItem(made, i, item);
        }
    }
    return made;
}

/* Gives a list of all the values that are packed in these bytes. */
static PyObject *unpack_numbers(PyObject *module, PyObject *packed) {
    (void)module;
    char *bytes;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(packed, &bytes, &length) < 0) {
        return NULL;
    }
    unpacker self = {(unsigned char *)bytes, (unsigned char *)bytes + length};
    PyObject *values = PyList_New(0);
    while (values && self.at < self.end) {
        unsigned char tag = *self.at++;
        uint64_t count = take_number(&self);
        PyObject *value =
            tag == '[' || tag == '(' ? unpack_sequence(&self, tag, count, 0) : refuse();
        if (!value || PyList_Append(values, value) < 0) {
            Py_CLEAR(values);
        }
        Py_XDECREF(value);
    }
    return values;
}

PyMethodDef number_functions[] = {
    {"pack_numbers", pack_numbers, METH_O, NULL},
    {"unpack_numbers", unpack_numbers, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
