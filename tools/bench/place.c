#include "bench/place.h"

#include "shared/support.h"
#include "bench/kernels.h"

#include <stdlib.h>

#define MAX_BLOCKS 2048
#define TOUCH_BYTES 4096

#define BIND(member, symbol, older, parameters)                                                    \
    bench_cu.member = (cs_cu_result(*) parameters)cs_os_library_symbol(cs_cu.library, symbol);

bench_driver bench_cu;

static cushare_status open_context(bench_place *place, cushare_location location, int device) {
    cushare_context_options options = {
        .struct_size = sizeof options, .location = location, .device = device};
    *place = (bench_place){.info.struct_size = sizeof place->info};
    TOOL_TRY(cushare_context_create(&options, &place->context));
    return cushare_context_get_info(place->context, &place->info);
}

void bench_place_open_host(bench_place *place) {
    bench_must(open_context(place, CUSHARE_LOCATION_HOST, 0));
}

static cushare_status load_kernels(bench_place *place) {
    if (!bench_cu.cuModuleLoadData || !bench_cu.cuModuleUnload || !bench_cu.cuModuleGetFunction ||
        !bench_cu.cuLaunchKernel) {
        return tool_fail(CUSHARE_CUDA, "the driver has no calls to load and launch them");
    }
    void *module = NULL;
    TOOL_TRY(BENCH_CU(cuModuleLoadData, &module, bench_kernels_ptx));
    TOOL_TRY(BENCH_CU(cuModuleGetFunction, &place->fill, module, "fill"));
    TOOL_TRY(BENCH_CU(cuModuleGetFunction, &place->check, module, "check"));
    TOOL_TRY(BENCH_CU(cuModuleGetFunction, &place->delay, module, "delay"));
    TOOL_TRY(CS_CU(cuMemAlloc, &place->mismatch, sizeof(uint32_t)));
    place->module = module;
    return CUSHARE_OK;
}

static bool saw_mismatch(const bench_place *place) {
    uint32_t mismatch = 0;
    bench_must(
        CS_CU(cuMemcpyDtoHAsync, &mismatch, place->mismatch, sizeof mismatch, place->stream));
    bench_synchronize(place);
    return mismatch != 0;
}

/* A check that cannot fail would prove nothing. */
static void prove_check(const bench_place *place) {
    const uint64_t bytes = 4 * CS_KIB;
    cs_cu_pointer scratch = 0;
    bench_must(CS_CU(cuMemAlloc, &scratch, bytes));
    char *data = (char *)(uintptr_t)scratch;
    bench_fill(place, data, bytes, 1);
    bench_must(CS_CU(cuMemsetD8Async, scratch + bytes - 1, 0xff, 1, place->stream));
    bench_must(CS_CU(cuMemsetD8Async, place->mismatch, 0, sizeof(uint32_t), place->stream));
    bench_check(place, data, bytes, 1);
    if (!saw_mismatch(place)) {
        bench_die("the checking kernel missed a wrong byte");
    }
    bench_must(CS_CU(cuMemsetD8Async, place->mismatch, 0, sizeof(uint32_t), place->stream));
    bench_synchronize(place);
    bench_must(CS_CU(cuMemFree, scratch));
}

static void make_scratch(bench_place *place) {
    cs_handle memory = CS_NO_HANDLE;
    bench_must(cs_os_memory_create(TOUCH_BYTES, 0, &memory));
    bench_must(cs_os_memory_map(memory, TOUCH_BYTES, CS_MEMORY_POPULATE, &place->scratch));
    cs_os_handle_close(&memory);
    place->scratch_pinned = cs_cu.cuMemHostRegister(place->scratch, TOUCH_BYTES, 0) == 0;
}

bool bench_place_open_device(bench_place *place, int device) {
    cushare_location location = device < 0 ? CUSHARE_LOCATION_AUTO : CUSHARE_LOCATION_DEVICE;
    if (open_context(place, location, device < 0 ? 0 : device) != CUSHARE_OK) {
        return false;
    }
    if (place->info.location != CUSHARE_LOCATION_DEVICE) {
        bench_place_close(place);
        tool_set_error("%s", place->info.reason);
        return false;
    }
    place->on_device = true;
    bench_must(CS_CU(cuCtxPushCurrent, place->info.cuda_context));
    bench_must(CS_CU(cuStreamCreate, &place->stream, CS_CU_STREAM_NON_BLOCKING));
    make_scratch(place);
    BENCH_CALLS(BIND)
    if (load_kernels(place) == CUSHARE_OK) {
        prove_check(place);
    } else {
        cs_format(place->no_kernels, sizeof place->no_kernels, "kernels do not run here: %s",
                  cushare_last_error());
    }
    return true;
}

