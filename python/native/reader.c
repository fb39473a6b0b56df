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
 * shared, writers, timeout) */
static PyObject *reader_open(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    int role;
    int latest;
    int follow;
    PyObject *timeout;
    open_call call = {NULL, {sizeof call.options, .acknowledges = 1}};
    if (!PyArg_ParseTuple(args, "O&sipO&O&pO&O&O&O&O", to_context, &context, &call.name, &role,
                          &latest, to_uint32, &call.options.max_held, to_uint32,
                          &call.options.transports, &follow, to_uint32, &call.options.read_only,
                          to_uint32, &call.options.writable, to_uint32, &call.options.shared,
                          to_uint32, &call.options.writers, &timeout)) {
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

/* put_back(reader, loans, is_worth_retrying): the caller will not get them. The next receive does,
 * unless they would fail it too. */
static PyObject *put_back(PyObject *module, PyObject *args) {
    (void)module;
    Handle *reader;
    PyObject *given;
    int is_worth_retrying;
    if (!PyArg_ParseTuple(args, "O!O!p", handle_type, &reader, &PyList_Type, &given,
                          &is_worth_retrying)) {
        return NULL;
    }
    Py_ssize_t count = PyList_Size(given);
    PyObject *loans =
        count && is_worth_retrying && !reader->closed ? PyList_GetSlice(given, 0, count) : NULL;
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
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* receive(reader, most, (stream, keeper), timeout, loans): adds to that list, where a signal cannot
 * lose them. */
static PyObject *receive(PyObject *module, PyObject *args) {
    (void)module;
    Handle *reader;
    uint32_t most;
    PyObject *keeper;
    PyObject *timeout;
    PyObject *given;
    receive_call call;
    if (!PyArg_ParseTuple(args, "O!O&(O&O)OO!", handle_type, &reader, to_uint32, &most, to_stream,
                          &call.stream, &keeper, &timeout, &PyList_Type, &given) ||
        !handle_check(reader, KIND_READER)) {
        return NULL;
    }
    call.capacity = most < MOST_IN_A_BATCH ? most : MOST_IN_A_BATCH;
    PyObject *loans = reader->interrupted && most
                          ? take_interrupted(reader, (Py_ssize_t)call.capacity)
                          : receive_loans(reader, timeout, &call);
    bool good = loans && PyList_SetSlice(given, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, loans) == 0;
    for (Py_ssize_t i = 0; good && i < PyList_Size(loans); i++) {
        Loan *loan = (Loan *)PyList_GetItem(loans, i);
        good = loan_join(loan, call.stream) && loan_set_stream(loan, call.stream, keeper);
    }
    Py_XDECREF(loans);
    return good ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef reader_functions[] = {
    {"reader_open", reader_open, METH_VARARGS, NULL},
    {"receive", receive, METH_VARARGS, NULL},
    {"put_back", put_back, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
