/* The functions of cushare/ipc.h, which check their arguments and turn statuses into CUDA's codes.
 */
#include "ipc/api.h"
#include "directory/directory.h"
#include "ipc/events.h"
#include "ipc/memory.h"
#include "memory/alias.h"

enum { ALL_EVENT_FLAGS = 7 };

/* The one to use when the thread has no CUDA context. A reset leaves it with none. */
static CS_THREAD_LOCAL int default_device;

int cs_ipc_error(cushare_status status) {
    switch (status) {
    case CUSHARE_OK:
        return CS_CUDA_SUCCESS;
    case CUSHARE_CUDA:
        return cs_cu_last_failure();
    case CUSHARE_INVALID_ARGUMENT:
    case CUSHARE_NOT_SHAREABLE:
        return CS_CUDA_ERROR_INVALID_VALUE;
    case CUSHARE_OUT_OF_MEMORY:
        return CS_CUDA_ERROR_OUT_OF_MEMORY;
    case CUSHARE_FORKED:
        return CS_CUDA_ERROR_NOT_INITIALIZED;
    case CUSHARE_DEVICE_BUSY:
        return CS_CUDA_ERROR_DEVICE_UNAVAILABLE;
    case CUSHARE_NO_DEVICE:
        return CS_CUDA_ERROR_NO_DEVICE;
    case CUSHARE_LIMIT:
    case CUSHARE_SYSTEM:
        return CS_CUDA_ERROR_OPERATING_SYSTEM;
    case CUSHARE_INTERRUPTED:
        return CS_CUDA_ERROR_NOT_READY;
    case CUSHARE_INCOMPLETE:
        return CS_CUDA_ERROR_LAUNCH_FAILED;
    case CUSHARE_DENIED:
        return CS_CUDA_ERROR_NOT_PERMITTED;
    case CUSHARE_NO_TRANSPORT:
        return CS_CUDA_ERROR_NOT_SUPPORTED;
    case CUSHARE_CAPTURING:
        return CS_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    case CUSHARE_TIMEOUT:
        return CS_CUDA_ERROR_TIMEOUT;
    default:
        return CS_CUDA_ERROR_INVALID_HANDLE;
    }
}

static cushare_status check_not_forked(void) {
    return cs_ipc_is_inherited()
               ? cs_fail(CUSHARE_FORKED, "this process was forked after CUDA was initialised; "
                                         "start it with spawn or exec, or fork first")
               : CUSHARE_OK;
}

/* Makes sure that the thread has a CUDA context. */
static cushare_status begin(void) {
    void *current = NULL;
    CS_TRY(check_not_forked());
    CS_TRY(cs_driver_load());
    if (cs_cu.cuCtxGetCurrent(&current) == CS_CUDA_SUCCESS && current) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_driver_start());
    /* The runtime does not release it either before the process ends. */
    CS_TRY(CS_CU(cuDevicePrimaryCtxRetain, &current, default_device));
    return CS_CU(cuCtxPushCurrent, current);
}

/* The program may have destroyed or reset its CUDA context unseen, and got another at that address.
 */
static cushare_status get_context(cs_ipc_context **context) {
    *context = cs_ipc_context_find_current();
    if (*context && !(*context)->warn &&
        cs_alias_allocation_id(cs_device_pointer((*context)->kept_byte)) !=
            (*context)->kept_byte_id) {
        /* A context that has failed answers no question about a pointer. */
        CS_TRY(CS_CU(cuMemFree, 0));
        cs_ipc_end(*context, false);
        *context = NULL;
    }
    return *context ? CUSHARE_OK : cs_ipc_context_get(NULL, context);
}

static cushare_status begin_in(cs_ipc_context **context) {
    CS_TRY(begin());
    return get_context(context);
}

/* A CUDA context that the program made cannot be kept alive. It may be destroyed as soon as all in
 * it has been freed, and by then no thread of the library may use it. Gives the code for `status`.
 */
static int end_freeing(cs_ipc_context *context, cushare_status status) {
    int error = cs_ipc_error(status);
    if (context && !context->is_primary && !context->warn) {
        CS_KEEPING_ERROR(cs_ipc_stop_unused_sharing(context));
    }
    return error;
}

