/* Allocating, sharing and freeing memory. */
#include "cuda_sim.h"
#include "platform.h"
#include "suite.h"

static const size_t sizes[] = {1, 4000, CS_MIB, 5 * CS_MIB + 8};

static cushare_transport expected_transport(void) {
    cushare_transport transport = test_current_setup()->transport;
    return transport == CUSHARE_TRANSPORT_STAGED ? CUSHARE_TRANSPORT_MAPPED : transport;
}

static void check_transport(const void *pointer) {
    cushare_connection connection = {.struct_size = sizeof connection};
    CHECK_CUDA(cushare_ipc_describe(pointer, &connection));
    CHECK_EQUAL(connection.transport, expected_transport());
    CHECK_TEXT(connection.summary, cushare_transport_name(connection.transport));
    CHECK_EQUAL(connection.passed_over_count > 0, connection.transport != CUSHARE_TRANSPORT_VMM);
}

static void fill(const test_end *end, void *data, size_t bytes, uint64_t pattern) {
    test_fill(end, data, bytes, pattern, end->stream);
    test_synchronize(end, end->stream);
}

static void *allocate_and_tell(test_peer *peer, const test_end *end, size_t bytes) {
    void *data = NULL;
    cushare_ipc_mem_handle handle;
    CHECK_CUDA(cushare_ipc_malloc(&data, bytes));
    fill(end, data, bytes, bytes);
    CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, data));
    tell_handle(peer, handle.reserved);
    return data;
}

static void *hear_and_open(test_peer *peer) {
    void *data = NULL;
    cushare_ipc_mem_handle handle;
    hear_handle(peer, handle.reserved);
    CHECK_CUDA(cushare_ipc_open_mem_handle(&data, handle, 1));
    return data;
}

static void open_check_and_answer(void) {
    const test_end *end = test_guest();
    for (size_t i = 0; i < CS_COUNT(sizes); i++) {
        void *data = hear_and_open(PARENT);
        CHECK_PATTERN(end, data, sizes[i], sizes[i]);
        check_transport(data);
        fill(end, data, sizes[i], 7);
        CHECK_CUDA(cushare_ipc_close_mem_handle(data));
        STEP(PARENT);
    }
}

static void both_ways(void) {
    const test_end *end = test_owner();
    test_peer *peer = start_peer(open_check_and_answer);
    void *data[CS_COUNT(sizes)];
    for (size_t i = 0; i < CS_COUNT(sizes); i++) {
        data[i] = allocate_and_tell(peer, end, sizes[i]);
        CHECK_EQUAL((uintptr_t)data[i] % 256, 0);
        check_transport(data[i]);
        AWAIT(peer);
    }
    for (size_t i = 0; i < CS_COUNT(sizes); i++) {
        CHECK_PATTERN(end, data[i], sizes[i], 7);
        CHECK_CUDA(cushare_ipc_free(data[i]));
    }
    FINISH(peer);
}

static void opens_in_its_own_process(void) {
    const test_end *end = test_owner();
    char *data = NULL;
    void *opened = NULL;
    void *again = NULL;
    cushare_ipc_mem_handle handle;
    cushare_ipc_mem_handle inner;
    CHECK_CUDA(cushare_ipc_malloc((void **)&data, 5000));
    CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, data));
    CHECK_CUDA(cushare_ipc_get_mem_handle(&inner, data + 4999));
    CHECK(memcmp(&handle, &inner, sizeof handle) == 0);
    CHECK_CUDA(cushare_ipc_open_mem_handle(&opened, handle, 1));
    CHECK_CUDA(cushare_ipc_open_mem_handle(&again, handle, 0));
    CHECK(again == opened);
    CHECK_CUDA(cushare_ipc_close_mem_handle(again));
    fill(end, data, 5000, 3);
    CHECK_PATTERN(end, opened, 5000, 3);
    CHECK_CUDA(cushare_ipc_close_mem_handle(opened));
    CHECK_ERROR(cushare_ipc_close_mem_handle(opened), 1, "not open");
    CHECK_PATTERN(end, data, 5000, 3);
    CHECK_CUDA(cushare_ipc_free(data));
}

