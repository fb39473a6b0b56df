/* What each profile does to raw calls, alone and in front of a second copy of the driver. */
#include "fixture.h"

#include <signal.h>
#include <stdlib.h>

/* In place of a result: the call succeeds, and the data are lost. */
enum { ZEROS = -1 };

typedef struct machine {
    const char *profile;
    bool in_front;
    int vmm_export, vmm_import, ipc_export, ipc_open, event_export, event_open, pin, stream_write;
    int set_attribute, version;
} machine;

static const machine machines[] = {
    {"linux", true},
    {"error-71", true, .vmm_export = 801, .ipc_export = 71, .event_export = 71},
    {"error-801", true, .vmm_export = 801, .ipc_export = 801, .event_export = 801,
     .set_attribute = 102},
    {"vmm-only", true, .ipc_export = 801, .event_export = 801},
    {"tcc", true, .vmm_export = 801, .set_attribute = 35},
    {"import-fails", true, .vmm_import = 400, .ipc_open = 400, .event_open = 400},
    {"silent-zeros", false, .vmm_import = ZEROS, .ipc_open = ZEROS},
    {"export-zeroes", false, .vmm_export = 801, .ipc_export = ZEROS},
    {"jetson", true, .vmm_export = 801, .ipc_export = 801, .set_attribute = 18},
    {"no-pin", true, .vmm_export = 801, .ipc_export = 801, .event_export = 801, .pin = 2},
    {"no-stream-writes", true, .stream_write = 801},
    {"old-driver", true, .vmm_export = 801, .stream_write = 801, .version = 11000},
};

static int outcome(int result, cs_cu_pointer address) {
    if (result != 0) {
        return result;
    }
    uint32_t word = read_word(address);
    CHECK(word == 7 || word == 0);
    return word == 7 ? 0 : ZEROS;
}

static void open_legacy(void) {
    cs_cu_pointer address = 0;
    use_device(0);
    int result = cu.cuIpcOpenMemHandle(&address, hear_ipc_handle(PARENT), 1);
    CHECK_EQUAL(outcome(result, address), test_argument());
}

static void check_legacy(int exporting, int opening, const char *opener_setting) {
    cs_cu_ipc_handle handle;
    cs_cu_pointer address = new_memory(MIB);
    write_word(address, 7);
    CHECK_EQUAL(outcome(cu.cuIpcGetMemHandle(&handle, address), address), exporting);
    if (exporting == 0) {
        test_peer *opener = start_with(open_legacy, opening, opener_setting, NULL);
        tell_ipc_handle(opener, handle);
        FINISH(opener);
    }
}

static void open_event(void) {
    void *event = NULL;
    use_device(0);
    CHECK_EQUAL(cu.cuIpcOpenEventHandle(&event, hear_ipc_handle(PARENT)), test_argument());
}

static void check_event(int exporting, int opening) {
    cs_cu_ipc_handle handle = {{0}};
    CHECK_EQUAL(cu.cuIpcGetEventHandle(&handle, new_shared_event()), exporting);
    test_peer *opener = start_with(open_event, exporting != 0 ? exporting : opening, NULL, NULL);
    tell_ipc_handle(opener, handle);
    FINISH(opener);
}

