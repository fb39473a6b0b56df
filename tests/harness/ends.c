/* Contexts, streams, patterns and the gate, through the driver API alone. */
#include "internal.h"

#include "cuda/driver.h"
#include "platform.h"
#include "runtime/context.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_DEVICES 2
#define MAX_OWNED 64
/* A prime, so that no slot or chunk size is a multiple of it. */
#define PERIOD UINT64_C(1048573)

typedef enum owned_kind { OWNED_END, OWNED_STREAM, OWNED_MEMORY } owned_kind;

typedef struct owned {
    owned_kind kind;
    test_end end;
    void *object;
} owned;

static owned all_owned[MAX_OWNED];
static size_t owned_count;
static test_body cleanup_at_end;

/* These last as long as the process. Two periods make every window contiguous. */
static unsigned char sequence[2 * PERIOD];
static struct {
    void *context;
    cs_cu_pointer sequence;
} gpus[MAX_DEVICES];

static uint32_t gates_closed;
static uint32_t gates_opened;

static cs_cu_pointer on_device(const void *pointer) {
    return (cs_cu_pointer)(uintptr_t)pointer;
}

static void *from_device(cs_cu_pointer pointer) {
    return (void *)(uintptr_t)pointer;
}

static owned *own(owned_kind kind, test_end end, void *object) {
    CHECK(owned_count < MAX_OWNED);
    all_owned[owned_count] = (owned){kind, end, object};
    return &all_owned[owned_count++];
}

static void make_sequence(void) {
    uint64_t state = 1;
    for (uint64_t i = 0; i < PERIOD; i++) {
        state = state * UINT64_C(6364136223846793005) + 1;
        sequence[i] = sequence[PERIOD + i] = (unsigned char)(state >> 56) | 1;
    }
}

test_function test_driver_function(const char *symbol) {
    CHECK_OK(cs_driver_start());
    test_function function = cs_os_library_symbol(cs_cu.library, symbol);
    if (!function) {
        test_skip("the driver has no %s", symbol);
    }
    return function;
}

static void make_current(int device) {
    CHECK_CUDA(((int (*)(void *))test_driver_function("cuCtxSetCurrent"))(gpus[device].context));
}

static void use_gpu(int device) {
    CHECK(device < MAX_DEVICES);
    CHECK_OK(cs_driver_start());
    if (!gpus[device].context) {
        CHECK_CUDA(cs_cu.cuDevicePrimaryCtxRetain(&gpus[device].context, device));
    }
    make_current(device);
    if (!gpus[device].sequence) {
        CHECK_CUDA(cs_cu.cuMemAlloc(&gpus[device].sequence, sizeof sequence));
        CHECK_CUDA(cs_cu.cuMemcpyHtoDAsync(gpus[device].sequence, sequence, sizeof sequence, NULL));
        CHECK_CUDA(cs_cu.cuStreamSynchronize(NULL));
    }
}

test_end *test_end_open(int device, const cushare_context_options *options) {
    if (!sequence[0]) {
        make_sequence();
    }
    cushare_context_options settings = {0};
    if (options) {
        settings = *options;
    }
    settings.struct_size = sizeof settings;
    settings.location = CUSHARE_LOCATION_HOST;
    if (device != TEST_HOST) {
        settings.location = CUSHARE_LOCATION_DEVICE;
        settings.device = device;
        use_gpu(device);
    }
    test_end end = {.device = device};
    end.stream = test_stream(&end);
    CHECK_OK(cushare_context_create(&settings, &end.context));
    return &own(OWNED_END, end, NULL)->end;
}

test_end *test_owner(void) {
    return test_end_open(test_current_setup()->owner_device, NULL);
}

test_end *test_guest(void) {
    return test_end_open(test_current_setup()->guest_device, NULL);
}

cushare_stream test_stream(const test_end *end) {
    void *stream = NULL;
    if (end->device != TEST_HOST) {
        CHECK_CUDA(cs_cu.cuStreamCreate(&stream, CS_CU_STREAM_NON_BLOCKING));
        own(OWNED_STREAM, *end, stream);
    }
    return stream;
}

void *test_allocate(const test_end *end, uint64_t bytes) {
    if (end->device == TEST_HOST) {
        void *memory = malloc(bytes);
        CHECK(memory);
        return own(OWNED_MEMORY, *end, memory)->object;
    }
    cs_cu_pointer pointer = 0;
    CHECK_CUDA(cs_cu.cuMemAlloc(&pointer, bytes));
    return own(OWNED_MEMORY, *end, from_device(pointer))->object;
}

