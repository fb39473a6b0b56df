/* A first-in, first-out list of short messages in memory that several processes have mapped.
 *
 * It is Michael and Scott's lock-free queue. One compare-and-swap adds or removes a message, and
 * also decides the count. So a process that is stopped or killed anywhere blocks nobody, and takes
 * none of the list's room with it. Zeroed memory is an empty list.
 *
 * Each function takes the mapping first, and returns None if it needs a longer one. */
#include "native.h"

#ifdef _MSC_VER
#include <intrin.h>
#endif
#ifdef __linux__
#include <sys/mman.h>
#endif

/* A node's index in the low half. The high half counts the word's changes, so that a process which
 * was paused cannot take a reused node for the old one. Index 0 ends a chain. */
typedef volatile uint64_t fifo_link;

enum { NODE_DATA_BYTES = 240, MOST_MESSAGE_BYTES = 16 << 10 };

typedef struct node {
    fifo_link next;         /* The next message's first node. */
    volatile uint32_t more; /* The rest of this message, or the next free node. */
    volatile uint32_t bytes;
    char data[NODE_DATA_BYTES];
} node;

typedef struct fifo {
    fifo_link head; /* The message that was removed last. Its changes count the removals. */
    fifo_link tail; /* The newest message, or the one before. Its changes count the additions. */
    fifo_link free;
    fifo_link highest; /* No node beyond this one has been used. */
    node nodes[];
} fifo;

typedef struct mapping {
    fifo *list;
    uint64_t node_count;
} mapping;

#ifdef _MSC_VER
static bool swap_if(fifo_link *word, uint64_t seen, uint64_t value) {
    return (uint64_t)_InterlockedCompareExchange64((volatile __int64 *)word, value, seen) == seen;
}

static uint64_t load(fifo_link *word) {
    return (uint64_t)_InterlockedCompareExchange64((volatile __int64 *)word, 0, 0);
}
#else
static bool swap_if(fifo_link *word, uint64_t seen, uint64_t value) {
    return __sync_bool_compare_and_swap(word, seen, value);
}

/* The fence keeps earlier reads of a message before the load that says whether they were valid. */
static uint64_t load(const fifo_link *word) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}
#endif

static uint32_t index_of(uint64_t link) {
    return (uint32_t)link;
}

static uint32_t changes_of(uint64_t link) {
    return (uint32_t)(link >> 32);
}

static bool relink(fifo_link *link, uint64_t seen, uint32_t index) {
    return swap_if(link, seen, (uint64_t)(changes_of(seen) + 1) << 32 | index);
}

/* NULL if another process has grown the list beyond this mapping. */
static node *node_at(mapping map, uint64_t link) {
    return index_of(link) < map.node_count ? &map.list->nodes[index_of(link)] : NULL;
}

/* The caller's argument keeps the memory mapped, and these functions keep the GIL. */
static int to_mapping(PyObject *object, void *result) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_WRITABLE) < 0) {
        return 0;
    }
    *(mapping *)result = (mapping){view.buf, ((size_t)view.len - sizeof(fifo)) / sizeof(node)};
    PyBuffer_Release(&view);
    return 1;
}

/* 0 if the mapping is too short. */
static uint32_t take_node(mapping map) {
    for (;;) {
        uint64_t top = load(&map.list->free);
        uint64_t highest = load(&map.list->highest);
        uint32_t index = index_of(top) ? index_of(top) : index_of(highest) + 1;
        const node *found = node_at(map, index);
        if (!found) {
            return 0;
        }
        if (index_of(top) ? relink(&map.list->free, top, found->more)
                          : relink(&map.list->highest, highest, index)) {
            return index;
        }
    }
}

static void free_chain(mapping map, uint32_t first) {
    if (!first) {
        return;
    }
    node *last = &map.list->nodes[first];
    while (last->more) {
        last = &map.list->nodes[last->more];
    }
    uint64_t top;
    do {
        top = load(&map.list->free);
        last->more = index_of(top);
    } while (!relink(&map.list->free, top, first));
}

static size_t part_bytes(size_t bytes, size_t offset) {
    return bytes - offset < NODE_DATA_BYTES ? bytes - offset : NODE_DATA_BYTES;
}

/* Copies a message into nodes that nobody else can reach yet. 0 if the mapping is too short. */
static uint32_t write_chain(mapping map, const char *message, size_t bytes) {
    uint32_t first = 0;
    for (size_t part = bytes / NODE_DATA_BYTES + 1; part-- > 0;) {
        uint32_t index = take_node(map);
        if (!index) {
            free_chain(map, first);
            return 0;
        }
        node *made = &map.list->nodes[index];
        size_t offset = part * NODE_DATA_BYTES;
        memcpy(made->data, message + offset, part_bytes(bytes, offset));
        made->more = first;
        made->bytes = (uint32_t)bytes;
        first = index;
    }
    fifo_link *next = &map.list->nodes[first].next;
    relink(next, load(next), 0);
    return first;
}

/* The end of the list, and the number of messages, at one moment. */
typedef struct list_end {
    node *last; /* NULL if the mapping is too short. */
    uint64_t next;
    int32_t count;
} list_end;

