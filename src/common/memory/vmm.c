/* Memory from CUDA's virtual memory management, shared as a descriptor or an NT handle. */
#include "memory/kind.h"

/* The byte of CUmemAllocationProp.allocFlags. */
enum { GPU_DIRECT_RDMA_CAPABLE = 1 };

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

/* Enabling peer access does not cover this kind, and the library cannot see a GPU start. So every
 * GPU that can reach this one gets access here, whether or not it is in use yet. */
static void give_peers_access(const cs_device *device, cs_cu_pointer address, size_t bytes,
                              int protection) {
    int count = 0;
    cs_cu.cuDeviceGetCount(&count);
    for (int other = 0; other < count; other++) {
        int can_reach = 0;
        if (other != device->ordinal &&
            cs_cu.cuDeviceCanAccessPeer(&can_reach, other, device->ordinal) == CS_CUDA_SUCCESS &&
            can_reach) {
            cs_cu_access access = {{CS_CU_MEM_LOCATION_TYPE_DEVICE, other}, protection};
            cs_cu.cuMemSetAccess(address, bytes, &access, 1);
        }
    }
}

/* Maps the driver's allocation behind what is mapped already. */
static cushare_status map(cs_memory *memory, const cs_device *device, size_t bytes,
                          unsigned flags) {
    cs_cu_pointer address = 0;
    if (!memory->device) {
        CS_TRY(CS_CU(cuMemAddressReserve, &address, memory->handle.size, 0, 0, 0));
        memory->device = cs_device_pointer(address);
    }
    address = cs_device_address(memory->device) + memory->mapped_bytes;
    CS_TRY(CS_CU(cuMemMap, address, bytes, 0, memory->allocation, 0));
    memory->mapped_bytes += bytes;
    cs_cu_access access = {location_of(device), flags & CS_MEMORY_READ_ONLY
                                                    ? CS_CU_MEM_ACCESS_FLAGS_PROT_READ
                                                    : CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CS_TRY(CS_CU(cuMemSetAccess, address, bytes, &access, 1));
    give_peers_access(device, address, bytes, access.flags);
    return CUSHARE_OK;
}

/* A mapping and an exported handle each keep the memory without it. */
static void release_allocation(cs_memory *memory) {
    if (memory->allocation) {
        cs_cu.cuMemRelease(memory->allocation);
        memory->allocation = 0;
    }
}

static cushare_status allocate(cs_memory *memory, const cs_device *device, unsigned flags) {
    CS_TRY(check_support(device));
    cs_cu_allocation_properties properties = {.type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .handle_types = cs_os_gpu_handle_type(),
                                              .location = location_of(device)};
    if (flags & CS_MEMORY_FOR_RDMA) {
        properties.flags[GPU_DIRECT_RDMA_CAPABLE] = (unsigned char)cs_device_attribute(
            device->ordinal, CS_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    }
    CS_TRY(cs_os_gpu_handle_metadata(&properties.win32_metadata));
    size_t granularity = 0;
    CS_TRY(CS_CU(cuMemGetAllocationGranularity, &granularity, &properties, 0));
    memory->handle.size = cs_round_up(memory->handle.size, cs_max(granularity, 1));
    cs_cu_allocation allocation = 0;
    CS_TRY(CS_CU(cuMemCreate, &allocation, memory->handle.size, &properties, 0));
    memory->allocation = allocation;
    return map(memory, device, memory->handle.size, flags);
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

static cushare_status import_piece(cs_memory *memory, const cs_device *device, cs_handle handle,
                                   uint64_t bytes, unsigned flags) {
    CS_TRY(check_support(device));
    cs_cu_allocation allocation = 0;
    CS_TRY(CS_CU(cuMemImportFromShareableHandle, &allocation,
                 cs_device_pointer((cs_cu_pointer)handle), cs_os_gpu_handle_type()));
    memory->allocation = allocation;
    cushare_status status = map(memory, device, bytes, flags);
    release_allocation(memory);
    return status;
}

static cushare_status import(cs_memory *memory, const cs_device *device, cs_handle handle,
                             unsigned flags) {
    return import_piece(memory, device, handle, memory->handle.size, flags);
}

static bool can_map_over(void) {
    return cs_cu.cuMemRetainAllocationHandle != NULL;
}

static cushare_status map_over(cs_memory *memory, const cs_device *device, const cs_memory *source,
                               cs_handle handle, unsigned flags) {
    (void)handle;
    if (memory->mapped_bytes) {
        CS_TRY(CS_CU(cuMemUnmap, cs_device_address(memory->device), memory->mapped_bytes));
        memory->mapped_bytes = 0;
    }
    cs_cu_allocation allocation = 0;
    CS_TRY(CS_CU(cuMemRetainAllocationHandle, &allocation, source->device));
    memory->allocation = allocation;
    cushare_status status = map(memory, device, memory->handle.size, flags);
    release_allocation(memory);
    return status;
}

static void destroy(cs_memory *memory) {
    cs_cu_pointer address = cs_device_address(memory->device);
    release_allocation(memory);
    if (memory->mapped_bytes) {
        cs_cu.cuMemUnmap(address, memory->mapped_bytes);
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
    .can_be_read_only = true,
    .allocator = "cuMemCreate",
    .allocate = allocate,
    .export_handle = export_handle,
    .import = import,
    .import_piece = import_piece,
    .can_map_over = can_map_over,
    .map_over = map_over,
    .destroy = destroy,
    .recognises = recognises,
};
