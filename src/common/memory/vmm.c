/* Memory from CUDA's virtual memory management, shared as a descriptor or an NT handle. */
#include "memory/kind.h"

static cushare_status check_support(const cs_device *device) {
    if (!cs_cu.has_vmm ||
        !cs_device_attribute(device->ordinal,
                             CS_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "the driver has no virtual memory management here");
    }
    if (!cs_device_attribute(device->ordinal, cs_os_gpu_handle_attribute())) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "the driver cannot export virtual memory here");
    }
    return CUSHARE_OK;
}

static cs_cu_location location_of(const cs_device *device) {
    return (cs_cu_location){CS_CU_MEM_LOCATION_TYPE_DEVICE, device->ordinal};
}

static cushare_status map(cs_memory *memory, const cs_device *device) {
    size_t size = memory->handle.size;
    cs_cu_pointer address = 0;
    CS_TRY(CS_CU(cuMemAddressReserve, &address, size, 0, 0, 0));
    memory->device = cs_device_pointer(address);
    CS_TRY(CS_CU(cuMemMap, address, size, 0, memory->allocation, 0));
    memory->is_mapped = true;
    cs_cu_access access = {location_of(device), CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CS_CU(cuMemSetAccess, address, size, &access, 1);
}

/* A mapping and an exported handle each keep the memory without it. */
static void release_allocation(cs_memory *memory) {
    if (memory->allocation) {
        cs_cu.cuMemRelease(memory->allocation);
        memory->allocation = 0;
    }
}

static cushare_status allocate(cs_memory *memory, const cs_device *device, unsigned flags) {
    (void)flags;
    CS_TRY(check_support(device));
    cs_cu_allocation_properties properties = {.type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .handle_types = cs_os_gpu_handle_type(),
                                              .location = location_of(device)};
    CS_TRY(cs_os_gpu_handle_metadata(&properties.win32_metadata));
    size_t granularity = 0;
    CS_TRY(CS_CU(cuMemGetAllocationGranularity, &granularity, &properties, 0));
    memory->handle.size = cs_round_up(memory->handle.size, cs_max(granularity, 1));
    cs_cu_allocation allocation = 0;
    CS_TRY(CS_CU(cuMemCreate, &allocation, memory->handle.size, &properties, 0));
    memory->allocation = allocation;
    return map(memory, device);
}

static cushare_status export_to(void *allocation, void *out) {
    return CS_CU(cuMemExportToShareableHandle, out, *(cs_cu_allocation *)allocation,
                 cs_os_gpu_handle_type(), 0);
}

static cushare_status export_handle(cs_memory *memory) {
    if (!memory->allocation) {
        cs_cu_allocation allocation = 0;
        CS_TRY(CS_CU(cuMemRetainAllocationHandle, &allocation, memory->device));
        memory->allocation = allocation;
    }
    cushare_status status =
        cs_os_gpu_handle_export(export_to, &memory->allocation, &memory->handle.handle);
    release_allocation(memory);
    return status;
}

static cushare_status import(cs_memory *memory, const cs_device *device, cs_handle handle,
                             unsigned flags) {
    (void)flags;
    CS_TRY(check_support(device));
    cs_cu_allocation allocation = 0;
    CS_TRY(CS_CU(cuMemImportFromShareableHandle, &allocation,
                 cs_device_pointer((cs_cu_pointer)handle), cs_os_gpu_handle_type()));
    memory->allocation = allocation;
    cushare_status status = map(memory, device);
    release_allocation(memory);
    return status;
}

static void destroy(cs_memory *memory) {
    cs_cu_pointer address = cs_device_address(memory->device);
    release_allocation(memory);
    if (memory->is_mapped) {
        cs_cu.cuMemUnmap(address, memory->handle.size);
    }
    if (address) {
        cs_cu.cuMemAddressFree(address, memory->handle.size);
    }
}

static bool recognises(const void *pointer) {
    cs_cu_allocation allocation = 0;
    if (!cs_cu.has_vmm || !cs_cu.cuMemRetainAllocationHandle ||
        cs_cu.cuMemRetainAllocationHandle(&allocation, (void *)pointer) != CS_CUDA_SUCCESS) {
        return false;
    }
    cs_cu.cuMemRelease(allocation);
    return true;
}

const cs_memory_kind cs_vmm_memory = {
    .number = 1,
    .name = "vmm",
    .transport = CUSHARE_TRANSPORT_VMM,
    .outlives_owner = true,
    .crosses_gpus = true,
    .allocator = "cuMemCreate",
    .allocate = allocate,
    .export_handle = export_handle,
    .import = import,
    .destroy = destroy,
    .recognises = recognises,
};