/* Also moves the tail on, since the process that added the last message may never do so. */
static list_end find_end(mapping map) {
    for (;;) {
        uint64_t tail = load(&map.list->tail);
        node *last = node_at(map, tail);
        uint64_t next = last ? load(&last->next) : 0;
        uint64_t head = load(&map.list->head);
        if (tail != load(&map.list->tail)) {
            continue;
        }
        if (!index_of(next)) {
            return (list_end){last, next, (int32_t)(changes_of(tail) - changes_of(head))};
        }
        relink(&map.list->tail, tail, index_of(next));
    }
}

/* fifo_push(mapping, message, most): False if the list has that many messages. */
static PyObject *fifo_push(PyObject *module, PyObject *args) {
    (void)module;
    mapping map;
    const char *message;
    Py_ssize_t bytes;
    int most;
    if (!PyArg_ParseTuple(args, "O&y#i", to_mapping, &map, &message, &bytes, &most)) {
        return NULL;
    }
    if (bytes > MOST_MESSAGE_BYTES) {
        return PyErr_Format(PyExc_ValueError, "a message has at most %d bytes", MOST_MESSAGE_BYTES);
    }
    uint32_t first = write_chain(map, message, (size_t)bytes);
    while (first) {
        list_end end = find_end(map);
        if (!end.last || end.count >= most) {
            free_chain(map, first);
            return Py_NewRef(end.last ? Py_False : Py_None);
        }
        if (relink(&end.last->next, end.next, first)) {
            Py_RETURN_TRUE;
        }
    }
    Py_RETURN_NONE;
}

/* The nodes may be reused meanwhile, so the bytes count only if the head is the same afterwards. */
static bool read_chain(mapping map, const node *part, char *message, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += NODE_DATA_BYTES) {
        if (!part) {
            return false;
        }
        memcpy(message + offset, part->data, part_bytes(bytes, offset));
        part = node_at(map, part->more);
    }
    return true;
}

/* fifo_peek(mapping): the oldest message's position and bytes, or False if there is none. */
static PyObject *fifo_peek(PyObject *module, PyObject *object) {
    (void)module;
    mapping map;
    char message[MOST_MESSAGE_BYTES];
    if (!to_mapping(object, &map)) {
        return NULL;
    }
    for (;;) {
        uint64_t head = load(&map.list->head);
        node *removed = node_at(map, head);
        uint64_t next = removed ? load(&removed->next) : 0;
        const node *first = removed ? node_at(map, next) : NULL;
        size_t bytes = first ? first->bytes : 0;
        bool is_whole = first && bytes <= sizeof message && read_chain(map, first, message, bytes);
        if (head != load(&map.list->head)) {
            continue;
        }
        if (removed && !index_of(next)) {
            Py_RETURN_FALSE;
        }
        return is_whole ? Py_BuildValue("Ky#", (unsigned long long)head, message, (Py_ssize_t)bytes)
                        : Py_NewRef(Py_None);
    }
}

/* fifo_pop(mapping, position): removes the message that fifo_peek() gave; False if it has gone. */
static PyObject *fifo_pop(PyObject *module, PyObject *args) {
    (void)module;
    mapping map;
    uint64_t head;
    if (!PyArg_ParseTuple(args, "O&O&", to_mapping, &map, to_uint64, &head)) {
        return NULL;
    }
    /* The tail must not be left on the nodes that are freed here, and those must all be mapped. */
    if (!find_end(map).last || !node_at(map, load(&map.list->highest))) {
        Py_RETURN_NONE;
    }
    if (!relink(&map.list->head, head, index_of(load(&node_at(map, head)->next)))) {
        Py_RETURN_FALSE;
    }
    free_chain(map, index_of(head));
    Py_RETURN_TRUE;
}

static PyObject *fifo_count(PyObject *module, PyObject *object) {
    (void)module;
    mapping map;
    if (!to_mapping(object, &map)) {
        return NULL;
    }
    list_end end = find_end(map);
    return end.last ? PyLong_FromLong(end.count) : Py_NewRef(Py_None);
}

/* await_change(address, value, microseconds): whether the word there stops having that value in
 * time. A GPU writes it, and wakes nobody, so this spins. */
static PyObject *await_change(PyObject *module, PyObject *args) {
    (void)module;
    uint64_t address;
    uint64_t value;
    uint64_t microseconds;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_uint64, &address, to_uint64, &value, to_uint64,
                          &microseconds)) {
        return NULL;
    }
    volatile uint64_t *word = (volatile uint64_t *)(uintptr_t)address;
    if (*word == value) {
        PyThreadState *thread = PyEval_SaveThread();
        uint64_t end_ns = cushare_now_ns() + microseconds * 1000;
        while (*word == value && cushare_now_ns() < end_ns) {
        }
        PyEval_RestoreThread(thread);
    }
    return PyBool_FromLong(load(word) != value);
}

#ifdef __linux__
/* memory_file(): a descriptor for the list. Some builds of Python have no os.memfd_create(). */
static PyObject *memory_file(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    int descriptor = memfd_create("queue of cushare", MFD_CLOEXEC);
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}
#endif

PyMethodDef fifo_functions[] = {
#ifdef __linux__
    {"memory_file", memory_file, METH_NOARGS, NULL},
#endif
    {"fifo_push", fifo_push, METH_VARARGS, NULL},       {"fifo_peek", fifo_peek, METH_O, NULL},
    {"fifo_pop", fifo_pop, METH_VARARGS, NULL},         {"fifo_count", fifo_count, METH_O, NULL},
    {"await_change", await_change, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL},
};
