/* Writers, and the sending side of clients. */
#include "native.h"

/* The arguments and the result of a call that lends or sends a frame. */
typedef struct frame_call {
    Handle *sender;
    PyObject *arrays;
    PyObject *timeout;
    Loan *caller;
    layout plan;
    const void *source;
    cushare_stream stream;
    cushare_frame *frame;
    uint64_t request;
} frame_call;

typedef struct open_call {
    const char *name;
    cushare_writer_options options;
    cushare_writer *writer;
} open_call;

static cushare_status try_create(void *context, void *arguments, int64_t timeout_ms) {
    open_call *call = arguments;
    (void)timeout_ms;
    return cushare_writer_create(context, call->name, &call->options, &call->writer);
}

static cushare_status try_open(void *context, void *arguments, int64_t timeout_ms) {
    open_call *call = arguments;
    return cushare_writer_open(context, call->name, &call->options, timeout_ms, &call->writer);
}

static PyObject *writer_create(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    int opens;
    PyObject *timeout;
    open_call call = {NULL, {sizeof call.options}};
    cushare_writer_options *options = &call.options;
    return PyArg_ParseTuple(args, "O&sO&O&O&O&O&O&O&O&O&O&O&pO", to_context, &context, &call.name,
                            to_uint64, &options->frame_bytes, to_uint64, &options->max_frame_bytes,
                            to_uint32, &options->slots, to_uint32, &options->transports, to_uint64,
                            &options->max_description_bytes, to_uint32, &options->max_slots,
                            to_uint32, &options->trim_after_ms, to_uint32, &options->queue,
                            to_uint32, &options->redeliveries, to_uint32, &options->evict_after_ms,
                            to_uint32, &options->follow, &opens, &timeout) &&
                   wait_on(context, timeout, CUSHARE_NOT_FOUND, opens ? try_open : try_create,
                           &call)
               ? handle_new(KIND_WRITER, call.writer, context)
               : NULL;
}

static bool check_sender(Handle *handle) {
    return handle_check(handle, handle->kind == KIND_CLIENT ? KIND_CLIENT : KIND_WRITER);
}

static cushare_status try_acquire_request(void *client, void *arguments, int64_t timeout_ms) {
    frame_call *call = arguments;
    return cushare_client_acquire(client, call->plan.bytes, &call->plan.description, call->stream,
                                  timeout_ms, &call->frame);
}

void release_keeping_error(cushare_frame *frame, cushare_stream stream) {
    char cause[1024];
    PyOS_snprintf(cause, sizeof cause, "%s", cushare_last_error());
    (void)cushare_frame_release(frame, stream);
    cushare_set_last_error(cause);
}

static cushare_status try_acquire(void *writer, void *arguments, int64_t timeout_ms) {
    frame_call *call = arguments;
    cushare_status status = CUSHARE_TOO_LARGE;
    /* A description that outgrows its slot makes room for itself in the next. */
    for (int attempt = 0; attempt < 2 && status == CUSHARE_TOO_LARGE; attempt++) {
        status = cushare_writer_acquire(writer, call->plan.bytes, call->stream, timeout_ms,
                                        &call->frame);
        if (status != CUSHARE_OK) {
            break;
        }
        status = cushare_frame_describe(call->frame, &call->plan.description);
        if (status != CUSHARE_OK) {
            release_keeping_error(call->frame, call->stream);
        }
    }
    return status;
}

/* (writer or client, arrays, metadata, stream, timeout[, call]), where a client's call is the empty
 * loan that gets the request's number. */
static bool parse_send(PyObject *args, frame_call *call) {
    PyObject *metadata;
    *call = (frame_call){0};
    return PyArg_ParseTuple(args, "O!OOO&O|O!", handle_type, &call->sender, &call->arrays,
                            &metadata, to_stream, &call->stream, &call->timeout, loan_type,
                            &call->caller) &&
           check_sender(call->sender) && layout_plan(&call->plan, call->arrays, metadata);
}

