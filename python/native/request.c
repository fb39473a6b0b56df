/* Clients, and a server's answers. Requests are sent by writer.c. */
#include "native.h"

typedef struct open_call {
    const char *name;
    cushare_client_options options;
    cushare_client *client;
} open_call;

static cushare_status try_open(void *context, void *arguments, int64_t timeout_ms) {
    open_call *call = arguments;
    return cushare_client_open(context, call->name, &call->options, timeout_ms, &call->client);
}

/* client_open(context, name, max_held, transports, follow, timeout) */
static PyObject *client_open(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    PyObject *timeout;
    open_call call = {NULL, {sizeof call.options, .takes_parts = 1}};
    return PyArg_ParseTuple(args, "O&sO&O&O&O", to_context, &context, &call.name, to_uint32,
                            &call.options.max_held, to_uint32, &call.options.transports, to_uint32,
                            &call.options.follow, &timeout) &&
                   wait_on(context, timeout, CUSHARE_NOT_FOUND, try_open, &call)
               ? handle_new(KIND_CLIENT, call.client, context)
               : NULL;
}

typedef struct reply_call {
    uint64_t request;
    cushare_stream stream;
    bool wants_parts;
    bool is_part;
    cushare_frame *reply;
} reply_call;

static cushare_status try_receive(void *client, void *arguments, int64_t timeout_ms) {
    enum { MOST_SKIPPED = 1024 };
    reply_call *call = arguments;
    cushare_frame_info info = {sizeof info};
    /* The count keeps an endless stream from hiding the timeout, or a signal. */
    for (int skipped = 0; skipped < MOST_SKIPPED; skipped++) {
        cushare_status status = cushare_client_receive(client, &call->request, call->stream,
                                                       skipped ? 0 : timeout_ms, &call->reply);
        call->is_part = status == CUSHARE_OK &&
                        cushare_frame_get_info(call->reply, &info) == CUSHARE_OK && info.is_part;
        if (!call->is_part || call->wants_parts) {
            return status;
        }
        (void)cushare_frame_release(call->reply, call->stream);
    }
    cushare_set_last_error("only parts of the reply came in time; wait longer");
    return CUSHARE_TIMEOUT;
}

static int to_call(PyObject *object, void *call) {
    return PyArg_Parse(object, "O!", loan_type, call) &&
           handle_check((*(Loan **)call)->handle, KIND_CLIENT);
}

/* client_receive(call, stream, keeper, timeout[, part]): gives the loan of a request its reply,
 * unless it has that already. A part that comes first goes to the empty loan `part`, and the result
 * is then True. Without that loan, parts are skipped. */
static PyObject *client_receive(PyObject *module, PyObject *args) {
    (void)module;
    Loan *loan;
    Loan *part = NULL;
    PyObject *keeper;
    PyObject *timeout;
    reply_call call = {0};
    if (!PyArg_ParseTuple(args, "O&O&OO|O!", to_call, &loan, to_stream, &call.stream, &keeper,
                          &timeout, loan_type, &part)) {
        return NULL;
    }
    if (loan->frame) {
        return loan_join(loan, call.stream) && loan_set_stream(loan, call.stream, keeper)
                   ? Py_NewRef(Py_False)
                   : NULL;
    }
    /* The number 0 would take any other call's reply. */
    call.request = loan->request ? loan->request : UINT64_MAX;
    call.wants_parts = part != NULL;
    if (!wait_on(loan->handle, timeout, CUSHARE_TIMEOUT, try_receive, &call)) {
        return NULL;
    }
    if (part && call.is_part) {
        loan = part;
    }
    loan->request = 0;
    loan_set_frame(loan, call.reply, false);
    return loan_set_stream(loan, call.stream, keeper) ? PyBool_FromLong(call.is_part) : NULL;
}