static void refuse_what_is_freed(void) {
    void *data = NULL;
    cushare_ipc_mem_handle handle;
    test_guest();
    hear_handle(PARENT, handle.reserved);
    CHECK_ERROR(cushare_ipc_open_mem_handle(&data, handle, 1), 400, "no longer exists");
    CHECK(!data);
}

static void reused_address_gets_a_new_handle(void) {
    test_owner();
    void *neighbour = NULL;
    void *data[2] = {NULL};
    cushare_ipc_mem_handle handles[2];
    CHECK_CUDA(cushare_ipc_malloc(&neighbour, 100));
    CHECK_CUDA(cushare_ipc_malloc(&data[0], 100));
    CHECK_CUDA(cushare_ipc_get_mem_handle(&handles[0], data[0]));
    CHECK_CUDA(cushare_ipc_free(data[0]));
    CHECK_CUDA(cushare_ipc_malloc(&data[1], 100));
    CHECK_CUDA(cushare_ipc_get_mem_handle(&handles[1], data[1]));
    CHECK(memcmp(&handles[0], &handles[1], sizeof handles[0]) != 0);
    test_peer *peer = start_peer(refuse_what_is_freed);
    tell_handle(peer, handles[0].reserved);
    FINISH(peer);
}

static void bad_arguments(void) {
    const test_end *end = test_owner();
    char *data = NULL;
    void *opened = &opened;
    cushare_ipc_mem_handle handle = {{0}};
    cushare_ipc_event event = NULL;
    cushare_ipc_event_handle event_handle;
    cushare_connection connection = {.struct_size = sizeof connection};
    CHECK_ERROR(cushare_ipc_malloc(NULL, 1), 1, "NULL");
    CHECK_CUDA(cushare_ipc_malloc(&opened, 0));
    CHECK(!opened);
    CHECK_CUDA(cushare_ipc_free(NULL));
    CHECK_ERROR(cushare_ipc_malloc(&opened, SIZE_MAX), 2, "limit");
    CHECK_ERROR(cushare_ipc_malloc(&opened, CUSHARE_MAX_BYTES), 2, "");
    CHECK_ERROR(cushare_ipc_open_mem_handle(&opened, handle, 1), 1, "no memory handle");
    CHECK_ERROR(cushare_ipc_get_mem_handle(&handle, &handle), 1, "cushare_ipc_malloc");
    CHECK_ERROR(cushare_ipc_describe(&handle, &connection), 1, "in no memory");

    CHECK_CUDA(cushare_ipc_malloc((void **)&data, 1000));
    fill(end, data, 1000, 5);
    CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, data));
    CHECK_ERROR(cushare_ipc_free(data + 1), 1, "start of an allocation");
    CHECK_ERROR(cushare_ipc_open_mem_handle(&opened, handle, 2), 1, "flags");
    memcpy(&event_handle, &handle, sizeof handle);
    CHECK_ERROR(cushare_ipc_open_event_handle(&event, event_handle), 1, "no event handle");
    for (size_t i = 0; i < sizeof handle; i++) {
        cushare_ipc_mem_handle altered = handle;
        altered.reserved[i] ^= 4;
        CHECK(cushare_ipc_open_mem_handle(&opened, altered, 1) != 0);
    }
    CHECK_PATTERN(end, data, 1000, 5);
    CHECK_CUDA(cushare_ipc_free(data));
}

static void says_when_nothing_works(void) {
    void *data = NULL;
    cushare_ipc_event event = NULL;
    int code = test_on(ON_MISMATCH) ? 100 : 801;
    CHECK_ERROR(cushare_ipc_malloc(&data, 4 * CS_MIB), code,
                test_on(ON_MISMATCH) ? "kernel module" : "vmm");
    CHECK_EQUAL(cushare_ipc_event_create_with_flags(&event, 0), test_on(ON_MISMATCH) ? code : 0);
}

