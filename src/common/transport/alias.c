/* Shares memory that the caller allocated, in place. */
#include "transport/choice.h"

#include <inttypes.h>

/* 0 if the driver does not know the pointer or the attribute. */
static uint64_t pointer_attribute(const void *pointer, int attribute) {
    uint64_t value = 0;
    cs_cu_result result =
        cs_cu.cuPointerGetAttribute(&value, attribute, cs_device_address(pointer));
    return result == CS_CUDA_SUCCESS ? value : 0;
}

static cushare_status refuse(const char *what) {
    return cs_fail(
        CUSHARE_NOT_SHAREABLE,
        "the pointer is %s, which cannot be shared in place; use CUSHARE_EXPORT_COPY, or "
        "allocate with cushare_buffer_create",
        what);
}

static cushare_status classify(const cushare_context *context, const void *data,
                               cs_region_kind *kind) {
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
    cs_cu_allocation allocation = 0;
    if (cs_cu.has_vmm && cs_cu.cuMemRetainAllocationHandle &&
        cs_cu.cuMemRetainAllocationHandle(&allocation, (void *)data) == CS_CUDA_SUCCESS) {
        cs_cu.cuMemRelease(allocation);
        *kind = CS_REGION_VMM;
        uint64_t types = pointer_attribute(data, CS_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES);
        return types & (uint64_t)cs_os_gpu_handle_type()
                   ? CUSHARE_OK
                   : refuse("virtual memory that was not made exportable");
    }
    *kind = CS_REGION_IPC;
    return CUSHARE_OK;
}

static cushare_status export_in_place(cs_region *region, char *data, uint64_t bytes) {
    cs_cu_pointer base = 0;
    size_t size = 0;
    CS_TRY(CS_CU(cuMemGetAddressRange, &base, &size, cs_device_address(data)));
    region->is_borrowed = true;
    region->device = cs_device_pointer(base);
    region->source.size = size;
    region->source.tail = size;
    region->source.offset = (uint64_t)(data - region->device);
    region->source.owner_address = cs_device_address(data);
    if (!cs_memory_handle_holds(&region->source, bytes)) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "%" PRIu64 " bytes from the pointer run past its allocation, which ends after "
            "%" PRIu64 "; check the length, or use CUSHARE_EXPORT_COPY if it spans several",
            bytes, size - region->source.offset);
    }
    return region->source.kind == CS_REGION_VMM
               ? cs_vmm_export_existing(region)
               : CS_CU(cuIpcGetMemHandle, &region->source.ipc, base);
}

cushare_status cs_alias_region(cushare_context *context, const cs_policy *policy, void *data,
                               uint64_t bytes, cs_region **region, cs_region **witness,
                               cs_reasons *reasons) {
    cs_region_kind kind = CS_REGION_NONE;
    CS_TRY(classify(context, data, &kind));
    if (kind == CS_REGION_IPC) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORT_VMM, "the aliased memory is from cudaMalloc");
    }
    if (!cs_reasons_allow(reasons, cs_transport_of(kind), policy->transports, "owner")) {
        return cs_reasons_fail(reasons);
    }
    /* The witness goes first: some drivers zero what they export, and that must not be the
     * caller's data. */
    cushare_status status = cs_region_create(context, kind, 0, 0, witness);
    if (status == CUSHARE_OK) {
        status = cs_region_new(context, kind, region);
    }
    if (status == CUSHARE_OK) {
        status = export_in_place(*region, data, bytes);
    }
    if (status == CUSHARE_CUDA || status == CUSHARE_NOT_SHAREABLE) {
        return cs_fail(
            CUSHARE_NO_TRANSPORT,
            "this driver cannot share device memory in place (%s); use CUSHARE_EXPORT_COPY",
            cushare_last_error());
    }
    return status;
}
