/* A driver-API program that knows nothing of cushare: `unmodified WAY SCENARIO`.
 *
 * WAY is how it finds the driver's functions: `linked` (if built so), `dlsym`, `default` (dlsym
 * over the whole process), `lookup` (cuGetProcAddress of CUDA 11), `lookup-v2`, or `per-thread`. It
 * prints "right", or the first call that failed and its code. */
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

typedef unsigned long long pointer;
typedef struct handle {
    char bytes[64];
} handle;

/* X(name, the symbol's suffix, parameters) */
#define CALLS(X)                                                                                   \
    X(cuInit, , (unsigned))                                                                        \
    X(cuDevicePrimaryCtxRetain, , (void **, int))                                                  \
    X(cuDevicePrimaryCtxRelease, _v2, (int))                                                       \
    X(cuDevicePrimaryCtxReset, _v2, (int))                                                         \
    X(cuCtxSetCurrent, , (void *))                                                                 \
    X(cuCtxEnablePeerAccess, , (void *, unsigned))                                                 \
    X(cuMemGetInfo, _v2, (size_t *, size_t *))                                                     \
    X(cuMemAlloc, _v2, (pointer *, size_t))                                                        \
    X(cuMemAllocPitch, _v2, (pointer *, size_t *, size_t, size_t, unsigned))                       \
    X(cuMemFree, _v2, (pointer))                                                                   \
    X(cuMemFreeAsync, , (pointer, void *))                                                         \
    X(cuMemGetAddressRange, _v2, (pointer *, size_t *, pointer))                                   \
    X(cuPointerGetAttribute, , (void *, int, pointer))                                             \
    X(cuPointerGetAttributes, , (unsigned, int *, void **, pointer))                               \
    X(cuPointerSetAttribute, , (const void *, int, pointer))                                       \
    X(cuMemRetainAllocationHandle, , (pointer *, pointer))                                         \
    X(cuMemCreate, , (pointer *, size_t, const void *, pointer))                                   \
    X(cuMemRelease, , (pointer))                                                                   \
    X(cuMemAddressReserve, , (pointer *, size_t, size_t, pointer, pointer))                        \
    X(cuMemMap, , (pointer, size_t, size_t, pointer, pointer))                                     \
    X(cuMemUnmap, , (pointer, size_t))                                                             \
    X(cuMemSetAccess, , (pointer, size_t, const void *, size_t))                                   \
    X(cuMemsetD8Async, , (pointer, unsigned char, size_t, void *))                                 \
    X(cuMemcpyDtoHAsync, _v2, (void *, pointer, size_t, void *))                                   \
    X(cuLaunchHostFunc, , (void *, void (*)(void *), void *))                                      \
    X(cuStreamCreate, , (void **, unsigned))                                                       \
    X(cuStreamSynchronize, , (void *))                                                             \
    X(cuStreamBeginCapture, _v2, (void *, int))                                                    \
    X(cuStreamEndCapture, , (void *, void **))                                                     \
    X(cuStreamWaitEvent, , (void *, void *, unsigned))                                             \
    X(cuEventCreate, , (void **, unsigned))                                                        \
    X(cuEventRecord, , (void *, void *))                                                           \
    X(cuEventQuery, , (void *))                                                                    \
    X(cuEventSynchronize, , (void *))                                                              \
    X(cuEventDestroy, _v2, (void *))                                                               \
    X(cuIpcGetMemHandle, , (handle *, pointer))                                                    \
    X(cuIpcOpenMemHandle, _v2, (pointer *, handle, unsigned))                                      \
    X(cuIpcCloseMemHandle, , (pointer))                                                            \
    X(cuIpcGetEventHandle, , (handle *, void *))                                                   \
    X(cuIpcOpenEventHandle, , (void **, handle))

/* NOLINTBEGIN(bugprone-macro-parentheses): these are a declarator's parts */
#define MEMBER(name, suffix, parameters) int(*name) parameters;
#define PROTOTYPE(name, suffix, parameters) int name##suffix parameters;
/* NOLINTEND(bugprone-macro-parentheses) */
static struct { CALLS(MEMBER) } cu;
CALLS(PROTOTYPE)

static void *context;
static void
    *stream; /* NULL with per-thread streams, which is what tells them from the legacy one */
static int link_to_peer;

static void check(const char *what, int result) {
    if (result != 0) {
        printf("%s gave %d\n", what, result);
        exit(1);
    }
}
#define CU(name, ...) check(#name, cu.name(__VA_ARGS__))
#define REQUIRE(condition) check("the test " #condition, !(condition))

