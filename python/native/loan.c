/* Loans: what keeps the memory behind arrays valid, and which streams use it. */
#include "native.h"

PyTypeObject *loan_type;

/* CU_STREAM_PER_THREAD means another stream on the thread that happens to drop the last array. */
#define PER_THREAD_STREAM ((cushare_stream)(uintptr_t)2)

Loan *loan_new(Handle *handle, PyObject *owner, int device) {
    Loan *loan = new_object(loan_type);
    if (loan) {
        loan->handle = handle ? handle_add_loan(handle) : NULL;
        loan->owner = Py_XNewRef(owner);
        loan->device = device;
    }
    return loan;
}

void loan_set_frame(Loan *loan, cushare_frame *frame, cushare_stream stream, bool is_received) {
    loan->frame = frame;
    loan->data = cushare_frame_data(frame);
    loan->bytes = cushare_frame_bytes(frame);
    loan->stream = stream;
    loan->read_only = is_received;
}

PyObject *loan_set_draft(Loan *loan, cushare_frame *frame, cushare_stream stream) {
    loan_set_frame(loan, frame, stream, false);
    if (!succeeded(cushare_frame_keep_mapped(frame, &loan->kept))) {
        loan->stream_named = true;
        Py_CLEAR(loan);
    }
    return (PyObject *)loan;
}

bool loan_check(const Loan *loan) {
    cushare_context_info info = {sizeof info};
    return !loan->handle ||
           succeeded(cushare_context_get_info(loan->handle->context->pointer, &info));
}

cushare_stream loan_last_stream(const Loan *loan) {
    bool known = loan->stream_named && !loan->consumers && loan->stream != PER_THREAD_STREAM;
    return known ? loan->stream : CUSHARE_STREAM_UNKNOWN;
}

/* A destructor cannot raise. Frame.release() listens for this, and else it is printed. */
static void report_failed_release(cushare_status status) {
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const char *text = cushare_last_error();
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    PyObject *errors = message ? PyImport_ImportModule("cushare._errors") : NULL;
    if (errors) {
        Py_XDECREF(PyObject_CallMethod(errors, "report_failed_release", "sO",
                                       cushare_status_name(status), message));
    }
    if (PyErr_Occurred()) {
        PyErr_WriteUnraisable((PyObject *)loan_type);
    }
    Py_XDECREF(errors);
    Py_XDECREF(message);
    PyErr_Restore(type, value, traceback);
}

static void loan_free(PyObject *self) {
    Loan *loan = (Loan *)self;
    cushare_status status = cushare_frame_release(loan->frame, loan_last_stream(loan));
    if (status == CUSHARE_CAPTURING) {
        status = cushare_frame_release(loan->frame, CUSHARE_STREAM_UNKNOWN);
    }
    if (status != CUSHARE_OK && status != CUSHARE_FORKED && Py_IsInitialized()) {
        report_failed_release(status);
    }
    cushare_mapping_close(loan->kept);
    Py_XDECREF(loan->consumers);
    Py_XDECREF(loan->stream_owners);
    Py_XDECREF(loan->owner);
    if (loan->handle) {
        handle_remove_loan(loan->handle);
    }
    free_object(self);
}

static bool order(Loan *loan, cushare_stream stream, cushare_stream earlier) {
    return stream == earlier || succeeded(handle_order(loan->handle, stream, earlier));
}

/* A write ends behind its consumers' streams, which must still exist then. */
static bool keep_stream(Loan *loan, PyObject *number) {
    if (!loan->stream_owners) {
        loan->stream_owners = PyList_New(0);
    }
    PyObject *module = loan->stream_owners ? PyImport_ImportModule("cushare._context") : NULL;
    PyObject *owner =
        module ? PyObject_CallMethod(module, "stream_owner", "Oi", number, loan->device) : NULL;
    loan->has_fleeting_stream = loan->has_fleeting_stream || owner == Py_None;
    bool good = owner && PyList_Append(loan->stream_owners, owner) == 0;
    Py_XDECREF(owner);
    Py_XDECREF(module);
    return good;
}

bool loan_lend_to(Loan *loan, cushare_stream consumer) {
    if (loan->device == ON_HOST || !loan->handle || consumer == loan->stream) {
        return true;
    }
    if (!loan->consumers) {
        loan->consumers = PySet_New(NULL);
    }
    PyObject *number = loan->consumers ? PyLong_FromVoidPtr(consumer) : NULL;
    bool good =
        number &&
        (loan->read_only || PySet_Contains(loan->consumers, number) || keep_stream(loan, number)) &&
        PySet_Add(loan->consumers, number) == 0 && order(loan, consumer, loan->stream);
    Py_XDECREF(number);
    return good;
}

bool loan_join(Loan *loan, cushare_stream stream) {
    bool good = loan->device == ON_HOST || order(loan, stream, loan->stream);
    if (good && loan->has_fleeting_stream) {
        loan->has_fleeting_stream = false;
        return order(loan, stream, CUSHARE_STREAM_UNKNOWN) && PySet_Clear(loan->consumers) == 0;
    }
    while (good && loan->consumers && PySet_Size(loan->consumers) > 0) {
        PyObject *number = PySet_Pop(loan->consumers);
        good = number && order(loan, stream, PyLong_AsVoidPtr(number));
        Py_XDECREF(number);
    }
    return good;
}