static void check_vmm(int exporting, int importing) {
    cs_cu_allocation allocation = 0;
    cs_handle shared = 0;
    int result = create_shareable(&allocation);
    CHECK_EQUAL(attribute_of(CS_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
                result == 0);
    if (result == 0) {
        write_word(map_allocation(allocation), 7);
        result = export_allocation(allocation, &shared);
    }
    CHECK_EQUAL(result, exporting);
    if (result == 0) {
        result = import_allocation(&allocation, shared);
        CHECK_EQUAL(outcome(result, result == 0 ? map_allocation(allocation) : 0), importing);
    }
}

static void check_machine(void) {
    static char host[3 * MIB];
    const machine *expected = &machines[test_argument()];
    test_note("  as %s", expected->profile);
    int version = 0;
    void *function = NULL;
    use_device(0);
    check_vmm(expected->vmm_export, expected->vmm_import);
    check_legacy(expected->ipc_export, expected->ipc_open, NULL);
    check_event(expected->event_export, expected->event_open);
    CHECK_CUDA(cu.cuMemHostRegister(host, MIB, 0));
    CHECK_EQUAL(cu.cuMemHostRegister(host + MIB, 2 * MIB, 0), expected->pin);
    CHECK_EQUAL(cu.cuStreamWriteValue32(NULL, new_memory(4), 1, 0), expected->stream_write);
    CHECK(expected->set_attribute == 0 || attribute_of(expected->set_attribute) == 1);
    CHECK_CUDA(cu.cuDriverGetVersion(&version));
    CHECK_EQUAL(version, expected->version != 0 ? expected->version : 13000);
    CHECK_EQUAL(cu.cuGetProcAddress("cuMemAlloc", &function, 11000, 0), version < 11030 ? 500 : 0);
    CHECK_EQUAL(function != NULL, version >= 11030);
}

static void check_machines(const char *front) {
    for (size_t i = 0; i < CS_COUNT(machines); i++) {
        char profile[64];
        cs_format(profile, sizeof profile, "CUSHARE_SIM=%s", machines[i].profile);
        if (front == NULL || machines[i].in_front) {
            run_with(check_machine, (int64_t)i, profile, front);
        }
    }
}

static void faults(void) {
    check_machines(NULL);
}

static void fail_by_setting(void) {
    cs_cu_pointer address = 0;
    cuda_sim_counts unused;
    use_device(0);
    CHECK_EQUAL(cu.count(&unused), !test_argument());
    new_memory(1);
    CHECK_EQUAL(cu.cuMemAlloc(&address, 1), 2);
    new_memory(1);
    CHECK(cu.cuCtxSynchronize() == 700 && cu.cuCtxSynchronize() == 700);
}

static const char failures[] = "CUSHARE_SIM_FAIL=cuMemAlloc:2:1:1,cuCtxSynchronize:700";

static void failures_by_setting(void) {
    run_with(fail_by_setting, false, failures, NULL);
}

static void in_front(void) {
    const char *front = in_front_of_a_copy();
    check_machines(front);
    run_with(fail_by_setting, true, failures, front);
}

static void tell_uuids(void) {
    int count = 0;
    char line[16] = "";
    load_driver();
    if (cu.cuInit(0) != 100) {
        CHECK_CUDA(cu.cuDeviceGetCount(&count));
    }
    for (int device = 0; device < count; device++) {
        cs_cu_uuid uuid;
        CHECK_CUDA(cu.cuDeviceGetUuid(&uuid, device));
        line[device] = (char)('0' + uuid.bytes[15]);
    }
    CHECK_EQUAL(strtol(line, NULL, 10), test_argument());
}

static void cross_devices(void) {
    int can = 0;
    cs_cu_allocation allocation = 0;
    cs_handle shared = 0;
    void *first = use_device(0);
    CHECK(cu.cuDeviceCanAccessPeer(&can, 0, 1) == 0 && can == 1);
    check_legacy(0, 101, "CUDA_VISIBLE_DEVICES=1,0");
    CHECK(create_shareable(&allocation) == 0 && export_allocation(allocation, &shared) == 0);
    CHECK_EQUAL(counts().contexts[1], 0);
    use_device(1);
    CHECK_EQUAL(cu.cuCtxEnablePeerAccess(first, 0), 217);
    CHECK_EQUAL(import_allocation(&allocation, shared), 101);
}

static void two_gpus(void) {
    const char *profile = "CUSHARE_SIM=two-gpus";
    run_with(tell_uuids, 12, profile, "CUDA_VISIBLE_DEVICES=0,1");
    run_with(tell_uuids, 21, profile, "CUDA_VISIBLE_DEVICES=1,0");
    run_with(tell_uuids, 2, profile, "CUDA_VISIBLE_DEVICES=GPU-523dc0da-0000,7,0");
    run_with(tell_uuids, 0, profile, "CUDA_VISIBLE_DEVICES=-1");
    run_with(cross_devices, 0, profile, "CUDA_VISIBLE_DEVICES=0,1");
}

static void grant_a_peer(void) {
    cs_cu_allocation allocation = 0;
    uint32_t word = 0;
    use_device(0);
    CHECK_CUDA(create_shareable(&allocation));
    cs_cu_pointer address = map_allocation(allocation);
    write_word(address, 7);
    use_device(1);
    CHECK(cu.cuMemcpyDtoH(&word, address, sizeof word) != 0);
    cs_cu_access access = {{CS_CU_MEM_LOCATION_TYPE_DEVICE, 1},
                           CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK_CUDA(cu.cuMemSetAccess(address, GRANULE, &access, 1));
    CHECK_EQUAL(read_word(address), 7);
}

static void enable_a_peer(void) {
    void *first = use_device(0);
    void *second = use_device(1);
    CHECK_EQUAL(cu.cuCtxEnablePeerAccess(second, 0), 201);
    CHECK_EQUAL(cu.cuCtxDisablePeerAccess(first), 705);
    CHECK_CUDA(cu.cuCtxEnablePeerAccess(first, 0));
    CHECK_EQUAL(cu.cuCtxEnablePeerAccess(first, 0), 704);
    CHECK_CUDA(cu.cuCtxDisablePeerAccess(first));
    CHECK_EQUAL(cu.cuCtxDisablePeerAccess(first), 705);
}

static void peer_gpus(void) {
    run_with(enable_a_peer, 0, "CUSHARE_SIM=peer-gpus", NULL);
    run_with(grant_a_peer, 0, "CUSHARE_SIM=peer-gpus", NULL);
}

static void write_in_a_batch(void) {
    uint32_t *word = NULL;
    use_device(0);
    void *stream = new_stream(CS_CU_STREAM_NON_BLOCKING);
    CHECK_CUDA(cu.cuMemAllocHost((void **)&word, sizeof *word));
    *word = 0;
    CHECK_CUDA(cu.cuStreamWriteValue32(stream, (uintptr_t)word, 1, 0));
    uv_sleep(BRIEF_MS);
    CHECK_EQUAL(cs_load32(word), 0);
    cu.cuStreamQuery(stream);
    if (test_argument()) {
        uv_sleep(BRIEF_MS);
        CHECK_EQUAL(cs_load32(word), 0);
        CHECK_CUDA(cu.cuStreamSynchronize(stream));
    }
    EVENTUALLY(cs_load32(word) == 1);
}

static void batches(void) {
    run_with(write_in_a_batch, 0, "CUSHARE_SIM=wddm", NULL);
    run_with(write_in_a_batch, 1, "CUSHARE_SIM=wddm-lone-writes", NULL);
}

static void claim_card(void) {
    void *context = NULL;
    start_driver();
    CHECK_EQUAL(attribute_of(CS_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE),
                CS_CU_COMPUTEMODE_EXCLUSIVE_PROCESS);
    CHECK_EQUAL(cu.cuDevicePrimaryCtxRetain(&context, 0), test_argument());
    YIELD(PARENT);
    EVENTUALLY(cu.cuDevicePrimaryCtxRetain(&context, 0) == 0);
}

static void exclusive(void) {
    const char *profile = "CUSHARE_SIM=exclusive";
    char elsewhere[128];
    cs_format(elsewhere, sizeof elsewhere, "CUSHARE_SIM_MACHINE=beside %s", test_name());
    test_peer *first = start_with(claim_card, 0, profile, NULL);
    AWAIT(first);
    test_peer *second = start_with(claim_card, 46, profile, NULL);
    AWAIT(second);
    test_peer *unrelated =
        test_start_fresh(claim_card, 0, (const char *[]){profile, elsewhere, NULL});
    AWAIT(unrelated);
    test_kill(unrelated);
    test_kill(first);
    STEP(second);
    FINISH(second);
}

static void start_badly(void) {
    load_driver();
    expect_signal(SIGABRT);
    STEP(PARENT);
    CHECK_EQUAL(cu.cuInit(0), 803);
}

static test_peer *start_badly_with(const char *setting) {
    test_peer *peer = start_with(start_badly, 0, setting, NULL);
    AWAIT(peer);
    return peer;
}

static void broken_drivers(void) {
    FINISH(start_badly_with("CUSHARE_SIM=mismatch"));
    CHECK(test_wait_exit(start_badly_with("CUSHARE_SIM=crash")) < 0);
    test_peer *hung = start_badly_with("CUSHARE_SIM=hang");
    uv_sleep(10 * BRIEF_MS); /* had cuInit returned, it would exit, and so could not be killed */
    test_kill(hung);
}

static void bad_settings_abort(void) {
    const char *settings[] = {"CUSHARE_SIM=error-72",      "CUSHARE_SIM_FAIL=cuNothing:1",
                              "CUSHARE_SIM_FAIL=cuInit",   "CUSHARE_SIM_FAIL=cuInit:1:x",
                              "CUSHARE_SIM_DELAY_US=soon", "CUSHARE_SIM_FRONT=no-such-driver"};
    for (size_t i = 0; i < CS_COUNT(settings); i++) {
        CHECK_EQUAL(test_wait_exit(start_badly_with(settings[i])), CAUGHT);
    }
}

const test_case profile_cases[] = {
    {"profiles/faults", faults, ON_LINUX},
    {"profiles/failures-by-setting", failures_by_setting, ON_LINUX},
    {"profiles/in-front", in_front, ON_LINUX},
    {"profiles/two-gpus", two_gpus, ON_LINUX},
    {"profiles/peer-gpus", peer_gpus, ON_LINUX},
    {"profiles/batches", batches, ON_LINUX},
    {"profiles/exclusive", exclusive, ON_LINUX},
    {"profiles/broken-drivers", broken_drivers, ON_LINUX},
    {"profiles/bad-settings-abort", bad_settings_abort, ON_LINUX},
    {NULL},
};
