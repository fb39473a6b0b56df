/* Times the driver's allocations and interprocess events, and prints them as a JSON object. It does
 * not call cushare: bench/unmodified.py runs it with and without `cushare run`. */
#include "measure.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SAMPLES = 301, BATCH = 16, INTERPROCESS_EVENT = 6 };

typedef unsigned long long pointer;
typedef struct handle {
    char bytes[64];
} handle;

#define CALLS(X)                                                                                   \
    X(cuInit, (unsigned))                                                                          \
    X(cuDevicePrimaryCtxRetain, (void **, int))                                                    \
    X(cuCtxSetCurrent, (void *))                                                                   \
    X(cuMemAlloc_v2, (pointer *, size_t))                                                          \
    X(cuMemFree_v2, (pointer))                                                                     \
    X(cuMemsetD8Async, (pointer, unsigned char, size_t, void *))                                   \
    X(cuStreamCreate, (void **, unsigned))                                                         \
    X(cuStreamSynchronize, (void *))                                                               \
    X(cuStreamWaitEvent, (void *, void *, unsigned))                                               \
    X(cuEventCreate, (void **, unsigned))                                                          \
    X(cuEventRecord, (void *, void *))                                                             \
    X(cuIpcGetEventHandle, (handle *, void *))                                                     \
    X(cuIpcOpenEventHandle, (void **, handle))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are a declarator's parts */
#define MEMBER(name, parameters) int(*name) parameters;
static struct { CALLS(MEMBER) } cu;
#define CU(name, ...) require(cu.name(__VA_ARGS__) == 0, #name " failed")

/* What the two processes share. Each writes only its own half. */
static struct side {
    handle event;
    _Alignas(64) unsigned step;
} * sides;

static double now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static void start(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *context = NULL;
    require(library, "there is no CUDA driver");
#define BIND(name, parameters)                                                                     \
    memcpy((void *)&cu.name, (void *)&(void *){dlsym(library, #name)}, sizeof(void *));
    CALLS(BIND)
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxSetCurrent, context);
}

/* The time to allocate and free one, when `count` are held at once. */
static double time_allocations(size_t bytes, int count) {
    double samples[31];
    pointer data[BATCH];
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        double began = now_us();
        for (int k = 0; k < count; k++) {
            CU(cuMemAlloc_v2, &data[k], bytes);
        }
        for (int k = 0; k < count; k++) {
            CU(cuMemFree_v2, data[k]);
        }
        samples[i] = (now_us() - began) / count;
    }
    return median(samples, sizeof samples / sizeof *samples);
}

static void take_step(int side) {
    __atomic_add_fetch(&sides[side].step, 1, __ATOMIC_RELEASE);
}

static void await_step(int side, unsigned step) {
    for (double began = now_us(); __atomic_load_n(&sides[side].step, __ATOMIC_ACQUIRE) < step;) {
        require(now_us() - began < 30e6, "the other process has stopped");
    }
}

/* One way: a record, a word that says so, a stream's wait, and the end of that stream's work. */
static double time_handoffs(int side, void *own, void *others, size_t work_bytes) {
    double samples[SAMPLES];
    void *stream = NULL;
    pointer data = 0;
    CU(cuStreamCreate, &stream, 1);
    CU(cuMemAlloc_v2, &data, work_bytes + 1);
    for (int i = 0; i < SAMPLES; i++) {
        double began = now_us();
        for (int turn = 0; turn < 2; turn++) {
            if (turn != side) {
                await_step(!side, sides[side].step + (unsigned)side);
                CU(cuStreamWaitEvent, stream, others, 0);
                CU(cuStreamSynchronize, stream);
                continue;
            }
            if (work_bytes) {
                CU(cuMemsetD8Async, data, 1, work_bytes, stream);
            }
            CU(cuEventRecord, own, stream);
            take_step(side);
        }
        samples[i] = (now_us() - began) / 2;
    }
    return median(samples, SAMPLES);
}

int main(void) {
    static const size_t sizes[] = {4 << 10, 2 << 20, 64 << 20, 1 << 30};
    void *own = NULL;
    void *others = NULL;
    sides =
        mmap(NULL, 2 * sizeof *sides, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(sides != MAP_FAILED, "mmap failed");
    int side = fork() == 0;
    start();
    CU(cuEventCreate, &own, INTERPROCESS_EVENT);
    CU(cuIpcGetEventHandle, &sides[side].event, own);
    take_step(side);
    await_step(!side, 1);
    CU(cuIpcOpenEventHandle, &others, sides[!side].event);
    double idle = time_handoffs(side, own, others, 0);
    double busy = time_handoffs(side, own, others, 4096);
    if (side == 1) {
        await_step(0, sides[1].step + 1);
        return 0;
    }
    take_step(0);
    wait(NULL);
    printf("{\"run_event 0\": %.3f, \"run_event_work 4096\": %.3f", idle, busy);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        printf(", \"run_malloc %zu\": %.3f", sizes[i], time_allocations(sizes[i], 1));
        printf(", \"run_malloc_many %zu\": %.3f", sizes[i], time_allocations(sizes[i], BATCH));
    }
    puts("}");
    return 0;
}
