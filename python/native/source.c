/* Other libraries' arrays, taken in to be sent. */
#include "native.h"

#include "dlpack.h"

/* Returns the end of what it wrote. */
static char *gather(char *to, const char *from, const Array *array, int axis) {
    size_t item_bytes = (size_t)dtype_bytes(array->dtype);
    Py_ssize_t count = array->shape[axis];
    Py_ssize_t stride = array->strides[axis];
    bool last = axis == array->rank - 1;
    if (last && stride == (Py_ssize_t)item_bytes) {
        return (char *)memcpy(to, from, count * item_bytes) + count * item_bytes;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        to = last ? (char *)memcpy(to, from + i * stride, item_bytes) + item_bytes
                  : gather(to, from + i * stride, array, axis + 1);
    }
    return to;
}

static bool download(const Loan *loan, char *to, const char *from, uint64_t bytes) {
    PyThreadState *thread = PyEval_SaveThread();
    cushare_context *context = loan->handle->context->pointer;
    cushare_status status = cushare_copy(context, to, from, bytes, loan->stream);
    /* Not interruptible: the copy must end before its destination is freed. */
    if (status == CUSHARE_OK) {
        status = cushare_stream_synchronize(context, loan->stream, CUSHARE_FOREVER);
    }
    PyEval_RestoreThread(thread);
    return succeeded(status);
}

/* There is no kernel to gather with, so the whole span of the elements comes to the host. */
static bool gather_from_device(char *to, const Array *array) {
    Py_ssize_t lowest = 0;
    Py_ssize_t end = dtype_bytes(array->dtype);
    for (int axis = 0; axis < array->rank; axis++) {
        Py_ssize_t reach = (array->shape[axis] - 1) * array->strides[axis];
        *(reach < 0 ? &lowest : &end) += reach;
    }
    char *span = malloc((size_t)(end - lowest));
    if (!span) {
        PyErr_NoMemory();
        return false;
    }
    bool good = download(array->loan, span, array->data + lowest, (uint64_t)(end - lowest));
    if (good) {
        gather(to, span - lowest, array, 0);
    }
    free(span);
    return good;
}

static bool copy_compactly(char *to, const Array *array) {
    uint64_t bytes = array_bytes(array);
    bool compact = array_is_compact(array);
    if (bytes == 0) {
        return true;
    }
    if (array->loan->device != ON_HOST) {
        return compact ? download(array->loan, to, array->data, bytes)
                       : gather_from_device(to, array);
    }
    PyThreadState *thread = PyEval_SaveThread();
    if (compact) {
        memcpy(to, array->data, (size_t)bytes);
    } else {
        gather(to, array->data, array, 0);
    }
    PyEval_RestoreThread(thread);
    return true;
}

static bool check_whole_bytes(const Array *array) {
    int bits = array->dtype.bits * array->dtype.lanes;
    if (bits == 0 || bits % 8 != 0) {
        PyErr_Format(PyExc_TypeError, "cannot copy elements of %d bits; pack them as uint8", bits);
        return false;
    }
    return true;
}

Array *array_to_host(Array *array) {
    PyObject *memory = loan_check(array->loan) && check_whole_bytes(array)
                           ? PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)array_bytes(array))
                           : NULL;
    if (!memory) {
        return NULL;
    }
    int64_t shape[CUSHARE_MAX_RANK];
    for (int axis = 0; axis < array->rank; axis++) {
        shape[axis] = array->shape[axis];
    }
    Array *copy = array_new(loan_new(NULL, memory, ON_HOST), PyByteArray_AsString(memory),
                            array->dtype, array->rank, shape, NULL);
    Py_DECREF(memory);
    if (copy && !copy_compactly(copy->data, array)) {
        Py_CLEAR(copy);
    }
    return copy;
}

static const dl_tensor *tensor_in(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DL_CAPSULE)) {
        return &((dl_legacy *)PyCapsule_GetPointer(capsule, DL_CAPSULE))->tensor;
    }
    const dl_versioned *managed = PyCapsule_GetPointer(capsule, DL_VERSIONED_CAPSULE);
    if (managed && managed->major != DL_MAJOR) {
        PyErr_Format(PyExc_BufferError, "the array speaks DLPack %u, not 1", managed->major);
        return NULL;
    }
    return managed ? &managed->tensor : NULL;
}