static void find(const char *way, void *library, const char *name, const char *symbol, void *to) {
    int (*look_up)(const char *, void **, int, uint64_t, int *) = NULL;
    void *found = NULL;
    if (strcmp(way, "dlsym") == 0 || strcmp(way, "default") == 0) {
        found = dlsym(strcmp(way, "dlsym") == 0 ? library : RTLD_DEFAULT, symbol);
    } else {
        bool is_old = strcmp(way, "lookup") == 0;
        found = dlsym(library, is_old ? "cuGetProcAddress" : "cuGetProcAddress_v2");
        memcpy((void *)&look_up, (void *)&found, sizeof found);
        /* As the runtime does, it asks for the lookup itself first. */
        check("the lookup", look_up("cuGetProcAddress", &found, is_old ? 11030 : 12000, 0, NULL));
        memcpy((void *)&look_up, (void *)&found, sizeof found);
        check(name, look_up(name, &found, is_old ? 11030 : 12000,
                            strcmp(way, "per-thread") == 0 ? 2 : 0, NULL));
    }
    check(symbol, found ? 0 : 500);
    memcpy(to, (void *)&found, sizeof found);
}

static void start(const char *way) {
#ifdef LINKED
#define BIND(name, suffix, parameters) cu.name = name##suffix;
    (void)find;
#else
    void *library = dlopen("libcuda.so.1", RTLD_NOW | (strcmp(way, "default") ? 0 : RTLD_GLOBAL));
    check("dlopen", !library);
#define BIND(name, suffix, parameters) find(way, library, #name, #name #suffix, (void *)&cu.name);
#endif
    CALLS(BIND)
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxSetCurrent, context);
    if (strcmp(way, "per-thread") != 0) {
        CU(cuStreamCreate, &stream, 1);
    }
}

static void tell(const void *bytes, size_t count) {
    REQUIRE(send(link_to_peer, bytes, count, MSG_NOSIGNAL) == (ssize_t)count);
}

/* The peer has said why, if it has gone. */
static void hear(void *bytes, size_t count) {
    if (recv(link_to_peer, bytes, count, MSG_WAITALL) != (ssize_t)count) {
        exit(1);
    }
}

static void nap(void *microseconds) {
    usleep((useconds_t)(uintptr_t)microseconds);
}

static void require_bytes(pointer data, size_t bytes, unsigned char value) {
    unsigned char *copy = malloc(bytes);
    CU(cuMemcpyDtoHAsync, copy, data, bytes, stream);
    CU(cuStreamSynchronize, stream);
    REQUIRE(copy[0] == value && memcmp(copy, copy + 1, bytes - 1) == 0);
    free(copy);
}

/* == Two processes == */

typedef struct offer {
    handle memory;
    handle event;
    size_t offset;
    size_t bytes;
} offer;

/* Fills the bytes slowly, and shares them as PyTorch does: by their allocation and an offset. */
static void give(pointer data, size_t bytes, uintptr_t delay_us) {
    offer made = {.bytes = bytes};
    pointer base = 0;
    void *event = NULL;
    CU(cuMemGetAddressRange, &base, NULL, data);
    made.offset = data - base;
    CU(cuIpcGetMemHandle, &made.memory, base);
    CU(cuEventCreate, &event, 6);
    CU(cuLaunchHostFunc, stream, nap, (void *)delay_us);
    CU(cuMemsetD8Async, data, 0x5A, bytes, stream);
    CU(cuEventRecord, event, stream);
    CU(cuIpcGetEventHandle, &made.event, event);
    tell(&made, sizeof made);
    hear(&made, 1);
    CU(cuEventSynchronize, event);
    require_bytes(data, bytes, 0xC3);
    CU(cuEventDestroy, event);
}

static void take(void) {
    offer given;
    pointer base = 0;
    pointer found = 0;
    size_t bytes = 0;
    void *event = NULL;
    hear(&given, sizeof given);
    CU(cuIpcOpenMemHandle, &base, given.memory, 1);
    CU(cuMemGetAddressRange, &found, &bytes, base + given.offset);
    REQUIRE(found == base && bytes >= given.offset + given.bytes);
    CU(cuIpcOpenEventHandle, &event, given.event);
    CU(cuStreamWaitEvent, stream, event, 0);
    require_bytes(base + given.offset, given.bytes, 0x5A);
    CU(cuLaunchHostFunc, stream, nap, (void *)20000);
    CU(cuMemsetD8Async, base + given.offset, 0xC3, given.bytes, stream);
    CU(cuEventRecord, event, stream);
    tell("", 1);
    CU(cuIpcCloseMemHandle, base);
    CU(cuEventDestroy, event);
}

