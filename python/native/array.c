/* cushare.Array: a typed view of a loan. */
#include "native.h"

PyTypeObject *array_type;

static bool set_shape(Array *array, Py_ssize_t rank, const int64_t *shape, const int64_t *strides) {
    if (rank < 0 || rank > CUSHARE_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "an array has at most %d dimensions, not %zd; reshape it",
                     CUSHARE_MAX_RANK, rank);
        return false;
    }
    array->rank = (int)rank;
    Py_ssize_t item_bytes = dtype_bytes(array->dtype);
    Py_ssize_t step = item_bytes;
    for (Py_ssize_t axis = rank - 1; axis >= 0; axis--) {
        if (shape[axis] < 0 || (shape[axis] > 1 && step > PY_SSIZE_T_MAX / shape[axis])) {
            PyErr_SetString(PyExc_ValueError, "the shape is negative or too large");
            return false;
        }
        array->shape[axis] = (Py_ssize_t)shape[axis];
        array->strides[axis] =
            strides && shape[axis] > 1 ? (Py_ssize_t)((uint64_t)strides[axis] * item_bytes) : step;
        step *= shape[axis] > 1 ? (Py_ssize_t)shape[axis] : 1;
    }
    return true;
}

Array *array_new(Loan *loan, char *data, cushare_dtype dtype, Py_ssize_t rank, const int64_t *shape,
                 const int64_t *strides) {
    Array *array = loan ? new_object(array_type) : NULL;
    if (!array) {
        Py_XDECREF((PyObject *)loan);
        return NULL;
    }
    array->loan = loan;
    array->data = data;
    array->dtype = dtype;
    array->dtype.lanes = dtype.lanes ? dtype.lanes : 1;
    if (!set_shape(array, rank, shape, strides)) {
        Py_DECREF((PyObject *)array);
        return NULL;
    }
    return array;
}

uint64_t array_bytes(const Array *array) {
    uint64_t bytes = (uint64_t)dtype_bytes(array->dtype);
    for (int axis = 0; axis < array->rank; axis++) {
        bytes *= (uint64_t)array->shape[axis];
    }
    return bytes;
}

bool array_is_compact(const Array *array) {
    Py_ssize_t step = dtype_bytes(array->dtype);
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        if (array->shape[axis] > 1 && array->strides[axis] != step) {
            return array_bytes(array) == 0;
        }
        step *= array->shape[axis];
    }
    return true;
}

uint64_t array_span(const Array *array, Py_ssize_t *lowest) {
    Py_ssize_t end = dtype_bytes(array->dtype);
    *lowest = 0;
    if (array_bytes(array) == 0) {
        return 0;
    }
    for (int axis = 0; axis < array->rank; axis++) {
        Py_ssize_t reach = (array->shape[axis] - 1) * array->strides[axis];
        *(reach < 0 ? lowest : &end) += reach;
    }
    return (uint64_t)(end - *lowest);
}

Array *array_like(const Array *array, Loan *loan, char *data) {
    Array *other = array_new(loan, data, array->dtype, 0, NULL, NULL);
    if (other) {
        other->rank = array->rank;
        memcpy(other->shape, array->shape, sizeof other->shape);
        memcpy(other->strides, array->strides, sizeof other->strides);
    }
    return other;
}

static void array_free(PyObject *self) {
    Py_DECREF((PyObject *)((Array *)self)->loan);
    free_object(self);
}

static PyObject *get_shape(PyObject *self, void *unused) {
    (void)unused;
    return sizes_to_tuple(((Array *)self)->shape, ((Array *)self)->rank);
}

static PyObject *get_strides(PyObject *self, void *unused) {
    (void)unused;
    return sizes_to_tuple(((Array *)self)->strides, ((Array *)self)->rank);
}

static PyObject *get_dtype(PyObject *self, void *unused) {
    (void)unused;
    cushare_dtype dtype = ((Array *)self)->dtype;
    const dtype_names *names = dtype_find(dtype);
    return names ? PyUnicode_FromString(names->name)
                 : PyUnicode_FromFormat("code%d_%dx%d", dtype.code, dtype.bits, dtype.lanes);
}

static PyObject *get_nbytes(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromUnsignedLongLong(array_bytes((Array *)self));
}

