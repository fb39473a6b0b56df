/* Memory that belongs to a context: allocations, registrations and legacy IPC. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* What cuMemAlloc promises. More would hide a caller that relies on more. */
#define ALIGNMENT ((size_t)256)

typedef struct ipc_ticket {
    uint64_t id;
    int64_t object;
    uint64_t process;
} ipc_ticket;

static int add_block(cs_cu_pointer *address, sim_region region) {
    region.data = region.block->data;
    region.bytes = region.block->bytes;
    region.access[0] = region.access[1] = SIM_READ_WRITE;
    region.address = region.kind == SIM_MANAGED ? (uintptr_t)region.data
                                                : sim_address_take(region.bytes, ALIGNMENT);
    SIM_TRY(sim_region_add(region));
    *address = region.address;
    return SIM_OK;
}

static int allocate(cs_cu_pointer *address, size_t bytes, sim_kind kind) {
    SIM_REQUIRE(address != NULL && bytes > 0);
    sim_block *block = NULL;
    SIM_TRY(sim_block_create(&block, bytes, sim_card_of(sim_current()->device), kind == SIM_PLAIN));
    return add_block(address, (sim_region){.kind = kind, .block = block});
}

/* The region that starts there, if its kind is from `first` to `last`. */
static sim_region *find_start(cs_cu_pointer address, sim_kind first, sim_kind last) {
    sim_region *region = sim_region_find(address);
    bool fits = region != NULL && region->kind >= first && region->kind <= last;
    return fits && sim_region_offset(region, address) == 0 ? region : NULL;
}

/* Waits for all the work of its context, then removes it. */
static int remove_when_idle(sim_region *region, const char *call) {
    SIM_REQUIRE(region != NULL);
    cs_cu_pointer address = region->address;
    if (region->kind != SIM_POOLED) {
        sim_context *context = region->context;
        context->frees_waiting++;
        int result = sim_context_wait(context);
        context->frees_waiting--;
        sim_announce_progress();
        SIM_TRY(result);
        region = sim_region_find(address);
        SIM_REQUIRE(region != NULL);
    }
    if (region->block != NULL && region->block->exported) {
        /* What an importer reads from now on is undefined. */
        sim_fill_junk(region->data, region->bytes);
    }
    sim_region_remove(region, call);
    return SIM_OK;
}

int sim_cuMemGetInfo(size_t *available, size_t *total) {
    SIM_REQUIRE(available != NULL && total != NULL);
    uint64_t used = sim.machine != 0 ? os_machine_bytes(sim.machine) : sim.counts.device_bytes;
    *available = used < SIM_DEVICE_BYTES ? SIM_DEVICE_BYTES - (size_t)used : 0;
    *total = SIM_DEVICE_BYTES;
    return SIM_OK;
}

int sim_cuMemAlloc(cs_cu_pointer *address, size_t bytes) {
    return allocate(address, bytes, SIM_PLAIN);
}

int sim_cuMemAllocPitch(cs_cu_pointer *address, size_t *pitch, size_t width, size_t height,
                        unsigned element) {
    enum { ROW_ALIGNMENT = 512 };
    SIM_REQUIRE(pitch != NULL && width > 0 && (element == 4 || element == 8 || element == 16));
    if (width > SIM_DEVICE_BYTES || height > SIM_DEVICE_BYTES / width) {
        return SIM_OUT_OF_MEMORY;
    }
    *pitch = (width + ROW_ALIGNMENT - 1) / ROW_ALIGNMENT * ROW_ALIGNMENT;
    return allocate(address, *pitch * height, SIM_PLAIN);
}

int sim_cuMemAllocManaged(cs_cu_pointer *address, size_t bytes, unsigned flags) {
    enum { ATTACH_GLOBAL = 1, ATTACH_HOST };
    SIM_REQUIRE(flags == ATTACH_GLOBAL || flags == ATTACH_HOST);
    return allocate(address, bytes, SIM_MANAGED);
}

int sim_cuMemFree(cs_cu_pointer address) {
    if (address == 0) {
        return SIM_OK;
    }
    return remove_when_idle(find_start(address, SIM_PLAIN, SIM_MANAGED), "cuMemFree");
}

int sim_cuMemAllocAsync(cs_cu_pointer *address, size_t bytes, void *stream) {
    sim_stream *found = NULL;
    SIM_TRY(sim_stream_find(&found, stream));
    return allocate(address, bytes, SIM_POOLED);
}

int sim_cuMemFreeAsync(cs_cu_pointer address, void *stream) {
    sim_region *region = find_start(address, SIM_PLAIN, SIM_POOLED);
    SIM_REQUIRE(region != NULL);
    SIM_TRY(sim_stream_submit(stream, &(sim_work){.kind = SIM_FREE, .regions = {region}}));
    region->freed = true;
    return SIM_OK;
}

