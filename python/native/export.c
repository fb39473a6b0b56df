/* An array's three protocols: DLPack, __cuda_array_interface__ and the buffer protocol. */
#include "native.h"

#include "dlpack.h"

typedef struct exported {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    } as;
    int64_t shape[CUSHARE_MAX_RANK];
    int64_t strides[CUSHARE_MAX_RANK];
} exported;

/* A consumer may let go on any thread, even after Python has shut down. */
static void delete_export(void *block, PyObject *loan) {
    free(block);
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(loan);
        PyGILState_Release(state);
    }
}

static void delete_legacy(dl_legacy *self) {
    delete_export(self, self->manager);
}

static void delete_versioned(dl_versioned *self) {
    delete_export(self, self->manager);
}

/* A consumer renames the capsule when it takes over the duty to delete. */
static void delete_unconsumed(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DL_CAPSULE)) {
        delete_legacy(PyCapsule_GetPointer(capsule, DL_CAPSULE));
    } else if (PyCapsule_IsValid(capsule, DL_VERSIONED_CAPSULE)) {
        delete_versioned(PyCapsule_GetPointer(capsule, DL_VERSIONED_CAPSULE));
    }
}

static int dl_type(const Array *array) {
    return array->loan->device == ON_HOST ? DL_CPU : DL_CUDA;
}

static int dl_id(const Array *array) {
    return array->loan->device == ON_HOST ? 0 : array->loan->device;
}

static PyObject *make_capsule(const Array *array, bool versioned, uint64_t flags) {
    if (!loan_check(array->loan)) {
        return NULL;
    }
    exported *block = malloc(sizeof *block);
    if (!block) {
        return PyErr_NoMemory();
    }
    for (int axis = 0; axis < array->rank; axis++) {
        block->shape[axis] = array->shape[axis];
        block->strides[axis] = array->strides[axis] / dtype_bytes(array->dtype);
    }
    dl_tensor tensor = {array->data,  dl_type(array), dl_id(array),   array->rank,
                        array->dtype, block->shape,   block->strides, 0};
    PyObject *loan = Py_NewRef((PyObject *)array->loan);
    if (versioned) {
        flags |= array->loan->read_only ? DL_READ_ONLY : 0;
        block->as.versioned =
            (dl_versioned){DL_MAJOR, DL_MINOR, loan, delete_versioned, flags, tensor};
    } else {
        block->as.legacy = (dl_legacy){tensor, loan, delete_legacy};
    }
    PyObject *capsule =
        PyCapsule_New(block, versioned ? DL_VERSIONED_CAPSULE : DL_CAPSULE, delete_unconsumed);
    if (!capsule) {
        delete_export(block, loan);
    }
    return capsule;
}

/* __dlpack__(stream=...), without the cost of keywords. */
PyObject *array_capsule(PyObject *self, PyObject *stream_object) {
    Array *array = (Array *)self;
    cushare_stream stream;
    return to_stream(stream_object, &stream) && loan_lend_to(array->loan, stream)
               ? make_capsule(array, false, 0)
               : NULL;
}

static bool lend(Array *array, PyObject *stream_object) {
    if (PyLong_Check(stream_object) && PyLong_AsSsize_t(stream_object) == -1) {
        /* The consumer orders its own work, on a stream that it does not name. */
        array->loan->knows_streams = false;
        return !PyErr_Occurred();
    }
    cushare_stream stream;
    return to_stream(stream_object, &stream) && loan_lend_to(array->loan, stream);
}

PyObject *array_dlpack(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
    Array *array = (Array *)self;
    PyObject *stream = Py_None;
    PyObject *version = Py_None;
    PyObject *device = Py_None;
    PyObject *copy = Py_None;
    int major = 0;
    int minor = 0;
    int type = dl_type(array);
    int id = dl_id(array);
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$OOOO:__dlpack__", names, &stream, &version,
                                     &device, &copy) ||
        (version != Py_None && !PyArg_Parse(version, "(ii)", &major, &minor)) ||
        (device != Py_None && !PyArg_Parse(device, "(ii)", &type, &id))) {
        return NULL;
    }
    bool versioned = major >= DL_MAJOR;
    if (type == dl_type(array) && id == dl_id(array) && copy != Py_True) {
        return lend(array, stream) ? make_capsule(array, versioned, 0) : NULL;
    }
    if (type != DL_CPU || copy == Py_False) {
        PyErr_SetString(PyExc_BufferError,
                        "cushare exports an array in place, or as a copy on the host; take it in "
                        "place, and copy it with the array library");
        return NULL;
    }
    Array *host = array_to_host(array);
    PyObject *capsule = host ? make_capsule(host, versioned, DL_IS_COPIED) : NULL;
    Py_XDECREF((PyObject *)host);
    return capsule;
}

