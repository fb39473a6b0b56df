/* Pools and ranges. */
#include "native.h"

/* pool_create(context, max_bytes, flags, transports) */
static PyObject *pool_create(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    cushare_pool *pool;
    cushare_pool_options options = {sizeof options};
    return PyArg_ParseTuple(args, "O&O&O&O&", to_context, &context, to_uint64, &options.max_bytes,
                            to_uint32, &options.flags, to_uint32, &options.transports) &&
                   succeeded(cushare_pool_create(context->pointer, &options, &pool))
               ? handle_new(KIND_POOL, pool, context)
               : NULL;
}

typedef struct allocate_call {
    uint64_t bytes;
    cushare_buffer_options options;
    cushare_buffer *buffer;
} allocate_call;

static cushare_status try_allocate(void *pool, void *arguments, int64_t timeout_ms) {
    allocate_call *call = arguments;
    return cushare_pool_allocate(pool, call->bytes, &call->options, timeout_ms, &call->buffer);
}

/* pool_buffer(pool, arrays, metadata, flags, timeout): zeros, with room for such arrays. */
static PyObject *pool_buffer(PyObject *module, PyObject *args) {
    (void)module;
    Handle *pool;
    PyObject *arrays;
    PyObject *metadata;
    uint32_t flags;
    PyObject *timeout;
    layout plan;
    if (!PyArg_ParseTuple(args, "O&OOO&O", to_pool, &pool, &arrays, &metadata, to_uint32, &flags,
                          &timeout) ||
        !layout_plan(&plan, arrays, metadata)) {
        return NULL;
    }
    allocate_call call = {plan.bytes ? plan.bytes : 1,
                          {sizeof call.options, .flags = flags, .description = &plan.description}};
    bool good = wait_on(pool, timeout, CUSHARE_OUT_OF_MEMORY, try_allocate, &call);
    layout_free(&plan);
    return good ? handle_new(KIND_BUFFER, call.buffer, pool->context) : NULL;
}

/* pool_range(pool, bytes): neither described nor cleared. */
static PyObject *pool_range(PyObject *module, PyObject *args) {
    (void)module;
    Handle *pool;
    allocate_call call = {0, {sizeof call.options, .flags = CUSHARE_BUFFER_UNINITIALIZED}};
    return PyArg_ParseTuple(args, "O&O&", to_pool, &pool, to_uint64, &call.bytes) &&
                   wait_on(pool, Py_None, CUSHARE_TIMEOUT, try_allocate, &call)
               ? handle_new(KIND_BUFFER, call.buffer, pool->context)
               : NULL;
}

static PyObject *pool_info(PyObject *module, PyObject *object) {
    (void)module;
    Handle *pool;
    cushare_pool_info info = {sizeof info};
    return to_pool(object, &pool) && succeeded(cushare_pool_get_info(pool->pointer, &info))
               ? Py_BuildValue("KK", (unsigned long long)info.reserved_bytes,
                               (unsigned long long)info.used_bytes)
               : NULL;
}

/* export_range(context, address, bytes, transports) */
static PyObject *export_range(PyObject *module, PyObject *args) {
    (void)module;
    Handle *context;
    uint64_t address;
    uint64_t bytes;
    cushare_buffer *buffer;
    cushare_buffer_options options = {sizeof options};
    return PyArg_ParseTuple(args, "O&O&O&O&", to_context, &context, to_uint64, &address, to_uint64,
                            &bytes, to_uint32, &options.transports) &&
                   succeeded(cushare_buffer_export_range(
                       context->pointer, (void *)(uintptr_t)address, bytes, &options, &buffer))
               ? handle_new(KIND_BUFFER, buffer, context)
               : NULL;
}

static PyObject *range_address(PyObject *module, PyObject *object) {
    (void)module;
    Handle *range;
    return to_buffer(object, &range) ? PyLong_FromVoidPtr(cushare_buffer_data(range->pointer))
                                     : NULL;
}

/* range_is_shared(range): None if a holder's link was cut, so that nobody can know. */
static PyObject *range_is_shared(PyObject *module, PyObject *object) {
    (void)module;
    Handle *range;
    if (!to_buffer(object, &range)) {
        return NULL;
    }
    cushare_status status = cushare_buffer_wait_unshared(range->pointer, 0);
    return status == CUSHARE_PEER_LOST ? Py_NewRef(Py_None)
                                       : PyBool_FromLong(status == CUSHARE_TIMEOUT);
}

static PyObject *range_owner_is_gone(PyObject *module, PyObject *object) {
    (void)module;
    Handle *range;
    cushare_connection link = {sizeof link};
    return to_buffer(object, &range) &&
                   succeeded(cushare_buffer_get_connection(range->pointer, &link))
               ? PyBool_FromLong(link.peer_status != CUSHARE_OK)
               : NULL;
}

/* range_close(range, stream): for a handle with no loans. It waits for no other stream. */
static PyObject *range_close(PyObject *module, PyObject *args) {
    (void)module;
    Handle *range;
    cushare_stream stream;
    if (!PyArg_ParseTuple(args, "O&O&", to_buffer, &range, to_stream, &stream)) {
        return NULL;
    }
    range->closed = true;
    if (range->users == 0 && range->loans == 0) {
        cushare_buffer *buffer = range->pointer;
        range->pointer = NULL;
        /* No event can mark the work that came before a capture. */
        if (cushare_buffer_close_after(buffer, stream) == CUSHARE_CAPTURING) {
            cushare_buffer_close(buffer);
        }
    }
    Py_RETURN_NONE;
}

PyMethodDef pool_functions[] = {
    {"pool_create", pool_create, METH_VARARGS, NULL},
    {"pool_buffer", pool_buffer, METH_VARARGS, NULL},
    {"pool_range", pool_range, METH_VARARGS, NULL},
    {"pool_info", pool_info, METH_O, NULL},
    {"export_range", export_range, METH_VARARGS, NULL},
    {"range_address", range_address, METH_O, NULL},
    {"range_is_shared", range_is_shared, METH_O, NULL},
    {"range_owner_is_gone", range_owner_is_gone, METH_O, NULL},
    {"range_close", range_close, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
