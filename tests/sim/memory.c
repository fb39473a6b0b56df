/* Contexts, addresses, and the hooks. */
#include "fixture.h"

#include <signal.h>

static void look_for_context(void *result) {
    *(int *)result = cu.cuCtxSynchronize();
}

FRESH(contexts) {
    cs_cu_pointer address = 0;
    void *current = NULL;
    load_driver();
    CHECK_EQUAL(cu.cuCtxGetCurrent(&current), 3);
    CHECK_CUDA(cu.cuInit(0));
    CHECK_EQUAL(cu.cuMemAlloc(&address, 1), 201);
    CHECK_EQUAL(cu.cuStreamQuery(NULL), 201);
    void *primary = use_device(0);

    uv_thread_t other;
    int result = 0;
    CHECK(uv_thread_create(&other, look_for_context, &result) == 0 && uv_thread_join(&other) == 0);
    CHECK_EQUAL(result, 201);

    void *own = NULL;
    CHECK_CUDA(cu.cuCtxCreate(&own, 0, 0));
    CHECK_EQUAL(counts().contexts[0], 2);
    address = new_memory(1);
    CHECK_CUDA(
        cu.cuPointerGetAttribute((void *)&current, CS_CU_POINTER_ATTRIBUTE_CONTEXT, address));
    CHECK(current == own);
    CHECK_CUDA(cu.cuCtxDestroy(own));
    CHECK_CUDA(cu.cuCtxGetCurrent(&current));
    CHECK(current == primary);
    CHECK_EQUAL(cu.cuMemFree(address), 1);
    CHECK_CUDA(cu.cuDevicePrimaryCtxRelease(0));
    CHECK_EQUAL(cu.cuCtxSynchronize(), 709);
}

static void use_and_release(void) {
    static uint32_t word;
    void *event = NULL;
    use_device(0);
    cs_cu_pointer address = new_memory(MIB);
    void *destroyed = new_stream(0);
    void *streams[] = {NULL, PER_THREAD_STREAM, new_stream(0), destroyed};
    for (size_t i = 0; i < CS_COUNT(streams); i++) {
        CHECK_CUDA(cu.cuMemsetD8Async(address + i * 64, 1, 64, streams[i]));
    }
    CHECK_CUDA(cu.cuStreamDestroy(destroyed));
    CHECK_CUDA(cu.cuEventCreate(&event, 0));
    CHECK_CUDA(cu.cuMemHostRegister(&word, sizeof word, 0));
    cuda_sim_counts held = counts();
    CHECK(held.device_bytes == MIB && held.allocations == 1 && held.streams == 1 &&
          held.events == 1 && held.registrations == 1 && held.contexts[0] == 1);
    CHECK_CUDA(cu.cuCtxPopCurrent(NULL));
    CHECK_CUDA(cu.cuDevicePrimaryCtxRelease(0));
    held = counts();
    CHECK(memcmp(&held, &(cuda_sim_counts){0}, sizeof held) == 0);
}

FRESH(last_context_frees_all) {
    use_and_release(); /* a sanitizer starts a thread of its own with the first one */
    test_resources before = test_count_resources();
    for (int round = 0; round < 20; round++) {
        use_and_release();
    }
    /* Not CHECK_FLAT: a sanitizer keeps memory for each thread that has run. */
    EVENTUALLY(test_count_resources().threads <= before.threads);
    CHECK_EQUAL(test_count_resources().handles, before.handles);
}

static void touch_device_memory(void) {
    use_device(0);
    cs_cu_pointer address = new_memory(4);
    expect_signal(SIGSEGV);
    *(volatile char *)(uintptr_t)address = 1;
}

static void cpu_cannot_touch(void) {
    CHECK_EQUAL(test_wait_exit(start_with(touch_device_memory, 0, NULL, NULL)), CAUGHT);
}

