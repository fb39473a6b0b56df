/* Allocating memory, and its handles. */
#include "ipc/memory.h"
#include "hooks.h"

static bool is_allocated_here(device_pointer pointer, cs_ipc_extent *extent) {
    return cs_ipc_memory_find(cs_device_pointer(pointer), extent) && extent->is_allocated;
}

/* Returns false if the driver is to have the call, and so give its own error if it fails too. */
static bool allocate(device_pointer *pointer, size_t bytes, int *result) {
    void *data = NULL;
    if (!pointer || bytes == 0 || !mended_context()) {
        return false;
    }
    *result = cushare_ipc_malloc(&data, bytes);
    if (*result == CS_CUDA_SUCCESS) {
        *pointer = cs_device_address(data);
    }
    return *result == CS_CUDA_SUCCESS || *result == CS_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

int hook_cuMemAlloc_v2(device_pointer *pointer, size_t bytes) {
    int result = CS_CUDA_SUCCESS;
    return allocate(pointer, bytes, &result) ? result : driver_cuMemAlloc_v2(pointer, bytes);
}

int hook_cuMemAllocPitch_v2(device_pointer *pointer, size_t *pitch, size_t width, size_t height,
                            unsigned element) {
    int result = CS_CUDA_SUCCESS;
    bool is_valid = pitch && (element == 4 || element == 8 || element == 16) &&
                    width <= INT32_MAX && height <= UINT32_MAX;
    const cs_ipc_context *context = is_valid ? mended_context() : NULL;
    if (context) {
        int alignment =
            cs_device_attribute(context->device.ordinal, CS_CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
        size_t rounded = cs_round_up(width, alignment ? alignment : 512);
        if (allocate(pointer, rounded * height, &result)) {
            *pitch = rounded;
            return result;
        }
    }
    return driver_cuMemAllocPitch_v2(pointer, pitch, width, height, element);
}

int hook_cuMemFree_v2(device_pointer pointer) {
    return cs_ipc_is_inherited() ? driver_cuMemFree_v2(pointer)
                                 : cs_ipc_error(cs_ipc_memory_free(cs_device_pointer(pointer)));
}

/* The driver lets a stream free what cuMemAlloc gave, though not in a graph. */
static bool is_freed_here(device_pointer pointer, void *stream) {
    cs_ipc_extent extent;
    return is_allocated_here(pointer, &extent) && cs_device_check_stream(stream) == CUSHARE_OK;
}

static int free_beside_captures(device_pointer pointer) {
    int mode = CS_CU_STREAM_CAPTURE_MODE_RELAXED;
    cs_cu.cuThreadExchangeStreamCaptureMode(&mode);
    int result = hook_cuMemFree_v2(pointer);
    cs_cu.cuThreadExchangeStreamCaptureMode(&mode);
    return result;
}

int hook_cuMemFreeAsync(device_pointer pointer, void *stream) {
    return is_freed_here(pointer, stream) ? free_beside_captures(pointer)
                                          : driver_cuMemFreeAsync(pointer, stream);
}

int hook_cuMemFreeAsync_ptsz(device_pointer pointer, void *stream) {
    return is_freed_here(pointer, per_thread(stream)) ? free_beside_captures(pointer)
                                                      : driver_cuMemFreeAsync_ptsz(pointer, stream);
}

int hook_cuMemGetInfo_v2(size_t *available, size_t *total) {
    cs_ipc_context *context = cs_ipc_context_find_current();
    if (context) {
        cs_ipc_memory_trim(context);
    }
    return driver_cuMemGetInfo_v2(available, total);
}

/* Memory cannot become exportable later. This call needs no context, and so may come before any
 * trial. */
static bool may_need_export(const cs_cu_allocation_properties *asked) {
    void *current = NULL;
    return asked && asked->location.type == CS_CU_MEM_LOCATION_TYPE_DEVICE &&
           !(asked->handle_types & cs_os_gpu_handle_type()) &&
           cs_device_attribute(asked->location.id, cs_os_gpu_handle_attribute()) &&
           cs_cu.cuCtxGetCurrent(&current) == CS_CUDA_SUCCESS && (!current || mended_context());
}

int hook_cuMemCreate(unsigned long long *handle, size_t bytes, const void *properties,
                     unsigned long long flags) {
    if (may_need_export(properties)) {
        cs_cu_allocation_properties exportable = *(const cs_cu_allocation_properties *)properties;
        exportable.handle_types |= cs_os_gpu_handle_type();
        if (driver_cuMemCreate(handle, bytes, &exportable, flags) == CS_CUDA_SUCCESS) {
            return CS_CUDA_SUCCESS;
        }
    }
    return driver_cuMemCreate(handle, bytes, properties, flags);
}

int hook_cuMemUnmap(device_pointer pointer, size_t bytes) {
    cs_ipc_memory_forget(cs_device_pointer(pointer), bytes);
    return driver_cuMemUnmap(pointer, bytes);
}

int hook_cuIpcGetMemHandle(cushare_ipc_mem_handle *handle, device_pointer pointer) {
    cs_ipc_extent extent;
    bool is_known = cs_ipc_memory_find(cs_device_pointer(pointer), &extent);
    cs_ipc_context *context = is_known ? extent.context : mended_context();
    if (!context) {
        return driver_cuIpcGetMemHandle(handle, pointer);
    }
    if (!handle || !pointer) {
        return CS_CUDA_ERROR_INVALID_VALUE;
    }
    int result = cs_ipc_error(
        cs_ipc_memory_get_handle(context, cs_device_pointer(pointer), handle->reserved));
    if (result != CS_CUDA_SUCCESS && !is_known) {
        result = driver_cuIpcGetMemHandle(handle, pointer);
    }
    return explained("cuIpcGetMemHandle", result);
}

typedef int (*handle_opener)(device_pointer *, cushare_ipc_mem_handle, unsigned);

static int open_handle(handle_opener driver_open, device_pointer *pointer,
                       cushare_ipc_mem_handle handle, unsigned flags) {
    cs_ticket ticket;
    void *data = NULL;
    if (!pointer || !cs_ticket_from_handle(handle.reserved, &ticket)) {
        bool is_mended = mended_context() != NULL;
        int result = driver_open(pointer, handle, flags);
        cs_set_error("the handle is none of cushare's, and the driver cannot open it; start its "
                     "maker with `cushare run` too, and pass on all 64 bytes");
        return is_mended ? explained("cuIpcOpenMemHandle", result) : result;
    }
    int result = prepare_to_open();
    if (result == CS_CUDA_SUCCESS) {
        result = explained("cuIpcOpenMemHandle", cushare_ipc_open_mem_handle(&data, handle, flags));
    }
    if (result == CS_CUDA_SUCCESS) {
        *pointer = cs_device_address(data);
    }
    return result;
}

int hook_cuIpcOpenMemHandle(device_pointer *pointer, cushare_ipc_mem_handle handle,
                            unsigned flags) {
    return open_handle(driver_cuIpcOpenMemHandle, pointer, handle, flags);
}

int hook_cuIpcOpenMemHandle_v2(device_pointer *pointer, cushare_ipc_mem_handle handle,
                               unsigned flags) {
    return open_handle(driver_cuIpcOpenMemHandle_v2, pointer, handle, flags);
}

int hook_cuIpcCloseMemHandle(device_pointer pointer) {
    cs_ipc_extent extent;
    return cs_ipc_memory_find(cs_device_pointer(pointer), &extent) && extent.is_opened
               ? cushare_ipc_close_mem_handle(cs_device_pointer(pointer))
               : driver_cuIpcCloseMemHandle(pointer);
}
