#include "memory/alias.h"

/* 0 if the driver does not know the pointer or the attribute. */
static uint64_t pointer_attribute(const void *pointer, int attribute) {
    uint64_t value = 0;
    cs_cu_result result =
        cs_cu.cuPointerGetAttribute(&value, attribute, cs_device_address(pointer));
    return result == CS_CUDA_SUCCESS ? value : 0;
}

static cushare_status refuse(const char *what) {
    return cs_fail(CUSHARE_NOT_SHAREABLE,
                   "the pointer is %s, which cannot be shared in place; use CUSHARE_EXPORT_COPY, "
                   "or allocate with cushare_buffer_create",
                   what);
}

uint64_t cs_alias_allocation_id(const void *data) {
    return pointer_attribute(data, CS_CU_POINTER_ATTRIBUTE_BUFFER_ID);
}

cushare_status cs_alias_classify(const cushare_context *context, const void *data,
                                 const cs_memory_kind **kind) {
    if (!cs_context_on_device(context)) {
        return refuse("in a host context, and so private host memory");
    }
    if (pointer_attribute(data, CS_CU_POINTER_ATTRIBUTE_IS_MANAGED)) {
        return refuse("managed memory");
    }
    if (pointer_attribute(data, CS_CU_POINTER_ATTRIBUTE_MEMORY_TYPE) != CS_CU_MEMORYTYPE_DEVICE) {
        return refuse("host memory");
    }
    if ((int)pointer_attribute(data, CS_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) !=
        context->device.ordinal) {
        return refuse("memory of another GPU than the context's");
    }
    if (pointer_attribute(data, CS_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)) {
        return refuse("pooled memory, from cudaMallocAsync");
    }
    size_t rank = 0;
    do {
        *kind = cs_exportable_kind(rank++);
    } while ((*kind)->recognises && !(*kind)->recognises(data));
    uint64_t handle_type = (uint64_t)cs_os_gpu_handle_type();
    if ((*kind)->outlives_owner &&
        !(pointer_attribute(data, CS_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) & handle_type)) {
        return refuse("virtual memory that was not made exportable, or only by a fabric handle");
    }
    return CUSHARE_OK;
}

cushare_status cs_alias_explain(cushare_status status) {
    if (status == CUSHARE_CUDA || status == CUSHARE_NOT_SHAREABLE) {
        return cs_fail(
            CUSHARE_NO_TRANSPORT,
            "this driver cannot share device memory in place (%s); use CUSHARE_EXPORT_COPY",
            cushare_last_error());
    }
    return status;
}

cushare_status cs_alias_export(const cushare_context *context, const cs_memory_kind *kind,
                               char *base, cs_memory_handle *handle) {
    cs_cu_pointer found = 0;
    size_t size = 0;
    CS_TRY(CS_CU(cuMemGetAddressRange, &found, &size, cs_device_address(base)));
    cs_memory memory = {.handle = {.kind = kind,
                                   .size = size,
                                   .tail = size,
                                   .handle = CS_NO_HANDLE,
                                   .owner_address = cs_device_address(base)},
                        .device = base};
    cushare_status status = kind->export_handle(&memory);
    *handle = memory.handle;
    /* A witness of its kind has been exported already, so the driver is not to blame. */
    if (status == CUSHARE_CUDA && cs_device_check_health(&context->device) == CUSHARE_OK) {
        return cs_fail(CUSHARE_NOT_SHAREABLE,
                       "this memory cannot be shared in place (%s), as when it came from another "
                       "process; share its buffer onward, or use CUSHARE_EXPORT_COPY",
                       cushare_last_error());
    }
    return status;
}