static void allocate_and_wait(void) {
    allocate_and_tell(PARENT, test_owner(), 3 * CS_MIB);
    cushare_ipc_mem_handle handle;
    void *data = NULL;
    CHECK_CUDA(cushare_ipc_malloc(&data, 100));
    CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, data));
    tell_handle(PARENT, handle.reserved);
    AWAIT(PARENT);
}

static void outlives_a_killed_maker(void) {
    const test_end *end = test_guest();
    test_peer *maker = start_peer(allocate_and_wait);
    void *data = hear_and_open(maker);
    void *late = NULL;
    cushare_ipc_mem_handle handle;
    hear_handle(maker, handle.reserved);
    test_kill(maker);
    CHECK_PATTERN(end, data, 3 * CS_MIB, 3 * CS_MIB);
    CHECK_ERROR(cushare_ipc_open_mem_handle(&late, handle, 1), 400, "has exited");
    CHECK_CUDA(cushare_ipc_close_mem_handle(data));
}

static void open_and_wait(void) {
    test_guest();
    hear_and_open(PARENT);
    YIELD(PARENT);
}

static cuda_sim_counts sim_counts(void) {
    cuda_sim_counts counts;
    if (!((cuda_sim_count_fn)test_driver_function("cuda_sim_count"))(&counts)) {
        test_skip("only the simulated driver counts");
    }
    return counts;
}

static void killed_openers_leak_nothing(void) {
    const test_end *end = test_owner();
    void *kept = NULL;
    cushare_ipc_mem_handle handle;
    CHECK_CUDA(cushare_ipc_malloc(&kept, 1));
    CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, kept));
    fill(end, kept, 1, 1);
    test_resources before = test_count_resources();
    cuda_sim_counts counts = sim_counts();
    for (int round = 0; round < 3; round++) {
        test_peer *peer = start_peer(open_and_wait);
        void *data = allocate_and_tell(peer, end, 6 * CS_MIB);
        AWAIT(peer);
        test_kill(peer);
        CHECK_CUDA(cushare_ipc_free(data));
    }
    EVENTUALLY(sim_counts().device_bytes <= counts.device_bytes &&
               sim_counts().registered_bytes <= counts.registered_bytes);
    CHECK_FLAT(before);
}

static uint64_t count_exports(void) {
    cuda_sim_calls_fn count = (cuda_sim_calls_fn)test_driver_function("cuda_sim_calls");
    return count("cuMemExportToShareableHandle");
}

static void unshared_memory_is_cheap(void) {
    void *data[300];
    CHECK_CUDA(cushare_ipc_malloc(&data[0], 1));
    uint64_t exports = count_exports();
    test_resources before = test_count_resources();
    cuda_sim_counts counts = sim_counts();
    for (size_t i = 1; i < CS_COUNT(data); i++) {
        CHECK_CUDA(cushare_ipc_malloc(&data[i], i % 30 ? 4096 : 2 * CS_MIB));
    }
    CHECK_EQUAL(count_exports(), exports);
    CHECK_EQUAL(test_count_resources().threads, before.threads);
    CHECK_EQUAL(sim_counts().device_bytes - counts.device_bytes, 2 * CS_MIB * 9);
    for (size_t i = 1; i < CS_COUNT(data); i++) {
        CHECK_CUDA(cushare_ipc_free(data[i]));
    }
    CHECK_EQUAL(sim_counts().device_bytes - counts.device_bytes, 2 * CS_MIB);
}

static void allocate_large(void) {
    allocate_and_tell(PARENT, test_owner(), 66 * CS_MIB);
    AWAIT(PARENT);
}

static void large_import_goes_at_its_close(void) {
    test_guest();
    cuda_sim_counts counts = sim_counts();
    test_peer *maker = start_peer(allocate_large);
    CHECK_CUDA(cushare_ipc_close_mem_handle(hear_and_open(maker)));
    CHECK(sim_counts().device_bytes < counts.device_bytes + 66 * CS_MIB);
    STEP(maker);
    FINISH(maker);
}

