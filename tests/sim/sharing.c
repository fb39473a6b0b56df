/* VMM and legacy IPC, as measured on a real card. */
#include "fixture.h"

static size_t machine_mib(void) {
    size_t available = 0;
    size_t total = 0;
    CHECK_CUDA(cu.cuMemGetInfo(&available, &total));
    return (total - available) / MIB;
}

FRESH(vmm) {
    cs_cu_allocation allocation = 0;
    cs_handle shared = 0;
    cs_handle again = 0;
    start_driver();
    CHECK_CUDA(create_shareable(&allocation));
    use_device(0);
    cs_cu_pointer address = map_allocation(allocation);
    CHECK_CUDA(cu.cuMemRelease(allocation));
    CHECK_EQUAL(cu.cuMemRelease(allocation), 1);
    write_word(address + MIB, 7);
    CHECK_CUDA(cu.cuMemRetainAllocationHandle(&allocation, (void *)(uintptr_t)(address + 1)));
    CHECK_CUDA(export_allocation(allocation, &shared));
    CHECK_CUDA(cu.cuMemRelease(allocation));
    CHECK_EQUAL(cu.cuMemAddressFree(address, GRANULE), 1);
    CHECK_EQUAL(cu.cuMemUnmap(address, MIB), 1);
    CHECK_CUDA(cu.cuMemUnmap(address, GRANULE));
    CHECK_CUDA(cu.cuMemAddressFree(address, GRANULE));
    cuda_sim_counts held = counts();
    CHECK_EQUAL(held.device_bytes + held.handles + held.mappings + held.reservations, 0);

    CHECK_EQUAL(machine_mib(), 2);
    CHECK_CUDA(import_allocation(&allocation, shared));
    cs_os_handle_close(&shared);
    CHECK_EQUAL(export_allocation(allocation, &again), 1);
    address = map_allocation(allocation);
    CHECK_CUDA(cu.cuMemRelease(allocation));
    CHECK_EQUAL(read_word(address + MIB), 7);
    CHECK_EQUAL(machine_mib(), 2);
    CHECK_CUDA(cu.cuMemUnmap(address, GRANULE));
    CHECK_EQUAL(machine_mib(), 0);
}

FRESH(vmm_properties) {
    cs_cu_allocation allocation = 0;
    size_t granule = 0;
    uint64_t not_attributes[6] = {24};
    cs_cu_allocation_properties properties = {.type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location = {CS_CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    start_driver();
    CHECK(cu.cuMemGetAllocationGranularity(&granule, &properties, 0) == 0 && granule == GRANULE);
    CHECK_EQUAL(cu.cuMemCreate(&allocation, MIB, &properties, 0), 1);
    CHECK_CUDA(cu.cuMemCreate(&allocation, GRANULE, &properties, 0));
    cs_handle shared = 0;
    CHECK_EQUAL(export_allocation(allocation, &shared), 1);
    CHECK_EQUAL(attribute_of(cs_os_gpu_handle_attribute()), 1);
    properties.handle_types = 3 - cs_os_gpu_handle_type(); /* the other system's */
    CHECK_EQUAL(cu.cuMemCreate(&allocation, GRANULE, &properties, 0), 801);
    properties.handle_types = cs_os_gpu_handle_type();
    properties.win32_metadata = not_attributes;
    CHECK_EQUAL(cu.cuMemCreate(&allocation, GRANULE, &properties, 0), 1);
}

static void export_two(void) {
    use_device(0);
    cs_cu_pointer address = 0;
    for (int i = 0; i < 2; i++) {
        cs_cu_ipc_handle handle;
        cs_cu_pointer opened = 0;
        address = new_memory(MIB);
        write_word(address, 7);
        CHECK_CUDA(cu.cuIpcGetMemHandle(&handle, address + 256));
        CHECK_EQUAL(cu.cuIpcOpenMemHandle(&opened, handle, 1), 201);
        tell_ipc_handle(PARENT, handle);
    }
    AWAIT(PARENT);
    CHECK_EQUAL(read_word(address), 8);
    CHECK_CUDA(cu.cuMemFree(address));
    YIELD(PARENT);
}

FRESH(legacy_ipc) {
    cs_cu_pointer kept = 0;
    cs_cu_pointer freed = 0;
    cs_cu_pointer again = 0;
    use_device(0);
    test_peer *owner = start_with(export_two, 0, NULL, NULL);
    cs_cu_ipc_handle kept_handle = hear_ipc_handle(owner);
    cs_cu_ipc_handle freed_handle = hear_ipc_handle(owner);
    CHECK_EQUAL(machine_mib(), 2);
    CHECK_EQUAL(cu.cuIpcOpenMemHandle(&kept, kept_handle, 0), 1);
    CHECK_CUDA(cu.cuIpcOpenMemHandle(&kept, kept_handle, 1));
    CHECK(cu.cuIpcOpenMemHandle(&again, kept_handle, 1) == 0 && again == kept);
    CHECK_CUDA(cu.cuIpcCloseMemHandle(kept));
    CHECK_EQUAL(cu.cuIpcGetMemHandle(&(cs_cu_ipc_handle){{0}}, kept), 1);

    CHECK_CUDA(cu.cuIpcOpenMemHandle(&freed, freed_handle, 1));
    write_word(freed, 8);
    YIELD(owner);
    CHECK(read_word(freed) != 8);
    CHECK_CUDA(cu.cuIpcCloseMemHandle(freed));
    CHECK_EQUAL(cu.cuIpcOpenMemHandle(&freed, freed_handle, 1), 400);

    test_kill(owner);
    CHECK_EQUAL(read_word(kept), 7);
    test_gate_close(new_stream(CS_CU_STREAM_NON_BLOCKING));
    open_gate_soon();
    CHECK_CUDA(cu.cuIpcCloseMemHandle(kept));
    join_opener();
    CHECK_EQUAL(cu.cuIpcOpenMemHandle(&kept, kept_handle, 1), 400);
    EVENTUALLY(machine_mib() == 0);
}

const test_case sharing_cases[] = {
    {"sharing/vmm", vmm, ON_LINUX},
    {"sharing/vmm-properties", vmm_properties, ON_LINUX},
    {"sharing/legacy-ipc", legacy_ipc, ON_LINUX},
    {NULL},
};