int sim_cuMemAllocHost(void **host, size_t bytes) {
    SIM_REQUIRE(host != NULL && bytes > 0);
    unsigned char *heap = bytes <= SIM_DEVICE_BYTES ? malloc(bytes + ALIGNMENT) : NULL;
    if (heap == NULL) {
        return SIM_OUT_OF_MEMORY;
    }
    unsigned char *data = heap + (ALIGNMENT - (uintptr_t)heap % ALIGNMENT);
    sim_fill_junk(data, bytes);
    *host = data;
    return sim_region_add((sim_region){.kind = SIM_PINNED,
                                       .address = (uintptr_t)data,
                                       .data = data,
                                       .heap = heap,
                                       .bytes = bytes,
                                       .access = {SIM_READ_WRITE, SIM_READ_WRITE},
                                       .has_device_pointer = true});
}

int sim_cuMemFreeHost(void *host) {
    if (host == NULL) {
        return SIM_OK;
    }
    return remove_when_idle(find_start((uintptr_t)host, SIM_PINNED, SIM_PINNED), "cuMemFreeHost");
}

/* As on WSL2, the device's address for registered memory is not the host's. */
int sim_cuMemHostRegister(void *host, size_t bytes, unsigned flags) {
    enum { ALL_FLAGS = 15, PAGE = 4096 };
    uintptr_t start = (uintptr_t)host;
    SIM_REQUIRE(host != NULL && bytes > 0 && flags <= ALL_FLAGS && !sim_is_device_address(start));
    bool is_read_only = (flags & CS_CU_MEMHOSTREGISTER_READ_ONLY) != 0;
    SIM_REQUIRE(is_read_only || os_is_writable(host));
    for (const sim_region *region = sim_regions; region != NULL; region = region->next) {
        uintptr_t other = (uintptr_t)region->data;
        if (start < other + region->bytes && other < start + bytes) {
            return SIM_HOST_MEMORY_ALREADY_REGISTERED;
        }
    }
    size_t limit = sim.profile->pin_limit;
    if (limit != 0 && sim.counts.registered_bytes + bytes > limit) {
        return SIM_OUT_OF_MEMORY;
    }
    int access = is_read_only ? SIM_READ : SIM_READ_WRITE;
    return sim_region_add(
        (sim_region){.kind = SIM_REGISTERED,
                     .address = sim_address_take(bytes + PAGE, PAGE) + start % PAGE,
                     .data = host,
                     .bytes = bytes,
                     .access = {access, access},
                     .has_device_pointer = (flags & CS_CU_MEMHOSTREGISTER_DEVICEMAP) != 0});
}

int sim_cuMemHostUnregister(void *host) {
    sim_region *region = find_start((uintptr_t)host, SIM_REGISTERED, SIM_REGISTERED);
    if (region == NULL || region->data != host) {
        return SIM_HOST_MEMORY_NOT_REGISTERED;
    }
    return remove_when_idle(region, "cuMemHostUnregister");
}

int sim_cuMemHostGetDevicePointer(cs_cu_pointer *address, void *host, unsigned flags) {
    const sim_region *region = sim_region_find((uintptr_t)host);
    SIM_REQUIRE(address != NULL && flags == 0 && region != NULL && region->has_device_pointer);
    *address = region->address + sim_region_offset(region, (uintptr_t)host);
    return SIM_OK;
}

/* As in the real driver, an interior pointer exports the whole allocation, from its base. */
int sim_cuIpcGetMemHandle(cs_cu_ipc_handle *handle, cs_cu_pointer address) {
    const sim_region *region = sim_region_find(address);
    SIM_REQUIRE(handle != NULL && region != NULL && region->kind == SIM_PLAIN);
    ipc_ticket ticket = {region->block->id, region->block->object, os_process_id()};
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &ticket, sizeof ticket);
    region->block->exported = true;
    if (sim.profile->export_zeroes) {
        memset(region->data, 0, region->bytes);
    }
    return SIM_OK;
}

int sim_cuIpcOpenMemHandle(cs_cu_pointer *address, cs_cu_ipc_handle handle, unsigned flags) {
    SIM_REQUIRE(address != NULL && flags == CS_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    ipc_ticket ticket;
    memcpy(&ticket, &handle, sizeof ticket);
    if (ticket.process == os_process_id()) {
        return SIM_INVALID_CONTEXT;
    }
    for (sim_region *region = sim_regions; region != NULL; region = region->next) {
        if (region->opens > 0 && region->block->id == ticket.id &&
            region->device == sim_current()->device) {
            if (region->context != sim_current()) { /* one context a device may have it open */
                return SIM_INVALID_CONTEXT;
            }
            region->opens++;
            *address = region->address;
            return SIM_OK;
        }
    }
    os_object object = os_memory_take((uint32_t)ticket.process, (os_object)ticket.object);
    if (object == OS_NO_OBJECT) {
        return SIM_INVALID_HANDLE;
    }
    sim_block *block = NULL;
    int result = sim_block_import(&block, object);
    os_close(object);
    SIM_TRY(result);
    if (block->id != ticket.id) { /* it was freed, and its number has a new owner */
        sim_block_release(block);
        return SIM_INVALID_HANDLE;
    }
    return add_block(address, (sim_region){.kind = SIM_OPENED, .block = block, .opens = 1});
}

int sim_cuIpcCloseMemHandle(cs_cu_pointer address) {
    sim_region *region = find_start(address, SIM_OPENED, SIM_OPENED);
    SIM_REQUIRE(region != NULL && region->opens > 0);
    return --region->opens > 0 ? SIM_OK : remove_when_idle(region, "cuIpcCloseMemHandle");
}
