/* Guarded arrays that must stop working when their loan ends, though the program still has them. */
#include "native.h"

enum { FIRST_PRUNING = 64 };

/* A new reference to the entry's array, or to None. */
static PyObject *array_of(PyObject *entry) {
    return PyObject_CallNoArgs(PyTuple_GetItem(entry, 1));
}

/* A block can make any number of views. */
static bool prune(Loan *loan) {
    PyObject *live = PyList_New(0);
    for (Py_ssize_t i = 0; live && i < PyList_Size(loan->to_expire); i++) {
        PyObject *entry = PyList_GetItem(loan->to_expire, i);
        PyObject *array = array_of(entry);
        if (!array || (array != Py_None && PyList_Append(live, entry) < 0)) {
            Py_CLEAR(live);
        }
        Py_XDECREF(array);
    }
    if (live) {
        Py_DECREF(loan->to_expire);
        loan->to_expire = live;
        loan->prune_at = 2 * PyList_Size(live);
    }
    return live != NULL;
}

/* at_end(function, array): the loan's end calls function(array), if the array still lives. */
PyObject *loan_at_end(PyObject *self, PyObject *args) {
    Loan *loan = (Loan *)self;
    PyObject *function;
    PyObject *array;
    if (!PyArg_UnpackTuple(args, "at_end", 2, 2, &function, &array)) {
        return NULL;
    }
    if (loan->is_over) {
        return PyObject_CallFunctionObjArgs(function, array, NULL);
    }
    PyObject *entry = Py_BuildValue("ON", function, PyWeakref_NewRef(array, NULL));
    if (entry && !loan->to_expire) {
        loan->to_expire = PyList_New(0);
    }
    bool good = entry && loan->to_expire &&
                (PyList_Size(loan->to_expire) < loan->prune_at + FIRST_PRUNING || prune(loan)) &&
                PyList_Append(loan->to_expire, entry) == 0;
    Py_XDECREF(entry);
    return good ? Py_NewRef(Py_None) : NULL;
}

static bool expire(PyObject *entry) {
    PyObject *array = array_of(entry);
    PyObject *result = array && array != Py_None
                           ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(entry, 0), array, NULL)
                           : Py_XNewRef(array);
    Py_XDECREF(array);
    Py_XDECREF(result);
    return result != NULL;
}

bool loan_expire_arrays(Loan *loan) {
    PyObject *entries = loan->to_expire;
    loan->to_expire = NULL;
    PyObject *type = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;
    for (Py_ssize_t i = 0; entries && i < PyList_Size(entries); i++) {
        /* Only a signal's handler raises here. That waits until every array is done. */
        if (!expire(PyList_GetItem(entries, i))) {
            if (!type) {
                PyErr_Fetch(&type, &error, &traceback);
            }
            PyErr_Clear();
            (void)expire(PyList_GetItem(entries, i));
            PyErr_Clear();
        }
    }
    Py_XDECREF(entries);
    if (type) {
        PyErr_Restore(type, error, traceback);
    }
    return !type;
}
