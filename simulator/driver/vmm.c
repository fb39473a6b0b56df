/* Virtual memory management. None of it needs a context, or waits for any work. */
#include "sim.h"

#include <stdlib.h>

/* A block's handle. It stays listed while mappings could retain it again. */
typedef struct allocation {
    struct allocation *next;
    cs_cu_allocation handle;
    sim_block *block;
    int handle_types;
    unsigned holds, mappings;
} allocation;

typedef struct reservation {
    struct reservation *next;
    cs_cu_pointer address;
    size_t bytes;
} reservation;

static allocation *allocations;
static reservation *reservations;

static bool is_granular(uint64_t amount) {
    return amount > 0 && amount % SIM_GRANULE == 0;
}

static allocation **link_to(cs_cu_allocation handle) {
    allocation **link = &allocations;
    while (*link != NULL && (*link)->handle != handle) {
        link = &(*link)->next;
    }
    return link;
}

static allocation *find_held(cs_cu_allocation handle) {
    allocation *found = *link_to(handle);
    return found != NULL && found->holds > 0 ? found : NULL;
}

static int add_allocation(cs_cu_allocation *handle, sim_block *block, int handle_types) {
    static cs_cu_allocation last_handle = 0x5000;
    allocation *added = malloc(sizeof *added);
    if (added == NULL) {
        sim_block_release(block);
        return SIM_OUT_OF_MEMORY;
    }
    *handle = ++last_handle;
    *added = (allocation){allocations, *handle, block, handle_types, 1, 0};
    allocations = added;
    sim.counts.handles++;
    return SIM_OK;
}

static void drop_if_unused(allocation *unused) {
    if (unused->holds == 0 && unused->mappings == 0) {
        *link_to(unused->handle) = unused->next;
        sim_block_release(unused->block);
        free(unused);
    }
}

static int check_properties(const cs_cu_allocation_properties *properties) {
    SIM_REQUIRE(properties != NULL && properties->type == CS_CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties->location.type == CS_CU_MEM_LOCATION_TYPE_DEVICE);
    return sim_is_device(properties->location.id) ? SIM_OK : SIM_INVALID_DEVICE;
}

int sim_cuMemGetAllocationGranularity(size_t *bytes, const cs_cu_allocation_properties *properties,
                                      int option) {
    SIM_REQUIRE(bytes != NULL && (option == 0 || option == 1));
    SIM_TRY(check_properties(properties));
    *bytes = SIM_GRANULE;
    return SIM_OK;
}

int sim_cuMemCreate(cs_cu_allocation *handle, size_t bytes,
                    const cs_cu_allocation_properties *properties, unsigned long long flags) {
    SIM_REQUIRE(handle != NULL && is_granular(bytes) && flags == 0);
    SIM_TRY(check_properties(properties));
    bool shareable = properties->handle_types != 0;
    if (shareable && properties->handle_types != os_handle_type) {
        return SIM_NOT_SUPPORTED;
    }
    SIM_REQUIRE(shareable ? os_metadata_is_valid(properties->win32_metadata)
                          : properties->win32_metadata == NULL);
    sim_block *block = NULL;
    SIM_TRY(sim_block_create(&block, bytes, sim_card_of(properties->location.id), shareable));
    return add_allocation(handle, block, properties->handle_types);
}

int sim_cuMemRelease(cs_cu_allocation handle) {
    allocation *found = find_held(handle);
    SIM_REQUIRE(found != NULL);
    found->holds--;
    sim.counts.handles--;
    drop_if_unused(found);
    return SIM_OK;
}

int sim_cuMemRetainAllocationHandle(cs_cu_allocation *handle, void *address) {
    const sim_region *region = sim_region_find((uintptr_t)address);
    allocation *found = region != NULL ? *link_to(region->allocation) : NULL;
    SIM_REQUIRE(handle != NULL && found != NULL);
    found->holds++;
    sim.counts.handles++;
    *handle = found->handle;
    return SIM_OK;
}

int sim_cuMemGetAllocationPropertiesFromHandle(cs_cu_allocation_properties *properties,
                                               cs_cu_allocation handle) {
    const allocation *found = find_held(handle);
    SIM_REQUIRE(properties != NULL && found != NULL);
    *properties = (cs_cu_allocation_properties){
        .type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
        .handle_types = found->handle_types,
        .location = {CS_CU_MEM_LOCATION_TYPE_DEVICE, sim_device_of(found->block->card)}};
    return SIM_OK;
}

int sim_cuMemExportToShareableHandle(void *shared, cs_cu_allocation handle, int type,
                                     unsigned long long flags) {
    const allocation *found = find_held(handle);
    SIM_REQUIRE(shared != NULL && found != NULL && type == os_handle_type && flags == 0);
    SIM_REQUIRE(found->block->object != OS_NO_OBJECT); /* neither private nor imported */
    return os_memory_export(found->block->object, shared) ? SIM_OK : SIM_OPERATING_SYSTEM;
}

