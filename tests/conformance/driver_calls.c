/* What applications and faulty machines do to the driver, behind the library's back. */
#include "suite.h"

#include "cuda/driver.h"
#include "cuda_sim.h"
#include "platform.h"

test_peer *start_breakable(int device) {
    char variable[CS_PATH_BYTES] = "CUSHARE_DRIVER=";
    size_t used = strlen(variable);
    CHECK(cs_os_environment("CUSHARE_TEST_SIM", variable + used, sizeof variable - used));
    const char *const environment[] = {variable, NULL};
    return test_start_fresh(obey, device, environment);
}

void break_imports(int64_t transports) {
    enum { INVALID_HANDLE = 400 };
    cuda_sim_fail_fn fail = (cuda_sim_fail_fn)test_driver_function("cuda_sim_fail");
    if (transports & CUSHARE_TRANSPORT_VMM) {
        fail("cuMemImportFromShareableHandle", INVALID_HANDLE, 0, 0);
    }
    if (transports & CUSHARE_TRANSPORT_IPC) {
        fail("cuIpcOpenMemHandle", INVALID_HANDLE, 0, 0);
    }
}

void break_context(int64_t unused) {
    enum { ILLEGAL_ADDRESS = 700 };
    (void)unused;
    ((cuda_sim_raise_sticky_fn)test_driver_function("cuda_sim_raise_sticky"))(ILLEGAL_ADDRESS);
}

void begin_capture(cushare_stream stream) {
    enum { GLOBAL_MODE = 0 };
    CHECK_CUDA(((int (*)(void *, int))test_driver_function("cuStreamBeginCapture_v2"))(
        stream, GLOBAL_MODE));
}

void end_capture(cushare_stream stream) {
    void *graph = NULL;
    CHECK_CUDA(
        ((int (*)(void *, void **))test_driver_function("cuStreamEndCapture"))(stream, &graph));
    CHECK_CUDA(((int (*)(void *))test_driver_function("cuGraphDestroy"))(graph));
}

uint64_t map_device_memory(uint64_t bytes, bool exportable) {
    cs_cu_access access = {{CS_CU_MEM_LOCATION_TYPE_DEVICE, 0},
                           CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cs_cu_allocation_properties properties = {.type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location = access.location};
    if (exportable) {
        properties.handle_types = cs_os_gpu_handle_type();
        CHECK_OK(cs_os_gpu_handle_metadata(&properties.win32_metadata));
    }
    cs_cu_allocation allocation = 0;
    cs_cu_pointer pointer = 0;
    CHECK_CUDA(cs_cu.cuMemCreate(&allocation, bytes, &properties, 0));
    CHECK_CUDA(cs_cu.cuMemAddressReserve(&pointer, bytes, 0, 0, 0));
    CHECK_CUDA(cs_cu.cuMemMap(pointer, bytes, 0, allocation, 0));
    CHECK_CUDA(cs_cu.cuMemSetAccess(pointer, bytes, &access, 1));
    CHECK_CUDA(cs_cu.cuMemRelease(allocation));
    return pointer;
}