void bench_place_close(bench_place *place) {
    if (place->module != NULL) {
        bench_must(CS_CU(cuMemFree, place->mismatch));
        bench_must(BENCH_CU(cuModuleUnload, place->module));
    }
    if (place->on_device) {
        void *popped = NULL;
        if (place->scratch_pinned) {
            bench_must(CS_CU(cuMemHostUnregister, place->scratch));
        }
        cs_os_memory_unmap(place->scratch, TOUCH_BYTES);
        bench_must(CS_CU(cuStreamDestroy, place->stream));
        bench_must(CS_CU(cuCtxPopCurrent, &popped));
    }
    cushare_context_close(place->context);
    place->context = NULL;
    place->module = NULL;
    place->on_device = false;
}

uint64_t bench_free_device_bytes(void) {
    size_t free_bytes = 0;
    size_t total = 0;
    bool known =
        bench_cu.cuMemGetInfo && bench_cu.cuMemGetInfo(&free_bytes, &total) == CS_CUDA_SUCCESS;
    return known ? free_bytes : 0;
}

void bench_synchronize(const bench_place *place) {
    if (place->on_device) {
        bench_must(CS_CU(cuStreamSynchronize, place->stream));
    }
}

static void launch_payload(const bench_place *place, void *kernel, void *data, uint64_t bytes,
                           uint32_t seed) {
    uint32_t steps = (uint32_t)(bytes / BENCH_KERNEL_STEP_BYTES);
    uint32_t blocks = (steps + BENCH_KERNEL_THREADS - 1) / BENCH_KERNEL_THREADS;
    cs_cu_pointer address = bench_device_pointer(data);
    cs_cu_pointer mismatch = place->mismatch;
    void *arguments[] = {&address, &steps, &seed, &mismatch};
    bench_must(BENCH_CU(cuLaunchKernel, kernel, (unsigned)cs_min(blocks, MAX_BLOCKS), 1, 1,
                        BENCH_KERNEL_THREADS, 1, 1, 0, place->stream, arguments, NULL));
}

static void fill_on_cpu(uint32_t *words, uint64_t bytes, uint32_t seed) {
    for (size_t step = 0; step < bytes / BENCH_KERNEL_STEP_BYTES; step++, seed += 4) {
        for (uint32_t i = 0; i < 4; i++) {
            words[4 * step + i] = seed + i;
        }
    }
}

static void fail_on_mismatch(bool mismatch) {
    if (mismatch) {
        bench_die("a frame arrived with the wrong bytes");
    }
}

static void check_on_cpu(const uint32_t *words, uint64_t bytes, uint32_t seed) {
    uint32_t wrong[4] = {0};
    for (size_t step = 0; step < bytes / BENCH_KERNEL_STEP_BYTES; step++, seed += 4) {
        for (uint32_t i = 0; i < 4; i++) {
            wrong[i] |= words[4 * step + i] ^ (seed + i);
        }
    }
    fail_on_mismatch((wrong[0] | wrong[1] | wrong[2] | wrong[3]) != 0);
}

void bench_fill(const bench_place *place, void *data, uint64_t bytes, uint32_t seed) {
    if (place->module != NULL) {
        launch_payload(place, place->fill, data, bytes, seed);
    } else if (place->on_device) {
        uint32_t *words = bench_allocate((size_t)bytes);
        fill_on_cpu(words, bytes, seed);
        bench_must(cushare_copy(place->context, data, words, bytes, place->stream));
        bench_synchronize(place);
        free(words);
    } else {
        fill_on_cpu(data, bytes, seed);
    }
}

void bench_check(const bench_place *place, void *data, uint64_t bytes, uint32_t seed) {
    if (place->module != NULL) {
        launch_payload(place, place->check, data, bytes, seed);
    } else if (place->on_device) {
        uint32_t *words = bench_allocate((size_t)bytes);
        bench_must(cushare_copy(place->context, words, data, bytes, place->stream));
        bench_synchronize(place);
        check_on_cpu(words, bytes, seed);
        free(words);
    } else {
        check_on_cpu(data, bytes, seed);
    }
}

void bench_touch(const bench_place *place, void *data, bool to_device) {
    cs_cu_pointer device = bench_device_pointer(data);
    bench_must(to_device
                   ? CS_CU(cuMemcpyHtoDAsync, device, place->scratch, TOUCH_BYTES, place->stream)
                   : CS_CU(cuMemcpyDtoHAsync, place->scratch, device, TOUCH_BYTES, place->stream));
}

void bench_delay(const bench_place *place, uint64_t nanoseconds) {
    if (place->module != NULL) {
        void *arguments[] = {&nanoseconds};
        bench_must(BENCH_CU(cuLaunchKernel, place->delay, 1, 1, 1, 1, 1, 1, 0, place->stream,
                            arguments, NULL));
    }
}

void bench_verify(const bench_place *place) {
    bench_synchronize(place);
    fail_on_mismatch(place->module != NULL && saw_mismatch(place));
}