int sim_cuMemImportFromShareableHandle(cs_cu_allocation *handle, void *shared, int type) {
    SIM_REQUIRE(handle != NULL && type == os_handle_type);
    sim_block *block = NULL;
    SIM_TRY(sim_block_import(&block, (os_object)shared));
    return add_allocation(handle, block, type);
}

int sim_cuMemAddressReserve(cs_cu_pointer *address, size_t bytes, size_t alignment,
                            cs_cu_pointer hint, unsigned long long flags) {
    SIM_REQUIRE(address != NULL && is_granular(bytes) && (alignment & (alignment - 1)) == 0 &&
                hint % SIM_GRANULE == 0 && flags == 0);
    reservation *added = (uint64_t)(bytes | alignment) >> 44 == 0 ? malloc(sizeof *added) : NULL;
    if (added == NULL) {
        return SIM_OUT_OF_MEMORY;
    }
    *address = sim_address_take(bytes, alignment > SIM_GRANULE ? alignment : SIM_GRANULE);
    *added = (reservation){reservations, *address, bytes};
    reservations = added;
    sim.counts.reservations++;
    return SIM_OK;
}

static bool has_mappings(cs_cu_pointer address, size_t bytes) {
    for (const sim_region *region = sim_regions; region != NULL; region = region->next) {
        if (address < region->address + region->bytes && region->address < address + bytes) {
            return true;
        }
    }
    return false;
}

static reservation **link_to_reservation(cs_cu_pointer address) {
    reservation **link = &reservations;
    while (*link != NULL && address - (*link)->address >= (*link)->bytes) {
        link = &(*link)->next;
    }
    return link;
}

void sim_widen_to_reservation(cs_cu_pointer *start, size_t *bytes) {
    const reservation *range = *link_to_reservation(*start);
    if (range != NULL) {
        *start = range->address;
        *bytes = range->bytes;
    }
}

int sim_cuMemAddressFree(cs_cu_pointer address, size_t bytes) {
    reservation **link = link_to_reservation(address);
    reservation *found = *link;
    SIM_REQUIRE(found != NULL && found->address == address && found->bytes == bytes &&
                !has_mappings(address, bytes));
    *link = found->next;
    free(found);
    sim.counts.reservations--;
    return SIM_OK;
}

int sim_cuMemMap(cs_cu_pointer address, size_t bytes, size_t offset, cs_cu_allocation handle,
                 unsigned long long flags) {
    allocation *found = find_held(handle);
    const reservation *range = *link_to_reservation(address);
    SIM_REQUIRE(found != NULL && range != NULL && is_granular(address) && is_granular(bytes) &&
                flags == 0 && bytes <= range->address + range->bytes - address &&
                !has_mappings(address, bytes) && bytes <= found->block->bytes);
    if (offset != 0 || bytes != found->block->bytes) { /* only the whole of it can be mapped */
        return SIM_NOT_SUPPORTED;
    }
    found->block->references++;
    SIM_TRY(sim_region_add((sim_region){.kind = SIM_MAPPED,
                                        .address = address,
                                        .data = found->block->data,
                                        .bytes = bytes,
                                        .block = found->block,
                                        .device = sim_device_of(found->block->card),
                                        .allocation = handle,
                                        .handle_types = found->handle_types}));
    found->mappings++;
    return SIM_OK;
}

/* Whether the range is exactly one or more whole mappings. */
static bool is_mapped(cs_cu_pointer address, size_t bytes) {
    size_t covered = 0;
    while (covered < bytes) {
        const sim_region *region = sim_region_find(address + covered);
        if (region == NULL || region->kind != SIM_MAPPED || region->address != address + covered) {
            return false;
        }
        covered += region->bytes;
    }
    return bytes > 0 && covered == bytes;
}

int sim_cuMemUnmap(cs_cu_pointer address, size_t bytes) {
    SIM_REQUIRE(is_mapped(address, bytes));
    for (size_t done = 0; done < bytes;) {
        sim_region *region = sim_region_find(address + done);
        allocation *owner = *link_to(region->allocation);
        SIM_REQUIRE(owner != NULL);
        done += region->bytes;
        sim_region_remove(region, "cuMemUnmap");
        owner->mappings--;
        drop_if_unused(owner);
    }
    return SIM_OK;
}

int sim_cuMemSetAccess(cs_cu_pointer address, size_t bytes, const cs_cu_access *access,
                       size_t count) {
    SIM_REQUIRE(access != NULL && count > 0 && is_mapped(address, bytes));
    for (size_t done = 0; done < bytes;) {
        sim_region *region = sim_region_find(address + done);
        for (const cs_cu_access *rule = access; rule < access + count; rule++) {
            SIM_REQUIRE(rule->location.type == CS_CU_MEM_LOCATION_TYPE_DEVICE);
            SIM_REQUIRE(rule->flags == 0 || rule->flags == SIM_READ ||
                        rule->flags == SIM_READ_WRITE);
            bool is_peer = sim.profile->peer_access && sim_is_device(rule->location.id);
            if (rule->location.id != region->device && !is_peer) {
                return SIM_INVALID_DEVICE;
            }
            region->access[rule->location.id] = rule->flags;
        }
        done += region->bytes;
    }
    return SIM_OK;
}