FRESH(bounds_and_junk) {
    char host[16] = "";
    use_device(0);
    cs_cu_pointer small = new_memory(8);
    cs_cu_pointer large = new_memory(64 * MIB);
    CHECK(read_word(small) != 0 && read_word(large + 32 * MIB) != 0 &&
          read_word(large + 64 * MIB - 4) != 0);
    CHECK_EQUAL(cu.cuMemcpyDtoH(host, small, 9), 1);
    CHECK_EQUAL(cu.cuMemcpyHtoDAsync(small + 8, host, 1, NULL), 1);
    CHECK_EQUAL(cu.cuMemcpyAsync(large, small + 1, 8, NULL), 1);
    CHECK_EQUAL(cu.cuMemsetD32Async(small, 0, 3, NULL), 1);
    CHECK_EQUAL(cu.cuMemcpyDtoD((uintptr_t)host, small, 1), 1);
    CHECK_EQUAL(cu.cuMemcpyHtoD(large, (void *)(uintptr_t)small, 1), 1);
    CHECK_CUDA(cu.cuMemsetD32Async(large, 0x01020304, 7, NULL));
    CHECK(read_word(large + 24) == 0x01020304 && read_word(large + 28) != 0x01020304);
    CHECK_EQUAL(cu.cuMemFree(small + 1), 1);
    CHECK_CUDA(cu.cuMemFree(small));
    CHECK_EQUAL(cu.cuMemcpyDtoH(host, small, 1), 1);
    CHECK_EQUAL(cu.cuMemAlloc(&small, SIZE_MAX), 2);
}

static uint64_t pointer_attribute(int attribute, cs_cu_pointer address) {
    uint64_t value = 0;
    CHECK_CUDA(cu.cuPointerGetAttribute(&value, attribute, address));
    return value;
}

FRESH(kinds_of_pointer) {
    cs_cu_pointer managed = 0;
    cs_cu_pointer pooled = 0;
    cs_cu_pointer base = 0;
    cs_cu_allocation allocation = 0;
    cs_cu_ipc_handle handle;
    size_t bytes = 0;
    use_device(0);
    CHECK_CUDA(cu.cuMemAllocManaged(&managed, 4, 1));
    CHECK_CUDA(cu.cuMemAllocAsync(&pooled, 4, NULL));
    CHECK_CUDA(create_shareable(&allocation));
    cs_cu_pointer mapped = map_allocation(allocation);
    cs_cu_pointer kinds[] = {new_memory(4), managed, pooled, mapped};
    for (size_t i = 0; i < CS_COUNT(kinds); i++) {
        cs_cu_pointer inside = kinds[i] + 1;
        CHECK_EQUAL(pointer_attribute(CS_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, inside),
                    i == 0);
        CHECK_EQUAL(pointer_attribute(CS_CU_POINTER_ATTRIBUTE_IS_MANAGED, inside), i == 1);
        CHECK_EQUAL(pointer_attribute(CS_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, inside) != 0, i == 2);
        CHECK_EQUAL(pointer_attribute(CS_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, inside) != 0,
                    i == 3);
        CHECK_EQUAL(cu.cuIpcGetMemHandle(&handle, kinds[i]), i != 0);
        CHECK_CUDA(cu.cuMemGetAddressRange(&base, &bytes, inside));
        CHECK(base == kinds[i] && bytes == (i == 3 ? GRANULE : 4));
    }
    write_word(managed, 7);
    CHECK_EQUAL(*(uint32_t *)(uintptr_t)managed, 7);
    CHECK_EQUAL(
        cu.cuPointerGetAttribute(&base, CS_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)&base), 1);
    CHECK_CUDA(cu.cuMemFreeAsync(pooled, NULL));
    CHECK_CUDA(cu.cuCtxSynchronize());
    CHECK_EQUAL(counts().allocations, 2);
}

