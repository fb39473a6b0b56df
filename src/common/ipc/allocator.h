/* Exportable virtual memory, cut as the driver cuts cuMemAlloc's: only small allocations share a
 * mapping. It has no lock, and the CUDA context must be current. */
#ifndef CS_ALLOCATOR_H
#define CS_ALLOCATOR_H

#include "cuda/device.h"

typedef struct cs_allocator cs_allocator;

typedef struct cs_allocation {
    char *data;
    struct cs_vmm_mapping *mapping;
    struct cs_block *block; /* NULL if it has the mapping to itself */
} cs_allocation;

cushare_status cs_allocator_create(const cs_device *device, cs_allocator **allocator);
/* Once all has been given back. Takes NULL. */
void cs_allocator_destroy(cs_allocator *allocator);
/* `bytes` is above 0. */
cushare_status cs_allocator_take(cs_allocator *allocator, uint64_t bytes,
                                 cs_allocation *allocation);
/* No GPU work of this process may still use it. */
void cs_allocator_give_back(cs_allocator *allocator, const cs_allocation *allocation,
                            bool was_shared);
/* Frees the one mapping that is kept for the next allocation of its size. */
void cs_allocator_trim(cs_allocator *allocator);
/* Lets another GPU reach all memory, now and from now on. */
cushare_status cs_allocator_add_peer(cs_allocator *allocator, int ordinal);

#endif