static void give_allocations(void) {
    pointer data[4];
    size_t pitch = 0;
    CU(cuMemAlloc, &data[0], 100);
    CU(cuMemAlloc, &data[1], 5000);
    CU(cuMemAlloc, &data[2], 5 * MIB);
    CU(cuMemAllocPitch, &data[3], &pitch, 1000, 3000, 4);
    give(data[1] + 16, 4000, 100000);
    give(data[2] + MIB, 4 * MIB, 50000);
    give(data[3], pitch * 3000, 50000);
    for (int i = 0; i < 4; i++) {
        CU(cuMemFree, data[i]);
    }
}

static void map_piece(pointer address) {
    /* Pinned, on device 0, with no handle type. */
    const struct {
        int type, handle_types, location_type, location;
        char rest[16];
    } properties = {1, 0, 1, 0, {0}};
    const int access[] = {1, 0, 3};
    pointer allocation = 0;
    CU(cuMemCreate, &allocation, 2 * MIB, &properties, 0);
    CU(cuMemMap, address, 2 * MIB, 0, allocation, 0);
    CU(cuMemSetAccess, address, 2 * MIB, access, 1);
    CU(cuMemRelease, allocation);
}

/* An arena that grows and is remapped, as PyTorch's expandable segments are. */
static void give_own_virtual_memory(void) {
    pointer arena = 0;
    CU(cuMemAddressReserve, &arena, 16 * MIB, 0, 0, 0);
    map_piece(arena);
    map_piece(arena + 2 * MIB);
    give(arena + 3 * MIB, MIB, 1000);
    map_piece(arena + 4 * MIB);
    give(arena + 3 * MIB, 2 * MIB, 1000);
    CU(cuMemUnmap, arena + 4 * MIB, 2 * MIB);
    map_piece(arena + 4 * MIB);
    give(arena + 3 * MIB, 2 * MIB, 1000);
}

static void give_and_hang(void) {
    pointer data = 0;
    CU(cuMemAlloc, &data, 4 * MIB);
    give(data, 4 * MIB, 60000000);
}

static void kill_the_recorder(pid_t recorder) {
    offer given;
    void *event = NULL;
    hear(&given, sizeof given);
    CU(cuIpcOpenEventHandle, &event, given.event);
    CU(cuStreamWaitEvent, stream, event, 0);
    kill(recorder, SIGKILL);
    CU(cuStreamSynchronize, stream);
    REQUIRE(cu.cuEventQuery(event) == 719);
}

static void run_pair(const char *way, const char *scenario) {
    int ends[2];
    int status = 0;
    bool kills = strcmp(scenario, "kill") == 0;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pid_t giver = fork();
    link_to_peer = ends[giver == 0];
    close(ends[giver != 0]);
    start(way);
    if (giver == 0) {
        (kills                          ? give_and_hang
         : strcmp(scenario, "vmm") == 0 ? give_own_virtual_memory
                                        : give_allocations)();
        exit(0);
    }
    if (kills) {
        kill_the_recorder(giver);
    }
    for (int i = 0; i < 3 && !kills; i++) {
        take();
    }
    REQUIRE(waitpid(giver, &status, 0) == giver && (kills || status == 0));
}

/* == One process: answers that must be the same with and without cushare == */

static void print_pointer(pointer data) {
    int attributes[] = {1, 2, 7, 8, 9, 10, 11, 12, 14};
    pointer values[9] = {0};
    void *places[9];
    pointer base = 0;
    size_t bytes = 0;
    const unsigned yes = 1;
    for (int i = 0; i < 9; i++) {
        pointer single = 0;
        places[i] = &values[i];
        CU(cuPointerGetAttributes, 1, &attributes[i], &places[i], data + 16);
        CU(cuPointerGetAttribute, &single, attributes[i], data + 16);
        REQUIRE(single == values[i]);
    }
    CU(cuMemGetAddressRange, &base, &bytes, data + 16);
    printf("aligned %d, base %d, %zu bytes; context %d, type %llu, managed %llu, device %llu, "
           "legacy %llu, start %d, size %llu, handle types %llu; ",
           data % 256 == 0, base == data, bytes, values[0] == (uintptr_t)context, values[1],
           values[3], values[4], values[5], values[6] == data, values[7], values[8]);
    printf("synchronous %d, ", cu.cuPointerSetAttribute(&yes, 6, data));
    printf("retain %d, ", cu.cuMemRetainAllocationHandle(&base, data));
    printf("free inside %d\n", cu.cuMemFree(data + 16));
}

