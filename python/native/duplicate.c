/* Copies of arrays, in memory that is the caller's own. */
#include "native.h"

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
    Py_ssize_t lowest;
    uint64_t bytes = array_span(array, &lowest);
    char *span = malloc((size_t)bytes);
    if (!span) {
        PyErr_NoMemory();
        return false;
    }
    bool good = download(array->loan, span, array->data + lowest, bytes);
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

bool array_check_whole_bytes(const Array *array) {
    int bits = array->dtype.bits * array->dtype.lanes;
    if (bits == 0 || bits % 8 != 0) {
        PyErr_Format(PyExc_TypeError, "cannot copy elements of %d bits; pack them as uint8", bits);
        return false;
    }
    return true;
}

static Loan *allocate_on_host(uint64_t bytes) {
    PyObject *memory = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(bytes + ARRAY_ALIGNMENT));
    Loan *loan = memory ? loan_new(NULL, memory, ON_HOST) : NULL;
    if (loan) {
        char *start = PyByteArray_AsString(memory);
        loan->data = start + (ARRAY_ALIGNMENT - (uintptr_t)start % ARRAY_ALIGNMENT);
    }
    Py_XDECREF(memory);
    return loan;
}

Array *array_to_host(Array *array) {
    Loan *loan = loan_check(array->loan) && array_check_whole_bytes(array)
                     ? allocate_on_host(array_bytes(array))
                     : NULL;
    if (!loan) {
        return NULL;
    }
    int64_t shape[CUSHARE_MAX_RANK];
    for (int axis = 0; axis < array->rank; axis++) {
        shape[axis] = array->shape[axis];
    }
    Array *copy = array_new(loan, loan->data, array->dtype, array->rank, shape, NULL);
    if (copy && !copy_compactly(copy->data, array)) {
        Py_CLEAR(copy);
    }
    return copy;
}

static Loan *allocate_in_pool(Handle *pool, uint64_t bytes, cushare_stream stream) {
    cushare_buffer_options options = {sizeof options, .flags = CUSHARE_BUFFER_UNINITIALIZED};
    cushare_buffer *range;
    handle_enter(pool);
    PyThreadState *thread = PyEval_SaveThread();
    cushare_status status =
        cushare_pool_allocate(pool->pointer, bytes ? bytes : 1, &options, 0, &range);
    PyEval_RestoreThread(thread);
    PyObject *handle = succeeded(status) ? handle_new(KIND_BUFFER, range, pool->context) : NULL;
    handle_leave(pool);
    Loan *loan = handle ? buffer_loan((Handle *)handle, stream) : NULL;
    Py_XDECREF(handle);
    return loan;
}

static bool copy_span(Loan *to, const char *from, uint64_t bytes) {
    cushare_status status = CUSHARE_OK;
    PyThreadState *thread = PyEval_SaveThread();
    if (bytes && to->device == ON_HOST) {
        memcpy(to->data, from, (size_t)bytes);
    } else if (bytes) {
        status = cushare_copy(to->handle->context->pointer, to->data, from, bytes, to->stream);
    }
    PyEval_RestoreThread(thread);
    return succeeded(status);
}

/* duplicate(array, pool, stream, keeper): a copy with the same strides, queued on the stream. With
 * no pool, both are on the host. For a blank it only allocates. */
static PyObject *duplicate(PyObject *module, PyObject *args) {
    (void)module;
    Array *array;
    PyObject *pool_object;
    Handle *pool = NULL;
    cushare_stream stream;
    PyObject *keeper;
    if (!PyArg_ParseTuple(args, "O!OO&O", array_type, &array, &pool_object, to_stream, &stream,
                          &keeper) ||
        (pool_object != Py_None && !to_pool(pool_object, &pool)) || !loan_check(array->loan) ||
        !loan_lend_to(array->loan, stream)) {
        return NULL;
    }
    Py_ssize_t lowest;
    uint64_t bytes = array_span(array, &lowest);
    Loan *loan = pool ? allocate_in_pool(pool, bytes, stream) : allocate_on_host(bytes);
    if (loan && !(loan_set_stream(loan, stream, keeper) &&
                  (!array->data || copy_span(loan, array->data + lowest, bytes)))) {
        Py_CLEAR(loan);
    }
    return loan ? (PyObject *)array_like(array, loan, loan->data - lowest) : NULL;
}

PyMethodDef duplicate_functions[] = {
    {"duplicate", duplicate, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
