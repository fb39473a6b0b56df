/* Pointer attributes. */
#include "sim.h"

#include <string.h>

enum { DEVICE_POINTER = 3, HOST_POINTER, SYNC_MEMOPS = 6, START = 11, SIZE, MAPPED };
enum { MAPPING_SIZE = 18, MAPPING_START };

static int put32(void *value, uint32_t answer) {
    memcpy(value, &answer, sizeof answer);
    return SIM_OK;
}

static int put64(void *value, uint64_t answer) {
    memcpy(value, &answer, sizeof answer);
    return SIM_OK;
}

int sim_cuPointerGetAttribute(void *value, int attribute, cs_cu_pointer address) {
    enum { MEMORY_TYPE_HOST = 1 };
    const sim_region *region = sim_region_find(address);
    SIM_REQUIRE(value != NULL && region != NULL);
    size_t offset = sim_region_offset(region, address);
    switch (attribute) {
    case CS_CU_POINTER_ATTRIBUTE_CONTEXT: /* pools, like VMM, belong to the device */
        return put64(value, region->kind == SIM_POOLED ? 0 : (uintptr_t)region->context);
    case CS_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return put32(value, region->block == NULL ? MEMORY_TYPE_HOST : CS_CU_MEMORYTYPE_DEVICE);
    case DEVICE_POINTER:
        return put64(value, region->address + offset);
    case HOST_POINTER:
        SIM_REQUIRE(region->block == NULL || region->kind == SIM_MANAGED);
        return put64(value, (uintptr_t)(region->data + offset));
    case CS_CU_POINTER_ATTRIBUTE_BUFFER_ID: /* addresses are never used twice */
        return put64(value, region->address ^ (region->block != NULL ? region->block->id : 0));
    case CS_CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return put32(value, region->kind == SIM_MANAGED);
    case CS_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return put32(value, (uint32_t)region->device);
    case CS_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return put32(value, region->kind == SIM_PLAIN);
    case SYNC_MEMOPS:
        return put32(value, region->syncs_copies);
    case MAPPED:
        return put32(value, 1);
    case START:
    case SIZE: {
        cs_cu_pointer start = address - offset;
        size_t bytes = region->bytes;
        sim_widen_to_reservation(&start, &bytes);
        return put64(value, attribute == START ? start : bytes);
    }
    case MAPPING_START:
        return put64(value, address - offset);
    case MAPPING_SIZE:
        return put64(value, region->bytes);
    case CS_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return put64(value, (uint64_t)region->handle_types);
    case CS_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return put64(value, region->kind == SIM_POOLED ? (uintptr_t)&sim_regions : 0);
    default:
        return SIM_INVALID_VALUE;
    }
}

/* What cuPointerGetAttributes answers where cuPointerGetAttribute would fail. */
static int put_default(void *value, int attribute) {
    enum { NO_ORDINAL = -2 };
    switch (attribute) {
    case CS_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return put32(value, (uint32_t)NO_ORDINAL);
    case CS_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case SYNC_MEMOPS:
    case CS_CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CS_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case MAPPED:
        return put32(value, 0);
    case CS_CU_POINTER_ATTRIBUTE_CONTEXT:
    case DEVICE_POINTER:
    case HOST_POINTER:
    case CS_CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case START:
    case SIZE:
    case CS_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CS_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return put64(value, 0);
    default:
        return SIM_INVALID_VALUE;
    }
}

int sim_cuPointerGetAttributes(unsigned count, int *attributes, void **values,
                               cs_cu_pointer address) {
    SIM_REQUIRE(count > 0 && attributes != NULL && values != NULL);
    for (unsigned i = 0; i < count; i++) {
        SIM_REQUIRE(values[i] != NULL);
        if (sim_cuPointerGetAttribute(values[i], attributes[i], address) != SIM_OK) {
            SIM_TRY(put_default(values[i], attributes[i]));
        }
    }
    return SIM_OK;
}

/* NVIDIA's driver is reported to refuse this on VMM memory. */
int sim_cuPointerSetAttribute(const void *value, int attribute, cs_cu_pointer address) {
    sim_region *region = sim_region_find(address);
    SIM_REQUIRE(value != NULL && attribute == SYNC_MEMOPS && region != NULL);
    if (region->kind == SIM_MAPPED) {
        return SIM_NOT_SUPPORTED;
    }
    region->syncs_copies = *(const unsigned *)value != 0;
    return SIM_OK;
}
