/* The module, its errors and its waits. */
#include "native.h"

#include <math.h>

/* How long a wait can leave another thread's close unnoticed. */
enum { SLICE_MS = 50 };

void raise_status(cushare_status status, const char *text) {
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    PyObject *errors = message ? PyImport_ImportModule("cushare._errors") : NULL;
    if (errors) {
        Py_XDECREF(PyObject_CallMethod(errors, "raise_status", "sO", cushare_status_name(status),
                                       message));
    }
    Py_XDECREF(errors);
    Py_XDECREF(message);
}

bool succeeded(cushare_status status) {
    if (status != CUSHARE_OK && !(status == CUSHARE_INTERRUPTED && PyErr_Occurred())) {
        raise_status(status, cushare_last_error());
    }
    return status == CUSHARE_OK;
}

void *new_object(PyTypeObject *type) {
    return PyType_GenericAlloc(type, 0);
}

void free_object(void *object) {
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)object);
    PyObject_Free(object);
    Py_DECREF(type);
}

int to_uint64(PyObject *object, void *value) {
    PyObject *number = PyNumber_Index(object);
    if (!number) {
        return 0;
    }
    *(uint64_t *)value = PyLong_AsUnsignedLongLong(number);
    Py_DECREF(number);
    if (*(uint64_t *)value == UINT64_MAX && PyErr_Occurred()) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "%R is negative or too large", object);
        return 0;
    }
    return 1;
}

int to_uint32(PyObject *object, void *value) {
    uint64_t wide;
    if (!to_uint64(object, &wide)) {
        return 0;
    }
    if (wide > UINT32_MAX) {
        PyErr_Format(PyExc_ValueError, "%R is too large", object);
        return 0;
    }
    *(uint32_t *)value = (uint32_t)wide;
    return 1;
}

int to_stream(PyObject *object, void *stream) {
    uint64_t handle = 0;
    if (object != Py_None && !to_uint64(object, &handle)) {
        return 0;
    }
    /* 0 and 1 both name the legacy stream. */
    *(cushare_stream *)stream = handle == 1 ? NULL : (cushare_stream)(uintptr_t)handle;
    return 1;
}

static int run_signal_handlers(void *argument) {
    PyThreadState **thread = argument;
    PyEval_RestoreThread(*thread);
    int has_raised = PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return has_raised;
}

void begin_blocking(PyThreadState **thread) {
    *thread = PyEval_SaveThread();
    cushare_set_interrupt_check(run_signal_handlers, thread);
}

void end_blocking(PyThreadState **thread) {
    cushare_set_interrupt_check(NULL, NULL);
    PyEval_RestoreThread(*thread);
}

static int raise_deferred(void *error) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

/* Has the interpreter raise a signal handler's exception a moment later, once what the call made
 * has an owner that will free it. */
static bool defer_exception(void) {
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (Py_AddPendingCall(raise_deferred, error) < 0) {
        PyErr_Restore(type, error, traceback);
        return false;
    }
    Py_DECREF(type);
    Py_XDECREF(traceback);
    return true;
}

bool wait_on(Handle *handle, PyObject *timeout, cushare_status again, wait_attempt attempt,
             void *call) {
    double limit_ms = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout) * 1e3;
    if (!(limit_ms >= 0)) {
        if (!PyErr_Occurred()) {
            PyErr_Format(PyExc_ValueError, "a timeout is seconds, 0 or more, or None; not %R",
                         timeout);
        }
        return false;
    }
    uint64_t start_ns = timeout == Py_None ? 0 : cushare_now_ns();
    double left_ms = limit_ms;
    while (handle_check(handle, handle->kind)) {
        int64_t slice_ms = left_ms < SLICE_MS ? (int64_t)(left_ms + 0.999) : SLICE_MS;
        /* Nothing closes a context meanwhile, and an open that was cut off would start afresh. */
        if (handle->kind == KIND_CONTEXT) {
            slice_ms = left_ms < 1e15 ? (int64_t)(left_ms + 0.999) : CUSHARE_FOREVER;
        }
        handle_enter(handle);
        PyThreadState *thread;
        begin_blocking(&thread);
        cushare_status status = attempt(handle->pointer, call, slice_ms);
        end_blocking(&thread);
        /* A handler has raised, and the wait that it ended was only a step of the call. */
        if (PyErr_Occurred() && !(status == CUSHARE_OK && defer_exception())) {
            handle_leave(handle);
            return false;
        }
        if (status == again) {
            left_ms = limit_ms - (double)(cushare_now_ns() - start_ns) / 1e6;
        }
        bool finished = status != again || left_ms <= 0;
        bool good = finished && succeeded(status);
        handle_leave(handle);
        if (finished || PyErr_CheckSignals() < 0) {
            return good;
        }
    }
    return false;
}

static PyObject *probe(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    char *json = NULL;
    PyThreadState *thread;
    begin_blocking(&thread);
    cushare_status status = cushare_probe(NULL, &json);
    end_blocking(&thread);
    PyObject *text = succeeded(status) ? PyBytes_FromString(json) : NULL;
    cushare_free(json);
    return text;
}

static PyObject *parse_transports(PyObject *module, PyObject *args) {
    (void)module;
    const char *list;
    uint32_t transports;
    if (!PyArg_ParseTuple(args, "s", &list) ||
        !succeeded(cushare_transports_parse(list, &transports))) {
        return NULL;
    }
    return PyLong_FromUnsignedLong(transports);
}

static PyMethodDef functions[] = {
    {"probe", probe, METH_NOARGS, NULL},
    {"parse_transports", parse_transports, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "cushare._native", .m_size = -1,
                                 .m_methods = functions};

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type) < 0) {
        Py_DECREF((PyObject *)type);
        return NULL;
    }
    return type;
}

static bool add_types(PyObject *module) {
    handle_type = add_type(module, &handle_spec);
    loan_type = handle_type ? add_type(module, &loan_spec) : NULL;
    array_type = loan_type ? add_type(module, &array_spec) : NULL;
    return array_type && add_type(module, &exporter_spec) && add_type(module, &block_spec) &&
           add_type(module, &unwinding_spec) && add_type(module, &event_spec) &&
           add_type(module, &ticket_spec);
}

static bool add_functions(PyObject *module) {
    PyMethodDef *tables[] = {
        handle_functions,    source_functions,    writer_functions, reader_functions,
        request_functions,   buffer_functions,    image_functions,  pool_functions,
        storage_functions,   allocator_functions, exit_functions,   loan_functions,
        duplicate_functions, fork_functions,      fifo_functions,   number_functions};
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0) {
            return false;
        }
    }
    return true;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && !(add_types(module) && add_functions(module) &&
                    PyModule_AddStringConstant(module, "VERSION", cushare_version()) == 0)) {
        Py_CLEAR(module);
    }
    return module;
}
