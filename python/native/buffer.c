/* Buffers and tickets. */
#include "native.h"

/* buffer_create(context, arrays, metadata, flags, transports, max_copies, placed_bytes): zeros,
 * with room for such arrays. With `placed_bytes`, they say where they go. */
static PyObject *buffer_create(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    PyObject *arrays;
    PyObject *metadata;
    layout plan;
    uint64_t placed_bytes;
    cushare_buffer_options options = {sizeof options, .description = &plan.description};
    if (!PyArg_ParseTuple(args, "O!OOO&O&O&O&", handle_type, &context, &arrays, &metadata,
                          to_uint32, &options.flags, to_uint32, &options.transports, to_uint32,
                          &options.max_copies, to_uint64, &placed_bytes) ||
        !handle_check(context, KIND_CONTEXT) ||
        !layout_plan_placed(&plan, arrays, metadata, placed_bytes)) {
        return NULL;
    }
    cushare_buffer *buffer;
    PyThreadState *thread = PyEval_SaveThread();
    /* The arrays may all be empty, but a buffer may not. */
    cushare_status status =
        cushare_buffer_create(context->pointer, plan.bytes ? plan.bytes : 1, &options, &buffer);
    PyEval_RestoreThread(thread);
    layout_free(&plan);
    return succeeded(status) ? handle_new(KIND_BUFFER, buffer, context) : NULL;
}

typedef struct open_call {
    const char *text;
    cushare_open_options options;
    cushare_buffer *buffer;
} open_call;

static cushare_status try_open_name(void *context, void *arguments, int64_t timeout_ms) {
    open_call *call = arguments;
    return cushare_buffer_open(context, call->text, &call->options, timeout_ms, &call->buffer);
}

static cushare_status try_open_ticket(void *context, void *arguments, int64_t timeout_ms) {
    open_call *call = arguments;
    return cushare_buffer_open_ticket(context, call->text, &call->options, timeout_ms,
                                      &call->buffer);
}

/* buffer_open(context, text, is_ticket, flags, transports, timeout) */
static PyObject *buffer_open(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    int is_ticket;
    PyObject *timeout;
    open_call call = {NULL, {sizeof call.options}};
    if (!PyArg_ParseTuple(args, "O!spO&O&O", handle_type, &context, &call.text, &is_ticket,
                          to_uint32, &call.options.flags, to_uint32, &call.options.transports,
                          &timeout) ||
        !handle_check(context, KIND_CONTEXT)) {
        return NULL;
    }
    bool good = is_ticket ? wait_on(context, timeout, CUSHARE_TIMEOUT, try_open_ticket, &call)
                          : wait_on(context, timeout, CUSHARE_NOT_FOUND, try_open_name, &call);
    if (!good) {
        return NULL;
    }
    Handle *buffer = (Handle *)handle_new(KIND_BUFFER, call.buffer, context);
    if (buffer) {
        buffer->is_writable = call.options.flags & CUSHARE_BUFFER_WRITABLE;
    }
    return (PyObject *)buffer;
}

typedef struct acquire_call {
    cushare_access access;
    uint64_t min_version;
    cushare_stream stream;
} acquire_call;

static cushare_status try_acquire(void *buffer, void *arguments, int64_t timeout_ms) {
    acquire_call *call = arguments;
    return cushare_buffer_acquire(buffer, call->access, call->min_version, call->stream,
                                  timeout_ms);
}

Loan *buffer_loan(Handle *buffer, cushare_stream stream) {
    Loan *loan = loan_new(buffer, NULL, buffer->device);
    if (loan) {
        loan->data = cushare_buffer_data(buffer->pointer);
        loan->bytes = cushare_buffer_bytes(buffer->pointer);
        loan->stream = loan->last_used = stream;
        cushare_buffer_info info = {sizeof info};
        loan->read_only = cushare_buffer_get_info(buffer->pointer, &info) == CUSHARE_OK &&
                          (info.flags & CUSHARE_BUFFER_READ_ONLY);
    }
    return loan;
}

/* buffer_memory(buffer, stream): a loan without an acquire, as a coherent buffer allows. */
static PyObject *buffer_memory(PyObject *module, PyObject *args) {
    (void)module;
    Handle *buffer;
    cushare_stream stream;
    return PyArg_ParseTuple(args, "O&O&", to_buffer, &buffer, to_stream, &stream)
               ? (PyObject *)buffer_loan(buffer, stream)
               : NULL;
}

/* buffer_acquire(loan, access, min_version, stream, keeper, timeout): the loan is
 * buffer_memory()'s, and from here on has the access, even if a signal handler raises. Its
 * release(), publish() or last reference ends that. */
static PyObject *buffer_acquire(PyObject *module, PyObject *args) {
    (void)module;
    Loan *loan;
    int access;
    PyObject *keeper;
    PyObject *timeout;
    acquire_call call = {0};
    if (!PyArg_ParseTuple(args, "O!iO&O&OO", loan_type, &loan, &access, to_uint64,
                          &call.min_version, to_stream, &call.stream, &keeper, &timeout) ||
        !handle_check(loan->handle, KIND_BUFFER) || !loan_set_stream(loan, call.stream, keeper)) {
        return NULL;
    }
    call.access = (cushare_access)access;
    loan->is_write = access != CUSHARE_ACCESS_READ;
    loan->read_only = !loan->is_write && !loan->handle->is_writable;
    loan->has_access = wait_on(loan->handle, timeout, CUSHARE_TIMEOUT, try_acquire, &call);
    return loan->has_access ? Py_NewRef(Py_None) : NULL;
}

