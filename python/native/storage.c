/* Moves a PyTorch storage to other memory in place, so that all its tensors follow.
 *
 * Later PyTorch releases offer this as UntypedStorage._swap_data_ptr_(). For earlier ones, this
 * swaps the same field itself, once it has found that field in both storages. */
#include "native.h"

/* How a c10::StorageImpl goes on, after a header whose length depends on the release. */
typedef struct storage_fields {
    struct {
        uintptr_t data;
        uintptr_t deleter_and_argument[2];
    } memory;
    int8_t device_type;
    int8_t device_index;
    int64_t bytes;
} storage_fields;

enum { LONGEST_HEADER_WORDS = 4 };

typedef struct storage {
    uint64_t object;
    uint64_t data;
} storage;

static storage_fields *find_fields(storage which, uint64_t bytes) {
    for (int word = 1; word <= LONGEST_HEADER_WORDS; word++) {
        storage_fields *fields = (storage_fields *)((uintptr_t *)(uintptr_t)which.object + word);
        if (fields->memory.data == which.data && (uint64_t)fields->bytes == bytes) {
            return fields;
        }
    }
    return NULL;
}

/* swap_storages((object, data), (object, data), bytes) */
static PyObject *swap_storages(PyObject *module, PyObject *args) {
    (void)module;
    storage first;
    storage second;
    uint64_t bytes;
    if (!PyArg_ParseTuple(args, "(O&O&)(O&O&)O&", to_uint64, &first.object, to_uint64, &first.data,
                          to_uint64, &second.object, to_uint64, &second.data, to_uint64, &bytes)) {
        return NULL;
    }
    storage_fields *one = find_fields(first, bytes);
    storage_fields *other = find_fields(second, bytes);
    if (!one || !other || one->device_type != other->device_type ||
        one->device_index != other->device_index) {
        PyErr_SetString(PyExc_RuntimeError,
                        "cushare cannot move the storages of this PyTorch release; use "
                        "cushare.torch.install(copy=True)");
        return NULL;
    }
    storage_fields saved = *one;
    one->memory = other->memory;
    other->memory = saved.memory;
    Py_RETURN_NONE;
}

/* copy(context, destination, source, bytes, stream). It keeps the GIL, so that no other thread
 * starts work on a storage between its copy and its swap. */
static PyObject *copy(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    uint64_t destination;
    uint64_t source;
    uint64_t bytes;
    cushare_stream stream;
    return PyArg_ParseTuple(args, "O!O&O&O&O&", handle_type, &context, to_uint64, &destination,
                            to_uint64, &source, to_uint64, &bytes, to_stream, &stream) &&
                   handle_check(context, KIND_CONTEXT) &&
                   succeeded(cushare_copy(context->pointer, (void *)(uintptr_t)destination,
                                          (void *)(uintptr_t)source, bytes, stream))
               ? Py_NewRef(Py_None)
               : NULL;
}

PyMethodDef storage_functions[] = {
    {"swap_storages", swap_storages, METH_VARARGS, NULL},
    {"copy", copy, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
