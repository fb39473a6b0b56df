/* The unified address space. Device addresses lie above any that a process can map, so the CPU
 * faults on them. They start at a different place in each process, and are never used twice. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_ADDRESS (1ULL << 49)
#define ADDRESS_END (1ULL << 56)

sim_region *sim_regions;

uint64_t sim_process_seed(void) {
    return (os_clock() ^ (uint64_t)os_process_id() << 40) * 0x9e3779b97f4a7c15ULL;
}

cs_cu_pointer sim_address_take(size_t bytes, size_t alignment) {
    static cs_cu_pointer next;
    if (next == 0) {
        next = FIRST_ADDRESS + (sim_process_seed() >> 16);
    }
    cs_cu_pointer address = (next + alignment - 1) / alignment * alignment;
    next = address + bytes + SIM_GRANULE; /* a gap, so that an overrun finds nothing */
    return address;
}

bool sim_is_device_address(cs_cu_pointer address) {
    return address >= FIRST_ADDRESS && address < ADDRESS_END;
}

void *sim_host_pointer(cs_cu_pointer address) {
    return (void *)(uintptr_t)address;
}

static uint64_t *counter_of(const sim_region *region) {
    if (region->kind == SIM_REGISTERED) {
        return &sim.counts.registrations;
    }
    return region->kind >= SIM_OPENED ? &sim.counts.mappings : &sim.counts.allocations;
}

static void release_storage(const sim_region *region) {
    if (region->block != NULL) {
        sim_block_release(region->block);
    } else if (region->kind == SIM_PINNED) {
        free(region->heap);
    }
}

int sim_region_add(sim_region region) {
    sim_region *listed = malloc(sizeof *listed);
    if (listed == NULL) {
        release_storage(&region);
        return SIM_OUT_OF_MEMORY;
    }
    if (region.kind != SIM_MAPPED) {
        region.context = sim_current();
        region.device = region.context->device;
    }
    region.next = sim_regions;
    *listed = region;
    sim_regions = listed;
    ++*counter_of(listed);
    sim.counts.registered_bytes += region.kind == SIM_REGISTERED ? region.bytes : 0;
    return SIM_OK;
}

size_t sim_region_offset(const sim_region *region, cs_cu_pointer address) {
    bool by_host = region->kind == SIM_REGISTERED && !sim_is_device_address(address);
    return (size_t)(address - (by_host ? (uintptr_t)region->data : region->address));
}

sim_region *sim_region_find(cs_cu_pointer address) {
    sim_region *region = sim_regions;
    while (region != NULL &&
           (sim_region_offset(region, address) >= region->bytes || region->freed)) {
        region = region->next;
    }
    return region;
}

void sim_region_remove(sim_region *region, const char *call) {
    if (region->users > 0) {
        sim_die("%s took away 0x%llx while queued work still uses it; wait for that work first",
                call, region->address);
    }
    sim_region **link = &sim_regions;
    while (*link != region) {
        link = &(*link)->next;
    }
    *link = region->next;
    --*counter_of(region);
    sim.counts.registered_bytes -= region->kind == SIM_REGISTERED ? region->bytes : 0;
    release_storage(region);
    free(region);
}

void sim_regions_end(const sim_context *context) {
    for (sim_region *region = sim_regions, *next = NULL; region != NULL; region = next) {
        next = region->next;
        if (region->context == context) {
            sim_region_remove(region, "the end of a context");
        }
    }
}

int sim_cuMemGetAddressRange(cs_cu_pointer *base, size_t *bytes, cs_cu_pointer address) {
    const sim_region *region = sim_region_find(address);
    if (region == NULL) {
        return SIM_NOT_FOUND;
    }
    if (base != NULL) {
        *base = address - sim_region_offset(region, address);
    }
    if (bytes != NULL) {
        *bytes = region->bytes;
    }
    return SIM_OK;
}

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
    enum { DEVICE_POINTER = 3, HOST_POINTER, START = 11, SIZE, MAPPING_SIZE = 18, MAPPING_START };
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
    case START:
    case MAPPING_START:
        return put64(value, address - offset);
    case SIZE:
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
