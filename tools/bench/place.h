/* Where a worker's frames live, the host or a GPU, and the payloads written there. */
#ifndef BENCH_PLACE_H
#define BENCH_PLACE_H

#include "bench/pair.h"
#include "cuda/driver.h"
#include "shared/support.h"

/* The entry points that the library itself never needs. Any may be missing. */
#define BENCH_CALLS(X)                                                                             \
    X(cuModuleLoadData, "cuModuleLoadData", "", (void **, const void *))                           \
    X(cuModuleUnload, "cuModuleUnload", "", (void *))                                              \
    X(cuModuleGetFunction, "cuModuleGetFunction", "", (void **, void *, const char *))             \
    X(cuLaunchKernel, "cuLaunchKernel", "",                                                        \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))                                                                          \
    X(cuEventSynchronize, "cuEventSynchronize", "", (void *))                                      \
    X(cuIpcGetEventHandle, "cuIpcGetEventHandle", "", (cs_cu_ipc_handle *, void *))                \
    X(cuIpcOpenEventHandle, "cuIpcOpenEventHandle", "", (void **, cs_cu_ipc_handle))               \
    X(cuMemGetInfo, "cuMemGetInfo_v2", "", (size_t *, size_t *))

typedef struct bench_driver {
    BENCH_CALLS(CS_CU_MEMBER)
} bench_driver;

/* Valid once a place is open on a GPU. BENCH_CU() is to it what CS_CU() is to the library's. */
extern bench_driver bench_cu;
#define BENCH_CU(member, ...) cs_cu_check(#member, bench_cu.member(__VA_ARGS__))

typedef struct bench_place {
    cushare_context *context;
    cushare_context_info info;
    bool on_device;
    void *stream;
    void *scratch; /* host memory for bench_touch(), pinned if it can be */
    bool scratch_pinned;
    void *module; /* NULL where kernels do not run */
    void *fill;
    void *check;
    void *delay;
    cs_cu_pointer mismatch;              /* the word that `check` sets */
    char no_kernels[TOOL_MESSAGE_BYTES]; /* why there is no module */
} bench_place;

void bench_place_open_host(bench_place *place);
/* With a negative `device`, the best available. False, with the thread's message set, if that is
 * no GPU. The CUDA context stays current. */
bool bench_place_open_device(bench_place *place, int device);
void bench_place_close(bench_place *place);

/* 0 if the driver cannot say. */
uint64_t bench_free_device_bytes(void);

void bench_synchronize(const bench_place *place);

/* On a GPU these are queued on the place's stream. `bytes` is a multiple of 16. */
void bench_fill(const bench_place *place, void *data, uint64_t bytes, uint32_t seed);
void bench_check(const bench_place *place, void *data, uint64_t bytes, uint32_t seed);
/* Queues a 4 KiB copy to or from device memory: work that needs no turn on the GPU. */
void bench_touch(const bench_place *place, void *data, bool to_device);
/* Keeps the stream busy, where kernels run. */
void bench_delay(const bench_place *place, uint64_t nanoseconds);
/* Waits for the checks, and fails if one saw a wrong word. */
void bench_verify(const bench_place *place);

static inline cs_cu_pointer bench_device_pointer(const void *data) {
    return (cs_cu_pointer)(uintptr_t)data;
}

#endif