static cs_ipc_context *context_of(const void *pointer) {
    cs_ipc_extent extent;
    return cs_ipc_memory_find(pointer, &extent) ? extent.context : cs_ipc_context_find_current();
}

/* == Memory == */

static cushare_status allocate(void **pointer, size_t bytes) {
    cs_ipc_context *context = NULL;
    CS_CLEAR_RESULT(pointer);
    CS_TRY(begin());
    /* A graph capture forbids this exactly when it forbids an allocation. */
    CS_TRY(CS_CU(cuMemFree, 0));
    CS_TRY(get_context(&context));
    return bytes == 0 ? CUSHARE_OK : cs_ipc_memory_allocate(context, bytes, pointer);
}

cushare_ipc_error cushare_ipc_malloc(void **pointer, size_t bytes) {
    return cs_ipc_error(allocate(pointer, bytes));
}

cushare_ipc_error cushare_ipc_free(void *pointer) {
    cushare_status status = begin();
    cs_ipc_context *context = status == CUSHARE_OK ? context_of(pointer) : NULL;
    return end_freeing(context, status == CUSHARE_OK ? cs_ipc_memory_free(pointer) : status);
}

static cushare_status get_mem_handle(cushare_ipc_mem_handle *handle, void *pointer) {
    cs_ipc_context *context = NULL;
    if (!handle || !pointer) {
        return cs_fail_null(handle ? "pointer" : "handle");
    }
    CS_TRY(begin_in(&context));
    return cs_ipc_memory_get_handle(context, pointer, handle->reserved);
}

cushare_ipc_error cushare_ipc_get_mem_handle(cushare_ipc_mem_handle *handle, void *pointer) {
    return cs_ipc_error(get_mem_handle(handle, pointer));
}

static cushare_status open_mem_handle(void **pointer, const char *handle, unsigned flags) {
    cs_ipc_context *context = NULL;
    CS_CLEAR_RESULT(pointer);
    if (flags > CS_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "flags is %#x; use cudaIpcMemLazyEnablePeerAccess",
                       flags);
    }
    CS_TRY(begin_in(&context));
    return cs_ipc_memory_open(context, handle, pointer);
}

cushare_ipc_error cushare_ipc_open_mem_handle(void **pointer, cushare_ipc_mem_handle handle,
                                              unsigned flags) {
    return cs_ipc_error(open_mem_handle(pointer, handle.reserved, flags));
}

cushare_ipc_error cushare_ipc_close_mem_handle(void *pointer) {
    cs_ipc_extent extent = {0};
    cushare_status status = check_not_forked();
    cs_ipc_memory_find(pointer, &extent);
    return end_freeing(extent.context,
                       status == CUSHARE_OK ? cs_ipc_memory_close(pointer) : status);
}

cushare_ipc_error cushare_ipc_describe(const void *pointer, cushare_connection *connection) {
    cushare_status status = check_not_forked();
    return cs_ipc_error(status == CUSHARE_OK ? cs_ipc_memory_describe(pointer, connection)
                                             : status);
}

/* == The end of a CUDA context == */

/* A closed context would wait in the background for those who have its `ipc` memory open, and then
 * call the driver in a CUDA context that no longer exists. */
static void stop_sharing(cs_ipc_context *context) {
    cs_directory *directory = NULL;
    if (context->sharing && cs_directory_get(context->sharing, &directory) == CUSHARE_OK) {
        cs_sharing_lock(&directory->sharing);
        directory->sharing.cannot_linger = true;
        cs_sharing_unlock(&directory->sharing);
    }
    cs_ipc_stop_sharing(context);
}

void cs_ipc_end(cs_ipc_context *context, bool is_alive) {
    if (!context) {
        return;
    }
    context->has_ended = !is_alive;
    if (is_alive) {
        cs_ipc_await_device(context);
        cs_ipc_events_end(context);
    }
    cs_ipc_memory_end(context);
    /* Closing `sharing` would name streams that no longer exist, so then it is left behind. */
    if (is_alive) {
        stop_sharing(context);
    }
    cs_ipc_context_destroy(context);
}

