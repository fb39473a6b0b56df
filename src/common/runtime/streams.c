#include "runtime/streams.h"
#include "runtime/wait.h"

#include <string.h>

static uint32_t driver_noticed;

void cs_streams_notice_driver(void) {
    if (cs_driver_is_present()) {
        cs_store32(&driver_noticed, 1);
    }
}

static bool is_device_pointer(const void *pointer) {
    unsigned type = 0;
    return cs_cu.cuPointerGetAttribute(&type, CS_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                       cs_device_address(pointer)) == CS_CUDA_SUCCESS &&
           type == CS_CU_MEMORYTYPE_DEVICE;
}

/* A host context has no CUDA context, so it borrows the caller's, or else the pointer's. */
static cushare_status copy_through_driver(const void *device_pointer, void *to, const void *from,
                                          uint64_t bytes, void *stream) {
    cs_device borrowed = {.stream = stream};
    CS_TRY(CS_CU(cuCtxGetCurrent, &borrowed.cuda_context));
    if (!borrowed.cuda_context) {
        cs_cu.cuPointerGetAttribute(&borrowed.cuda_context, CS_CU_POINTER_ATTRIBUTE_CONTEXT,
                                    cs_device_address(device_pointer));
    }
    if (!borrowed.cuda_context) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a host context was given a device pointer; make its CUDA context current "
                       "on this thread, or use a device context");
    }
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&borrowed, &guard));
    cushare_status status = cs_device_check_stream(stream);
    if (status == CUSHARE_OK) {
        status = cs_device_copy_now(&borrowed, to, from, bytes);
    }
    cs_device_leave(&guard);
    return status;
}

cushare_status cs_copy(cushare_context *context, void *to, const void *from, uint64_t bytes,
                       void *stream) {
    if (bytes == 0) {
        return CUSHARE_OK;
    }
    if (!to || !from) {
        return cs_fail_null(to ? "the data to copy" : "the destination");
    }
    if (cs_context_on_device(context)) {
        return CS_CU(cuMemcpyAsync, cs_device_address(to), cs_device_address(from), bytes, stream);
    }
    if (cs_load32(&driver_noticed)) {
        const void *on_device = is_device_pointer(from) ? from : is_device_pointer(to) ? to : NULL;
        if (on_device) {
            return copy_through_driver(on_device, to, from, bytes, stream);
        }
    }
    memmove(to, from, bytes);
    return CUSHARE_OK;
}

cushare_status cushare_copy(cushare_context *context, void *destination, const void *source,
                            uint64_t bytes, cushare_stream stream) {
    cs_device_guard guard;
    CS_TRY(cs_context_enter(context, stream, &guard));
    cs_streams_notice_driver();
    cushare_status status = cs_copy(context, destination, source, bytes, stream);
    cs_device_leave(&guard);
    return status;
}

static cs_progress check_stream(cs_waiter *waiter) {
    if (!cs_context_on_device(waiter->context)) {
        return CS_READY;
    }
    if (cs_context_check_open(waiter->context) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    cs_cu_result result = cs_cu.cuStreamQuery(waiter->subject);
    return result == CS_CUDA_ERROR_NOT_READY
               ? CS_BUSY
               : cs_waiter_end(waiter, cs_cu_check("cuStreamQuery", result));
}

cushare_status cushare_stream_synchronize(cushare_context *context, cushare_stream stream,
                                          int64_t timeout_ms) {
    cs_device_guard guard;
    CS_TRY(cs_context_enter(context, stream, &guard));
    cs_waiter waiter = {.context = context, .check = check_stream, .subject = stream};
    cs_context_add_user(context);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    cs_device_leave(&guard);
    cs_context_remove_user(context);
    return status == CUSHARE_TIMEOUT ? cs_fail(status, "the stream's work did not finish in time")
                                     : status;
}

static cushare_status order(void *stream, void *earlier) {
    CS_TRY(cs_device_check_stream(earlier));
    void *event = NULL;
    CS_TRY(CS_CU(cuEventCreate, &event, CS_CU_EVENT_DISABLE_TIMING));
    cushare_status status = CS_CU(cuEventRecord, event, earlier);
    if (status == CUSHARE_OK) {
        status = CS_CU(cuStreamWaitEvent, stream, event, 0);
    }
    cs_cu.cuEventDestroy(event);
    return status;
}

cushare_status cushare_stream_order(cushare_context *context, cushare_stream stream,
                                    cushare_stream earlier) {
    cs_device_guard guard;
    CS_TRY(cs_context_enter(context, stream, &guard));
    bool is_needed = cs_context_on_device(context) && stream != earlier;
    cushare_status status = is_needed ? order(stream, earlier) : CUSHARE_OK;
    cs_device_leave(&guard);
    return status;
}

void cs_await_all_streams(cushare_context *context) {
    /* It is refused while a graph is being captured, and must then be tried again. A failed
     * context runs nothing more, which serves as well. */
    while (cs_context_on_device(context) && cs_cu.cuCtxSynchronize() != CS_CUDA_SUCCESS &&
           cs_device_check_health(&context->device) == CUSHARE_OK) {
        uv_sleep(10);
    }
}
