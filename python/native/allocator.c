/* The two functions of a PyTorch pluggable allocator, on cushare pools.
 *
 * PyTorch calls them under its lock for the device, which also covers that device's list here.
 * They must not take the GIL: its holder may be waiting for that lock. */
#include "native.h"

enum { MOST_DEVICES = 128 };

typedef struct segment {
    struct segment *next;
    cushare_buffer *buffer;
} segment;

static struct {
    cushare_pool *pool;
    segment *segments;
} devices[MOST_DEVICES];

static void *allocate(size_t bytes, int device, void *stream) {
    (void)stream;
    cushare_buffer_options options = {sizeof options, .flags = CUSHARE_BUFFER_UNINITIALIZED};
    segment *made = device >= 0 && device < MOST_DEVICES ? malloc(sizeof *made) : NULL;
    if (!made || cushare_pool_allocate(devices[device].pool, bytes, &options, 0, &made->buffer) !=
                     CUSHARE_OK) {
        free(made);
        return NULL;
    }
    made->next = devices[device].segments;
    devices[device].segments = made;
    return cushare_buffer_data(made->buffer);
}

static void release(void *data, size_t bytes, int device, void *stream) {
    (void)bytes;
    (void)stream;
    for (segment **link = &devices[device].segments; *link; link = &(*link)->next) {
        segment *found = *link;
        if (cushare_buffer_data(found->buffer) == data) {
            *link = found->next;
            cushare_buffer_close(found->buffer);
            free(found);
            return;
        }
    }
}

/* allocator_on(pool): the functions' addresses. The pool serves its device from now on. */
static PyObject *allocator_on(PyObject *module, PyObject *object) {
    (void)module;
    Handle *pool;
    if (!to_pool(object, &pool)) {
        return NULL;
    }
    if (pool->device < 0 || pool->device >= MOST_DEVICES) {
        return PyErr_Format(PyExc_ValueError,
                            "an allocator needs a pool on one of the first %d GPUs", MOST_DEVICES);
    }
    handle_enter(pool);
    devices[pool->device].pool = pool->pointer;
    return Py_BuildValue("KK", (unsigned long long)(uintptr_t)allocate,
                         (unsigned long long)(uintptr_t)release);
}

PyMethodDef allocator_functions[] = {
    {"allocator_on", allocator_on, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
