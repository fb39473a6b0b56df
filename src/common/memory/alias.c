#include "memory/alias.h"

#include <inttypes.h>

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
        return refuse("virtual memory that was not made exportable");
    }
    return CUSHARE_OK;
}

static cushare_status export_in_place(cushare_context *context, const cs_memory_kind *kind,
                                      void *data, uint64_t bytes, cs_region **region,
                                      cs_region **witness) {
    /* The witness goes first: some drivers zero what they export, and that must not be the
     * caller's data. */
    CS_TRY(cs_alias_explain(cs_region_create(context, kind, 0, 0, witness)));
    CS_TRY(cs_region_alias(context, kind, data, region));
    const cs_memory_handle *memory = cs_region_handle(*region);
    if (!cs_memory_handle_holds(memory, bytes)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "%" PRIu64
                       " bytes from the pointer run past its allocation, which ends after %" PRIu64
                       "; check the length, or use CUSHARE_EXPORT_COPY if it spans several",
                       bytes, memory->size - memory->offset);
    }
    return CUSHARE_OK;
}

cushare_status cs_alias_check_allowed(const cs_policy *policy, const cs_memory_kind *kind,
                                      cs_reasons *reasons) {
    cs_reasons_add(reasons, cs_transports_better_than(kind->transport),
                   "the aliased memory is from %s", kind->allocator);
    if (!cs_reasons_allow(reasons, kind->transport, policy->transports, "owner")) {
        return cs_reasons_fail(reasons);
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

cushare_status cs_alias_region(cushare_context *context, const cs_policy *policy, void *data,
                               uint64_t bytes, cs_region **region, cs_region **witness,
                               cs_reasons *reasons) {
    const cs_memory_kind *kind = NULL;
    CS_TRY(cs_alias_classify(context, data, &kind));
    CS_TRY(cs_alias_check_allowed(policy, kind, reasons));
    return export_in_place(context, kind, data, bytes, region, witness);
}
