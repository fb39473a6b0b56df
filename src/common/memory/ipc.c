/* Memory from cuMemAlloc: shared through the legacy IPC calls, or private. */
#include "memory/kind.h"

/* A smaller cuMemAlloc may be carved from a block that would be shared with its neighbours. */
#define GRANULE (2 * CS_MIB)

static cushare_status check_support(void) {
    return cs_cu.has_ipc ? CUSHARE_OK
                         : cs_fail(CUSHARE_NOT_SHAREABLE, "the driver has no cuIpc calls");
}

static cushare_status allocate_private(cs_memory *memory, const cs_device *device, unsigned flags) {
    (void)device;
    (void)flags;
    cs_cu_pointer address = 0;
    CS_TRY(CS_CU(cuMemAlloc, &address, memory->handle.size));
    memory->device = cs_device_pointer(address);
    return CUSHARE_OK;
}

static cushare_status allocate(cs_memory *memory, const cs_device *device, unsigned flags) {
    memory->handle.size = cs_round_up(memory->handle.size, GRANULE);
    return allocate_private(memory, device, flags);
}

static cushare_status export_handle(cs_memory *memory) {
    CS_TRY(check_support());
    return CS_CU(cuIpcGetMemHandle, &memory->handle.ipc, cs_device_address(memory->device));
}

static cushare_status import(cs_memory *memory, const cs_device *device, cs_handle handle,
                             unsigned flags) {
    (void)device;
    (void)handle;
    (void)flags;
    CS_TRY(check_support());
    cs_cu_pointer address = 0;
    CS_TRY(CS_CU(cuIpcOpenMemHandle, &address, memory->handle.ipc,
                 CS_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    memory->device = cs_device_pointer(address);
    return CUSHARE_OK;
}

static void destroy(cs_memory *memory) {
    if (memory->device && memory->is_imported) {
        cs_cu.cuIpcCloseMemHandle(cs_device_address(memory->device));
    } else if (memory->device) {
        cs_cu.cuMemFree(cs_device_address(memory->device));
    }
}

/* It does not cross GPUs, since opening it on another may make a context that nobody asked for. */
const cs_memory_kind cs_ipc_memory = {
    .number = 2,
    .name = "ipc",
    .transport = CUSHARE_TRANSPORT_IPC,
    .allocator = "cudaMalloc",
    .allocate = allocate,
    .export_handle = export_handle,
    .import = import,
    .destroy = destroy,
};

const cs_memory_kind cs_private_memory = {
    .number = 4,
    .name = "not exportable",
    .transport = CUSHARE_TRANSPORT_STAGED,
    .allocate = allocate_private,
    .destroy = destroy,
};