static void free_owned(const owned *item) {
    if (item->end.device == TEST_HOST) {
        free(item->object);
        return;
    }
    make_current(item->end.device);
    /* Unchecked, since some cases ruin the CUDA context on purpose. */
    if (item->kind == OWNED_STREAM) {
        (void)cs_cu.cuStreamSynchronize(item->object);
        (void)cs_cu.cuStreamDestroy(item->object);
    } else if (item->kind == OWNED_MEMORY) {
        (void)cs_cu.cuMemFree(on_device(item->object));
    }
}

void test_at_end(test_body cleanup) {
    cleanup_at_end = cleanup;
}

void test_close_ends(void) {
    test_gate_open();
    if (cleanup_at_end) {
        cleanup_at_end();
        cleanup_at_end = NULL;
    }
    for (size_t i = 0; i < owned_count; i++) {
        if (all_owned[i].kind == OWNED_END) {
            cushare_context_close(all_owned[i].end.context);
        }
    }
    for (size_t i = 0; i < owned_count; i++) {
        free_owned(&all_owned[i]);
    }
    owned_count = 0;
}

void test_copy(const test_end *end, void *to, const void *from, uint64_t bytes,
               cushare_stream stream) {
    if (end->device == TEST_HOST) {
        memcpy(to, from, bytes);
    } else {
        CHECK_CUDA(cs_cu.cuMemcpyAsync(on_device(to), on_device(from), bytes, stream));
    }
}

void test_synchronize(const test_end *end, cushare_stream stream) {
    if (end->device != TEST_HOST) {
        CHECK_CUDA(cs_cu.cuStreamSynchronize(stream));
    }
}

void test_fill(const test_end *end, void *data, uint64_t bytes, uint64_t pattern,
               cushare_stream stream) {
    const unsigned char *source =
        end->device == TEST_HOST ? sequence : from_device(gpus[end->device].sequence);
    for (uint64_t done = 0; done < bytes; done += PERIOD) {
        test_copy(end, (char *)data + done, source + pattern % PERIOD, cs_min(PERIOD, bytes - done),
                  stream);
    }
}

void test_check_pattern(const char *where, const test_end *end, const void *data, uint64_t bytes,
                        uint64_t pattern) {
    static unsigned char zeros[PERIOD];
    const unsigned char *expected = pattern == TEST_ZEROS ? zeros : sequence + pattern % PERIOD;
    unsigned char *got = malloc(cs_min(PERIOD, bytes) + 1);
    CHECK(got);
    for (uint64_t done = 0; done < bytes; done += PERIOD) {
        size_t length = cs_min(PERIOD, bytes - done);
        if (end->device == TEST_HOST) {
            memcpy(got, (const char *)data + done, length);
        } else {
            CHECK_CUDA(cs_cu.cuMemcpyDtoHAsync(got, on_device(data) + done, length, end->stream));
            test_synchronize(end, end->stream);
        }
        if (memcmp(got, expected, length) != 0) {
            size_t i = 0;
            while (i + 1 < length && got[i] == expected[i]) {
                i++;
            }
            test_fail(where,
                      "byte %" PRIu64 " of %" PRIu64 " is 0x%02x, not 0x%02x (pattern %" PRId64 ")",
                      done + i, bytes, got[i], expected[i], (int64_t)pattern);
        }
    }
    free(got);
}

static void wait_at_gate(void *number) {
    EVENTUALLY(cs_load32(&gates_opened) >= (uintptr_t)number);
}

static void do_nothing(void *unused) {
    (void)unused;
}

/* A free that is due, such as a failed trial's, would wait for the gate and hold up launches. */
static void await_reapers(void) {
    for (size_t i = 0; i < owned_count; i++) {
        if (all_owned[i].kind == OWNED_END && all_owned[i].end.context) {
            cs_worker_call(all_owned[i].end.context->reaper, do_nothing, NULL);
        }
    }
}

void test_gate_close(cushare_stream stream) {
    typedef int (*launch)(void *, void (*)(void *), void *);
    CHECK_EQUAL(gates_closed, cs_load32(&gates_opened));
    await_reapers();
    CHECK_CUDA(((launch)test_driver_function("cuLaunchHostFunc"))(stream, wait_at_gate,
                                                                  from_device(++gates_closed)));
}

void test_gate_open(void) {
    cs_store32(&gates_opened, gates_closed);
}

int64_t test_gpu_bytes(void) {
    size_t available = 0;
    size_t total = 0;
    CHECK_CUDA(
        ((int (*)(size_t *, size_t *))test_driver_function("cuMemGetInfo_v2"))(&available, &total));
    return (int64_t)(total - available);
}
