#include "fixture.h"

#include <signal.h>
#include <stdlib.h>

driver_calls cu;

static test_function find(const char *symbol) {
    test_function function = cs_os_library_symbol(cs_cu.library, symbol);
    if (function == NULL) {
        test_fail(TEST_HERE, "%s is not exported", symbol);
    }
    return function;
}

void load_driver(void) {
    CHECK_OK(cs_driver_load());
#define BIND(name, suffix, needs, parameters, arguments)                                           \
    cu.name = (int(*) parameters)find(#name #suffix);
    SIM_CALLS(BIND)
#define FIND(member, symbol, older, parameters)                                                    \
    find(symbol);                                                                                  \
    find(sizeof(older) > 1 ? (older) : (symbol));
    CS_CU_REQUIRED(FIND) CS_CU_VMM(FIND) CS_CU_IPC(FIND) CS_CU_OPTIONAL(FIND);
    cu.count = (cuda_sim_count_fn)find("cuda_sim_count");
    cu.calls = (cuda_sim_calls_fn)find("cuda_sim_calls");
    cu.fail = (cuda_sim_fail_fn)find("cuda_sim_fail");
    cu.stop_failing = (cuda_sim_stop_failing_fn)find("cuda_sim_stop_failing");
    cu.raise_sticky = (cuda_sim_raise_sticky_fn)find("cuda_sim_raise_sticky");
}

void start_driver(void) {
    /* Another thread may be calling through the table. */
    if (!cu.cuInit) {
        load_driver();
    }
    CHECK_CUDA(cu.cuInit(0));
}

void *use_device(int device) {
    void *context = NULL;
    start_driver();
    CHECK_CUDA(cu.cuDevicePrimaryCtxRetain(&context, device));
    CHECK_CUDA(cu.cuCtxPushCurrent(context));
    return context;
}

test_peer *start_with(test_body body, int64_t argument, const char *setting, const char *another) {
    char machine[128];
    cs_format(machine, sizeof machine, "CUSHARE_SIM_MACHINE=%s", test_name());
    const char *environment[] = {machine, setting, another, NULL};
    return test_start_fresh(body, argument, environment);
}

void run_with(test_body body, int64_t argument, const char *setting, const char *another) {
    FINISH(start_with(body, argument, setting, another));
}

static void exit_caught(int number) {
    (void)number;
    _Exit(CAUGHT);
}

void expect_signal(int number) {
    CHECK(signal(number, exit_caught) != SIG_ERR);
}

cuda_sim_counts counts(void) {
    cuda_sim_counts now;
    CHECK(cu.count(&now));
    return now;
}

int attribute_of(int attribute) {
    int value = -1;
    CHECK_CUDA(cu.cuDeviceGetAttribute(&value, attribute, 0));
    return value;
}

void *new_stream(unsigned flags) {
    void *stream = NULL;
    CHECK_CUDA(cu.cuStreamCreate(&stream, flags));
    return stream;
}

void *new_shared_event(void) {
    enum { INTERPROCESS = 4 };
    void *event = NULL;
    CHECK_CUDA(cu.cuEventCreate(&event, INTERPROCESS | CS_CU_EVENT_DISABLE_TIMING));
    return event;
}

cs_cu_pointer new_memory(size_t bytes) {
    cs_cu_pointer address = 0;
    CHECK_CUDA(cu.cuMemAlloc(&address, bytes));
    return address;
}

void write_word(cs_cu_pointer address, uint32_t value) {
    CHECK_CUDA(cu.cuMemsetD32Async(address, value, 1, NULL));
    CHECK_CUDA(cu.cuStreamSynchronize(NULL));
}

uint32_t read_word(cs_cu_pointer address) {
    uint32_t value = 0;
    CHECK_CUDA(cu.cuMemcpyDtoH(&value, address, sizeof value));
    return value;
}

static uv_thread_t opener;
static uint32_t opening;

static void open_gate(void *unused) {
    (void)unused;
    uv_sleep(BRIEF_MS);
    cs_store32(&opening, 1);
    test_gate_open();
}

void open_gate_soon(void) {
    cs_store32(&opening, 0);
    CHECK(uv_thread_create(&opener, open_gate, NULL) == 0);
}

void join_opener(void) {
    CHECK(cs_load32(&opening) == 1);
    CHECK(uv_thread_join(&opener) == 0);
}

int create_shareable(cs_cu_allocation *allocation) {
    cs_cu_allocation_properties properties = {.type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .handle_types = cs_os_gpu_handle_type(),
                                              .location = {CS_CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CHECK_OK(cs_os_gpu_handle_metadata(&properties.win32_metadata));
    return cu.cuMemCreate(allocation, GRANULE, &properties, 0);
}

typedef struct export_request {
    cs_cu_allocation allocation;
    int result;
} export_request;

static cushare_status export_to(void *argument, void *shared) {
    export_request *request = argument;
    request->result =
        cu.cuMemExportToShareableHandle(shared, request->allocation, cs_os_gpu_handle_type(), 0);
    return request->result == 0 ? CUSHARE_OK : CUSHARE_CUDA;
}

int export_allocation(cs_cu_allocation allocation, cs_handle *shared) {
    export_request request = {allocation, -1};
    (void)cs_os_gpu_handle_export(export_to, &request, shared);
    return request.result;
}

int import_allocation(cs_cu_allocation *allocation, cs_handle shared) {
    return cu.cuMemImportFromShareableHandle(allocation, (void *)shared, cs_os_gpu_handle_type());
}

cs_cu_pointer map_allocation(cs_cu_allocation allocation) {
    cs_cu_pointer address = 0;
    cs_cu_access access = {{CS_CU_MEM_LOCATION_TYPE_DEVICE, 0},
                           CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK_CUDA(cu.cuMemAddressReserve(&address, GRANULE, 0, 0, 0));
    CHECK_CUDA(cu.cuMemMap(address, GRANULE, 0, allocation, 0));
    CHECK_EQUAL(cu.cuMemsetD8(address, 0, 1), 1);
    CHECK_CUDA(cu.cuMemSetAccess(address, GRANULE, &access, 1));
    return address;
}

const char *in_front_of_a_copy(void) {
    static char setting[CS_PATH_BYTES + 32];
    char driver[CS_PATH_BYTES];
    char copy[CS_PATH_BYTES];
    uv_fs_t request;
    CHECK(cs_os_environment("CUSHARE_DRIVER", driver, sizeof driver));
    cs_format(copy, sizeof copy, "%s/behind%s", test_directory(), strrchr(driver, '.'));
    CHECK(uv_fs_copyfile(NULL, &request, driver, copy, 0, NULL) == 0);
    uv_fs_req_cleanup(&request);
    cs_format(setting, sizeof setting, "CUSHARE_SIM_FRONT=%s", copy);
    return setting;
}

void tell_ipc_handle(test_peer *peer, cs_cu_ipc_handle handle) {
    char line[2 * sizeof handle + 1] = "";
    for (size_t i = 0; i < sizeof handle; i++) {
        line[2 * i] = (char)('a' + handle.bytes[i] / 16);
        line[2 * i + 1] = (char)('a' + handle.bytes[i] % 16);
    }
    test_tell(peer, line);
}

cs_cu_ipc_handle hear_ipc_handle(test_peer *peer) {
    cs_cu_ipc_handle handle;
    const char *line = HEAR(peer);
    CHECK_EQUAL(strlen(line), 2 * sizeof handle);
    for (size_t i = 0; i < sizeof handle; i++) {
        handle.bytes[i] = (unsigned char)((line[2 * i] - 'a') * 16 + line[2 * i + 1] - 'a');
    }
    return handle;
}

int main(int argc, char **argv) {
    const test_case *const groups[] = {memory_cases, stream_cases, sharing_cases, profile_cases,
                                       os_cases,     event_cases,  lookup_cases,  NULL};
    return test_main(argc, argv, groups);
}