/* The capsule stays unconsumed, so that dropping it deletes the tensor. */
static Array *from_capsule(Handle *context, PyObject *capsule) {
    const dl_tensor *tensor = tensor_in(capsule);
    if (!tensor) {
        return NULL;
    }
    int type = tensor->device_type;
    if (type != DL_CPU && type != DL_CUDA && type != DL_CUDA_HOST && type != DL_CUDA_MANAGED) {
        PyErr_Format(PyExc_BufferError,
                     "the array is in DLPack device type %d; move it to the host or a CUDA GPU",
                     type);
        return NULL;
    }
    int device = type == DL_CUDA || type == DL_CUDA_MANAGED ? tensor->device_id : ON_HOST;
    return array_new(loan_new(context, capsule, device), (char *)tensor->data + tensor->byte_offset,
                     tensor->dtype, tensor->rank, tensor->shape, tensor->strides);
}

static Array *from_buffer(PyObject *source) {
    PyObject *owner = PyMemoryView_FromObject(source);
    Py_buffer view;
    if (!owner || PyObject_GetBuffer(owner, &view, PyBUF_RECORDS_RO) < 0) {
        Py_XDECREF(owner);
        return NULL;
    }
    int64_t shape[CUSHARE_MAX_RANK] = {0};
    for (int axis = 0; axis < view.ndim && axis < CUSHARE_MAX_RANK; axis++) {
        shape[axis] = view.shape[axis];
    }
    cushare_dtype dtype;
    Array *array = NULL;
    if (dtype_from_format(view.format, view.itemsize, &dtype)) {
        array = array_new(loan_new(NULL, owner, ON_HOST), view.buf, dtype, view.ndim, shape, NULL);
    }
    for (int axis = 0; array && axis < view.ndim; axis++) {
        array->strides[axis] = view.strides[axis];
    }
    PyBuffer_Release(&view);
    Py_DECREF(owner);
    return array;
}

static bool check_device(const Array *array, const Handle *context) {
    int device = array->loan->device;
    if (device != ON_HOST && device != context->device) {
        PyErr_Format(PyExc_ValueError,
                     "the array is on GPU %d and this end is not; make it with device=%d, or "
                     "move the array",
                     device, device);
        return false;
    }
    return true;
}

/* adopt(context, source, stream): a compact Array of a DLPack capsule or a Python buffer, which
 * is ready on the stream. */
static PyObject *adopt(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    PyObject *source;
    cushare_stream stream;
    if (!PyArg_ParseTuple(args, "O!OO&", handle_type, &context, &source, to_stream, &stream) ||
        !handle_check(context, KIND_CONTEXT)) {
        return NULL;
    }
    Array *array =
        PyCapsule_CheckExact(source) ? from_capsule(context, source) : from_buffer(source);
    if (!array) {
        return NULL;
    }
    array->loan->stream = stream;
    PyObject *result = NULL;
    if (check_whole_bytes(array) && check_device(array, context)) {
        result = array_is_compact(array) ? Py_NewRef((PyObject *)array)
                                         : (PyObject *)array_to_host(array);
    }
    Py_DECREF((PyObject *)array);
    return result;
}

static bool read_sizes(PyObject *tuple, int64_t sizes[CUSHARE_MAX_RANK]) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple) && i < CUSHARE_MAX_RANK; i++) {
        sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
        if (sizes[i] == -1 && PyErr_Occurred()) {
            return false;
        }
    }
    return true;
}

/* wrap(owner, address, device, dtype, shape[, strides]): an Array of memory that the owner keeps
 * valid. With the address 0 it only describes a shape. Strides are in elements. */
static PyObject *wrap(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *owner;
    uint64_t address;
    int device;
    cushare_dtype dtype;
    PyObject *shape_tuple;
    PyObject *strides_tuple = NULL;
    int64_t shape[CUSHARE_MAX_RANK] = {0};
    int64_t strides[CUSHARE_MAX_RANK] = {0};
    if (!PyArg_ParseTuple(args, "OO&iO&O!|O!", &owner, to_uint64, &address, &device, to_dtype,
                          &dtype, &PyTuple_Type, &shape_tuple, &PyTuple_Type, &strides_tuple) ||
        !read_sizes(shape_tuple, shape) || (strides_tuple && !read_sizes(strides_tuple, strides))) {
        return NULL;
    }
    return (PyObject *)array_new(loan_new(NULL, owner, device), (char *)(uintptr_t)address, dtype,
                                 PyTuple_Size(shape_tuple), shape, strides_tuple ? strides : NULL);
}

PyMethodDef source_functions[] = {
    {"adopt", adopt, METH_VARARGS, NULL},
    {"wrap", wrap, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