static PyObject *get_address(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromVoidPtr(((Array *)self)->data);
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    int device = ((Array *)self)->loan->device;
    return device == ON_HOST ? PyUnicode_FromString("host") : PyLong_FromLong(device);
}

static PyObject *get_read_only(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(((Array *)self)->loan->read_only);
}

static PyObject *get_loan(PyObject *self, void *unused) {
    (void)unused;
    return Py_NewRef((PyObject *)((Array *)self)->loan);
}

static PyObject *array_repr(PyObject *self) {
    PyObject *facts =
        Py_BuildValue("NNN", get_shape(self, NULL), get_dtype(self, NULL), get_device(self, NULL));
    PyObject *format = facts ? PyUnicode_FromString("<cushare.Array %r %s, device=%r>") : NULL;
    PyObject *text = format ? PyUnicode_Format(format, facts) : NULL;
    Py_XDECREF(format);
    Py_XDECREF(facts);
    return text;
}

static PyObject *to_host(PyObject *self, PyObject *unused) {
    (void)unused;
    return (PyObject *)array_to_host((Array *)self);
}

static PyObject *view(PyObject *self, PyObject *name) {
    Array *array = (Array *)self;
    cushare_dtype dtype;
    if (!to_dtype(name, &dtype)) {
        return NULL;
    }
    if (dtype_bytes(dtype) * 8 != array->dtype.bits * array->dtype.lanes) {
        return PyErr_Format(PyExc_ValueError, "%R is not the size of this array's elements", name);
    }
    Array *other = array_like(array, (Loan *)Py_NewRef((PyObject *)array->loan), array->data);
    if (other) {
        other->dtype = dtype;
    }
    return (PyObject *)other;
}

/* NumPy asks for this only when the buffer protocol has failed, and would otherwise hide the
 * failure by making an array of one object. */
static PyObject *refuse_numpy(PyObject *self, PyObject *args, PyObject *keywords) {
    (void)args;
    (void)keywords;
    return PyMemoryView_FromObject(self);
}

static PyMethodDef array_methods[] = {
    {"__dlpack__", (PyCFunction)(void (*)(void))array_dlpack, METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack_device__", array_dlpack_device, METH_NOARGS, NULL},
    {"__array__", (PyCFunction)(void (*)(void))refuse_numpy, METH_VARARGS | METH_KEYWORDS, NULL},
    {"_capsule", array_capsule, METH_O, NULL},
    {"to_host", to_host, METH_NOARGS, "A compact, writable copy in host memory."},
    {"view", view, METH_O, "The same memory, as another element type of the same size."},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef array_properties[] = {
    {"shape", get_shape, NULL, "Elements along each dimension.", NULL},
    {"strides", get_strides, NULL, "Bytes between neighbours along each dimension.", NULL},
    {"dtype", get_dtype, NULL, "The element type's name.", NULL},
    {"nbytes", get_nbytes, NULL, "Bytes in all the elements.", NULL},
    {"address", get_address, NULL, "The pointer to the first element.", NULL},
    {"device", get_device, NULL, "The GPU's ordinal, or 'host'.", NULL},
    {"read_only", get_read_only, NULL, "Whether writing to it is forbidden.", NULL},
    {"_loan", get_loan, NULL, NULL, NULL},
    {"__cuda_array_interface__", array_cuda_interface, NULL, NULL, NULL},
    {NULL},
};

static PyType_Slot array_slots[] = {
    {Py_tp_doc, "Memory that any array library can use without a copy."},
    SLOT(Py_tp_dealloc, array_free),
    SLOT(Py_tp_repr, array_repr),
    SLOT(Py_bf_getbuffer, array_get_buffer),
    {Py_tp_methods, array_methods},
    {Py_tp_getset, array_properties},
    {0, NULL},
};

PyType_Spec array_spec = {"cushare.Array", sizeof(Array), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, array_slots};

/* Before Python 3.12, only a base class written in C can give a class the buffer protocol. */
static int exporter_get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    buffer->obj = NULL;
    PyObject *array = PyObject_CallMethod(self, "_array", NULL);
    int result = array ? PyObject_GetBuffer(array, buffer, flags) : -1;
    Py_XDECREF(array);
    return result;
}

static PyType_Slot exporter_slots[] = {SLOT(Py_bf_getbuffer, exporter_get_buffer), {0, NULL}};

PyType_Spec exporter_spec = {"cushare._native.Exporter", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, exporter_slots};
