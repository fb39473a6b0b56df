/* Cleanups that Python code cannot be relied on to do. */
#include "native.h"

/* == Block, the base of context managers that hold something ==
 *
 * A signal handler can raise on entering any Python function, even an __exit__(), whose cleanup
 * would then never run. None runs between a `with` statement and these two functions. */

static PyObject *call_method(PyObject *self, const char *text, PyObject **name,
                             PyObject *argument) {
    if (!*name) {
        *name = PyUnicode_InternFromString(text);
    }
    return *name ? PyObject_CallMethodObjArgs(self, *name, argument, NULL) : NULL;
}

static PyObject *call_leave(PyObject *self, PyObject *error) {
    static PyObject *name;
    return call_method(self, "_leave", &name, error);
}

/* Runs the cleanup for the exception that is being raised, which stays the one raised. */
static PyObject *leave_after_failure(PyObject *self, PyObject *block_error) {
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_XDECREF(call_leave(self, block_error ? block_error : error));
    PyErr_Restore(type, error, traceback);
    return NULL;
}

static PyObject *enter(PyObject *self, PyObject *unused) {
    (void)unused;
    static PyObject *name;
    PyObject *value = call_method(self, "_enter", &name, NULL);
    return value ? value : leave_after_failure(self, NULL);
}

static PyObject *leave(PyObject *self, PyObject *args) {
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    if (!PyArg_UnpackTuple(args, "__exit__", 3, 3, &type, &error, &traceback)) {
        return NULL;
    }
    PyObject *result = call_leave(self, error);
    if (!result) {
        return leave_after_failure(self, error);
    }
    Py_DECREF(result);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", leave, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0, NULL}};

PyType_Spec block_spec = {"cushare._native.Block", sizeof(PyObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

/* == Unwinding(function), which calls that with the type of an exception that drops it ==
 *
 * An iterator with one can tell a `break` from an exception in its loop. Python hides that
 * exception from a __del__() and from a generator. */

typedef struct Unwinding {
    PyObject base;
    PyObject *function;
} Unwinding;

static PyObject *unwinding_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *function;
    Unwinding *self = PyArg_ParseTuple(args, "O", &function) ? new_object(type) : NULL;
    if (self) {
        self->function = Py_NewRef(function);
    }
    return (PyObject *)self;
}

static void unwinding_free(PyObject *self) {
    PyObject *function = ((Unwinding *)self)->function;
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (type) {
        Py_XDECREF(PyObject_CallFunctionObjArgs(function, type, NULL));
    }
    Py_DECREF(function);
    PyErr_Restore(type, error, traceback);
    free_object(self);
}

static PyType_Slot unwinding_slots[] = {
    SLOT(Py_tp_new, unwinding_new), SLOT(Py_tp_dealloc, unwinding_free), {0, NULL}};

PyType_Spec unwinding_spec = {"cushare._native.Unwinding", sizeof(Unwinding), 0, Py_TPFLAGS_DEFAULT,
                              unwinding_slots};
