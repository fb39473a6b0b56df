/* Shared memory on the host. */
#include "memory/kind.h"

/* A whole page on every supported system. */
#define GRANULE (64 * CS_KIB)

static cushare_status import(cs_memory *memory, const cs_device *device, cs_handle handle,
                             unsigned flags) {
    (void)device;
    void *address = NULL;
    CS_TRY(cs_os_memory_map(handle, memory->handle.size, flags, &address));
    memory->host = address;
    return CUSHARE_OK;
}

static cushare_status allocate(cs_memory *memory, const cs_device *device, unsigned flags) {
    memory->handle.size = cs_round_up(memory->handle.size, GRANULE);
    CS_TRY(cs_os_memory_create(memory->handle.size, flags, &memory->handle.handle));
    return import(memory, device, memory->handle.handle, flags);
}

static void destroy(cs_memory *memory) {
    if (memory->host) {
        cs_os_memory_unmap(memory->host, memory->handle.size);
    }
}

const cs_memory_kind cs_host_memory = {
    .number = 3,
    .name = "host",
    .transport = CUSHARE_TRANSPORT_MAPPED,
    .is_on_host = true,
    .outlives_owner = true,
    .crosses_gpus = true,
    .allocate = allocate,
    .import = import,
    .destroy = destroy,
};
