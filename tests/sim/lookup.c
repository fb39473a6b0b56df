/* cuGetProcAddress, and the variants that use the per-thread default stream. */
#include "fixture.h"

enum { LEGACY = 1, PER_THREAD = 2 };

static test_function look_up(const char *name, int version, uint64_t flags) {
    void *address = NULL;
    test_function function = NULL;
    int missing = -1;
    CHECK_CUDA(cu.cuGetProcAddress_v2(name, &address, version, flags, &missing));
    CHECK_EQUAL(missing, address == NULL);
    memcpy((void *)&function, (const void *)&address, sizeof function);
    return function;
}

static bool gives(const char *name, int version, uint64_t flags, const char *symbol) {
    test_function function = look_up(name, version, flags);
    return function != NULL && function == cs_os_library_symbol(cs_cu.library, symbol);
}

FRESH(versions) {
    load_driver();
    CHECK(gives("cuGetProcAddress", 11030, 0, "cuGetProcAddress"));
    CHECK(gives("cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"));
    CHECK(gives("cuCtxSynchronize", 12080, 0, "cuCtxSynchronize"));
    CHECK(gives("cuCtxSynchronize", 13000, 0, "cuCtxSynchronize_v2"));
    CHECK(gives("cuCtxCreate", 13000, 0, "cuCtxCreate_v4"));
    CHECK(gives("cuMemAlloc", 13000, PER_THREAD, "cuMemAlloc_v2"));
    CHECK(gives("cuEventRecord", 13000, LEGACY, "cuEventRecord"));
    CHECK(gives("cuEventRecord", 13000, PER_THREAD, "cuEventRecord_ptsz"));
    CHECK(gives("cuMemcpyHtoD", 13000, PER_THREAD, "cuMemcpyHtoD_v2_ptds"));
    CHECK(look_up("cuLaunchKernel", 13000, 0) == NULL);
}

/* A blocking stream's work holds up the legacy stream, but not the per-thread one. */
static void use_stream_zero(void) {
    use_device(0);
    int (*query)(void *) =
        (int (*)(void *))cs_os_library_symbol(cs_cu.library, "cuStreamQuery_ptsz");
    CHECK(query != NULL);
    test_gate_close(new_stream(0));
    CHECK_CUDA(query(NULL));
    CHECK_EQUAL(query((void *)CS_LEGACY_STREAM), 600);
    CHECK_EQUAL(cu.cuStreamQuery(NULL), 600);
    test_gate_open();
}

static void per_thread_stream(void) {
    run_with(use_stream_zero, 0, NULL, NULL);
    run_with(use_stream_zero, 0, in_front_of_a_copy(), NULL);
}

static void look_up_in_front(void) {
    load_driver();
    CHECK(gives("cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"));
    CHECK(gives("cuIpcGetMemHandle", 12000, 0, "cuIpcGetMemHandle"));
    CHECK(gives("cuMemCreate", 12000, 0, "cuMemCreate"));
    CHECK(look_up("cuMemAlloc", 12000, 0) != NULL &&
          !gives("cuMemAlloc", 12000, 0, "cuMemAlloc_v2"));
    cu.fail("cuMemAlloc", 2, 0, 0);
    CHECK(gives("cuMemAlloc", 12000, 0, "cuMemAlloc_v2"));
    CHECK(look_up("cuLaunchKernel", 12000, 0) == NULL);
}

static void in_front(void) {
    run_with(look_up_in_front, 0, in_front_of_a_copy(), "CUSHARE_SIM=error-71");
}

const test_case lookup_cases[] = {
    {"lookup/versions", versions, ON_LINUX},
    {"lookup/per-thread-stream", per_thread_stream, ON_LINUX},
    {"lookup/in-front-only-failing-calls-stay", in_front, ON_LINUX},
    {NULL},
};
