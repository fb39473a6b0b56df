/* Loans: what keeps the memory behind arrays valid, until it is published or given back. */
#include "native.h"

PyTypeObject *loan_type;

Loan *loan_new(Handle *handle, PyObject *owner, int device) {
    Loan *loan = new_object(loan_type);
    if (loan) {
        loan->handle = handle ? handle_add_loan(handle) : NULL;
        loan->owner = Py_XNewRef(owner);
        loan->device = device;
    }
    return loan;
}

void loan_set_frame(Loan *loan, cushare_frame *frame, bool is_writable) {
    loan->frame = frame;
    loan->data = cushare_frame_data(frame);
    loan->bytes = cushare_frame_bytes(frame);
    loan->read_only = !is_writable;
}

PyObject *loan_set_draft(Loan *loan, cushare_frame *frame, cushare_stream stream) {
    loan_set_frame(loan, frame, true);
    loan->stream = loan->last_used = stream;
    loan->is_write = true;
    if (!succeeded(cushare_frame_keep_mapped(frame, &loan->kept))) {
        loan->knows_streams = true;
        Py_CLEAR(loan);
    }
    return (PyObject *)loan;
}

static bool raise_over(void) {
    PyObject *errors = PyImport_ImportModule("cushare._errors");
    if (errors) {
        Py_XDECREF(PyObject_CallMethod(errors, "raise_given_back", NULL));
        Py_DECREF(errors);
    }
    return false;
}

bool loan_check(const Loan *loan) {
    if (loan->is_over) {
        return raise_over();
    }
    cushare_context_info info = {sizeof info};
    return !loan->handle ||
           succeeded(cushare_context_get_info(loan->handle->context->pointer, &info));
}

bool loan_check_frame(const Loan *loan) {
    return loan->frame || raise_over();
}

static void mark_over(Loan *loan) {
    loan->frame = NULL;
    loan->request = 0;
    loan->has_access = false;
    loan->is_over = true;
    fork_remove_loan(loan);
}

void loan_move_frame(Loan *to, Loan *from) {
    loan_set_frame(to, from->frame, !from->read_only);
    to->has_fleeting_stream = loan_last_stream(from) == CUSHARE_STREAM_UNKNOWN;
    to->stream = from->stream;
    to->stream_owners = Py_XNewRef(from->stream_owners);
    mark_over(from);
}

static cushare_status give_back(const Loan *loan, cushare_stream stream) {
    if (loan->frame) {
        return cushare_frame_release(loan->frame, stream);
    }
    return loan->is_write ? cushare_buffer_discard(loan->handle->pointer, stream)
                          : cushare_buffer_release(loan->handle->pointer, stream);
}

/* A client or buffer that has closed has let go of everything. */
static bool has_open_handle(const Loan *loan) {
    return loan->handle && loan->handle->pointer;
}

cushare_status loan_release(Loan *loan) {
    cushare_status status = CUSHARE_OK;
    int may_be_taken;
    if (loan->frame || (loan->has_access && has_open_handle(loan))) {
        status = give_back(loan, loan_last_stream(loan));
        if (status == CUSHARE_CAPTURING) {
            status = give_back(loan, CUSHARE_STREAM_UNKNOWN);
        }
    } else if (loan->request && has_open_handle(loan)) {
        (void)cushare_client_cancel(loan->handle->pointer, loan->request, &may_be_taken);
    }
    mark_over(loan);
    return status == CUSHARE_FORKED ? CUSHARE_OK : status;
}

bool loan_publish(Loan *loan, cushare_stream stream) {
    bool is_buffer = loan->has_access;
    /* Joining may let other threads run, and so the checks come after it. */
    if (!loan_join(loan, stream) || !loan_check(loan) ||
        !(is_buffer ? handle_check(loan->handle, KIND_BUFFER) : loan_check_frame(loan)) ||
        !succeeded(is_buffer ? cushare_buffer_release(loan->handle->pointer, stream)
                             : cushare_frame_publish(loan->frame, stream))) {
        return false;
    }
    mark_over(loan);
    return loan_expire_arrays(loan);
}