static uint32_t is_gate_open;

static void open_gate_later(void *unused) {
    (void)unused;
    uv_sleep(BRIEF_MS);
    cs_store32(&is_gate_open, 1);
    test_gate_open();
}

static void free_waits_for_the_device(void) {
    const test_end *end = test_owner();
    void *data = NULL;
    uv_thread_t opener;
    CHECK_CUDA(cushare_ipc_malloc(&data, 40 * CS_MIB));
    test_gate_close(end->stream);
    test_fill(end, data, CS_MIB, 1, end->stream);
    CHECK_OK(cs_os_thread_start(&opener, open_gate_later, NULL));
    CHECK_CUDA(cushare_ipc_free(data));
    CHECK(cs_load32(&is_gate_open));
    uv_thread_join(&opener);
}

static void keeps_capture_rules(void) {
    typedef int (*begin_capture)(void *, int);
    typedef int (*end_capture)(void *, void **);
    const test_end *end = test_owner();
    for (int mode = 2; mode >= 0; mode -= 2) {
        void *data = NULL;
        void *graph = NULL;
        int code = mode == CS_CU_STREAM_CAPTURE_MODE_RELAXED ? 0 : 900;
        CHECK_CUDA(
            ((begin_capture)test_driver_function("cuStreamBeginCapture_v2"))(end->stream, mode));
        CHECK_EQUAL(cushare_ipc_malloc(&data, 100), code);
        if (data) {
            CHECK_CUDA(cushare_ipc_free(data));
        }
        CHECK_EQUAL(((end_capture)test_driver_function("cuStreamEndCapture"))(end->stream, &graph),
                    code ? 901 : 0);
    }
}

static void use_and_reset(void) {
    void *data = NULL;
    cushare_ipc_mem_handle handle;
    cushare_ipc_event event = NULL;
    CHECK_CUDA(cushare_ipc_malloc(&data, 1));
    CHECK_CUDA(cushare_ipc_device_reset());
    test_resources before = test_count_resources();
    for (int round = 0; round < 2; round++) {
        CHECK_CUDA(cushare_ipc_malloc(&data, 3 * CS_MIB));
        CHECK_CUDA(cushare_ipc_event_create_with_flags(&event, 0));
        CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, data));
        tell_handle(PARENT, handle.reserved);
        AWAIT(PARENT);
        CHECK_CUDA(cushare_ipc_device_reset());
        if (!test_on_real_gpu()) {
            cuda_sim_counts counts = sim_counts();
            CHECK_EQUAL(counts.device_bytes + counts.reservations + counts.handles, 0);
            /* No thread may be left to call the driver in the old context. */
            CHECK_FLAT(before);
        }
        YIELD(PARENT);
    }
}

static void reset_frees_everything(void) {
    test_guest();
    test_peer *maker = start_peer(use_and_reset);
    for (int round = 0; round < 2; round++) {
        void *data = NULL;
        void *late = NULL;
        cushare_ipc_mem_handle handle;
        hear_handle(maker, handle.reserved);
        CHECK_CUDA(cushare_ipc_open_mem_handle(&data, handle, 1));
        if (round == 0) {
            CHECK_CUDA(cushare_ipc_close_mem_handle(data));
        }
        YIELD(maker);
        CHECK_ERROR(cushare_ipc_open_mem_handle(&late, handle, 1), 400, "reset its device");
        STEP(maker);
    }
    FINISH(maker);
}