FRESH(failures_on_request) {
    cs_cu_pointer address = 0;
    use_device(0);
    cu.fail("cuMemAlloc_v2", 2, 1, 1);
    cs_cu_pointer first = new_memory(1);
    CHECK_EQUAL(cu.cuMemAlloc(&address, 1), 2);
    new_memory(1);
    CHECK_EQUAL(cu.calls("cuMemAlloc"), 3);
    CHECK_EQUAL(cu.stop_failing(), 1);

    uint64_t calls = cu.calls("*");
    cu.fail("*", 999, 1, 0);
    CHECK_CUDA(cu.cuCtxSynchronize());
    CHECK_EQUAL(cu.cuMemAlloc(&address, 1), 999);
    CHECK_EQUAL(cu.cuMemFree(first), 999);
    CHECK_EQUAL(counts().allocations, 1);
    CHECK_EQUAL(cu.calls("*"), calls + 3);
    CHECK_EQUAL(cu.stop_failing(), 2);
    CHECK_CUDA(cu.cuCtxSynchronize());
}

FRESH(pitch_and_attributes) {
    enum { SYNC_MEMOPS = 6, SIZE = 12 };
    cs_cu_pointer address = 0;
    size_t pitch = 0;
    use_device(0);
    CHECK_EQUAL(cu.cuMemAllocPitch(&address, &pitch, 600, 3, 2), 1);
    CHECK_EQUAL(cu.cuMemAllocPitch(&address, &pitch, 600, SIZE_MAX, 4), 2);
    CHECK(cu.cuMemAllocPitch(&address, &pitch, 600, 3, 4) == 0 && pitch == 1024);
    unsigned syncs = 1;
    CHECK_CUDA(cu.cuPointerSetAttribute(&syncs, SYNC_MEMOPS, address));
    size_t bytes = 0;
    int attributes[] = {SYNC_MEMOPS, SIZE};
    void *values[] = {&syncs, &bytes};
    CHECK(cu.cuPointerGetAttributes(2, attributes, values, 1) == 0 && syncs == 0 && bytes == 0);
    CHECK_CUDA(cu.cuPointerGetAttributes(2, attributes, values, address + 1));
    CHECK(syncs == 1 && bytes == 3 * pitch);

    cs_cu_allocation allocation = 0;
    cs_cu_allocation_properties properties;
    CHECK_CUDA(create_shareable(&allocation));
    CHECK_CUDA(cu.cuMemGetAllocationPropertiesFromHandle(&properties, allocation));
    CHECK_EQUAL(properties.handle_types, cs_os_gpu_handle_type());
    CHECK_EQUAL(cu.cuPointerSetAttribute(&syncs, SYNC_MEMOPS, map_allocation(allocation)), 801);
}

FRESH(reset) {
    cs_cu_pointer address = 0;
    void *context = use_device(0);
    new_memory(MIB);
    CHECK_CUDA(cu.cuDevicePrimaryCtxReset(0));
    CHECK(counts().allocations == 0 && counts().primary_retains == 1);
    CHECK_EQUAL(cu.cuMemAlloc(&address, 1), 709);
    CHECK_CUDA(cu.cuDevicePrimaryCtxRetain(&context, 0));
    CHECK_CUDA(cu.cuDevicePrimaryCtxRelease(0));
    new_memory(1);
    CHECK_CUDA(cu.cuDevicePrimaryCtxReset(0));
    CHECK_CUDA(cu.cuDevicePrimaryCtxRelease(0));
    CHECK_EQUAL(counts().contexts[0], 0);
}

const test_case memory_cases[] = {
    {"memory/pitch-and-attributes", pitch_and_attributes, ON_LINUX},
    {"memory/reset", reset, ON_LINUX},
    {"memory/contexts", contexts, ON_LINUX},
    {"memory/last-context-frees-all", last_context_frees_all, ON_LINUX},
    {"memory/cpu-cannot-touch", cpu_cannot_touch, ON_LINUX},
    {"memory/bounds-and-junk", bounds_and_junk, ON_LINUX},
    {"memory/kinds-of-pointer", kinds_of_pointer, ON_LINUX},
    {"memory/failures-on-request", failures_on_request, ON_LINUX},
    {NULL},
};