static void loan_free(PyObject *self) {
    Loan *loan = (Loan *)self;
    cushare_status status = loan_release(loan);
    /* A destructor cannot raise, so the failure is printed. */
    if (status != CUSHARE_OK && Py_IsInitialized()) {
        PyObject *type;
        PyObject *value;
        PyObject *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        (void)succeeded(status);
        PyErr_WriteUnraisable((PyObject *)loan_type);
        PyErr_Restore(type, value, traceback);
    }
    cushare_mapping_close(loan->kept);
    Py_XDECREF(loan->to_expire);
    Py_XDECREF(loan->consumers);
    Py_XDECREF(loan->stream_owners);
    Py_XDECREF(loan->owner);
    if (loan->handle) {
        handle_remove_loan(loan->handle);
    }
    free_object(self);
}

static bool describe(Loan *loan, cushare_description *description) {
    if (loan->handle && loan->handle->kind == KIND_BUFFER) {
        return handle_check(loan->handle, KIND_BUFFER) &&
               succeeded(cushare_buffer_get_description(loan->handle->pointer, description));
    }
    return loan_check_frame(loan) &&
           succeeded(cushare_frame_get_description(loan->frame, description));
}

/* No array library can address part of a byte, so such a tensor is given as its packed bytes. */
static cushare_tensor packed_bytes_of(const cushare_tensor *tensor) {
    uint64_t elements = 1;
    for (uint32_t axis = 0; axis < tensor->rank && elements > 0; axis++) {
        uint64_t step = tensor->strides[axis] > 0 ? (uint64_t)tensor->strides[axis] : 0;
        elements = tensor->shape[axis] ? elements + step * (uint64_t)(tensor->shape[axis] - 1) : 0;
    }
    int64_t bytes = (int64_t)((elements * tensor->dtype.bits * tensor->dtype.lanes + 7) / 8);
    return (cushare_tensor){tensor->offset, {CUSHARE_DTYPE_UINT, 8, 1}, 1, {bytes}, {1}};
}

static PyObject *view(Loan *loan, const cushare_tensor *tensor) {
    cushare_tensor packed;
    if (tensor->dtype.bits * tensor->dtype.lanes % 8 != 0) {
        packed = packed_bytes_of(tensor);
        tensor = &packed;
    }
    bool has_strides = false;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        has_strides |= tensor->strides[axis] != 0;
    }
    if (loan->frame || loan->has_access) {
        fork_add_loan(loan);
    }
    return (PyObject *)array_new((Loan *)Py_NewRef((PyObject *)loan), loan->data + tensor->offset,
                                 tensor->dtype, tensor->rank, tensor->shape,
                                 has_strides ? tensor->strides : NULL);
}

static PyObject *names_to_tuple(const cushare_description *description) {
    size_t count = description->names ? description->tensor_count : 0;
    PyObject *names = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; names && i < count; i++) {
        PyObject *name = PyUnicode_FromString(description->names[i]);
        if (!name || PyTuple_SetItem(names, (Py_ssize_t)i, name) < 0) {
            Py_CLEAR(names);
        }
    }
    return names;
}

