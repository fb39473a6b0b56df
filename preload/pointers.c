/* Questions about a pointer. Programs work out offsets and choose their code from the answers, so
 * these are the ones that cuMemAlloc's memory would get. */
#include "hooks.h"
#include "ipc/memory.h"

#include <string.h>

int hook_cuMemGetAddressRange_v2(device_pointer *base, size_t *bytes, device_pointer pointer) {
    cs_ipc_extent extent;
    int result = driver_cuMemGetAddressRange_v2(base, bytes, pointer);
    if (result != CS_CUDA_SUCCESS || !cs_ipc_memory_find(cs_device_pointer(pointer), &extent)) {
        return result;
    }
    if (base) {
        *base = cs_device_address(extent.data);
    }
    if (bytes) {
        *bytes = extent.bytes;
    }
    return result;
}

static void correct(void *value, int attribute, const cs_ipc_extent *extent) {
    /* The width of a flag is not documented, but the driver has just cleared all of it, and every
     * machine with CUDA has the low byte first. */
    unsigned char *low_byte = value;
    switch (attribute) {
    case CS_CU_POINTER_ATTRIBUTE_CONTEXT:
        memcpy(value, &extent->context->device.cuda_context, sizeof(void *));
        break;
    case CS_CU_POINTER_ATTRIBUTE_BUFFER_ID:
        memcpy(value, &extent->id, sizeof extent->id);
        break;
    case CS_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        memcpy(value, &extent->data, sizeof extent->data);
        break;
    case CS_CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        memcpy(value, &extent->bytes, sizeof extent->bytes);
        break;
    case CS_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *low_byte = extent->is_allocated;
        break;
    case CS_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *low_byte = 0;
        break;
    default:
        break;
    }
}

int hook_cuPointerGetAttribute(void *value, int attribute, device_pointer pointer) {
    cs_ipc_extent extent;
    int result = driver_cuPointerGetAttribute(value, attribute, pointer);
    if (result == CS_CUDA_SUCCESS && cs_ipc_memory_find(cs_device_pointer(pointer), &extent)) {
        correct(value, attribute, &extent);
    }
    return result;
}

int hook_cuPointerGetAttributes(unsigned count, const int *attributes, void **values,
                                device_pointer pointer) {
    cs_ipc_extent extent;
    int result = driver_cuPointerGetAttributes(count, attributes, values, pointer);
    if (result == CS_CUDA_SUCCESS && cs_ipc_memory_find(cs_device_pointer(pointer), &extent)) {
        for (unsigned i = 0; i < count; i++) {
            correct(values[i], attributes[i], &extent);
        }
    }
    return result;
}

/* Virtual memory always has this attribute, and the driver refuses to set it. */
int hook_cuPointerSetAttribute(const void *value, int attribute, device_pointer pointer) {
    cs_ipc_extent extent;
    return value && attribute == CS_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS &&
                   cs_ipc_memory_find(cs_device_pointer(pointer), &extent)
               ? CS_CUDA_SUCCESS
               : driver_cuPointerSetAttribute(value, attribute, pointer);
}

int hook_cuMemRetainAllocationHandle(unsigned long long *handle, void *pointer) {
    cs_ipc_extent extent;
    return cs_ipc_memory_find(pointer, &extent)
               ? CS_CUDA_ERROR_INVALID_VALUE
               : driver_cuMemRetainAllocationHandle(handle, pointer);
}
