/* Packs arrays that have no gaps, one after another, into a frame or buffer. */
#include "native.h"

static uint64_t aligned(uint64_t offset) {
    return (offset + ARRAY_ALIGNMENT - 1) / ARRAY_ALIGNMENT * ARRAY_ALIGNMENT;
}

static Array *array_at(PyObject *arrays, Py_ssize_t index) {
    PyObject *item = PyTuple_GetItem(arrays, index);
    if (item && Py_TYPE(item) != array_type) {
        PyErr_SetString(PyExc_TypeError, "expected a tuple of cushare.Array");
        return NULL;
    }
    return (Array *)item;
}

bool layout_plan(layout *plan, PyObject *arrays, PyObject *metadata) {
    char *text;
    Py_ssize_t text_bytes;
    Py_ssize_t count = PyTuple_Size(arrays);
    if (count < 0 || PyBytes_AsStringAndSize(metadata, &text, &text_bytes) < 0) {
        return false;
    }
    plan->tensors = count > 1 ? malloc((size_t)count * sizeof *plan->tensors) : &plan->only;
    if (!plan->tensors) {
        PyErr_NoMemory();
        return false;
    }
    plan->bytes = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        const Array *array = array_at(arrays, i);
        if (!array) {
            layout_free(plan);
            return false;
        }
        cushare_tensor *tensor = &plan->tensors[i];
        *tensor = (cushare_tensor){aligned(plan->bytes), array->dtype, (uint32_t)array->rank};
        bool is_compact = array_is_compact(array);
        for (int axis = 0; axis < array->rank; axis++) {
            tensor->shape[axis] = array->shape[axis];
            tensor->strides[axis] =
                is_compact ? 0 : array->strides[axis] / dtype_bytes(array->dtype);
        }
        /* Past the cap, where the library refuses it, the sum stops so that it cannot wrap. */
        if (plan->bytes <= CUSHARE_MAX_BYTES) {
            plan->bytes = tensor->offset + array_bytes(array);
        }
    }
    plan->description = (cushare_description){sizeof plan->description, plan->tensors,
                                              (size_t)count, text, (size_t)text_bytes};
    return true;
}

void layout_free(layout *plan) {
    if (plan->tensors != &plan->only) {
        free(plan->tensors);
    }
}

bool layout_fill(Loan *loan, PyObject *arrays) {
    Py_ssize_t count = PyTuple_Size(arrays);
    uint64_t end = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        const Array *array = array_at(arrays, i);
        if (!array) {
            return false;
        }
        uint64_t offset = aligned(end);
        uint64_t bytes = array_bytes(array);
        end = offset + bytes;
        if (end > loan->bytes) {
            PyErr_SetString(PyExc_ValueError, "the arrays do not fit");
            return false;
        }
        PyThreadState *thread = PyEval_SaveThread();
        cushare_status status =
            bytes == 0 ? CUSHARE_OK
                       : cushare_copy(loan->handle->context->pointer, loan->data + offset,
                                      array->data, bytes, loan->stream);
        PyEval_RestoreThread(thread);
        if (!succeeded(status)) {
            return false;
        }
    }
    return count >= 0;
}