static void print_captures(void) {
    void *captured = NULL;
    void *graph = NULL;
    CU(cuStreamCreate, &captured, 1);
    for (int step = 0; step < 6; step++) {
        pointer data = 0;
        pointer other = 0;
        CU(cuMemAlloc, &data, 3 * MIB);
        CU(cuStreamBeginCapture, captured, step / 2);
        int result = step % 2 ? cu.cuMemFree(data) : cu.cuMemAlloc(&other, 3 * MIB);
        printf("capture %d: %d, %d\n", step, result, cu.cuStreamEndCapture(captured, &graph));
    }
}

static size_t free_mib(void) {
    size_t available = 0;
    size_t total = 0;
    CU(cuMemGetInfo, &available, &total);
    return available / MIB;
}

static void print_ends_of_contexts(void) {
    for (int step = 0; step < 4; step++) {
        bool by_reset = step == 1 || step == 3;
        pointer data = 0;
        void *event = NULL;
        size_t before = free_mib();
        CU(cuMemAlloc, &data, 200 * MIB);
        if (step >= 2) {
            handle shared;
            CU(cuEventCreate, &event, 6);
            CU(cuIpcGetMemHandle, &shared, data);
        }
        check("ending the context",
              by_reset ? cu.cuDevicePrimaryCtxReset(0) : cu.cuDevicePrimaryCtxRelease(0));
        CU(cuDevicePrimaryCtxRetain, &context, 0);
        if (by_reset) {
            CU(cuDevicePrimaryCtxRelease, 0);
        }
        CU(cuCtxSetCurrent, context);
        printf("memory comes back %d\n", free_mib() + 100 > before);
    }
}

static void print_answers(void) {
    pointer data[3];
    pointer ids[2] = {0};
    size_t pitch = 0;
    CU(cuMemAlloc, &data[0], 1000);
    CU(cuMemAlloc, &data[1], 1000);
    CU(cuMemAlloc, &data[2], 5 * MIB + 8);
    print_pointer(data[1]);
    print_pointer(data[2]);
    CU(cuPointerGetAttribute, &ids[0], 7, data[0]);
    CU(cuPointerGetAttribute, &ids[1], 7, data[1]);
    printf("ids differ %d\n", ids[0] != ids[1]);
    size_t before = free_mib();
    CU(cuMemFree, data[2]);
    printf("a free gives %zu MiB\n", (free_mib() - before + 1) / 2 * 2);
    printf("again %d, ", cu.cuMemFree(data[2]));
    printf("by a stream %d, ", cu.cuMemFreeAsync(data[1], stream));
    printf("nothing %d, ", cu.cuMemAlloc(&data[2], 0));
    printf("too much %d, ", cu.cuMemAlloc(&data[2], (size_t)900 << 30));
    printf("bad element %d\n", cu.cuMemAllocPitch(&data[2], &pitch, 8, 8, 3));
    CU(cuMemAllocPitch, &data[2], &pitch, 2801, 3, 4);
    printf("pitch %zu\n", pitch);
    print_captures();
    print_ends_of_contexts();
    CU(cuCtxSetCurrent, NULL);
    printf("no context %d\n", cu.cuMemAlloc(&data[0], 1));
}

static void use_from_a_peer(void) {
    void *other = NULL;
    pointer data[2];
    CU(cuMemAlloc, &data[0], 3 * MIB);
    CU(cuDevicePrimaryCtxRetain, &other, 1);
    CU(cuCtxSetCurrent, other);
    CU(cuCtxEnablePeerAccess, context, 0);
    CU(cuStreamCreate, &stream, 1);
    CU(cuCtxSetCurrent, context);
    CU(cuMemAlloc, &data[1], 100);
    CU(cuCtxSetCurrent, other);
    for (int i = 0; i < 2; i++) {
        CU(cuMemsetD8Async, data[i], 7, 100, stream);
        require_bytes(data[i], 100, 7);
        CU(cuMemFree, data[i]);
    }
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    /* The next search must start behind this program, and not behind a preloaded library. */
    REQUIRE(dlsym(RTLD_NEXT, "dlsym") == dlsym(RTLD_DEFAULT, "dlsym"));
    REQUIRE(!dlsym(RTLD_DEFAULT, "cuNoSuchCall") && dlerror());
    if (strcmp(argv[2], "answers") == 0 || strcmp(argv[2], "peers") == 0) {
        start(argv[1]);
        (argv[2][0] == 'a' ? print_answers : use_from_a_peer)();
    } else {
        run_pair(argv[1], argv[2]);
    }
    REQUIRE(!dlsym(RTLD_DEFAULT, "uv_version"));
    puts("right");
    return 0;
}
