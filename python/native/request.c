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

static int to_call(PyObject *object, void *call) {
    return PyArg_Parse(object, "O!", loan_type, call) &&
           handle_check((*(Loan **)call)->handle, KIND_CLIENT);
}

/* client_receive(call, stream, keeper, timeout): gives the loan of a request its reply, unless it
 * has that already. */
static PyObject *client_receive(PyObject *module, PyObject *args) {
    (void)module;
    Loan *loan;
    PyObject *keeper;
    PyObject *timeout;
    reply_call call = {0};
    if (!PyArg_ParseTuple(args, "O&O&OO", to_call, &loan, to_stream, &call.stream, &keeper,
                          &timeout)) {
        return NULL;
    }
    if (loan->frame) {
        return loan_join(loan, call.stream) && loan_set_stream(loan, call.stream, keeper)
                   ? Py_NewRef(Py_None)
                   : NULL;
    }
    /* The number 0 would take any other call's reply. */
    call.request = loan->request ? loan->request : UINT64_MAX;
    bool good = loan_set_stream(loan, call.stream, keeper) &&
                wait_on(loan->handle, timeout, CUSHARE_TIMEOUT, try_receive, &call);
    if (good) {
        loan->request = 0;
        loan_set_frame(loan, call.reply, false);
    }
    return good ? Py_NewRef(Py_None) : NULL;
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

/* reply(request, arrays, metadata, stream): with a copy. */
static PyObject *reply(PyObject *module, PyObject *args) {
    PyObject *arrays = PyTuple_GetItem(args, 1);
    if (arrays && PyTuple_Size(arrays) != 1) {
        return send_draft(acquire_reply(module, args), arrays) ? Py_NewRef(Py_None) : NULL;
    }
    Loan *request;
    layout plan;
    cushare_stream stream;
    if (!parse_answer(args, &request, &arrays, &plan, &stream)) {
        return NULL;
    }
    const Array *array = (const Array *)PyTuple_GetItem(arrays, 0);
    PyThreadState *thread = PyEval_SaveThread();
    cushare_status status =
        cushare_frame_reply(request->frame, array->data, plan.bytes, &plan.description, stream);
    PyEval_RestoreThread(thread);
    layout_free(&plan);
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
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
    {"client_cancel", client_cancel, METH_O, NULL},
    {"acquire_reply", acquire_reply, METH_VARARGS, NULL},
    {"reply", reply, METH_VARARGS, NULL},
    {"reject", reject, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
