/* What the files of the extension, cushare._native, share.
 *
 * An Array keeps its Loan alive, a Loan its memory and its Handle, and a Handle its context.
 * A function that returns a pointer or a bool has raised when it returns NULL or false. */
#ifndef CUSHARE_PYTHON_NATIVE_H
#define CUSHARE_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <cushare/cushare.h>

/* The ordinal that stands for host memory. */
enum { ON_HOST = -1 };

/* What JAX needs to take an array without copying it. */
enum { ARRAY_ALIGNMENT = 256 };

/* ISO C cannot turn a function pointer straight into the void * that a type slot holds. */
#define SLOT(id, function)                                                                         \
    { (id), (void *)(uintptr_t)(function) }

/* == module.c == */

/* Both raise the exception for a status other than CUSHARE_OK; the second with its last error. */
void raise_status(cushare_status status, const char *text);
bool succeeded(cushare_status status);

/* Allocates a zeroed object; and frees one, with the reference that it holds on its type. */
void *new_object(PyTypeObject *type);
void free_object(void *object);

/* Converters for PyArg_ParseTuple. None is the default stream. */
int to_stream(PyObject *object, void *stream);
int to_uint64(PyObject *object, void *value);
int to_uint32(PyObject *object, void *value);

/* Repeats `attempt` in short slices, without the GIL, while it returns `again` and `timeout`
 * (seconds, or None) lasts. Signal handlers run between the slices. */
typedef struct Handle Handle;
typedef cushare_status (*wait_attempt)(void *pointer, void *call, int64_t timeout_ms);
bool wait_on(Handle *handle, PyObject *timeout, cushare_status again, wait_attempt attempt,
             void *call);

/* Lets go of the GIL for a call that may wait. Signal handlers run during its waits, and one that
 * raises makes it return CUSHARE_INTERRUPTED, for which succeeded() leaves that exception. */
void begin_blocking(PyThreadState **thread);
void end_blocking(PyThreadState **thread);

/* == handle.c == */

typedef enum handle_kind {
    KIND_CONTEXT,
    KIND_WRITER,
    KIND_READER,
    KIND_BUFFER,
    KIND_POOL,
    KIND_CLIENT
} handle_kind;

/* A context, writer, reader, buffer, pool or client. A closed one is freed when its last user
 * leaves, so that no thread can hand the library a pointer that another thread has just freed. */
struct Handle {
    PyObject base;
    handle_kind kind;
    void *pointer;
    Handle *context; /* For a context, itself. */
    int device;
    Py_ssize_t users;
    bool closed;
    bool is_finishing; /* Some thread is in the library's close. */
    bool aborted;      /* A writer that closes as cushare_writer_abort() does. */
    bool is_writable;  /* A reader or buffer whose borrowed arrays may be changed. */
    Py_ssize_t loans;
    cushare_mapping *kept; /* A closed buffer's memory, while it has loans. */
    PyObject *interrupted; /* A list of a reader's loans that came with a signal, or NULL. */
};

extern PyTypeObject *handle_type;
extern PyType_Spec handle_spec;
extern PyMethodDef handle_functions[];

/* Takes over `pointer`, even on failure. */
PyObject *handle_new(handle_kind kind, void *pointer, Handle *context);
/* Raises unless the handle is open and of this kind. */
bool handle_check(Handle *handle, handle_kind kind);
/* Converters for PyArg_ParseTuple, to an open Handle. */
int to_context(PyObject *object, void *handle);
int to_buffer(PyObject *object, void *handle);
int to_pool(PyObject *object, void *handle);
void handle_enter(Handle *handle);
void handle_leave(Handle *handle);
Handle *handle_add_loan(Handle *handle);
void handle_remove_loan(Handle *handle);
bool handle_synchronize(Handle *handle, cushare_stream stream);
/* cushare_stream_order(), without the GIL where that waits. */
cushare_status handle_order(Handle *handle, cushare_stream stream, cushare_stream earlier);

/* == block.c, event.c, ticket.c == */

extern PyType_Spec block_spec;
extern PyType_Spec unwinding_spec;
extern PyType_Spec event_spec;
extern PyType_Spec ticket_spec;

/* == exit.c, fifo.c, numbers.c == */

