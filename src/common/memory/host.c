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

static bool can_map_over(void) {
    return cs_os_memory_can_map_over;
}

static cushare_status map_over(cs_memory *memory, const cs_device *device, const cs_memory *source,
                               cs_handle handle, unsigned flags) {
    (void)source;
    return memory->host ? cs_os_memory_map_over(handle, memory->handle.size, flags, memory->host)
                        : import(memory, device, handle, flags);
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
    .can_map_over = can_map_over,
    .map_over = map_over,
    .destroy = destroy,
};
