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

/* Puts the array at the next aligned offset; or if `is_placed`, takes its address as its offset. */
static void place(layout *plan, const Array *array, bool is_placed, cushare_tensor *tensor) {
    uint64_t offset = is_placed ? (uintptr_t)array->data : aligned(plan->bytes);
    *tensor = (cushare_tensor){offset, array->dtype, (uint32_t)array->rank};
    bool has_strides = is_placed || !array_is_compact(array);
    for (int axis = 0; axis < array->rank; axis++) {
        tensor->shape[axis] = array->shape[axis];
        tensor->strides[axis] = has_strides ? array->strides[axis] / dtype_bytes(array->dtype) : 0;
    }
    /* Past the cap, where the library refuses it, the sum stops so that it cannot wrap. */
    if (!is_placed && plan->bytes <= CUSHARE_MAX_BYTES) {
        plan->bytes = offset + array_bytes(array);
    }
}

/* Describes one tensor for each key of `names`, whose value is an index among the placed ones. The
 * names' text belongs to the keys. */
static bool name_tensors(layout *plan, PyObject *names) {
    size_t count = (size_t)PyDict_Size(names);
    plan->named = malloc(count * (sizeof *plan->named + sizeof(char *)) + 1);
    if (!plan->named) {
        PyErr_NoMemory();
        return false;
    }
    const char **texts = (const char **)(void *)(plan->named + count);
    PyObject *key;
    PyObject *value;
    Py_ssize_t position = 0;
    for (size_t i = 0; i < count && PyDict_Next(names, &position, &key, &value); i++) {
        size_t index = PyLong_AsSize_t(value);
        if (index >= plan->description.tensor_count) {
            PyErr_SetString(PyExc_IndexError, "a name must have the index of an array");
            return false;
        }
        plan->named[i] = plan->tensors[index];
        if (!PyArg_Parse(key, "s", &texts[i])) {
            return false;
        }
    }
    plan->description.tensors = plan->named;
    plan->description.tensor_count = count;
    plan->description.names = texts;
    return true;
}

bool layout_plan_placed(layout *plan, PyObject *arrays, PyObject *labels, uint64_t placed_bytes) {
    PyObject *metadata = labels;
    PyObject *names = NULL;
    PyObject *image = NULL;
    char *text;
    Py_ssize_t text_bytes;
    Py_ssize_t count = PyTuple_Size(arrays);
    if (count < 0 ||
        (PyTuple_Check(labels) &&
         !PyArg_ParseTuple(labels, "OO!|O", &metadata, &PyDict_Type, &names, &image)) ||
        (image && !to_image(image, &plan->image)) ||
        PyBytes_AsStringAndSize(metadata, &text, &text_bytes) < 0) {
        return false;
    }
    plan->tensors = count > 1 ? malloc((size_t)count * sizeof *plan->tensors) : &plan->only;
    if (!plan->tensors) {
        PyErr_NoMemory();
        return false;
    }
    plan->named = NULL;
    plan->bytes = placed_bytes;
    for (Py_ssize_t i = 0; i < count; i++) {
        const Array *array = array_at(arrays, i);
        if (!array) {
            layout_free(plan);
            return false;
        }
        place(plan, array, placed_bytes > 0, &plan->tensors[i]);
    }
    plan->description = (cushare_description){
        sizeof plan->description,   plan->tensors, (size_t)count, text, (size_t)text_bytes,
        image ? &plan->image : NULL};
    if (names && !name_tensors(plan, names)) {
        layout_free(plan);
        return false;
    }
    return true;
}

bool layout_plan(layout *plan, PyObject *arrays, PyObject *labels) {
    return layout_plan_placed(plan, arrays, labels, 0);
}

void layout_free(layout *plan) {
    if (plan->tensors != &plan->only) {
        free(plan->tensors);
    }
    free(plan->named);
}

static bool plan_copies(const Loan *loan, PyObject *arrays, cushare_piece *pieces) {
    uint64_t end = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(arrays); i++) {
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
        pieces[i] = (cushare_piece){loan->data + offset, array->data, bytes};
    }
    return true;
}

bool layout_fill(Loan *loan, PyObject *arrays) {
    Py_ssize_t count = PyTuple_Size(arrays);
    if (count <= 0) {
        return count == 0;
    }
    cushare_piece *pieces = malloc((size_t)count * sizeof *pieces);
    if (!pieces) {
        PyErr_NoMemory();
        return false;
    }
    bool good = plan_copies(loan, arrays, pieces);
    if (good) {
        PyThreadState *thread = PyEval_SaveThread();
        cushare_status status = cushare_copy_pieces(loan->handle->context->pointer, pieces,
                                                    (size_t)count, loan->stream);
        PyEval_RestoreThread(thread);
        good = succeeded(status);
    }
    free(pieces);
    return good;
}