bool loan_check_frame(const Loan *loan) {
    if (!loan->frame) {
        PyErr_SetString(PyExc_ValueError, "the frame has been published");
    }
    return loan->frame != NULL;
}

static bool describe(Loan *loan, cushare_description *description) {
    if (loan->handle && loan->handle->kind == KIND_BUFFER) {
        return handle_check(loan->handle, KIND_BUFFER) &&
               succeeded(cushare_buffer_get_description(loan->handle->pointer, description));
    }
    return loan_check_frame(loan) &&
           succeeded(cushare_frame_get_description(loan->frame, description));
}

static PyObject *view(Loan *loan, const cushare_tensor *tensor) {
    bool has_strides = false;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        has_strides |= tensor->strides[axis] != 0;
    }
    return (PyObject *)array_new((Loan *)Py_NewRef((PyObject *)loan), loan->data + tensor->offset,
                                 tensor->dtype, tensor->rank, tensor->shape,
                                 has_strides ? tensor->strides : NULL);
}

/* The described arrays, and the metadata. */
static PyObject *contents(PyObject *self, PyObject *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    cushare_description description = {sizeof description};
    if (!describe(loan, &description)) {
        return NULL;
    }
    PyObject *arrays = PyTuple_New((Py_ssize_t)description.tensor_count);
    for (size_t i = 0; arrays && i < description.tensor_count; i++) {
        PyObject *array = view(loan, &description.tensors[i]);
        if (!array || PyTuple_SetItem(arrays, (Py_ssize_t)i, array) < 0) {
            Py_CLEAR(arrays);
        }
    }
    return Py_BuildValue("Ny#", arrays, description.metadata ? description.metadata : "",
                         (Py_ssize_t)description.metadata_bytes);
}

static PyObject *as_bytes(PyObject *self, PyObject *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    cushare_tensor tensor = {0, {CUSHARE_DTYPE_UINT, 8, 1}, 1, {(int64_t)loan->bytes}, {1}};
    return view(loan, &tensor);
}

static PyObject *fill(PyObject *self, PyObject *arrays) {
    return layout_fill((Loan *)self, arrays) ? Py_NewRef(Py_None) : NULL;
}

PyObject *stamps_to_tuple(const cushare_frame_info *info) {
    return Py_BuildValue("KKKKKLI", (unsigned long long)info->sequence,
                         (unsigned long long)info->time_ns, (unsigned long long)info->epoch,
                         (unsigned long long)info->dropped, (unsigned long long)info->request,
                         (long long)info->peer_pid, info->redeliveries);
}

static PyObject *stamps(PyObject *self, PyObject *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    cushare_frame_info info = {sizeof info};
    return loan_check_frame(loan) && succeeded(cushare_frame_get_info(loan->frame, &info))
               ? stamps_to_tuple(&info)
               : NULL;
}

static PyObject *acknowledge(PyObject *self, PyObject *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    return loan_check_frame(loan) && succeeded(cushare_frame_acknowledge(loan->frame))
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyObject *get_is_queued(PyObject *self, void *unused) {
    (void)unused;
    cushare_frame_info info = {sizeof info};
    return PyBool_FromLong(cushare_frame_get_info(((Loan *)self)->frame, &info) == CUSHARE_OK &&
                           info.is_queued);
}

static PyObject *get_nbytes(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromUnsignedLongLong(((Loan *)self)->bytes);
}

/* Publishes or discards an acquired frame, after the work of every stream that was given it. */
static PyObject *end_write(PyObject *self, PyObject *args) {
    Loan *loan = (Loan *)self;
    int publish;
    cushare_stream stream;
    if (!PyArg_ParseTuple(args, "pO&", &publish, to_stream, &stream) || !loan_check_frame(loan) ||
        !loan_join(loan, stream)) {
        return NULL;
    }
    cushare_status status = publish ? cushare_frame_publish(loan->frame, stream)
                                    : cushare_frame_release(loan->frame, stream);
    if (status == CUSHARE_OK || (!publish && status != CUSHARE_CAPTURING)) {
        loan->frame = NULL;
    }
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef loan_methods[] = {
    {"contents", contents, METH_NOARGS, NULL},
    {"as_bytes", as_bytes, METH_NOARGS, NULL},
    {"fill", fill, METH_O, NULL},
    {"stamps", stamps, METH_NOARGS, NULL},
    {"acknowledge", acknowledge, METH_NOARGS, NULL},
    {"end_write", end_write, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef loan_properties[] = {{"is_queued", get_is_queued, NULL, NULL, NULL},
                                        {"nbytes", get_nbytes, NULL, NULL, NULL},
                                        {NULL}};

static PyType_Slot loan_slots[] = {
    {Py_tp_getset, loan_properties},
    SLOT(Py_tp_dealloc, loan_free),
    {Py_tp_methods, loan_methods},
    {0, NULL},
};

PyType_Spec loan_spec = {"cushare._native.Loan", sizeof(Loan), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, loan_slots};
