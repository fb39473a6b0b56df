/* The streams that use a loan, so that it ends behind all of them. */
#include "native.h"

/* CU_STREAM_PER_THREAD means another stream on the thread that happens to drop the last array. */
#define PER_THREAD_STREAM ((cushare_stream)(uintptr_t)2)

static bool order(Loan *loan, cushare_stream stream, cushare_stream earlier) {
    return stream == earlier || succeeded(handle_order(loan->handle, stream, earlier));
}

static bool keep(Loan *loan, PyObject *owner) {
    if (PyLong_Check(owner)) {
        return true;
    }
    if (!loan->stream_owners) {
        loan->stream_owners = PyList_New(0);
    }
    return loan->stream_owners && PyList_Append(loan->stream_owners, owner) == 0;
}

bool loan_set_stream(Loan *loan, cushare_stream stream, PyObject *keeper) {
    loan->stream = stream;
    loan->knows_streams = keeper != Py_None && keeper != Py_False;
    loan->is_stream_named = loan->knows_streams && keeper != Py_True;
    loan->last_used = stream;
    return !loan->knows_streams || keep(loan, keeper);
}

/* The loan ends behind its consumers' streams, which must still exist then. */
static bool keep_stream(Loan *loan, PyObject *number) {
    PyObject *module = PyImport_ImportModule("cushare._context");
    PyObject *owner =
        module ? PyObject_CallMethod(module, "stream_owner", "Oi", number, loan->device) : NULL;
    loan->has_fleeting_stream = loan->has_fleeting_stream || owner == Py_None;
    bool good = owner && keep(loan, owner);
    Py_XDECREF(owner);
    Py_XDECREF(module);
    return good;
}

static bool add_consumer(Loan *loan, cushare_stream consumer) {
    if (!loan->consumers) {
        loan->consumers = PySet_New(NULL);
    }
    PyObject *number = loan->consumers ? PyLong_FromVoidPtr(consumer) : NULL;
    bool good = number && (PySet_Contains(loan->consumers, number) || keep_stream(loan, number)) &&
                PySet_Add(loan->consumers, number) == 0;
    Py_XDECREF(number);
    return good;
}

bool loan_lend_to(Loan *loan, cushare_stream consumer) {
    return loan->device == ON_HOST || !loan->handle || loan->is_over || consumer == loan->stream ||
           (add_consumer(loan, consumer) && order(loan, consumer, loan->stream));
}

/* False when none is left. */
static bool take_consumer(Loan *loan, cushare_stream *consumer) {
    PyObject *number =
        loan->consumers && PySet_Size(loan->consumers) > 0 ? PySet_Pop(loan->consumers) : NULL;
    loan->last_used = loan->stream;
    *consumer = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return number != NULL;
}

bool loan_join(Loan *loan, cushare_stream stream) {
    bool good = loan->device == ON_HOST || order(loan, stream, loan->stream);
    if (good && loan->has_fleeting_stream) {
        good = order(loan, stream, CUSHARE_STREAM_UNKNOWN) &&
               (!loan->consumers || PySet_Clear(loan->consumers) == 0);
        loan->has_fleeting_stream = !good;
    }
    cushare_stream consumer;
    while (good && take_consumer(loan, &consumer)) {
        good = order(loan, stream, consumer);
        /* The stream that could not be followed is no longer listed. */
        loan->has_fleeting_stream = !good;
    }
    return good;
}

cushare_stream loan_last_stream(Loan *loan) {
    bool is_known =
        loan->knows_streams && !loan->has_fleeting_stream && loan->stream != PER_THREAD_STREAM;
    cushare_stream consumer;
    while (is_known && take_consumer(loan, &consumer)) {
        is_known = consumer != PER_THREAD_STREAM &&
                   handle_order(loan->handle, loan->stream, consumer) == CUSHARE_OK;
    }
    return is_known ? loan->stream : CUSHARE_STREAM_UNKNOWN;
}

PyObject *loan_lose_track(PyObject *self, PyObject *unused) {
    (void)unused;
    Loan *loan = (Loan *)self;
    loan->knows_streams = loan->is_stream_named;
    Py_RETURN_NONE;
}

PyObject *loan_use_on(PyObject *self, PyObject *stream_object) {
    Loan *loan = (Loan *)self;
    cushare_stream stream;
    if (!to_stream(stream_object, &stream)) {
        return NULL;
    }
    if (stream != loan->last_used && stream != loan->stream) {
        if (!add_consumer(loan, stream)) {
            return NULL;
        }
        cushare_status status = handle_order(loan->handle, stream, loan->stream);
        if (status == CUSHARE_CAPTURING) {
            /* The graph can be replayed on any stream. */
            loan->knows_streams = false;
        } else if (!succeeded(status)) {
            return NULL;
        }
        loan->last_used = stream;
    }
    Py_RETURN_NONE;
}
