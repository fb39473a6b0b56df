/* Gives a PyTorch storage an owner, and exchanges the memory of two, so that all their tensors
 * follow. It also copies.
 *
 * UntypedStorage._swap_data_ptr_() of later releases also exchanges the allocators, after which a
 * tensor cannot be resized. This swaps one field, once it has found that field in both. */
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

static PyObject *fail_unknown_layout(void) {
    PyErr_SetString(PyExc_RuntimeError,
                    "cushare cannot share the storages of this PyTorch release; "
                    "use cushare.torch.install(copy=True)");
    return NULL;
}

/* PyTorch may free a storage on any thread, even after Python has shut down. */
static void drop_owner(void *owner) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)owner);
        PyGILState_Release(state);
    }
}

/* set_storage_owner(object, data, bytes, owner): for a new storage that owns nothing. Its deleter's
 * argument is NULL, which shows the order that its C++ library has given the two. */
static PyObject *set_storage_owner(PyObject *module, PyObject *args) {
    (void)module;
    storage which;
    uint64_t bytes;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O&O&O&O", to_uint64, &which.object, to_uint64, &which.data,
                          to_uint64, &bytes, &owner)) {
        return NULL;
    }
    storage_fields *fields = find_fields(which, bytes);
    uintptr_t *words = fields ? fields->memory.deleter_and_argument : NULL;
    if (!words || !words[0] == !words[1]) {
        return fail_unknown_layout();
    }
    int deleter = words[0] ? 0 : 1;
    words[deleter] = (uintptr_t)drop_owner;
    words[1 - deleter] = (uintptr_t)Py_NewRef(owner);
    Py_RETURN_NONE;
}

/* swap_storages((object, data), (object, data), bytes, kept, owner): also appends the second's
 * owner to the list, so that no signal can come between the two and free memory that is in use. */
static PyObject *swap_storages(PyObject *module, PyObject *args) {
    (void)module;
    storage first;
    storage second;
    uint64_t bytes;
    PyObject *kept;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "(O&O&)(O&O&)O&O!O", to_uint64, &first.object, to_uint64,
                          &first.data, to_uint64, &second.object, to_uint64, &second.data,
                          to_uint64, &bytes, &PyList_Type, &kept, &owner)) {
        return NULL;
    }
    storage_fields *one = find_fields(first, bytes);
    storage_fields *other = find_fields(second, bytes);
    if (!one || !other || one->device_type != other->device_type ||
        one->device_index != other->device_index) {
        return fail_unknown_layout();
    }
    if (PyList_Append(kept, owner) < 0) {
        return NULL;
    }
    storage_fields saved = *one;
    one->memory = other->memory;
    other->memory = saved.memory;
    Py_RETURN_NONE;
}

static cushare_piece *to_pieces(PyObject *list) {
    Py_ssize_t count = PyList_Size(list);
    cushare_piece *pieces = malloc((size_t)(count + 1) * sizeof *pieces);
    if (!pieces) {
        PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; pieces && i < count; i++) {
        uint64_t to;
        uint64_t from;
        uint64_t bytes;
        PyObject *item = PyList_GetItem(list, i);
        if (!item || !PyArg_ParseTuple(item, "O&O&O&", to_uint64, &to, to_uint64, &from, to_uint64,
                                       &bytes)) {
            free(pieces);
            return NULL;
        }
        pieces[i] = (cushare_piece){(void *)(uintptr_t)to, (void *)(uintptr_t)from, bytes};
    }
    return pieces;
}

/* copy(context, [(destination, source, bytes)], stream, keeps_gil). A move keeps the GIL, so that
 * no other thread starts work on a storage between its copy and its swap. With None it is kept if
 * the default stream is idle: a short copy then takes less time than getting the GIL back would. */
static PyObject *copy(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    PyObject *list;
    cushare_stream stream;
    PyObject *wish;
    if (!PyArg_ParseTuple(args, "O&O!O&O", to_context, &context, &PyList_Type, &list, to_stream,
                          &stream, &wish)) {
        return NULL;
    }
    size_t count = (size_t)PyList_Size(list);
    cushare_piece *pieces = to_pieces(list);
    if (!pieces) {
        return NULL;
    }
    bool keeps_gil = wish == Py_None
                         ? cushare_stream_synchronize(context->pointer, NULL, 0) == CUSHARE_OK
                         : wish == Py_True;
    PyThreadState *thread = keeps_gil ? NULL : PyEval_SaveThread();
    cushare_status status = cushare_copy_pieces(context->pointer, pieces, count, stream);
    if (thread) {
        PyEval_RestoreThread(thread);
    }
    free(pieces);
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

/* finish(context, stream): waits in one piece. Each slice of a wait would also wait for what other
 * threads had queued meanwhile, and so might never end. */
static PyObject *finish(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    cushare_stream stream;
    if (!PyArg_ParseTuple(args, "O&O&", to_context, &context, to_stream, &stream)) {
        return NULL;
    }
    cushare_status status = cushare_stream_synchronize(context->pointer, stream, 0);
    if (status == CUSHARE_TIMEOUT) {
        PyThreadState *thread = PyEval_SaveThread();
        status = cushare_stream_synchronize(context->pointer, stream, CUSHARE_FOREVER);
        PyEval_RestoreThread(thread);
    }
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

/* forget(table, key, ..., reference): a weak reference's callback, which removes it from each dict
 * unless a newer one has taken its place. */
static PyObject *forget(PyObject *module, PyObject *args) {
    (void)module;
    Py_ssize_t last = PyTuple_Size(args) - 1;
    for (Py_ssize_t i = 0; i + 1 < last && !PyErr_Occurred(); i += 2) {
        PyObject *table = PyTuple_GetItem(args, i);
        PyObject *key = PyTuple_GetItem(args, i + 1);
        if (PyDict_GetItemWithError(table, key) == PyTuple_GetItem(args, last)) {
            PyDict_DelItem(table, key);
        }
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyMethodDef storage_functions[] = {
    {"forget", forget, METH_VARARGS, NULL},
    {"set_storage_owner", set_storage_owner, METH_VARARGS, NULL},
    {"swap_storages", swap_storages, METH_VARARGS, NULL},
    {"copy", copy, METH_VARARGS, NULL},
    {"finish", finish, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
