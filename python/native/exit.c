/* Writers that are still open when the program calls sys.exit(). Python does not tell its exit
 * handlers the status, so where the C library does, they end there. */
#include "native.h"

#ifdef __GLIBC__
static void end_writer(int status, void *writer) {
    (void)(status == 0 ? cushare_writer_close(writer) : cushare_writer_abort(writer));
}
#endif

/* end_at_exit(writer): False if this system cannot. */
static PyObject *end_at_exit(PyObject *module, PyObject *args) {
    (void)module;
    Handle *writer;
    if (!PyArg_ParseTuple(args, "O!", handle_type, &writer) || !handle_check(writer, KIND_WRITER)) {
        return NULL;
    }
#ifdef __GLIBC__
    if (writer->users == 0 && on_exit(end_writer, writer->pointer) == 0) {
        writer->pointer = NULL;
        writer->closed = true;
    }
#endif
    return PyBool_FromLong(writer->closed);
}

PyMethodDef exit_functions[] = {
    {"end_at_exit", end_at_exit, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
