#include "bench/raw_memory.h"

#include <string.h>

static void open_host(bench_memory *memory, bench_pair *pair) {
    memory->host = bench_share_memory(pair, memory->bytes);
    if (memory->kind == CUSHARE_TRANSPORT_MAPPED) {
        uint64_t start = cushare_now_ns();
        memory->pinned = cs_cu.cuMemHostRegister(memory->host, (size_t)memory->bytes,
                                                 CS_CU_MEMHOSTREGISTER_DEVICEMAP) == 0;
        if (memory->pinned) {
            bench_must(CS_CU(cuMemHostGetDevicePointer, &memory->device, memory->host, 0));
        }
        memory->import_ns = cushare_now_ns() - start;
    }
}

static cushare_status export_allocation(void *allocation, void *out) {
    return CS_CU(cuMemExportToShareableHandle, out, *(cs_cu_allocation *)allocation,
                 cs_os_gpu_handle_type(), 0);
}

static void open_vmm(bench_memory *memory, bench_pair *pair, const bench_place *place) {
    cs_cu_allocation_properties properties = {
        .type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
        .handle_types = cs_os_gpu_handle_type(),
        .location = {CS_CU_MEM_LOCATION_TYPE_DEVICE, place->info.device}};
    size_t granularity = 0;
    bench_must(cs_os_gpu_handle_metadata(&properties.win32_metadata));
    bench_must(CS_CU(cuMemGetAllocationGranularity, &granularity, &properties, 0));
    memory->bytes = cs_round_up(memory->bytes, granularity);

    size_t bytes = (size_t)memory->bytes;
    cs_cu_allocation allocation = 0;
    cs_handle handle = CS_NO_HANDLE;
    if (pair->is_writer) {
        bench_must(CS_CU(cuMemCreate, &allocation, bytes, &properties, 0));
        bench_must(cs_os_gpu_handle_export(export_allocation, &allocation, &handle));
    }
    bench_pass_handle(pair, &handle);
    /* One at a time, since the driver would make the reader wait for the writer's calls. */
    if (pair->is_writer) {
        bench_meet(pair);
    }
    uint64_t start = cushare_now_ns();
    if (!pair->is_writer) {
        bench_must(CS_CU(cuMemImportFromShareableHandle, &allocation, (void *)handle,
                         properties.handle_types));
    }
    cs_cu_access access = {properties.location, CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    bench_must(CS_CU(cuMemAddressReserve, &memory->device, bytes, granularity, 0, 0));
    bench_must(CS_CU(cuMemMap, memory->device, bytes, 0, allocation, 0));
    bench_must(CS_CU(cuMemSetAccess, memory->device, bytes, &access, 1));
    memory->import_ns = cushare_now_ns() - start;
    if (!pair->is_writer) {
        bench_meet(pair);
    }
    bench_must(CS_CU(cuMemRelease, allocation));
    cs_os_handle_close(&handle);
}

void bench_pass_ipc_handle(bench_pair *pair, cs_cu_ipc_handle *handle) {
    uint64_t words[sizeof *handle / sizeof(uint64_t)];
    memcpy(words, handle, sizeof *handle);
    for (size_t i = 0; i < CS_COUNT(words); i++) {
        words[i] = bench_writers_value(pair, words[i]);
    }
    memcpy(handle, words, sizeof *handle);
}

static void open_ipc(bench_memory *memory, bench_pair *pair) {
    cs_cu_ipc_handle handle = {{0}};
    if (pair->is_writer) {
        /* A smaller allocation would share its block, and so its handle, with others. */
        bench_must(
            CS_CU(cuMemAlloc, &memory->device, (size_t)cs_round_up(memory->bytes, 2 * CS_MIB)));
        bench_must(CS_CU(cuIpcGetMemHandle, &handle, memory->device));
    }
    bench_pass_ipc_handle(pair, &handle);
    if (!pair->is_writer) {
        uint64_t start = cushare_now_ns();
        bench_must(CS_CU(cuIpcOpenMemHandle, &memory->device, handle,
                         CS_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        memory->import_ns = cushare_now_ns() - start;
    }
}

void bench_memory_open(bench_memory *memory, bench_pair *pair, const bench_place *place,
                       cushare_transport kind, uint64_t bytes) {
    *memory = (bench_memory){.kind = kind, .bytes = bytes};
    if (kind == CUSHARE_TRANSPORT_VMM) {
        open_vmm(memory, pair, place);
    } else if (kind == CUSHARE_TRANSPORT_IPC) {
        open_ipc(memory, pair);
    } else {
        open_host(memory, pair);
    }
    bench_meet(pair);
}

void bench_memory_close(bench_memory *memory, bench_pair *pair) {
    if (memory->kind == CUSHARE_TRANSPORT_VMM) {
        bench_must(CS_CU(cuMemUnmap, memory->device, (size_t)memory->bytes));
        bench_must(CS_CU(cuMemAddressFree, memory->device, (size_t)memory->bytes));
    } else if (memory->kind == CUSHARE_TRANSPORT_IPC) {
        if (!pair->is_writer) {
            bench_must(CS_CU(cuIpcCloseMemHandle, memory->device));
        }
        bench_meet(pair);
        if (pair->is_writer) {
            bench_must(CS_CU(cuMemFree, memory->device));
        }
    } else {
        if (memory->pinned) {
            bench_must(CS_CU(cuMemHostUnregister, memory->host));
        }
        cs_os_memory_unmap(memory->host, memory->bytes);
    }
}