/* Lends a frame with room for such arrays. */
static PyObject *acquire(PyObject *module, PyObject *args) {
    (void)module;
    frame_call call;
    if (!parse_send(args, &call)) {
        return NULL;
    }
    Handle *sender = call.sender;
    /* The loan comes first, so that nothing can fail once the library has lent the frame. */
    Loan *loan = loan_new(sender->context, NULL, sender->device);
    if (loan && !wait_on(sender, call.timeout, CUSHARE_TIMEOUT,
                         sender->kind == KIND_CLIENT ? try_acquire_request : try_acquire, &call)) {
        Py_CLEAR(loan);
    }
    layout_free(&call.plan);
    cushare_frame_info info = {sizeof info};
    if (loan && call.caller && cushare_frame_get_info(call.frame, &info) == CUSHARE_OK) {
        call.caller->request = info.request;
    }
    return loan ? loan_set_draft(loan, call.frame, call.stream) : NULL;
}

/* Fills a draft with the arrays and publishes it, or discards it. Takes over the reference. */
static bool send_draft(PyObject *draft, PyObject *arrays) {
    Loan *loan = (Loan *)draft;
    if (!loan) {
        return false;
    }
    loan->knows_streams = true;
    bool good = layout_fill(loan, arrays) && loan_publish(loan, loan->stream);
    Py_DECREF(draft);
    return good;
}

static cushare_status try_send(void *writer, void *arguments, int64_t timeout_ms) {
    frame_call *call = arguments;
    return cushare_writer_send(writer, call->source, call->plan.bytes, &call->plan.description,
                               call->stream, timeout_ms);
}

static cushare_status try_send_request(void *client, void *arguments, int64_t timeout_ms) {
    frame_call *call = arguments;
    return cushare_client_send(client, call->source, call->plan.bytes, &call->plan.description,
                               call->stream, timeout_ms, &call->request);
}

/* Publishes a copy of the arrays. */
static PyObject *send_copy(PyObject *module, PyObject *args) {
    PyObject *arrays = PyTuple_GetItem(args, 1);
    if (arrays && PyTuple_Size(arrays) != 1) {
        return send_draft(acquire(module, args), arrays) ? Py_NewRef(Py_None) : NULL;
    }
    frame_call call;
    if (!parse_send(args, &call)) {
        return NULL;
    }
    call.source = ((const Array *)PyTuple_GetItem(call.arrays, 0))->data;
    bool good = wait_on(call.sender, call.timeout, CUSHARE_TIMEOUT,
                        call.sender->kind == KIND_CLIENT ? try_send_request : try_send, &call);
    layout_free(&call.plan);
    if (call.caller) {
        call.caller->request = call.request;
    }
    return good ? Py_NewRef(Py_None) : NULL;
}

static cushare_status try_relay(void *writer, void *arguments, int64_t timeout_ms) {
    frame_call *call = arguments;
    return cushare_writer_relay(writer, call->frame, call->stream, timeout_ms);
}

/* relay(writer, loan, stream, timeout) */
static PyObject *relay(PyObject *module, PyObject *args) {
    (void)module;
    Handle *writer;
    Loan *loan;
    PyObject *timeout;
    frame_call call;
    if (!PyArg_ParseTuple(args, "O!O!O&O", handle_type, &writer, loan_type, &loan, to_stream,
                          &call.stream, &timeout) ||
        !handle_check(writer, KIND_WRITER) || !loan_check_frame(loan) ||
        (loan->device == writer->device && !loan_lend_to(loan, call.stream))) {
        return NULL;
    }
    if (loan->device != ON_HOST && writer->device == ON_HOST) {
        PyErr_Format(PyExc_ValueError,
                     "the frame is on GPU %d and this writer is not; make it with device=%d",
                     loan->device, loan->device);
        return NULL;
    }
    call.frame = loan->frame;
    return wait_on(writer, timeout, CUSHARE_TIMEOUT, try_relay, &call) ? Py_NewRef(Py_None) : NULL;
}

