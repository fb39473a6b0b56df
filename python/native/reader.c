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

/* As in _receiver.py. */
enum { OPENS, OPENS_IN_BACKGROUND, OWNS_NAME, SERVES_REQUESTS };

/* reader_open(context, name, role, latest, max_held, transports, follow, read_only, writable,
 * timeout) */
static PyObject *reader_open(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    int role;
    int latest;
    int follow;
    PyObject *timeout;
    open_call call = {NULL, {sizeof call.options, .acknowledges = 1}};
    if (!PyArg_ParseTuple(args, "O&sipO&O&pO&O&O", to_context, &context, &call.name, &role, &latest,
                          to_uint32, &call.options.max_held, to_uint32, &call.options.transports,
                          &follow, to_uint32, &call.options.read_only, to_uint32,
                          &call.options.writable, &timeout)) {
        return NULL;
    }
    call.options.delivery = latest ? CUSHARE_DELIVERY_LATEST : CUSHARE_DELIVERY_ALL;
    call.options.follow = (uint32_t)follow;
    call.options.background = role == OPENS_IN_BACKGROUND;
    call.options.serves_requests = role == SERVES_REQUESTS;
    if (!wait_on(context, timeout, CUSHARE_NOT_FOUND, role >= OWNS_NAME ? try_create : try_open,
                 &call)) {
        return NULL;
    }
    Handle *reader = (Handle *)handle_new(KIND_READER, call.reader, context);
    if (reader) {
        reader->is_writable = call.options.writable;
    }
    return (PyObject *)reader;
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
            loan_set_frame(loan, call->frames[i], reader->is_writable);
            loan->stream = call->stream;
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

static bool is_worth_retrying(PyObject *error_type) {
    PyObject *errors = PyImport_ImportModule("cushare._errors");
    PyObject *answer = errors ? PyObject_CallMethod(errors, "is_passing", "O", error_type) : NULL;
    /* With no answer, a second signal has interrupted the question. */
    bool is_passing = answer != Py_False;
    PyErr_Clear();
    Py_XDECREF(answer);
    Py_XDECREF(errors);
    return is_passing;
}

/* A traceback may keep the old loan for good, and so a new one takes its frame. */
static bool move_to_new_loan(Handle *reader, PyObject *loans, Py_ssize_t index) {
    Loan *loan = (Loan *)PyList_GetItem(loans, index);
    Loan *moved = loan_new(reader->context, NULL, reader->device);
    if (moved) {
        loan_move_frame(moved, loan);
        PyList_SetItem(loans, index, (PyObject *)moved);
    }
    return moved != NULL;
}

/* The caller will not get the loans. The next receive does, unless they would fail it too. */
static void put_back(Handle *reader, PyObject *given) {
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_ssize_t count = PyList_Size(given);
    PyObject *loans =
        is_worth_retrying(type) && !reader->closed ? PyList_GetSlice(given, 0, count) : NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!loans || !move_to_new_loan(reader, loans, i)) {
            Py_CLEAR(loans);
            (void)loan_release((Loan *)PyList_GetItem(given, i));
        }
    }
    if (loans && reader->interrupted) {
        (void)PyList_SetSlice(reader->interrupted, 0, 0, loans);
    } else if (loans) {
        reader->interrupted = Py_NewRef(loans);
    }
    Py_XDECREF(loans);
    PyErr_Restore(type, error, traceback);
}

/* receive(reader, most, (stream, keeper), timeout, releases, take, extra): gives take(loans,
 * extra).
 *
 * With `releases`, the one frame is then released, unless it is a job. No Python code runs between
 * the last step and the return, so a signal cannot lose a frame. */
static PyObject *receive(PyObject *module, PyObject *args) {
    (void)module;
    Handle *reader;
    uint32_t most;
    PyObject *keeper;
    PyObject *timeout;
    int releases;
    PyObject *take;
    PyObject *extra;
    receive_call call;
    if (!PyArg_ParseTuple(args, "O!O&(O&O)OpOO", handle_type, &reader, to_uint32, &most, to_stream,
                          &call.stream, &keeper, &timeout, &releases, &take, &extra) ||
        !handle_check(reader, KIND_READER)) {
        return NULL;
    }
    call.capacity = most < MOST_IN_A_BATCH ? most : MOST_IN_A_BATCH;
    PyObject *loans = reader->interrupted && most
                          ? take_interrupted(reader, (Py_ssize_t)call.capacity)
                          : receive_loans(reader, timeout, &call);
    if (!loans) {
        return NULL;
    }
    bool good = true;
    for (Py_ssize_t i = 0; good && i < PyList_Size(loans); i++) {
        Loan *loan = (Loan *)PyList_GetItem(loans, i);
        good = loan_join(loan, call.stream) && loan_set_stream(loan, call.stream, keeper);
    }
    PyObject *arguments = good ? PyTuple_Pack(2, loans, extra) : NULL;
    PyObject *result = arguments ? handle_call_relaxed(reader, take, arguments) : NULL;
    Py_XDECREF(arguments);
    Loan *first = (Loan *)PyList_GetItem(loans, 0);
    if (!result || PyErr_CheckSignals() < 0) {
        put_back(reader, loans);
        Py_CLEAR(result);
    } else if (releases && !loan_is_job(first) && !succeeded(loan_release(first))) {
        Py_CLEAR(result);
    }
    Py_DECREF(loans);
    return result;
}

PyMethodDef reader_functions[] = {
    {"reader_open", reader_open, METH_VARARGS, NULL},
    {"receive", receive, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
