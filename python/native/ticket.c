/* Ticket, which revokes its text when it is dropped.
 *
 * A signal handler can raise between a call and the storing of its result. A ticket that was lost
 * there as plain text would keep its memory for good. */
#include "native.h"

typedef struct Ticket {
    PyObject base;
    Handle *context; /* NULL once there is nothing to revoke */
    cushare_ticket_options options;
    char text[CUSHARE_TICKET_BYTES];
} Ticket;

static cushare_status try_share(void *buffer, void *self, int64_t timeout_ms) {
    Ticket *ticket = self;
    return cushare_buffer_share_ticket(buffer, &ticket->options, timeout_ms, ticket->text);
}

/* Such a ticket waits for nothing. Letting go of the GIL would cost more than making it, since
 * another thread may then keep the GIL for a long time. */
static bool is_made_at_once(const Handle *buffer, const cushare_ticket_options *options) {
    cushare_buffer_info info = {sizeof info};
    return !(options->flags & CUSHARE_TICKET_DURABLE) &&
           cushare_buffer_get_info(buffer->pointer, &info) == CUSHARE_OK &&
           (info.flags & (CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_DURABLE)) ==
               CUSHARE_BUFFER_COHERENT;
}

/* Ticket(buffer, flags[, ttl_ms, keeper, group, timeout, offset, bytes]) */
static PyObject *ticket_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Handle *buffer;
    PyObject *timeout = Py_None;
    cushare_ticket_options options = {sizeof options};
    Ticket *ticket =
        PyArg_ParseTuple(args, "O&O&|O&zO&OO&O&", to_buffer, &buffer, to_uint32, &options.flags,
                         to_uint64, &options.ttl_ms, &options.keeper, to_uint64, &options.group,
                         &timeout, to_uint64, &options.offset, to_uint64, &options.bytes)
            ? new_object(type)
            : NULL;
    if (!ticket) {
        return NULL;
    }
    ticket->context = (Handle *)Py_NewRef((PyObject *)buffer->context);
    ticket->options = options;
    if (!(timeout == Py_None && is_made_at_once(buffer, &options)
              ? succeeded(try_share(buffer->pointer, ticket, 0))
              : wait_on(buffer, timeout, CUSHARE_TIMEOUT, try_share, ticket))) {
        Py_DECREF((PyObject *)ticket);
        return NULL;
    }
    return (PyObject *)ticket;
}

/* A ticket that cannot be reached holds nothing, so this never fails. */
static void revoke_text(Ticket *ticket) {
    Handle *context = ticket->context;
    ticket->context = NULL;
    if (context && ticket->text[0]) {
        PyThreadState *thread = PyEval_SaveThread();
        (void)cushare_ticket_revoke(context->pointer, ticket->text, 0);
        PyEval_RestoreThread(thread);
    }
    Py_XDECREF((PyObject *)context);
}

static PyObject *ticket_revoke(PyObject *self, PyObject *unused) {
    (void)unused;
    revoke_text((Ticket *)self);
    Py_RETURN_NONE;
}

static PyObject *ticket_detach(PyObject *self, PyObject *unused) {
    (void)unused;
    Py_CLEAR(((Ticket *)self)->context);
    Py_RETURN_NONE;
}

static void ticket_free(PyObject *self) {
    Ticket *ticket = (Ticket *)self;
    /* A durable ticket is meant to outlast the program, so Python's shutdown revokes none. */
    if (Py_IsInitialized()) {
        revoke_text(ticket);
    }
    Py_XDECREF((PyObject *)ticket->context);
    free_object(self);
}

static PyObject *get_text(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(((Ticket *)self)->text);
}

static PyMethodDef methods[] = {
    {"revoke", ticket_revoke, METH_NOARGS, NULL},
    {"detach", ticket_detach, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef properties[] = {{"text", get_text, NULL, NULL, NULL}, {NULL}};

static PyType_Slot slots[] = {
    SLOT(Py_tp_new, ticket_new),
    SLOT(Py_tp_dealloc, ticket_free),
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0, NULL},
};

PyType_Spec ticket_spec = {"cushare._native.Ticket", sizeof(Ticket), 0, Py_TPFLAGS_DEFAULT, slots};
