/* Regions from CUDA's virtual memory management, shared as a descriptor or an NT handle. */
#include "transport/region.h"

cushare_status cs_vmm_check_support(const cs_device *device) {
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

static cs_cu_location location_of(const cs_region *region) {
    return (cs_cu_location){CS_CU_MEM_LOCATION_TYPE_DEVICE, region->context->device.ordinal};
}

static cushare_status map(cs_region *region, cs_cu_allocation allocation) {
    size_t size = region->source.size;
    cs_cu_pointer address = 0;
    CS_TRY(CS_CU(cuMemAddressReserve, &address, size, 0, 0, 0));
    region->device = cs_device_pointer(address);
    CS_TRY(CS_CU(cuMemMap, address, size, 0, allocation, 0));
    region->is_mapped = true;
    cs_cu_access access = {location_of(region), CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CS_CU(cuMemSetAccess, address, size, &access, 1);
}

static cushare_status export_to(void *allocation, void *out) {
    return CS_CU(cuMemExportToShareableHandle, out, *(cs_cu_allocation *)allocation,
                 cs_os_gpu_handle_type(), 0);
}

static cushare_status export_region(cs_region *region, void *allocation) {
    return cs_os_gpu_handle_export(export_to, allocation, &region->source.handle);
}

cushare_status cs_vmm_create(cs_region *region) {
    CS_TRY(cs_vmm_check_support(&region->context->device));
    cs_cu_allocation_properties properties = {.type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .handle_types = cs_os_gpu_handle_type(),
                                              .location = location_of(region)};
    CS_TRY(cs_os_gpu_handle_metadata(&properties.win32_metadata));
    size_t granularity = 0;
    CS_TRY(CS_CU(cuMemGetAllocationGranularity, &granularity, &properties, 0));
    region->source.size = cs_round_up(region->source.size, cs_max(granularity, 1));
    cs_cu_allocation allocation = 0;
    CS_TRY(CS_CU(cuMemCreate, &allocation, region->source.size, &properties, 0));
    cushare_status status = map(region, allocation);
    if (status == CUSHARE_OK) {
        status = cs_region_seal(region, export_region, &allocation);
    }
    /* The mapping and the exported handle each keep the memory. */
    cs_cu.cuMemRelease(allocation);
    return status;
}

cushare_status cs_vmm_export_existing(cs_region *region) {
    cs_cu_allocation allocation = 0;
    CS_TRY(CS_CU(cuMemRetainAllocationHandle, &allocation, region->device));
    cushare_status status = export_region(region, &allocation);
    cs_cu.cuMemRelease(allocation);
    return status;
}

cushare_status cs_vmm_import(cs_region *region, cs_handle handle) {
    CS_TRY(cs_vmm_check_support(&region->context->device));
    cs_cu_allocation allocation = 0;
    CS_TRY(CS_CU(cuMemImportFromShareableHandle, &allocation,
                 cs_device_pointer((cs_cu_pointer)handle), cs_os_gpu_handle_type()));
    cushare_status status = map(region, allocation);
    cs_cu.cuMemRelease(allocation);
    return status;
}

void cs_vmm_destroy(cs_region *region) {
    cs_cu_pointer address = cs_device_address(region->device);
    if (region->is_mapped) {
        cs_cu.cuMemUnmap(address, region->source.size);
    }
    cs_cu.cuMemAddressFree(address, region->source.size);
}
