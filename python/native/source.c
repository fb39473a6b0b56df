/* Other libraries' arrays, taken in to be sent. */
#include "native.h"

#include "dlpack.h"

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

/* adopt(context, source, stream[, is_dense]): an Array of a DLPack capsule or a Python buffer,
 * which is ready on the stream. It is made compact unless the caller knows that it has no gaps. */
static PyObject *adopt(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    PyObject *source;
    cushare_stream stream;
    int is_dense = 0;
    if (!PyArg_ParseTuple(args, "O!OO&|p", handle_type, &context, &source, to_stream, &stream,
                          &is_dense) ||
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
    if (array_check_whole_bytes(array) && check_device(array, context)) {
        result = is_dense || array_is_compact(array) ? Py_NewRef((PyObject *)array)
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