/* The described arrays, their names if they have any, and the metadata. */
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
    return Py_BuildValue("NNy#", arrays, arrays ? names_to_tuple(&description) : NULL,
                         description.metadata ? description.metadata : "",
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

static bool loan_is_job(const Loan *loan) {
    cushare_frame_info info = {sizeof info};
    return loan->frame && cushare_frame_get_info(loan->frame, &info) == CUSHARE_OK &&
           info.is_queued;
}

static PyObject *get_is_queued(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(loan_is_job((Loan *)self));
}

static PyObject *get_is_cancelled(PyObject *self, void *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    cushare_frame_info info = {sizeof info};
    return loan_check_frame(loan) && succeeded(cushare_frame_get_info(loan->frame, &info))
               ? PyBool_FromLong(info.is_cancelled != 0)
               : NULL;
}

static PyObject *get_request(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromUnsignedLongLong(((Loan *)self)->request);
}

static PyObject *get_nbytes(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromUnsignedLongLong(((Loan *)self)->bytes);
}

static PyObject *get_is_over(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(((Loan *)self)->is_over);
}

static PyObject *get_has_access(PyObject *self, void *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    return PyBool_FromLong(loan->has_access && !loan->handle->closed);
}

/* Setting `is_copied` releases a frame, unless it is a job. Python runs signal handlers after a
 * call, but not after an assignment, and so none can come between this and the return of the copy.
 */
static int set_is_copied(PyObject *self, PyObject *value, void *unused) {
    (void)value;
    (void)unused;
    return loan_is_job((Loan *)self) || succeeded(loan_release((Loan *)self)) ? 0 : -1;
}

static PyObject *get_expires(PyObject *self, void *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    return PyBool_FromLong(loan->is_write || loan->has_access || loan->is_over ||
                           loan_is_job(loan));
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(((Loan *)self)->device);
}

static PyObject *get_metadata(PyObject *self, void *unused) {
    (void)unused;
    cushare_description description = {sizeof description};
    return describe((Loan *)self, &description)
               ? PyBytes_FromStringAndSize(description.metadata ? description.metadata : "",
                                           (Py_ssize_t)description.metadata_bytes)
               : NULL;
}

static PyObject *get_read_only(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(((Loan *)self)->read_only);
}

static PyObject *publish(PyObject *self, PyObject *stream_object) {
    cushare_stream stream;
    return to_stream(stream_object, &stream) && loan_publish((Loan *)self, stream)
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyObject *release(PyObject *self, PyObject *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    /* Arrays that no guard knows of may still point into a job that has failed. */
    if (!loan->kept && loan_is_job(loan)) {
        (void)cushare_frame_keep_mapped(loan->frame, &loan->kept);
    }
    /* First, so that other threads stop using the memory before it goes. */
    bool has_expired = loan_expire_arrays(loan);
    cushare_status status = loan_release(loan);
    return has_expired && succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *keep_across_fork(PyObject *self, PyObject *unused) {
    (void)unused;
    fork_add_loan((Loan *)self);
    Py_RETURN_NONE;
}

/* keep_version(access): this loan's arrays keep the read that the other loan has. */
static PyObject *keep_version(PyObject *self, PyObject *access) {
    Loan *loan = (Loan *)self;
    Py_XDECREF(loan->owner);
    loan->owner = Py_NewRef(access);
    return fork_inherit(loan) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef loan_methods[] = {
    {"contents", contents, METH_NOARGS, NULL},
    {"as_bytes", as_bytes, METH_NOARGS, NULL},
    {"fill", fill, METH_O, NULL},
    {"stamps", stamps, METH_NOARGS, NULL},
    {"acknowledge", acknowledge, METH_NOARGS, NULL},
    {"publish", publish, METH_O, NULL},
    {"release", release, METH_NOARGS, NULL},
    {"use_on", loan_use_on, METH_O, NULL},
    {"lose_track", loan_lose_track, METH_NOARGS, NULL},
    {"at_end", loan_at_end, METH_VARARGS, NULL},
    {"keep_version", keep_version, METH_O, NULL},
    {"keep_across_fork", keep_across_fork, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef loan_properties[] = {{"is_queued", get_is_queued, NULL, NULL, NULL},
                                        {"is_cancelled", get_is_cancelled, NULL, NULL, NULL},
                                        {"request", get_request, NULL, NULL, NULL},
                                        {"is_over", get_is_over, NULL, NULL, NULL},
                                        {"has_access", get_has_access, NULL, NULL, NULL},
                                        {"is_copied", NULL, set_is_copied, NULL, NULL},
                                        {"expires", get_expires, NULL, NULL, NULL},
                                        {"device", get_device, NULL, NULL, NULL},
                                        {"metadata", get_metadata, NULL, NULL, NULL},
                                        {"read_only", get_read_only, NULL, NULL, NULL},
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

/* let_go(holder, name): sets the attribute that holds a loan to None. If that was the loan's last
 * reference, a failed release is raised. */
static PyObject *let_go(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *holder;
    PyObject *name;
    PyObject *loan =
        PyArg_ParseTuple(args, "OU", &holder, &name) ? PyObject_GetAttr(holder, name) : NULL;
    bool good = loan && PyObject_SetAttr(holder, name, Py_None) == 0;
    if (good && Py_TYPE(loan) == loan_type && Py_REFCNT(loan) == 1) {
        good = succeeded(loan_release((Loan *)loan));
    }
    Py_XDECREF(loan);
    return good ? Py_NewRef(Py_None) : NULL;
}

/* empty_loan(handle): for a later call to fill, so that what it gets has an owner from the start.
 */
static PyObject *empty_loan(PyObject *module, PyObject *args) {
    (void)module;
    Handle *handle;
    return PyArg_ParseTuple(args, "O!", handle_type, &handle)
               ? (PyObject *)loan_new(handle, NULL, handle->device)
               : NULL;
}

PyMethodDef loan_functions[] = {
    {"let_go", let_go, METH_VARARGS, NULL},
    {"empty_loan", empty_loan, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
