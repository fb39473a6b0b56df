/* Writers and readers. */
#include "native.h"

/* The arguments and the result of a call that lends or sends a frame. */
typedef struct frame_call {
    layout plan;
    const void *source;
    cushare_stream stream;
    cushare_frame *frame;
} frame_call;

/* The loan comes first, so that nothing can fail once the library has lent the frame. */
static PyObject *borrow(Handle *endpoint, PyObject *stream, PyObject *timeout, wait_attempt attempt,
                        frame_call *call) {
    Loan *loan = to_stream(stream, &call->stream)
                     ? loan_new(endpoint->context, NULL, endpoint->device)
                     : NULL;
    if (!loan || !wait_on(endpoint, timeout, CUSHARE_TIMEOUT, attempt, call)) {
        Py_XDECREF((PyObject *)loan);
        return NULL;
    }
    loan->frame = call->frame;
    loan->data = cushare_frame_data(call->frame);
    loan->bytes = cushare_frame_bytes(call->frame);
    loan->stream = call->stream;
    loan->read_only = endpoint->kind == KIND_READER;
    return (PyObject *)loan;
}

static PyObject *writer_create(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    const char *name;
    cushare_writer_options options = {sizeof options};
    if (!PyArg_ParseTuple(args, "O!sO&O&O&O&O&O&O&", handle_type, &context, &name, to_uint64,
                          &options.frame_bytes, to_uint64, &options.max_frame_bytes, to_uint32,
                          &options.slots, to_uint32, &options.transports, to_uint64,
                          &options.max_description_bytes, to_uint32, &options.max_slots, to_uint32,
                          &options.trim_after_ms) ||
        !handle_check(context, KIND_CONTEXT)) {
        return NULL;
    }
    cushare_writer *writer;
    PyThreadState *thread = PyEval_SaveThread();
    cushare_status status = cushare_writer_create(context->pointer, name, &options, &writer);
    PyEval_RestoreThread(thread);
    return succeeded(status) ? handle_new(KIND_WRITER, writer, context) : NULL;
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
            char cause[1024];
            PyOS_snprintf(cause, sizeof cause, "%s", cushare_last_error());
            (void)cushare_frame_release(call->frame, call->stream);
            cushare_set_last_error(cause);
        }
    }
    return status;
}

/* acquire(writer, arrays, metadata, stream, timeout): a frame with room for such arrays. */
static PyObject *acquire(PyObject *module, PyObject *args) {
    (void)module;
    Handle *writer;
    PyObject *arrays;
    PyObject *metadata;
    PyObject *stream;
    PyObject *timeout;
    frame_call call;
    if (!PyArg_ParseTuple(args, "O!OOOO", handle_type, &writer, &arrays, &metadata, &stream,
                          &timeout) ||
        !handle_check(writer, KIND_WRITER) || !layout_plan(&call.plan, arrays, metadata)) {
        return NULL;
    }
    PyObject *loan = borrow(writer, stream, timeout, try_acquire, &call);
    if (loan && !succeeded(cushare_frame_keep_mapped(call.frame, &((Loan *)loan)->kept))) {
        ((Loan *)loan)->stream_named = true;
        Py_CLEAR(loan);
    }
    layout_free(&call.plan);
    return loan;
}

static cushare_status try_send(void *writer, void *arguments, int64_t timeout_ms) {
    frame_call *call = arguments;
    return cushare_writer_send(writer, call->source, call->plan.bytes, &call->plan.description,
                               call->stream, timeout_ms);
}

/* send(writer, (array,), metadata, stream, timeout) */
static PyObject *send_one(PyObject *module, PyObject *args) {
    (void)module;
    Handle *writer;
    PyObject *arrays;
    Array *array;
    PyObject *metadata;
    PyObject *timeout;
    frame_call call;
    if (!PyArg_ParseTuple(args, "O!OOO&O", handle_type, &writer, &arrays, &metadata, to_stream,
                          &call.stream, &timeout) ||
        !PyArg_Parse(arrays, "(O!)", array_type, &array) || !handle_check(writer, KIND_WRITER) ||
        !layout_plan(&call.plan, arrays, metadata)) {
        return NULL;
    }
    call.source = array->data;
    bool good = wait_on(writer, timeout, CUSHARE_TIMEOUT, try_send, &call);
    layout_free(&call.plan);
    return good ? Py_NewRef(Py_None) : NULL;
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

typedef struct open_call {
    const char *name;
    cushare_reader_options options;
    cushare_reader *reader;
} open_call;

static cushare_status try_open(void *context, void *arguments, int64_t timeout_ms) {
    open_call *call = arguments;
    return cushare_reader_open(context, call->name, &call->options, timeout_ms, &call->reader);
}

static PyObject *reader_open(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    int latest;
    int follow;
    PyObject *timeout;
    open_call call = {NULL, {sizeof call.options}};
    if (!PyArg_ParseTuple(args, "O!spO&O&pO&O&O", handle_type, &context, &call.name, &latest,
                          to_uint32, &call.options.max_held, to_uint32, &call.options.transports,
                          &follow, to_uint32, &call.options.read_only, to_uint32,
                          &call.options.background, &timeout) ||
        !handle_check(context, KIND_CONTEXT)) {
        return NULL;
    }
    call.options.delivery = latest ? CUSHARE_DELIVERY_LATEST : CUSHARE_DELIVERY_ALL;
    call.options.follow = (uint32_t)follow;
    return wait_on(context, timeout, CUSHARE_NOT_FOUND, try_open, &call)
               ? handle_new(KIND_READER, call.reader, context)
               : NULL;
}

static cushare_status try_receive(void *reader, void *arguments, int64_t timeout_ms) {
    frame_call *call = arguments;
    return cushare_reader_receive(reader, call->stream, timeout_ms, &call->frame);
}

/* receive(reader, stream, stream_named, timeout) */
static PyObject *receive(PyObject *module, PyObject *args) {
    (void)module;
    Handle *reader;
    PyObject *stream;
    int stream_named;
    PyObject *timeout;
    if (!PyArg_ParseTuple(args, "O!OpO", handle_type, &reader, &stream, &stream_named, &timeout) ||
        !handle_check(reader, KIND_READER)) {
        return NULL;
    }
    frame_call call;
    PyObject *loan = reader->interrupted;
    if (!loan) {
        loan = borrow(reader, stream, timeout, try_receive, &call);
    } else if (to_stream(stream, &((Loan *)loan)->stream)) {
        reader->interrupted = NULL;
    } else {
        return NULL;
    }
    if (!loan) {
        return NULL;
    }
    ((Loan *)loan)->stream_named = stream_named;
    /* A signal from the wait would be raised before the caller had the frame. Handlers run only on
     * the main thread, so at most one frame waits here. */
    if (PyErr_CheckSignals() < 0) {
        Py_XDECREF(reader->interrupted);
        reader->interrupted = loan;
        return NULL;
    }
    return loan;
}

PyMethodDef channel_functions[] = {
    {"writer_create", writer_create, METH_VARARGS, NULL},
    {"acquire", acquire, METH_VARARGS, NULL},
    {"send_one", send_one, METH_VARARGS, NULL},
    {"wait_readers", wait_readers, METH_VARARGS, NULL},
    {"flush", flush, METH_VARARGS, NULL},
    {"drain", drain, METH_VARARGS, NULL},
    {"evict", evict, METH_VARARGS, NULL},
    {"trim", trim, METH_VARARGS, NULL},
    {"writer_info", writer_info, METH_VARARGS, NULL},
    {"reader_open", reader_open, METH_VARARGS, NULL},
    {"receive", receive, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