/* take_lost(writer): a frame's stamps. */
static PyObject *take_lost(PyObject *module, PyObject *args) {
    (void)module;
    Handle *writer;
    cushare_frame_info info = {sizeof info};
    return PyArg_ParseTuple(args, "O!", handle_type, &writer) &&
                   handle_check(writer, KIND_WRITER) &&
                   succeeded(cushare_writer_take_lost(writer->pointer, &info))
               ? stamps_to_tuple(&info)
               : NULL;
}

static cushare_status try_wait_readers(void *writer, void *count, int64_t timeout_ms) {
    return cushare_writer_wait_readers(writer, *(uint32_t *)count, timeout_ms);
}

static cushare_status try_flush(void *writer, void *unused, int64_t timeout_ms) {
    (void)unused;
    return cushare_writer_flush(writer, timeout_ms);
}

static cushare_status try_drain(void *writer, void *unused, int64_t timeout_ms) {
    (void)unused;
    return cushare_writer_drain(writer, timeout_ms);
}

/* (writer, timeout[, count]) */
static PyObject *writer_wait(PyObject *args, wait_attempt attempt) {
    Handle *writer;
    PyObject *timeout;
    uint32_t count = 0;
    return PyArg_ParseTuple(args, "O!O|O&", handle_type, &writer, &timeout, to_uint32, &count) &&
                   handle_check(writer, KIND_WRITER) &&
                   wait_on(writer, timeout, CUSHARE_TIMEOUT, attempt, &count)
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyObject *wait_readers(PyObject *module, PyObject *args) {
    (void)module;
    return writer_wait(args, try_wait_readers);
}

static PyObject *flush(PyObject *module, PyObject *args) {
    (void)module;
    return writer_wait(args, try_flush);
}

static PyObject *drain(PyObject *module, PyObject *args) {
    (void)module;
    return writer_wait(args, try_drain);
}

/* evict(writer or buffer, id) */
static PyObject *evict(PyObject *module, PyObject *args) {
    (void)module;
    Handle *owner;
    uint64_t id;
    if (!PyArg_ParseTuple(args, "O!O&", handle_type, &owner, to_uint64, &id) ||
        !handle_check(owner, owner->kind == KIND_BUFFER ? KIND_BUFFER : KIND_WRITER)) {
        return NULL;
    }
    cushare_status status = owner->kind == KIND_BUFFER ? cushare_buffer_evict(owner->pointer, id)
                                                       : cushare_writer_evict(owner->pointer, id);
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

static cushare_status try_trim(void *writer, void *unused, int64_t timeout_ms) {
    (void)unused;
    (void)timeout_ms;
    return cushare_writer_trim(writer);
}

static PyObject *trim(PyObject *module, PyObject *args) {
    (void)module;
    return writer_wait(args, try_trim);
}

static PyObject *writer_info(PyObject *module, PyObject *args) {
    (void)module;
    Handle *writer;
    cushare_writer_info info = {sizeof info};
    if (!PyArg_ParseTuple(args, "O!", handle_type, &writer) || !handle_check(writer, KIND_WRITER) ||
        !succeeded(cushare_writer_get_info(writer->pointer, &info))) {
        return NULL;
    }
    return Py_BuildValue("KKKKIIK", (unsigned long long)info.epoch,
                         (unsigned long long)info.published, (unsigned long long)info.frame_bytes,
                         (unsigned long long)info.readers_lost, info.slots, info.readers,
                         (unsigned long long)info.memory_bytes);
}

PyMethodDef writer_functions[] = {
    {"writer_create", writer_create, METH_VARARGS, NULL},
    {"acquire", acquire, METH_VARARGS, NULL},
    {"send", send_copy, METH_VARARGS, NULL},
    {"wait_readers", wait_readers, METH_VARARGS, NULL},
    {"flush", flush, METH_VARARGS, NULL},
    {"drain", drain, METH_VARARGS, NULL},
    {"evict", evict, METH_VARARGS, NULL},
    {"trim", trim, METH_VARARGS, NULL},
    {"writer_info", writer_info, METH_VARARGS, NULL},
    {"relay", relay, METH_VARARGS, NULL},
    {"take_lost", take_lost, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
