/* The kinds of memory. Each declares what it can do, and other files ask that, never which kind it
 * is. To add one, write its file and list it in kind.c. The CUDA context must be current. */
#ifndef CS_KIND_H
#define CS_KIND_H

#include "cuda/device.h"
#include "wire/messages.h"

#define CS_ALIGNMENT 256
/* Behind the caller's bytes: the canary, then a cell for each reader's echo. */
#define CS_TAIL_BYTES 8192

/* Beside the cs_memory_flag bits, for `allocate`: a network card may reach the memory, as it may
 * cuMemAlloc's. */
#define CS_MEMORY_FOR_RDMA 512U

typedef struct cs_memory_kind cs_memory_kind;

/* What another process needs to map an allocation. It owns its OS handle. */
typedef struct cs_memory_handle {
    const cs_memory_kind *kind; /* NULL if there is no memory */
    uint64_t size;              /* of the whole allocation */
    uint64_t offset;            /* of the caller's bytes; not 0 only in an alias */
    uint64_t tail; /* where the tail starts; an alias has none, and this equals `size` */
    cs_handle handle;
    cs_cu_ipc_handle ipc;
    uint64_t owner_address; /* of the caller's bytes, for an importer in the same process */
    unsigned char canary[CS_CANARY_BYTES];
} cs_memory_handle;

/* An allocation as this process maps it. */
typedef struct cs_memory {
    cs_memory_handle handle;
    char *host;                  /* the base as the CPU sees it, or NULL */
    char *device;                /* the base as the GPU sees it, or NULL */
    cs_cu_allocation allocation; /* the driver's handle, until it has been exported */
    uint64_t mapped_bytes;       /* of a reservation */
    bool is_imported;
} cs_memory;

struct cs_memory_kind {
    uint32_t number; /* on the wire */
    const char *name;
    /* What sharing it between GPUs is called, which also ranks it. STAGED if that takes a copy. */
    cushare_transport transport;
    bool is_on_host;
    /* It travels as an OS handle, which keeps it alive without its owner and can be passed on.
     * Otherwise the owner must keep it while importers map it, and cannot import it itself. */
    bool outlives_owner;
    bool crosses_gpus;
    bool can_be_read_only; /* to the side that addresses it directly */
    const char *allocator; /* what makes such memory that can be aliased; NULL if nothing does */

    /* `flags` are cs_memory_flag bits. Each may leave the memory half made: `destroy` copes.
     * `allocate` gets the least size in the handle, and may raise it. */
    cushare_status (*allocate)(cs_memory *memory, const cs_device *device, unsigned flags);
    cushare_status (*export_handle)(cs_memory *memory); /* NULL if there is nothing to do */
    cushare_status (*import)(cs_memory *memory, const cs_device *device, cs_handle handle,
                             unsigned flags); /* NULL if nobody can */
    /* Maps one more of the allocations that make up the handle's size. NULL if they cannot be
     * joined. */
    cushare_status (*import_piece)(cs_memory *memory, const cs_device *device, cs_handle handle,
                                   uint64_t bytes, unsigned flags);
    /* Maps `source`, whose OS handle is `handle`, in place of what is mapped, or anywhere if
     * nothing is yet. `can_map_over` is NULL if the kind never can. */
    bool (*can_map_over)(void);
    cushare_status (*map_over)(cs_memory *memory, const cs_device *device, const cs_memory *source,
                               cs_handle handle, unsigned flags);
    void (*destroy)(cs_memory *memory);
    /* Whether the caller's device pointer is of this kind. NULL takes whatever is left. */
    bool (*recognises)(const void *pointer);
};

extern const cs_memory_kind cs_vmm_memory;
extern const cs_memory_kind cs_ipc_memory;
extern const cs_memory_kind cs_host_memory;
extern const cs_memory_kind cs_private_memory; /* on a device, and not exportable */

/* The device memory that can be exported, best first; NULL past the last. */
const cs_memory_kind *cs_exportable_kind(size_t rank);
/* NULL for 0. A later version's kind is as good as private memory here. */
const cs_memory_kind *cs_kind_numbered(uint64_t number);

#endif