static PyObject *buffer_info(PyObject *module, PyObject *object) {
    (void)module;
    Handle *buffer;
    cushare_buffer_info info = {sizeof info};
    if (!to_buffer(object, &buffer) ||
        !succeeded(cushare_buffer_get_info(buffer->pointer, &info))) {
        return NULL;
    }
    return Py_BuildValue(
        "KKKKNNIIINN", (unsigned long long)info.id, (unsigned long long)info.offset,
        (unsigned long long)cushare_buffer_bytes(buffer->pointer), (unsigned long long)info.version,
        PyBool_FromLong((info.flags & CUSHARE_BUFFER_COHERENT) != 0),
        PyBool_FromLong((info.flags & CUSHARE_BUFFER_HOLD_ONLY) != 0), info.holders, info.copies,
        info.max_copies, PyBool_FromLong((info.flags & CUSHARE_BUFFER_DURABLE) != 0),
        PyBool_FromLong((info.flags & CUSHARE_BUFFER_ANY_WRITER) != 0));
}

static cushare_status try_wait_unshared(void *buffer, void *unused, int64_t timeout_ms) {
    (void)unused;
    return cushare_buffer_wait_unshared(buffer, timeout_ms);
}

static PyObject *wait_unshared(PyObject *module, PyObject *args) {
    (void)module;
    Handle *buffer;
    PyObject *timeout;
    return PyArg_ParseTuple(args, "O&O", to_buffer, &buffer, &timeout) &&
                   wait_on(buffer, timeout, CUSHARE_TIMEOUT, try_wait_unshared, NULL)
               ? Py_NewRef(Py_None)
               : NULL;
}

static cushare_status try_share_name(void *buffer, void *name, int64_t timeout_ms) {
    (void)timeout_ms;
    return cushare_buffer_share(buffer, name);
}

static PyObject *share_name(PyObject *module, PyObject *args) {
    (void)module;
    Handle *buffer;
    char *name;
    /* It has a time limit of its own, so no status means "again". */
    return PyArg_ParseTuple(args, "O&s", to_buffer, &buffer, &name) &&
                   wait_on(buffer, Py_None, CUSHARE_END, try_share_name, name)
               ? Py_NewRef(Py_None)
               : NULL;
}

static cushare_status try_remove(void *context, void *name, int64_t timeout_ms) {
    return cushare_buffer_remove(context, name, timeout_ms);
}

static PyObject *remove_buffer(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    char *name;
    PyObject *timeout;
    return PyArg_ParseTuple(args, "O&sO", to_context, &context, &name, &timeout) &&
                   wait_on(context, timeout, CUSHARE_TIMEOUT, try_remove, name)
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyObject *ticket_info(PyObject *module, PyObject *args) {
    (void)module;
    const char *ticket;
    cushare_ticket_details details = {sizeof details};
    if (!PyArg_ParseTuple(args, "s", &ticket) ||
        !succeeded(cushare_ticket_info(ticket, &details))) {
        return NULL;
    }
    return Py_BuildValue("KKKKIis", (unsigned long long)details.buffer_id,
                         (unsigned long long)details.offset, (unsigned long long)details.bytes,
                         (unsigned long long)details.expires_unix_ms, details.flags, details.device,
                         details.device_uuid);
}

static cushare_status try_revoke(void *context, void *ticket, int64_t timeout_ms) {
    return cushare_ticket_revoke(context, ticket, timeout_ms);
}

static PyObject *revoke_ticket(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    char *ticket;
    PyObject *timeout;
    return PyArg_ParseTuple(args, "O!sO", handle_type, &context, &ticket, &timeout) &&
                   handle_check(context, KIND_CONTEXT) &&
                   wait_on(context, timeout, CUSHARE_TIMEOUT, try_revoke, ticket)
               ? Py_NewRef(Py_None)
               : NULL;
}

/* discard_ticket(context, ticket): a ticket that cannot be reached holds nothing, so this never
 * fails for that. */
static PyObject *discard_ticket(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    const char *ticket;
    if (!PyArg_ParseTuple(args, "O&s", to_context, &context, &ticket)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    (void)cushare_ticket_revoke(context->pointer, ticket, 0);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* revoke_group(context, keeper, group) */
static PyObject *revoke_group(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    const char *keeper;
    uint64_t group;
    if (!PyArg_ParseTuple(args, "O&zO&", to_context, &context, &keeper, to_uint64, &group)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    cushare_status status = cushare_keeper_revoke_group(context->pointer, keeper, group, 0);
    PyEval_RestoreThread(thread);
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *keeper_start(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    const char *name;
    return PyArg_ParseTuple(args, "O!s", handle_type, &context, &name) &&
                   handle_check(context, KIND_CONTEXT) &&
                   succeeded(cushare_keeper_start(context->pointer, name))
               ? Py_NewRef(Py_None)
               : NULL;
}

PyMethodDef buffer_functions[] = {
    {"buffer_create", buffer_create, METH_VARARGS, NULL},
    {"buffer_open", buffer_open, METH_VARARGS, NULL},
    {"buffer_memory", buffer_memory, METH_VARARGS, NULL},
    {"buffer_acquire", buffer_acquire, METH_VARARGS, NULL},
    {"buffer_info", buffer_info, METH_O, NULL},
    {"wait_unshared", wait_unshared, METH_VARARGS, NULL},
    {"share_name", share_name, METH_VARARGS, NULL},
    {"remove_buffer", remove_buffer, METH_VARARGS, NULL},
    {"ticket_info", ticket_info, METH_VARARGS, NULL},
    {"revoke_ticket", revoke_ticket, METH_VARARGS, NULL},
    {"discard_ticket", discard_ticket, METH_VARARGS, NULL},
    {"revoke_group", revoke_group, METH_VARARGS, NULL},
    {"keeper_start", keeper_start, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
