/* Handles, and the calls that contexts or all endpoints have. */
#include "native.h"

PyTypeObject *handle_type;

static const char *const kind_names[] = {"context", "writer", "reader", "buffer", "pool", "client"};

static cushare_status close_pointer(handle_kind kind, void *pointer, bool aborted, bool can_raise) {
    cushare_status status = CUSHARE_OK;
    PyThreadState *thread;
    begin_blocking(&thread);
    if (!can_raise) {
        cushare_set_interrupt_check(NULL, NULL);
    }
    switch (kind) {
    case KIND_CONTEXT:
        cushare_context_close(pointer);
        break;
    case KIND_WRITER:
        status = aborted ? cushare_writer_abort(pointer) : cushare_writer_close(pointer);
        break;
    case KIND_READER:
        cushare_reader_close(pointer);
        break;
    case KIND_BUFFER:
        cushare_buffer_close(pointer);
        break;
    case KIND_POOL:
        cushare_pool_close(pointer);
        break;
    case KIND_CLIENT:
        cushare_client_close(pointer);
        break;
    }
    end_blocking(&thread);
    return status;
}

/* Only an explicit close has a caller to tell of a failure. */
static bool finish(Handle *handle, bool report) {
    void *pointer = handle->pointer;
    if (!pointer) {
        return true;
    }
    if (handle->kind == KIND_BUFFER && handle->loans > 0) {
        cushare_status status = cushare_buffer_keep_mapped(pointer, &handle->kept);
        if (status != CUSHARE_OK && status != CUSHARE_FORKED) {
            /* Arrays point into it, so it stays open until they are gone. */
            return !report || succeeded(status);
        }
    }
    handle->pointer = NULL;
    Py_CLEAR(handle->interrupted);
    handle->is_finishing = true;
    cushare_status status = close_pointer(handle->kind, pointer, handle->aborted, report);
    handle->is_finishing = false;
    return !report || (!PyErr_Occurred() && (status == CUSHARE_FORKED || succeeded(status)));
}

PyObject *handle_new(handle_kind kind, void *pointer, Handle *context) {
    Handle *handle = new_object(handle_type);
    if (!handle) {
        close_pointer(kind, pointer, true, false);
        return NULL;
    }
    handle->kind = kind;
    handle->pointer = pointer;
    handle->context = context ? (Handle *)Py_NewRef((PyObject *)context) : handle;
    handle->device = context ? context->device : ON_HOST;
    return (PyObject *)handle;
}

bool handle_check(Handle *handle, handle_kind kind) {
    if (handle->kind != kind) {
        PyErr_Format(PyExc_TypeError, "this needs a %s, not a %s", kind_names[kind],
                     kind_names[handle->kind]);
        return false;
    }
    if (!handle->closed) {
        return true;
    }
    PyObject *errors = PyImport_ImportModule("cushare._errors");
    if (errors) {
        Py_XDECREF(PyObject_CallMethod(errors, "raise_closed", "s", kind_names[kind]));
        Py_DECREF(errors);
    }
    return false;
}

static int to_handle(PyObject *object, void *handle, handle_kind kind) {
    return PyArg_Parse(object, "O!", handle_type, handle) && handle_check(*(Handle **)handle, kind);
}

int to_context(PyObject *object, void *handle) {
    return to_handle(object, handle, KIND_CONTEXT);
}

int to_buffer(PyObject *object, void *handle) {
    return to_handle(object, handle, KIND_BUFFER);
}

int to_pool(PyObject *object, void *handle) {
    return to_handle(object, handle, KIND_POOL);
}

void handle_enter(Handle *handle) {
    Py_INCREF((PyObject *)handle);
    handle->users++;
}

void handle_leave(Handle *handle) {
    if (--handle->users == 0 && handle->closed) {
        finish(handle, false);
    }
    Py_DECREF((PyObject *)handle);
}

Handle *handle_add_loan(Handle *handle) {
    handle->loans++;
    return (Handle *)Py_NewRef((PyObject *)handle);
}

void handle_remove_loan(Handle *handle) {
    if (--handle->loans == 0 && handle->kept) {
        cushare_mapping_close(handle->kept);
        handle->kept = NULL;
    }
    Py_DECREF((PyObject *)handle);
}

static void handle_free(PyObject *self) {
    Handle *handle = (Handle *)self;
    finish(handle, false);
    if (handle->kind != KIND_CONTEXT) {
        Py_DECREF((PyObject *)handle->context);
    }
    free_object(self);
}