/* client_ready(client): a list of the requests that have news since the last call. */
static PyObject *client_ready(PyObject *module, PyObject *object) {
    (void)module;
    Handle *client;
    if (!PyArg_Parse(object, "O!", handle_type, &client) || !handle_check(client, KIND_CLIENT)) {
        return NULL;
    }
    enum { MOST_READY = 128 };
    uint64_t requests[MOST_READY];
    Py_ssize_t count = 0;
    cushare_status status = CUSHARE_OK;
    while (count < MOST_READY &&
           (status = cushare_client_next_ready(client->pointer, &requests[count])) == CUSHARE_OK) {
        count++;
    }
    PyObject *list = status == CUSHARE_NOT_FOUND || succeeded(status) ? PyList_New(count) : NULL;
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *number = PyLong_FromUnsignedLongLong(requests[i]);
        if (!number || PyList_SetItem(list, i, number) < 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

/* client_cancel(call): whether the server may have taken the request. */
static PyObject *client_cancel(PyObject *module, PyObject *object) {
    (void)module;
    Loan *loan;
    if (!to_call(object, &loan)) {
        return NULL;
    }
    int may_be_taken = loan->frame || loan->is_over;
    if (loan->request &&
        cushare_client_cancel(loan->handle->pointer, loan->request, &may_be_taken) != CUSHARE_OK) {
        may_be_taken = 1;
    }
    loan->request = 0;
    (void)loan_release(loan);
    return PyBool_FromLong(may_be_taken);
}

/* acquire_reply(request, arrays, metadata, stream) */
static PyObject *acquire_reply(PyObject *module, PyObject *args) {
    (void)module;
    Loan *request;
    PyObject *arrays;
    PyObject *metadata;
    layout plan;
    cushare_stream stream;
    if (!PyArg_ParseTuple(args, "O!OOO&", loan_type, &request, &arrays, &metadata, to_stream,
                          &stream) ||
        !loan_check_frame(request) || !layout_plan(&plan, arrays, metadata)) {
        return NULL;
    }
    Loan *loan = loan_new(request->handle, NULL, request->device);
    cushare_frame *reply = NULL;
    if (loan) {
        PyThreadState *thread = PyEval_SaveThread();
        cushare_status status = cushare_frame_acquire_reply(request->frame, plan.bytes,
                                                            &plan.description, stream, &reply);
        PyEval_RestoreThread(thread);
        if (!succeeded(status)) {
            Py_CLEAR(loan);
        }
    }
    layout_free(&plan);
    return loan ? loan_set_draft(loan, reply, stream) : NULL;
}

/* A copy of some arrays, as a request's reply or as one of its parts. */
typedef struct answer_call {
    cushare_frame *request;
    layout plan;
    cushare_piece *pieces;
    size_t count;
    cushare_stream stream;
    bool is_part;
    bool is_unwanted;
} answer_call;

static cushare_status answer_with_one(const answer_call *call, int64_t timeout_ms) {
    const layout *plan = &call->plan;
    const void *data = call->count ? call->pieces->source : NULL;
    return call->is_part ? cushare_frame_send_part(call->request, data, plan->bytes,
                                                   &plan->description, call->stream, timeout_ms)
                         : cushare_frame_reply(call->request, data, plan->bytes, &plan->description,
                                               call->stream);
}

static cushare_status answer_with_several(cushare_context *context, answer_call *call,
                                          int64_t timeout_ms) {
    const layout *plan = &call->plan;
    cushare_frame *frame = NULL;
    cushare_status status =
        call->is_part ? cushare_frame_acquire_part(call->request, plan->bytes, &plan->description,
                                                   call->stream, timeout_ms, &frame)
                      : cushare_frame_acquire_reply(call->request, plan->bytes, &plan->description,
                                                    call->stream, &frame);
    if (status != CUSHARE_OK) {
        return status;
    }
    for (size_t i = 0; i < call->count; i++) {
        call->pieces[i].destination = (char *)cushare_frame_data(frame) + plan->tensors[i].offset;
    }
    status = cushare_copy_pieces(context, call->pieces, call->count, call->stream);
    if (status == CUSHARE_OK) {
        status = cushare_frame_publish(frame, call->stream);
    }
    if (status != CUSHARE_OK) {
        release_keeping_error(frame, call->stream);
    }
    return status;
}

static cushare_status try_answer(void *context, void *arguments, int64_t timeout_ms) {
    answer_call *call = arguments;
    cushare_status status = call->count > 1 ? answer_with_several(context, call, timeout_ms)
                                            : answer_with_one(call, timeout_ms);
    call->is_unwanted = call->is_part && (status == CUSHARE_PEER_LOST || status == CUSHARE_EVICTED);
    return call->is_unwanted ? CUSHARE_OK : status;
}

/* answer(request, arrays, metadata, stream, is_part, timeout): whether the client still wants it.
 */
static PyObject *answer(PyObject *module, PyObject *args) {
    (void)module;
    Loan *request;
    PyObject *arrays;
    PyObject *metadata;
    PyObject *timeout;
    int is_part;
    answer_call call;
    if (!PyArg_ParseTuple(args, "O!OOO&pO", loan_type, &request, &arrays, &metadata, to_stream,
                          &call.stream, &is_part, &timeout) ||
        !loan_check_frame(request) || !layout_plan(&call.plan, arrays, metadata)) {
        return NULL;
    }
    cushare_piece only;
    call.request = request->frame;
    call.is_part = is_part;
    call.count = (size_t)PyTuple_Size(arrays);
    call.pieces = call.count > 1 ? malloc(call.count * sizeof only) : &only;
    for (size_t i = 0; call.pieces && i < call.count; i++) {
        const Array *array = (const Array *)PyTuple_GetItem(arrays, (Py_ssize_t)i);
        call.pieces[i] = (cushare_piece){NULL, array->data, array_bytes(array)};
    }
    bool good = call.pieces ? wait_on(request->handle, timeout, CUSHARE_TIMEOUT, try_answer, &call)
                            : PyErr_NoMemory() != NULL;
    if (call.pieces != &only) {
        free(call.pieces);
    }
    layout_free(&call.plan);
    return good ? PyBool_FromLong(!call.is_unwanted) : NULL;
}

/* reject(request, text) */
static PyObject *reject(PyObject *module, PyObject *args) {
    (void)module;
    Loan *request;
    const char *text;
    if (!PyArg_ParseTuple(args, "O!y", loan_type, &request, &text) || !loan_check_frame(request)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    cushare_status status = cushare_frame_reject(request->frame, text);
    PyEval_RestoreThread(thread);
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef request_functions[] = {
    {"client_open", client_open, METH_VARARGS, NULL},
    {"client_receive", client_receive, METH_VARARGS, NULL},
    {"client_ready", client_ready, METH_O, NULL},
    {"client_cancel", client_cancel, METH_O, NULL},
    {"acquire_reply", acquire_reply, METH_VARARGS, NULL},
    {"answer", answer, METH_VARARGS, NULL},
    {"reject", reject, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
