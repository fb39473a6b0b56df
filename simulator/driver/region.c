/* The unified address space. Device addresses lie above any that a process can map, so the CPU
 * faults on them. They start at a different place in each process, and are never used twice. */
#include "sim.h"

#include <stdlib.h>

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
