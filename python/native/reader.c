/* Readers. */
#include "native.h"

typedef struct open_call {
    const char *name;
    cushare_reader_options options;
    cushare_reader *reader;
} open_call;

static cushare_status try_open(void *context, void *arguments, int64_t timeout_ms) {
    open_call *call = arguments;
    return cushare_reader_open(context, call->name, &call->options, timeout_ms, &call->reader);
}

static cushare_status try_create(void *context, void *arguments, int64_t timeout_ms) {
    open_call *call = arguments;
    (void)timeout_ms;
    return cushare_reader_create(context, call->name, &call->options, &call->reader);
}

/* As in _channel.py. */
enum { OPENS, OPENS_IN_BACKGROUND, OWNS_NAME, SERVES_REQUESTS };

/* reader_open(context, name, role, latest, max_held, transports, follow, read_only, timeout) */
static PyObject *reader_open(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    int role;
    int latest;
    int follow;
    PyObject *timeout;
    open_call call = {NULL, {sizeof call.options, .acknowledges = 1}};
    if (!PyArg_ParseTuple(args, "O&sipO&O&pO&O", to_context, &context, &call.name, &role, &latest,
                          to_uint32, &call.options.max_held, to_uint32, &call.options.transports,
                          &follow, to_uint32, &call.options.read_only, &timeout)) {
        return NULL;
    }
    call.options.delivery = latest ? CUSHARE_DELIVERY_LATEST : CUSHARE_DELIVERY_ALL;
    call.options.follow = (uint32_t)follow;
    call.options.background = role == OPENS_IN_BACKGROUND;
    call.options.serves_requests = role == SERVES_REQUESTS;
    return wait_on(context, timeout, CUSHARE_NOT_FOUND, role >= OWNS_NAME ? try_create : try_open,
                   &call)
               ? handle_new(KIND_READER, call.reader, context)
               : NULL;
}

enum { MOST_IN_A_BATCH = 1024 };

typedef struct receive_call {
    cushare_stream stream;
    size_t capacity;
    size_t count;
    cushare_frame *frames[MOST_IN_A_BATCH];
} receive_call;

static cushare_status try_receive(void *reader, void *arguments, int64_t timeout_ms) {
    receive_call *call = arguments;
    return cushare_reader_receive_batch(reader, call->stream, timeout_ms, call->frames,
                                        call->capacity, &call->count);
}

/* A list of loans, of at least one. */
static PyObject *receive_loans(Handle *reader, PyObject *timeout, receive_call *call) {
    call->count = 0;
    PyObject *loans = wait_on(reader, timeout, CUSHARE_TIMEOUT, try_receive, call)
                          ? PyList_New((Py_ssize_t)call->count)
                          : NULL;
    for (size_t i = 0; i < call->count; i++) {
        Loan *loan = loans ? loan_new(reader->context, NULL, reader->device) : NULL;
        if (loan) {
            loan_set_frame(loan, call->frames[i], call->stream, true);
            PyList_SetItem(loans, (Py_ssize_t)i, (PyObject *)loan);
        } else {
            (void)cushare_frame_release(call->frames[i], call->stream);
            Py_CLEAR(loans);
        }
    }
    return loans;
}

static PyObject *take_interrupted(Handle *reader, Py_ssize_t most) {
    PyObject *loans = PyList_GetSlice(reader->interrupted, 0, most);
    if (loans && PyList_SetSlice(reader->interrupted, 0, most, NULL) < 0) {
        Py_CLEAR(loans);
    }
    if (PyList_Size(reader->interrupted) == 0) {
        Py_CLEAR(reader->interrupted);
    }
    return loans;
}

/* receive(reader, most, stream, stream_named, timeout): a list of loans. */
static PyObject *receive(PyObject *module, PyObject *args) {
    (void)module;
    Handle *reader;
    uint32_t most;
    int stream_named;
    PyObject *timeout;
    receive_call call;
    if (!PyArg_ParseTuple(args, "O!O&O&pO", handle_type, &reader, to_uint32, &most, to_stream,
                          &call.stream, &stream_named, &timeout) ||
        !handle_check(reader, KIND_READER)) {
        return NULL;
    }
    call.capacity = most < MOST_IN_A_BATCH ? most : MOST_IN_A_BATCH;
    PyObject *loans = reader->interrupted && most
                          ? take_interrupted(reader, (Py_ssize_t)call.capacity)
                          : receive_loans(reader, timeout, &call);
    for (Py_ssize_t i = 0; loans && i < PyList_Size(loans); i++) {
        Loan *loan = (Loan *)PyList_GetItem(loans, i);
        loan->stream = call.stream;
        loan->stream_named = stream_named;
    }
    /* A signal from the wait would be raised before the caller had the frames. */
    if (loans && PyErr_CheckSignals() < 0) {
        if (reader->interrupted) {
            (void)PyList_SetSlice(reader->interrupted, 0, 0, loans);
            Py_DECREF(loans);
        } else {
            reader->interrupted = loans;
        }
        return NULL;
    }
    return loans;
}

PyMethodDef reader_functions[] = {
    {"reader_open", reader_open, METH_VARARGS, NULL},
    {"receive", receive, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