static void share_in_contexts_that_end(void) {
    typedef int (*create_context)(void **, unsigned, int);
    typedef int (*destroy_context)(void *);
    for (int round = 0; round < 4; round++) {
        void *context = NULL;
        void *data = NULL;
        void *opened = NULL;
        cushare_ipc_mem_handle handle;
        cushare_ipc_event event = NULL;
        CHECK_CUDA(((create_context)test_driver_function("cuCtxCreate_v2"))(&context, 0, 0));
        CHECK_CUDA(cushare_ipc_malloc(&data, 3 * CS_MIB));
        CHECK_CUDA(cushare_ipc_event_create_with_flags(&event, 0));
        CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, data));
        CHECK_CUDA(cushare_ipc_open_mem_handle(&opened, handle, 1));
        CHECK_CUDA(cushare_ipc_close_mem_handle(opened));
        /* One round leaves its memory and its event to the end of the context. */
        if (round != 2) {
            CHECK_CUDA(cushare_ipc_free(data));
            CHECK_CUDA(cushare_ipc_event_destroy(event));
        }
        CHECK_CUDA(((destroy_context)test_driver_function("cuCtxDestroy_v2"))(context));
    }
}

static void check_drivers_memory(void) {
    const test_end *end = test_guest();
    void *data = hear_and_open(PARENT);
    CHECK_PATTERN(end, data, 3 * CS_MIB, 9);
    CHECK_CUDA(cushare_ipc_close_mem_handle(data));
}

static void takes_the_drivers_memory(void) {
    const test_end *end = test_owner();
    cs_cu_pointer data = 0;
    cushare_ipc_mem_handle handle;
    CHECK_CUDA(cs_cu.cuMemAlloc(&data, 3 * CS_MIB));
    fill(end, cs_device_pointer(data), 3 * CS_MIB, 9);
    if (test_on(ON_VMM_ONLY)) {
        CHECK_ERROR(cushare_ipc_get_mem_handle(&handle, cs_device_pointer(data)), 801,
                    "allocate it with cushare_ipc_malloc");
    } else {
        CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, cs_device_pointer(data + 8)));
        test_peer *peer = start_peer(check_drivers_memory);
        tell_handle(peer, handle.reserved);
        FINISH(peer);
    }
    CHECK_CUDA(cushare_ipc_free(cs_device_pointer(data)));
}

static void open_and_start_another_gpu(void) {
    test_owner();
    void *data = hear_and_open(PARENT);
    CHECK_PATTERN(test_guest(), data, 4000, 4000);
}

static void reaches_a_gpu_that_starts_later(void) {
    test_peer *peer = start_peer(open_and_start_another_gpu);
    void *data = allocate_and_tell(peer, test_owner(), 4000);
    FINISH(peer);
    CHECK_PATTERN(test_guest(), data, 4000, 4000);
}

const test_case memory_cases[] = {
    {"memory/both-ways", both_ways, ON_SHARED_MEMORY},
    {"memory/own-process", opens_in_its_own_process, ON_SHARED_MEMORY},
    {"memory/reused-address", reused_address_gets_a_new_handle, ON_SHARED_MEMORY},
    {"memory/bad-arguments", bad_arguments, ON_VMM | ON_IPC | ON_MAPPED},
    {"memory/nothing-works", says_when_nothing_works, ON_NO_PIN | ON_STAGED | ON_MISMATCH},
    {"memory/killed-maker", outlives_a_killed_maker, ON_SHARED_MEMORY},
    {"memory/killed-openers", killed_openers_leak_nothing, ON_VMM | ON_IPC | ON_MAPPED},
    {"memory/unshared-is-cheap", unshared_memory_is_cheap, ON_LINUX},
    {"memory/large-import", large_import_goes_at_its_close, ON_VMM},
    {"memory/free-waits", free_waits_for_the_device, ON_VMM | ON_IPC | ON_MAPPED},
    {"memory/capture", keeps_capture_rules, ON_VMM | ON_IPC | ON_MAPPED},
    {"memory/reset", reset_frees_everything, ON_VMM | ON_IPC | ON_MAPPED},
    {"memory/own-contexts", share_in_contexts_that_end, ON_VMM | ON_IPC | ON_MAPPED},
    {"memory/later-gpu", reaches_a_gpu_that_starts_later, ON_PEER_GPUS},
    {"memory/drivers-own", takes_the_drivers_memory, ON_LINUX | ON_VMM_ONLY},
    {NULL}};