static PyObject *handle_close(PyObject *self, PyObject *unused) {
    (void)unused;
    Handle *handle = (Handle *)self;
    /* A context must outlast its endpoints, so it closes only with its last reference. */
    handle->closed = handle->kind != KIND_CONTEXT;
    return !handle->closed || handle->users > 0 || finish(handle, true) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *handle_abort(PyObject *self, PyObject *unused) {
    Handle *handle = (Handle *)self;
    handle->aborted = handle->aborted || !handle->closed;
    return handle_close(self, unused);
}

static cushare_status try_synchronize(void *context, void *stream, int64_t timeout_ms) {
    return cushare_stream_synchronize(context, stream, timeout_ms);
}

bool handle_synchronize(Handle *handle, cushare_stream stream) {
    return handle->device == ON_HOST ||
           wait_on(handle->context, Py_None, CUSHARE_TIMEOUT, try_synchronize, stream);
}

static PyObject *synchronize(PyObject *self, PyObject *stream_object) {
    Handle *handle = (Handle *)self;
    cushare_stream stream;
    return to_stream(stream_object, &stream) && handle_check(handle, handle->kind) &&
                   handle_synchronize(handle, stream)
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyObject *is_idle(PyObject *self, PyObject *stream_object) {
    Handle *handle = (Handle *)self;
    cushare_stream stream;
    return to_stream(stream_object, &stream) && handle_check(handle, handle->kind)
               ? PyBool_FromLong(cushare_stream_synchronize(handle->context->pointer, stream, 0) ==
                                 CUSHARE_OK)
               : NULL;
}

cushare_status handle_order(Handle *handle, cushare_stream stream, cushare_stream earlier) {
    PyThreadState *thread = earlier == CUSHARE_STREAM_UNKNOWN ? PyEval_SaveThread() : NULL;
    cushare_status status = cushare_stream_order(handle->context->pointer, stream, earlier);
    if (thread) {
        PyEval_RestoreThread(thread);
    }
    return status;
}

static PyObject *order(PyObject *self, PyObject *args) {
    Handle *handle = (Handle *)self;
    cushare_stream stream;
    cushare_stream earlier;
    return PyArg_ParseTuple(args, "O&O&", to_stream, &stream, to_stream, &earlier) &&
                   handle_check(handle, handle->kind) &&
                   succeeded(handle_order(handle, stream, earlier))
               ? Py_NewRef(Py_None)
               : NULL;
}

/* relaxed(function, *arguments): calls it where an allocation cannot end a graph capture. */
static PyObject *relaxed(PyObject *self, PyObject *args) {
    enum { CAPTURE_MODE_RELAXED = 2 };
    cushare_context *context = ((Handle *)self)->context->pointer;
    PyObject *function = PyTuple_GetItem(args, 0);
    PyObject *arguments = function ? PyTuple_GetSlice(args, 1, PY_SSIZE_T_MAX) : NULL;
    if (!arguments) {
        return NULL;
    }
    int mode = cushare_exchange_capture_mode(context, CAPTURE_MODE_RELAXED);
    PyObject *result = PyObject_Call(function, arguments, NULL);
    cushare_exchange_capture_mode(context, mode);
    Py_DECREF(arguments);
    return result;
}

static PyObject *connection_to_dict(const cushare_connection *link) {
    PyObject *reasons = PyDict_New();
    for (uint32_t i = 0; reasons && i < link->passed_over_count; i++) {
        const cushare_reason *reason = &link->passed_over[i];
        PyObject *text =
            PyUnicode_DecodeUTF8(reason->text, (Py_ssize_t)strlen(reason->text), "replace");
        if (!text ||
            PyDict_SetItemString(reasons, cushare_transport_name(reason->transport), text) < 0) {
            Py_CLEAR(reasons);
        }
        Py_XDECREF(text);
    }
    return Py_BuildValue(
        "{sK sL sK ss ss sI sI sN sN sN ss ss sK sK sK sK}", "id", (unsigned long long)link->id,
        "peer_pid", (long long)link->peer_pid, "dropped", (unsigned long long)link->dropped,
        "transport", cushare_transport_name(link->transport), "peer_status",
        cushare_status_name(link->peer_status), "held", link->held, "downgrades", link->downgrades,
        "unpinned", PyBool_FromLong(link->unpinned != 0), "passed_over", reasons, "summary",
        PyUnicode_DecodeUTF8(link->summary, (Py_ssize_t)strlen(link->summary), "replace"),
        "peer_program", link->peer_program, "delivery",
        link->delivery == CUSHARE_DELIVERY_LATEST ? "latest" : "all", "lag",
        (unsigned long long)link->lag, "held_ms", (unsigned long long)link->held_ms, "stalled_ms",
        (unsigned long long)link->stalled_ms, "memory_bytes",
        (unsigned long long)link->memory_bytes);
}

/* Raises unless it is an open writer, reader, buffer or client. */
static bool check_endpoint(Handle *handle) {
    bool is_endpoint = handle->kind != KIND_CONTEXT && handle->kind != KIND_POOL;
    return handle_check(handle, is_endpoint ? handle->kind : KIND_READER);
}

static PyObject *connection(PyObject *self, PyObject *args) {
    Handle *handle = (Handle *)self;
    uint32_t index = 0;
    if (!PyArg_ParseTuple(args, "|O&", to_uint32, &index) || !check_endpoint(handle)) {
        return NULL;
    }
    cushare_connection link = {sizeof link};
    cushare_status status;
    if (handle->kind == KIND_WRITER) {
        status = cushare_writer_get_connection(handle->pointer, index, &link);
    } else if (handle->kind == KIND_READER) {
        status = cushare_reader_get_connection(handle->pointer, &link);
    } else if (handle->kind == KIND_CLIENT) {
        status = cushare_client_get_connection(handle->pointer, &link);
    } else if (PyTuple_Size(args) > 0) {
        status = cushare_buffer_get_holder(handle->pointer, index, &link);
    } else {
        status = cushare_buffer_get_connection(handle->pointer, &link);
    }
    return succeeded(status) ? connection_to_dict(&link) : NULL;
}

/* As in _endpoint.py. */
enum { EVENT_FRAME, EVENT_PEER, EVENT_DRAINED };

static cushare_waitable *waitable_of(Handle *handle, int event) {
    if (!check_endpoint(handle)) {
        return NULL;
    }
    if (event != EVENT_FRAME && handle->kind == KIND_WRITER) {
        return (event == EVENT_PEER ? cushare_writer_readers_waitable
                                    : cushare_writer_drain_waitable)(handle->pointer);
    }
    if (event != EVENT_FRAME && handle->kind == KIND_READER) {
        return cushare_reader_open_waitable(handle->pointer);
    }
    return handle->kind == KIND_WRITER   ? cushare_writer_waitable(handle->pointer)
           : handle->kind == KIND_READER ? cushare_reader_waitable(handle->pointer)
           : handle->kind == KIND_CLIENT ? cushare_client_waitable(handle->pointer)
                                         : cushare_buffer_waitable(handle->pointer);
}

static PyObject *pollable(PyObject *self, PyObject *args) {
    int event = EVENT_FRAME;
    cushare_waitable *waitable =
        PyArg_ParseTuple(args, "|i", &event) ? waitable_of((Handle *)self, event) : NULL;
    intptr_t result;
    return !PyErr_Occurred() && succeeded(cushare_waitable_get_pollable(waitable, &result))
               ? PyLong_FromSsize_t(result)
               : NULL;
}

/* is_ready(): whether a wait on the endpoint would end at once. */
static PyObject *is_ready(PyObject *self, PyObject *unused) {
    (void)unused;
    cushare_waitable *waitable = waitable_of((Handle *)self, EVENT_FRAME);
    if (PyErr_Occurred()) {
        return NULL;
    }
    size_t index;
    cushare_status status = cushare_wait_any(&waitable, 1, 0, &index);
    return status == CUSHARE_TIMEOUT || succeeded(status) ? PyBool_FromLong(status == CUSHARE_OK)
                                                          : NULL;
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(((Handle *)self)->device);
}

static PyObject *get_closed(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(((Handle *)self)->closed);
}

static PyObject *get_is_closing(PyObject *self, void *unused) {
    (void)unused;
    const Handle *handle = (Handle *)self;
    return PyBool_FromLong(handle->closed && (handle->users > 0 || handle->is_finishing));
}

static PyMethodDef handle_methods[] = {
    {"close", handle_close, METH_NOARGS, NULL}, {"abort", handle_abort, METH_NOARGS, NULL},
    {"synchronize", synchronize, METH_O, NULL}, {"is_idle", is_idle, METH_O, NULL},
    {"order", order, METH_VARARGS, NULL},       {"relaxed", relaxed, METH_VARARGS, NULL},
    {"is_ready", is_ready, METH_NOARGS, NULL},  {"connection", connection, METH_VARARGS, NULL},
    {"pollable", pollable, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL},
};

static PyGetSetDef handle_properties[] = {{"device", get_device, NULL, NULL, NULL},
                                          {"closed", get_closed, NULL, NULL, NULL},
                                          {"is_closing", get_is_closing, NULL, NULL, NULL},
                                          {NULL}};

static PyType_Slot handle_slots[] = {
    SLOT(Py_tp_dealloc, handle_free),
    {Py_tp_methods, handle_methods},
    {Py_tp_getset, handle_properties},
    {0, NULL},
};

PyType_Spec handle_spec = {"cushare._native.Handle", sizeof(Handle), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, handle_slots};

static PyObject *context_create(PyObject *module, PyObject *args) {
    (void)module;
    cushare_context_options options = {sizeof options};
    int location;
    if (!PyArg_ParseTuple(args, "iiO&O&zz", &location, &options.device, to_uint32,
                          &options.transports, to_uint64, &options.max_pinned_bytes,
                          &options.directory, &options.allowed_users)) {
        return NULL;
    }
    options.location = (cushare_location)location;
    cushare_context *context;
    PyThreadState *thread = PyEval_SaveThread();
    cushare_status status = cushare_context_create(&options, &context);
    PyEval_RestoreThread(thread);
    Handle *handle = succeeded(status) ? (Handle *)handle_new(KIND_CONTEXT, context, NULL) : NULL;
    if (!handle) {
        return NULL;
    }
    cushare_context_info info = {sizeof info};
    if (!succeeded(cushare_context_get_info(context, &info))) {
        Py_DECREF((PyObject *)handle);
        return NULL;
    }
    handle->device = info.device;
    return Py_BuildValue("Nyyy", handle, info.device_uuid, info.device_name, info.reason);
}

static PyObject *list_names(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    long long timeout_ms;
    if (!PyArg_ParseTuple(args, "O!L", handle_type, &context, &timeout_ms) ||
        !handle_check(context, KIND_CONTEXT)) {
        return NULL;
    }
    char *json = NULL;
    PyThreadState *thread;
    begin_blocking(&thread);
    cushare_status status = cushare_list(context->pointer, timeout_ms, &json);
    end_blocking(&thread);
    PyObject *text = succeeded(status) ? PyBytes_FromString(json) : NULL;
    cushare_free(json);
    return text;
}

/* One slice of a wait, so that the caller can answer signals and notice a close. */
static PyObject *wait_any(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *handles;
    long long timeout_ms;
    int event = EVENT_FRAME;
    if (!PyArg_ParseTuple(args, "O!L|i", &PyTuple_Type, &handles, &timeout_ms, &event)) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_Size(handles);
    cushare_waitable **waitables = calloc((size_t)count + 1, sizeof *waitables);
    if (!waitables) {
        return PyErr_NoMemory();
    }
    Py_ssize_t entered = 0;
    Py_ssize_t has_frame = -1;
    for (; entered < count; entered++) {
        Handle *handle;
        if (!PyArg_Parse(PyTuple_GetItem(handles, entered), "O!", handle_type, &handle)) {
            break;
        }
        waitables[entered] = waitable_of(handle, event);
        if (PyErr_Occurred()) {
            break;
        }
        handle_enter(handle);
        has_frame = handle->interrupted ? entered : has_frame;
    }
    PyObject *result = NULL;
    if (entered == count && has_frame >= 0) {
        result = PyLong_FromSsize_t(has_frame);
    } else if (entered == count) {
        size_t index;
        PyThreadState *thread = PyEval_SaveThread();
        cushare_status status = cushare_wait_any(waitables, (size_t)count, timeout_ms, &index);
        PyEval_RestoreThread(thread);
        result = succeeded(status) ? PyLong_FromSize_t(index) : NULL;
    }
    while (entered > 0) {
        handle_leave((Handle *)PyTuple_GetItem(handles, --entered));
    }
    free(waitables);
    return result;
}

PyMethodDef handle_functions[] = {
    {"context_create", context_create, METH_VARARGS, NULL},
    {"list_names", list_names, METH_VARARGS, NULL},
    {"wait_any", wait_any, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
