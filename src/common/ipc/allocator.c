#include "ipc/allocator.h"
#include "base/list.h"
#include "memory/kind.h"
#include "share/heap.h"

#include <stdlib.h>

/* These three are the driver's own. */
#define ALIGNMENT 512
#define LARGEST_SMALL CS_MIB
#define GRANULE (2 * CS_MIB)
/* Mapping costs a little more than the driver's own allocation. Keeping the last freed mapping
 * makes up for that in a loop that allocates and frees, and this bounds what others cannot have. */
#define LARGEST_SPARE (32 * CS_MIB)

enum { MOST_PEERS = 64 };

typedef struct cs_vmm_mapping {
    cs_list node;
    cs_memory memory;
    uint64_t bytes; /* as asked for, in whole granules */
    bool was_shared;
} cs_vmm_mapping;

struct cs_allocator {
    const cs_device *device;
    cs_heap *heap;
    cs_list mappings;
    cs_vmm_mapping *spare;
    uint64_t peers; /* a bit for each ordinal */
};

static void unmap(cs_vmm_mapping *mapping) {
    cs_list_remove(&mapping->node);
    cs_vmm_memory.destroy(&mapping->memory);
    free(mapping);
}

void cs_allocator_trim(cs_allocator *allocator) {
    if (allocator->spare) {
        unmap(allocator->spare);
        allocator->spare = NULL;
    }
}

static cushare_status give_peers_access(const cs_vmm_mapping *mapping, uint64_t peers) {
    for (int ordinal = 0; peers; ordinal++, peers >>= 1) {
        cs_cu_access access = {{CS_CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                               CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        if (peers & 1) {
            CS_TRY(CS_CU(cuMemSetAccess, cs_device_address(mapping->memory.device),
                         mapping->memory.mapped_bytes, &access, 1));
        }
    }
    return CUSHARE_OK;
}

cushare_status cs_allocator_add_peer(cs_allocator *allocator, int ordinal) {
    if (ordinal < 0 || ordinal >= MOST_PEERS) {
        return cs_fail(CUSHARE_LIMIT, "only the first %d GPUs can be peers", MOST_PEERS);
    }
    allocator->peers |= UINT64_C(1) << ordinal;
    CS_LIST_EACH(node, &allocator->mappings) {
        CS_TRY(give_peers_access(CS_CONTAINER(node, cs_vmm_mapping, node), UINT64_C(1) << ordinal));
    }
    return CUSHARE_OK;
}

static cushare_status map_new(cs_allocator *allocator, uint64_t bytes, cs_vmm_mapping **mapping) {
    cs_vmm_mapping *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cs_list_append(&allocator->mappings, &made->node);
    made->bytes = bytes;
    made->memory.handle.size = bytes;
    cushare_status status =
        cs_vmm_memory.allocate(&made->memory, allocator->device, CS_MEMORY_FOR_RDMA);
    if (status == CUSHARE_OK) {
        status = give_peers_access(made, allocator->peers);
    }
    if (status != CUSHARE_OK) {
        unmap(made);
        return status;
    }
    *mapping = made;
    return CUSHARE_OK;
}

static cushare_status take_mapping(cs_allocator *allocator, uint64_t bytes,
                                   cs_vmm_mapping **mapping) {
    if (allocator->spare && allocator->spare->bytes == bytes) {
        *mapping = allocator->spare;
        allocator->spare = NULL;
        return CUSHARE_OK;
    }
    cushare_status status = map_new(allocator, bytes, mapping);
    if (status == CUSHARE_OUT_OF_MEMORY && allocator->spare) {
        cs_allocator_trim(allocator);
        status = map_new(allocator, bytes, mapping);
    }
    return status;
}

static void give_back_mapping(cs_allocator *allocator, cs_vmm_mapping *mapping) {
    /* A peer that has not closed shared memory must not write into the next allocation. */
    if (mapping->was_shared || mapping->bytes > LARGEST_SPARE) {
        unmap(mapping);
    } else {
        cs_allocator_trim(allocator);
        allocator->spare = mapping;
    }
}

static cushare_status take_block(cs_allocator *allocator, uint64_t bytes, cs_block **block) {
    cs_vmm_mapping *mapping = NULL;
    CS_TRY(cs_heap_take(allocator->heap, bytes, block));
    if (*block) {
        return CUSHARE_OK;
    }
    CS_TRY(take_mapping(allocator, GRANULE, &mapping));
    if (cs_heap_add_area(allocator->heap, mapping, GRANULE) != CUSHARE_OK) {
        unmap(mapping);
        return cs_fail_memory();
    }
    return cs_heap_take(allocator->heap, bytes, block);
}

cushare_status cs_allocator_take(cs_allocator *allocator, uint64_t bytes,
                                 cs_allocation *allocation) {
    *allocation = (cs_allocation){0};
    if (bytes > LARGEST_SMALL) {
        CS_TRY(take_mapping(allocator, cs_round_up(bytes, GRANULE), &allocation->mapping));
        allocation->data = allocation->mapping->memory.device;
        return CUSHARE_OK;
    }
    CS_TRY(take_block(allocator, cs_round_up(bytes, ALIGNMENT), &allocation->block));
    allocation->mapping = allocation->block->area;
    allocation->data = allocation->mapping->memory.device + allocation->block->offset;
    return CUSHARE_OK;
}

void cs_allocator_give_back(cs_allocator *allocator, const cs_allocation *allocation,
                            bool was_shared) {
    bool has_more = false;
    allocation->mapping->was_shared = allocation->mapping->was_shared || was_shared;
    if (!allocation->block) {
        give_back_mapping(allocator, allocation->mapping);
    } else if (cs_heap_give_back(allocator->heap, allocation->block)) {
        give_back_mapping(allocator,
                          cs_heap_remove_free_area(allocator->heap, CS_NEVER, &has_more));
    }
}

cushare_status cs_allocator_create(const cs_device *device, cs_allocator **allocator) {
    cs_allocator *made = calloc(1, sizeof *made);
    if (!made || cs_heap_create(&made->heap) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->device = device;
    cs_list_init(&made->mappings);
    *allocator = made;
    return CUSHARE_OK;
}

void cs_allocator_destroy(cs_allocator *allocator) {
    bool has_more = false;
    if (!allocator) {
        return;
    }
    /* An area is left empty if the record of its first block could not be made. */
    while (cs_heap_remove_free_area(allocator->heap, CS_NEVER, &has_more)) {
    }
    CS_LIST_EACH(node, &allocator->mappings) {
        unmap(CS_CONTAINER(node, cs_vmm_mapping, node));
    }
    cs_heap_destroy(allocator->heap);
    free(allocator);
}