extern PyMethodDef fifo_functions[];
extern PyMethodDef exit_functions[];
extern PyMethodDef number_functions[];

/* == loan.c == */

/* Memory that arrays may point into: a frame, a buffer, or somebody else's array. Whatever it holds
 * of the library's goes back with release(), or else with its last reference. */
typedef struct Loan {
    PyObject base;
    PyObject *owner; /* Keeps foreign memory valid. */
    Handle *handle;  /* The buffer or a call's client, else the context, else NULL. */
    cushare_frame *frame;
    uint64_t request;      /* A client's request whose reply has not come, or 0. */
    bool has_access;       /* The buffer is acquired through this loan. */
    cushare_mapping *kept; /* A frame's memory, for arrays that outlive its loan. */
    char *data;
    uint64_t bytes;
    int device;
    bool read_only;
    bool is_write; /* It ends by publishing. */
    bool is_over;
    bool knows_streams;       /* All work on it is on `stream` and `consumers`. */
    bool is_stream_named;     /* The caller has promised that. */
    bool has_fleeting_stream; /* Some consumer's stream may be destroyed before the loan ends. */
    cushare_stream stream;    /* On which the memory is ready. */
    PyObject *consumers;      /* The set of other streams that have used it, or NULL. */
    PyObject *stream_owners;  /* A list of the objects that keep streams alive, or NULL. */
    cushare_stream last_used; /* The last that use_on() was given. */
    PyObject *to_expire; /* A list of (function, weak reference to a guarded array), or NULL. */
    Py_ssize_t prune_at;
    struct Loan *next_for_fork;
    struct Loan **link_for_fork; /* What points to it in fork.c's list, or NULL. */
} Loan;

extern PyTypeObject *loan_type;
extern PyType_Spec loan_spec;
extern PyMethodDef loan_functions[];

Loan *loan_new(Handle *handle, PyObject *owner, int device);
/* Gives the loan a received frame, which it will release. */
void loan_set_frame(Loan *loan, cushare_frame *frame, bool is_writable);
/* The same for an acquired one, whose memory it keeps mapped. Takes over the reference. */
PyObject *loan_set_draft(Loan *loan, cushare_frame *frame, cushare_stream stream);
/* For a received frame. The old loan is then over. */
void loan_move_frame(Loan *to, Loan *from);
/* Gives back what it holds, and discards a write. It does not raise. */
cushare_status loan_release(Loan *loan);
/* Publishes an acquired frame or a buffer's write, after the work of every stream that used it. */
bool loan_publish(Loan *loan, cushare_stream stream);
/* Raises unless it has a frame. */
bool loan_check_frame(const Loan *loan);
PyObject *stamps_to_tuple(const cushare_frame_info *info);
/* Raises once it is over, and in a forked child. */
bool loan_check(const Loan *loan);

/* == loan_streams.c == */

/* `keeper` is False if anything may use the memory, and True if the loan is told of every stream.
 * Otherwise it is the stream as the caller named it, which the loan keeps alive. */
bool loan_set_stream(Loan *loan, cushare_stream stream, PyObject *keeper);
/* Makes the memory ready on a consumer's stream. */
bool loan_lend_to(Loan *loan, cushare_stream consumer);
/* Orders every consumer's stream before `stream`. */
bool loan_join(Loan *loan, cushare_stream stream);
/* A stream that is behind all the work on it, or CUSHARE_STREAM_UNKNOWN. It does not raise. */
cushare_stream loan_last_stream(Loan *loan);

/* The methods through which a guard says that a stream uses the loan, or that it cannot tell. */
PyObject *loan_use_on(PyObject *self, PyObject *stream_object);
PyObject *loan_lose_track(PyObject *self, PyObject *unused);

/* == expiry.c == */

/* The method that lists a guarded array. */
PyObject *loan_at_end(PyObject *self, PyObject *args);
/* Expires every listed array, even if it raises. */
bool loan_expire_arrays(Loan *loan);

/* == fork.c == */

extern PyMethodDef fork_functions[];

/* Lists a loan of host memory among those that a forked child must be able to use. */
void fork_add_loan(Loan *loan);
void fork_remove_loan(Loan *loan);
/* For a version that is never written again, which a child can therefore share with no copy. */
bool fork_inherit(Loan *loan);

/* == array.c == */

