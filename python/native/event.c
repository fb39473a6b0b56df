/* Event: an interprocess event of cushare/ipc.h, which is destroyed when it is dropped.
 *
 * It stands in for PyTorch's own, so it raises RuntimeError as that does. */
#include "native.h"

#include <cushare/ipc.h>

/* The values of cudaError_t that are answers, and not failures. */
enum { CUDA_INVALID_VALUE = 1, CUDA_NOT_READY = 600 };

typedef struct Event {
    PyObject base;
    cushare_ipc_event pointer;
} Event;

/* Leaves the exception of a signal's handler, if one has raised during the call. */
static bool event_succeeded(cushare_ipc_error error) {
    if (error && !PyErr_Occurred()) {
        PyErr_Format(PyExc_RuntimeError, "%s (CUDA error %d)", cushare_last_error(), error);
    }
    return !PyErr_Occurred();
}

static PyObject *none_unless_failed(cushare_ipc_error error) {
    return event_succeeded(error) ? Py_NewRef(Py_None) : NULL;
}

/* Event(): a new event, in the thread's current CUDA context. */
static PyObject *event_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Event *event = PyArg_ParseTuple(args, "") ? new_object(type) : NULL;
    if (!event) {
        return NULL;
    }
    PyThreadState *thread;
    begin_blocking(&thread);
    cushare_ipc_error error = cushare_ipc_event_create_with_flags(&event->pointer, 0);
    end_blocking(&thread);
    if (!event_succeeded(error)) {
        Py_CLEAR(event);
    }
    return (PyObject *)event;
}

/* Event.open(handle): None if the bytes are no event handle of cushare's. */
static PyObject *event_open(PyObject *type, PyObject *args) {
    const char *bytes;
    Py_ssize_t length;
    cushare_ipc_event_handle handle;
    if (!PyArg_ParseTuple(args, "y#", &bytes, &length)) {
        return NULL;
    }
    if (length != (Py_ssize_t)sizeof handle) {
        Py_RETURN_NONE;
    }
    memcpy(&handle, bytes, sizeof handle);
    Event *event = new_object((PyTypeObject *)type);
    if (!event) {
        return NULL;
    }
    PyThreadState *thread;
    begin_blocking(&thread);
    cushare_ipc_error error = cushare_ipc_open_event_handle(&event->pointer, handle);
    end_blocking(&thread);
    if (error == CUDA_INVALID_VALUE || !event_succeeded(error)) {
        Py_DECREF((PyObject *)event);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    return (PyObject *)event;
}

static void event_free(PyObject *self) {
    cushare_ipc_event pointer = ((Event *)self)->pointer;
    /* A process that is ending needs to give nothing back. */
    if (pointer && Py_IsInitialized()) {
        PyThreadState *thread = PyEval_SaveThread();
        (void)cushare_ipc_event_destroy(pointer);
        PyEval_RestoreThread(thread);
    }
    free_object(self);
}

static PyObject *event_handle(PyObject *self, PyObject *unused) {
    (void)unused;
    cushare_ipc_event_handle handle;
    return event_succeeded(cushare_ipc_get_event_handle(&handle, ((Event *)self)->pointer))
               ? PyBytes_FromStringAndSize(handle.reserved, sizeof handle.reserved)
               : NULL;
}

static PyObject *event_record(PyObject *self, PyObject *stream_object) {
    cushare_stream stream;
    if (!to_stream(stream_object, (void *)&stream)) {
        return NULL;
    }
    PyThreadState *thread;
    begin_blocking(&thread);
    cushare_ipc_error error = cushare_ipc_event_record(((Event *)self)->pointer, stream);
    end_blocking(&thread);
    return none_unless_failed(error);
}

static PyObject *event_wait(PyObject *self, PyObject *stream_object) {
    cushare_stream stream;
    if (!to_stream(stream_object, (void *)&stream)) {
        return NULL;
    }
    PyThreadState *thread;
    begin_blocking(&thread);
    cushare_ipc_error error = cushare_ipc_stream_wait_event(stream, ((Event *)self)->pointer, 0);
    end_blocking(&thread);
    return none_unless_failed(error);
}

static PyObject *event_query(PyObject *self, PyObject *unused) {
    (void)unused;
    cushare_ipc_error error = cushare_ipc_event_query(((Event *)self)->pointer);
    return error == CUDA_NOT_READY || event_succeeded(error) ? PyBool_FromLong(!error) : NULL;
}

static PyObject *event_synchronize(PyObject *self, PyObject *unused) {
    (void)unused;
    PyThreadState *thread;
    begin_blocking(&thread);
    cushare_ipc_error error = cushare_ipc_event_synchronize(((Event *)self)->pointer);
    end_blocking(&thread);
    return none_unless_failed(error);
}

static PyMethodDef methods[] = {
    {"open", event_open, METH_VARARGS | METH_CLASS, NULL},
    {"handle", event_handle, METH_NOARGS, NULL},
    {"record", event_record, METH_O, NULL},
    {"wait", event_wait, METH_O, NULL},
    {"query", event_query, METH_NOARGS, NULL},
    {"synchronize", event_synchronize, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, event_new),
    SLOT(Py_tp_dealloc, event_free),
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec event_spec = {"cushare._native.Event", sizeof(Event), 0, Py_TPFLAGS_DEFAULT, slots};