void cs_ipc_stop_unused_sharing(cs_ipc_context *context) {
    uv_mutex_lock(&context->lock);
    if (context->sharing && context->shared_count == 0 && !context->has_ended) {
        if (context->event_pages) {
            /* The watchdog must outlast the streams' waits. */
            cs_ipc_await_device(context);
        }
        cs_ipc_events_end(context);
        stop_sharing(context);
    }
    uv_mutex_unlock(&context->lock);
}

static cushare_status reset_device(void) {
    void *popped = NULL;
    CS_TRY(begin());
    CS_TRY(CS_CU(cuCtxGetDevice, &default_device));
    cs_ipc_end(cs_ipc_context_find(NULL, default_device), true);
    cs_cu.cuCtxPopCurrent(&popped);
    return cs_cu.cuDevicePrimaryCtxReset
               ? CS_CU(cuDevicePrimaryCtxReset, default_device)
               : cs_cu_fail("cuDevicePrimaryCtxReset", CS_CUDA_ERROR_NOT_SUPPORTED);
}

cushare_ipc_error cushare_ipc_device_reset(void) {
    return cs_ipc_error(reset_device());
}

/* == Events == */

static cushare_status create_event(cushare_ipc_event *event, const char *handle, unsigned flags) {
    cs_ipc_context *context = NULL;
    CS_CLEAR_RESULT(event);
    if (flags > ALL_EVENT_FLAGS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "flags is %#x; use cudaEventInterprocess | cudaEventDisableTiming", flags);
    }
    CS_TRY(begin_in(&context));
    return cs_ipc_event_create(context, handle, event);
}

cushare_ipc_error cushare_ipc_event_create_with_flags(cushare_ipc_event *event, unsigned flags) {
    return cs_ipc_error(create_event(event, NULL, flags));
}

cushare_ipc_error cushare_ipc_open_event_handle(cushare_ipc_event *event,
                                                cushare_ipc_event_handle handle) {
    return cs_ipc_error(create_event(event, handle.reserved, 0));
}

static cushare_status check_event(cushare_ipc_event event) {
    return event ? check_not_forked()
                 : cs_fail(CUSHARE_NOT_FOUND, "the event is NULL; create or open it first");
}

cushare_ipc_error cushare_ipc_event_destroy(cushare_ipc_event event) {
    cushare_status status = check_event(event);
    cs_ipc_context *context = status == CUSHARE_OK ? cs_ipc_event_context(event) : NULL;
    if (context) {
        cs_ipc_event_destroy(event);
    }
    return end_freeing(context, status);
}

cushare_ipc_error cushare_ipc_get_event_handle(cushare_ipc_event_handle *handle,
                                               cushare_ipc_event event) {
    cushare_status status = handle ? check_event(event) : cs_fail_null("handle");
    if (status == CUSHARE_OK) {
        cs_ipc_event_get_handle(event, handle->reserved);
    }
    return cs_ipc_error(status);
}

cushare_ipc_error cushare_ipc_event_record(cushare_ipc_event event, cushare_stream stream) {
    cushare_status status = check_event(event);
    return cs_ipc_error(status == CUSHARE_OK ? cs_ipc_event_record(event, stream) : status);
}

static cushare_status enqueue_wait(void *stream, cushare_ipc_event event, unsigned flags) {
    CS_TRY(check_event(event));
    if (flags != 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "flags is %#x; an interprocess event cannot be part of a graph, so use 0",
                       flags);
    }
    CS_TRY(begin());
    return cs_ipc_event_enqueue_wait(event, stream);
}

cushare_ipc_error cushare_ipc_stream_wait_event(cushare_stream stream, cushare_ipc_event event,
                                                unsigned flags) {
    return cs_ipc_error(enqueue_wait(stream, event, flags));
}

cushare_ipc_error cushare_ipc_event_query(cushare_ipc_event event) {
    bool is_finished = false;
    cushare_status status = check_event(event);
    status = status == CUSHARE_OK ? cs_ipc_event_query(event, &is_finished) : status;
    return status == CUSHARE_OK && !is_finished ? CS_CUDA_ERROR_NOT_READY : cs_ipc_error(status);
}

cushare_ipc_error cushare_ipc_event_synchronize(cushare_ipc_event event) {
    cushare_status status = check_event(event);
    return cs_ipc_error(status == CUSHARE_OK ? cs_ipc_event_synchronize(event) : status);
}
