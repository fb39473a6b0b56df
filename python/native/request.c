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

/* client_open(context, name, max_held, transports, timeout) */
static PyObject *client_open(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    PyObject *timeout;
    open_call call = {NULL, {sizeof call.options}};
    return PyArg_ParseTuple(args, "O&sO&O&O", to_context, &context, &call.name, to_uint32,
                            &call.options.max_held, to_uint32, &call.options.transports,
                            &timeout) &&
                   wait_on(context, timeout, CUSHARE_NOT_FOUND, try_open, &call)
               ? handle_new(KIND_CLIENT, call.client, context)
               : NULL;
}

typedef struct reply_call {
    uint64_t request;
    cushare_stream stream;
    cushare_frame *reply;
} reply_call;

static cushare_status try_receive(void *client, void *arguments, int64_t timeout_ms) {
    reply_call *call = arguments;
    return cushare_client_receive(client, &call->request, call->stream, timeout_ms, &call->reply);
}

/* client_receive(client, request, stream, stream_named, timeout, box): puts the reply's loan in a
 * list of one, where a signal cannot lose it. */
static PyObject *client_receive(PyObject *module, PyObject *args) {
    (void)module;
    Handle *client;
    int stream_named;
    PyObject *timeout;
    PyObject *box;
    reply_call call = {0};
    if (!PyArg_ParseTuple(args, "O!O&O&pOO!", handle_type, &client, to_uint64, &call.request,
                          to_stream, &call.stream, &stream_named, &timeout, &PyList_Type, &box) ||
        !handle_check(client, KIND_CLIENT)) {
        return NULL;
    }
    Loan *loan = wait_on(client, timeout, CUSHARE_TIMEOUT, try_receive, &call)
                     ? loan_new(client, NULL, client->device)
                     : NULL;
    if (!loan) {
        (void)cushare_frame_release(call.reply, call.stream);
        return NULL;
    }
    loan_set_frame(loan, call.reply, call.stream, true);
    loan->stream_named = stream_named;
    return PyList_SetItem(box, 0, (PyObject *)loan) < 0 ? NULL : Py_NewRef(Py_None);
}

/* client_cancel(client, request): whether the server may have taken it. */
static PyObject *client_cancel(PyObject *module, PyObject *args) {
    (void)module;
    Handle *client;
    uint64_t request;
    int may_be_taken;
    return PyArg_ParseTuple(args, "O!O&", handle_type, &client, to_uint64, &request) &&
                   handle_check(client, KIND_CLIENT) &&
                   succeeded(cushare_client_cancel(client->pointer, request, &may_be_taken))
               ? PyBool_FromLong(may_be_taken)
               : NULL;
}

/* (request, arrays, metadata, stream) */
static bool parse_answer(PyObject *args, Loan **request, PyObject **arrays, layout *plan,
                         cushare_stream *stream) {
    PyObject *metadata;
    return PyArg_ParseTuple(args, "O!OOO&", loan_type, request, arrays, &metadata, to_stream,
                            stream) &&
           loan_check_frame(*request) && layout_plan(plan, *arrays, metadata);
}

static PyObject *acquire_reply(PyObject *module, PyObject *args) {
    (void)module;
    Loan *request;
    PyObject *arrays;
    layout plan;
    cushare_stream stream;
    if (!parse_answer(args, &request, &arrays, &plan, &stream)) {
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

/* With a copy of one array. */
static PyObject *reply_one(PyObject *module, PyObject *args) {
    (void)module;
    Loan *request;
    PyObject *arrays;
    layout plan;
    cushare_stream stream;
    if (!parse_answer(args, &request, &arrays, &plan, &stream)) {
        return NULL;
    }
    Array *array;
    bool good = PyArg_Parse(arrays, "(O!)", array_type, &array);
    if (good) {
        PyThreadState *thread = PyEval_SaveThread();
        cushare_status status =
            cushare_frame_reply(request->frame, array->data, plan.bytes, &plan.description, stream);
        PyEval_RestoreThread(thread);
        good = succeeded(status);
    }
    layout_free(&plan);
    return good ? Py_NewRef(Py_None) : NULL;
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
    {"client_cancel", client_cancel, METH_VARARGS, NULL},
    {"acquire_reply", acquire_reply, METH_VARARGS, NULL},
    {"reply_one", reply_one, METH_VARARGS, NULL},
    {"reject", reject, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