PyObject *array_dlpack_device(PyObject *self, PyObject *unused) {
    (void)unused;
    return Py_BuildValue("ii", dl_type((Array *)self), dl_id((Array *)self));
}

PyObject *sizes_to_tuple(const Py_ssize_t *sizes, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *size = PyLong_FromSsize_t(sizes[i]);
        if (!size || PyTuple_SetItem(tuple, i, size) < 0) {
            Py_CLEAR(tuple);
        }
    }
    return tuple;
}

PyObject *array_cuda_interface(PyObject *self, void *unused) {
    (void)unused;
    Array *array = (Array *)self;
    const dtype_names *names = dtype_find(array->dtype);
    if (array->loan->device == ON_HOST || !names || !names->typestr) {
        PyErr_SetString(PyExc_AttributeError, "__cuda_array_interface__ describes only NumPy's "
                                              "element types, on a GPU; use DLPack");
        return NULL;
    }
    if (!loan_check(array->loan)) {
        return NULL;
    }
    void *stream = array->loan->stream ? array->loan->stream : (void *)(uintptr_t)1;
    /* The read-only flag stays False, since PyTorch refuses an array that sets it. */
    return Py_BuildValue(
        "{si sN ss s(NO) sN sN}", "version", 3, "shape", sizes_to_tuple(array->shape, array->rank),
        "typestr", names->typestr, "data",
        PyLong_FromVoidPtr(array_bytes(array) ? array->data : NULL), Py_False, "strides",
        array_is_compact(array) ? Py_NewRef(Py_None) : sizes_to_tuple(array->strides, array->rank),
        "stream", PyLong_FromVoidPtr(stream));
}

static bool wants(int flags, int request) {
    return (flags & request) == request;
}

static const char *buffer_refusal(const Array *array, const dtype_names *names, int flags) {
    if (array->loan->device != ON_HOST) {
        return "the array is on a GPU; use to_host(), or open it with device='host'";
    }
    if (wants(flags, PyBUF_WRITABLE) && array->loan->read_only) {
        return "the array is read-only; copy it to change it";
    }
    if (wants(flags, PyBUF_FORMAT) && !(names && names->format)) {
        return "the buffer protocol lacks this element type; use DLPack or view()";
    }
    bool needs_compact = !wants(flags, PyBUF_STRIDES) || wants(flags, PyBUF_C_CONTIGUOUS) ||
                         wants(flags, PyBUF_F_CONTIGUOUS) || wants(flags, PyBUF_ANY_CONTIGUOUS);
    if ((needs_compact && !array_is_compact(array)) ||
        (wants(flags, PyBUF_F_CONTIGUOUS) && array->rank > 1)) {
        return "the array is not laid out in the order asked for; use to_host()";
    }
    return NULL;
}

int array_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    Array *array = (Array *)self;
    const dtype_names *names = dtype_find(array->dtype);
    const char *refusal = buffer_refusal(array, names, flags);
    view->obj = NULL;
    if (!loan_check(array->loan)) {
        return -1;
    }
    if (refusal) {
        PyErr_SetString(PyExc_BufferError, refusal);
        return -1;
    }
    bool shaped = wants(flags, PyBUF_ND);
    *view = (Py_buffer){
        .buf = array->data,
        .obj = Py_NewRef(self),
        .len = (Py_ssize_t)array_bytes(array),
        .itemsize = dtype_bytes(array->dtype),
        .readonly = array->loan->read_only,
        .ndim = shaped ? array->rank : 1,
        .format = names && wants(flags, PyBUF_FORMAT) ? (char *)names->format : NULL,
        .shape = shaped && array->rank ? array->shape : NULL,
        .strides = wants(flags, PyBUF_STRIDES) && array->rank ? array->strides : NULL,
    };
    return 0;
}
