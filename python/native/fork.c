/* Host arrays in a forked child.
 *
 * The library's mappings do not pass through a fork, and the parent may give a frame back at any
 * time. So the child gets a copy of each frame or version that arrays point into, at its address.
 */
#include "native.h"

#ifdef __linux__
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct snapshot {
    struct snapshot *next;
    PyObject *loan; /* Keeps the address from going to anything else. */
    char *address;
    void *copy;
    size_t bytes;
} snapshot;

static Loan *listed;
static __thread snapshot *snapshots;

void fork_add_loan(Loan *loan) {
    if (loan->device == ON_HOST && !loan->link_for_fork && !loan->is_over) {
        loan->next_for_fork = listed;
        if (listed) {
            listed->link_for_fork = &loan->next_for_fork;
        }
        loan->link_for_fork = &listed;
        listed = loan;
    }
}

void fork_remove_loan(Loan *loan) {
    if (loan->link_for_fork) {
        *loan->link_for_fork = loan->next_for_fork;
        if (loan->next_for_fork) {
            loan->next_for_fork->link_for_fork = loan->link_for_fork;
        }
        loan->link_for_fork = NULL;
    }
}

bool fork_inherit(Loan *loan) {
    size_t before = (uintptr_t)loan->data % (size_t)sysconf(_SC_PAGESIZE);
    if (loan->device == ON_HOST &&
        madvise(loan->data - before, before + (size_t)loan->bytes, MADV_DOFORK) != 0) {
        PyErr_SetFromErrno(PyExc_OSError);
        return false;
    }
    return true;
}

static bool take_snapshot(Loan *loan) {
    /* Whole pages are copied, since another loan may share the first or the last. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t before = (uintptr_t)loan->data % page;
    size_t bytes = (before + (size_t)loan->bytes + page - 1) / page * page;
    snapshot *made = malloc(sizeof *made);
    void *copy =
        made ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
    if (!made || copy == MAP_FAILED) {
        free(made);
        return false;
    }
    memcpy(copy, loan->data - before, bytes);
    *made = (snapshot){snapshots, Py_NewRef((PyObject *)loan), loan->data - before, copy, bytes};
    snapshots = made;
    return true;
}

/* This runs inside fork(), before anything else can be mapped at those addresses. */
static void place_snapshots(void) {
    for (snapshot *each = snapshots; each; each = each->next) {
        (void)mremap(each->copy, each->bytes, each->bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                     each->address);
        each->copy = NULL;
    }
    while (listed) {
        fork_remove_loan(listed);
    }
}

/* before_fork(): gives the coherent loans, which the child shares as they are. */
static PyObject *before_fork(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    static bool is_registered;
    is_registered = is_registered || pthread_atfork(NULL, NULL, place_snapshots) == 0;
    PyObject *coherent = PyList_New(0);
    for (Loan *loan = listed; coherent && loan; loan = loan->next_for_fork) {
        if (!loan->frame && !loan->has_access) {
            if (PyList_Append(coherent, (PyObject *)loan) < 0) {
                Py_CLEAR(coherent);
            }
        } else if (loan->bytes && !take_snapshot(loan)) {
            Py_CLEAR(coherent);
            PyErr_NoMemory();
        }
    }
    return coherent;
}

static PyObject *after_fork(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    while (snapshots) {
        snapshot *first = snapshots;
        snapshots = first->next;
        if (first->copy) {
            munmap(first->copy, first->bytes);
        }
        Py_DECREF(first->loan);
        free(first);
    }
    Py_RETURN_NONE;
}

PyMethodDef fork_functions[] = {
    {"before_fork", before_fork, METH_NOARGS, NULL},
    {"after_fork", after_fork, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
#else
void fork_add_loan(Loan *loan) {
    (void)loan;
}

void fork_remove_loan(Loan *loan) {
    (void)loan;
}

bool fork_inherit(Loan *loan) {
    (void)loan;
    return true;
}

PyMethodDef fork_functions[] = {{NULL, NULL, 0, NULL}};
#endif