typedef struct Array {
    PyObject base;
    Loan *loan;
    char *data;
    cushare_dtype dtype;
    int rank;
    Py_ssize_t shape[CUSHARE_MAX_RANK];
    Py_ssize_t strides[CUSHARE_MAX_RANK]; /* In bytes. */
} Array;

extern PyTypeObject *array_type;
extern PyType_Spec array_spec;
extern PyType_Spec exporter_spec;

/* Takes over the reference to `loan`, which may be NULL after a failure. The strides are in
 * elements, or NULL if compact. */
Array *array_new(Loan *loan, char *data, cushare_dtype dtype, Py_ssize_t rank, const int64_t *shape,
                 const int64_t *strides);
uint64_t array_bytes(const Array *array);
bool array_is_compact(const Array *array);
/* The bytes from its lowest element to the end of its highest; `*lowest` is 0 or negative. */
uint64_t array_span(const Array *array, Py_ssize_t *lowest);
/* The same shape and strides, on other memory. Takes over the reference as array_new() does. */
Array *array_like(const Array *array, Loan *loan, char *data);

/* == dtype.c == */

typedef struct dtype_names {
    const char *name;
    const char *format;  /* For the buffer protocol, or NULL. */
    const char *typestr; /* For __cuda_array_interface__, or NULL. */
    cushare_dtype dtype;
} dtype_names;

/* NULL, without raising, for a type that has no name. */
const dtype_names *dtype_find(cushare_dtype dtype);
int to_dtype(PyObject *name, void *dtype);
bool dtype_from_format(const char *format, Py_ssize_t item_bytes, cushare_dtype *dtype);
Py_ssize_t dtype_bytes(cushare_dtype dtype);

/* == export.c == */

PyObject *array_dlpack(PyObject *self, PyObject *args, PyObject *keywords);
PyObject *array_dlpack_device(PyObject *self, PyObject *unused);
PyObject *array_capsule(PyObject *self, PyObject *stream_object);
PyObject *array_cuda_interface(PyObject *self, void *unused);
int array_get_buffer(PyObject *self, Py_buffer *view, int flags);
PyObject *sizes_to_tuple(const Py_ssize_t *sizes, int count);

/* == source.c == */

extern PyMethodDef source_functions[];

/* == duplicate.c == */

extern PyMethodDef duplicate_functions[];

bool array_check_whole_bytes(const Array *array);
/* A compact, writable copy in host memory. */
Array *array_to_host(Array *array);

/* == layout.c == */

/* Where a tuple of arrays without gaps goes in a frame or buffer. */
typedef struct layout {
    cushare_description description;
    uint64_t bytes;
    cushare_tensor *tensors; /* One for each array. */
    cushare_tensor *named;   /* One for each name, followed by the names; or NULL. */
    cushare_image image;
    cushare_tensor only; /* Spares the common case an allocation. */
} layout;

/* `labels` is the metadata; or a tuple of that, a dict from the name of each tensor to describe to
 * its array's index, and optionally the bytes of a cushare_image. It must outlive the plan. */
bool layout_plan(layout *plan, PyObject *arrays, PyObject *labels);
/* Unless `placed_bytes` is 0, that is the size, and each array's address is its offset. */
bool layout_plan_placed(layout *plan, PyObject *arrays, PyObject *labels, uint64_t placed_bytes);
void layout_free(layout *plan);
bool layout_fill(Loan *loan, PyObject *arrays);

/* == writer.c, reader.c, request.c, buffer.c, image.c, pool.c, storage.c, allocator.c == */

extern PyMethodDef writer_functions[];
extern PyMethodDef reader_functions[];
extern PyMethodDef request_functions[];
extern PyMethodDef buffer_functions[];
extern PyMethodDef image_functions[];
extern PyMethodDef pool_functions[];
extern PyMethodDef storage_functions[];
extern PyMethodDef allocator_functions[];

/* A converter for PyArg_ParseTuple, from the bytes of a cushare_image. */
int to_image(PyObject *object, void *image);
/* Releases a frame after a failure, whose message stays the last error. It needs no GIL. */
void release_keeping_error(cushare_frame *frame, cushare_stream stream);
/* Gives a loan of an open buffer its memory. */
Loan *buffer_loan(Handle *buffer, cushare_stream stream);

#endif
