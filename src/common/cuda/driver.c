#include "cuda/driver.h"
#include "platform.h"

#include <string.h>

cs_driver cs_cu;
static uint32_t is_bound;
static uint32_t batches;

bool cs_driver_batches(void) {
    return cs_load32(&batches) != 0;
}

void cs_driver_note_batches(void) {
    cs_store32(&batches, 1);
}

typedef struct symbol {
    size_t offset;
    const char *name;
    const char *older_name;
} symbol;

#define SYMBOL(member, name, older, parameters) {offsetof(cs_driver, member), name, older},
static const symbol required[] = {CS_CU_REQUIRED(SYMBOL)};
static const symbol vmm[] = {CS_CU_VMM(SYMBOL)};
static const symbol ipc[] = {CS_CU_IPC(SYMBOL)};
static const symbol optional[] = {CS_CU_OPTIONAL(SYMBOL)};

/* Returns the name of a missing symbol, or NULL. */
static const char *bind_group(cs_driver *driver, const symbol *symbols, size_t count) {
    const char *missing = NULL;
    for (size_t i = 0; i < count; i++) {
        cs_os_function function = cs_os_library_symbol(driver->library, symbols[i].name);
        if (!function && symbols[i].older_name[0]) {
            function = cs_os_library_symbol(driver->library, symbols[i].older_name);
        }
        memcpy((char *)driver + symbols[i].offset, &function, sizeof function);
        missing = function ? missing : symbols[i].name;
    }
    return missing;
}

static cushare_status bind_driver(bool only_if_loaded) {
    if (cs_load32(&is_bound)) {
        return CUSHARE_OK;
    }
    char path[CS_PATH_BYTES];
    bool has_path = cs_os_environment("CUSHARE_DRIVER", path, sizeof path);
    cs_driver driver = {0};
    CS_TRY(cs_os_driver_open(has_path ? path : NULL, only_if_loaded, &driver.library));
    const char *missing = bind_group(&driver, required, CS_COUNT(required));
    if (missing) {
        return cs_fail(CUSHARE_NO_DEVICE,
                       "the CUDA driver lacks %s; install an NVIDIA driver of R450 or later",
                       missing);
    }
    driver.has_vmm = !bind_group(&driver, vmm, CS_COUNT(vmm));
    driver.has_ipc = !bind_group(&driver, ipc, CS_COUNT(ipc));
    bind_group(&driver, optional, CS_COUNT(optional));
    CS_TRY(cs_os_fork_watch());
    if (cs_os_gpu_needs_flush()) {
        cs_driver_note_batches();
    }
    cs_os_global_lock();
    if (!cs_load32(&is_bound)) {
        cs_cu = driver;
        cs_store32(&is_bound, 1);
    }
    cs_os_global_unlock();
    return CUSHARE_OK;
}

cushare_status cs_driver_load(void) {
    return bind_driver(false);
}

bool cs_driver_is_present(void) {
    return bind_driver(true) == CUSHARE_OK;
}

static const char *start_remedy(cs_cu_result result) {
    switch (result) {
    case 34:
        return "this is the toolkit's stub; take its folder off the library path";
    case 100:
        return "no GPU is visible; check CUDA_VISIBLE_DEVICES and the container's devices";
    case 803:
    case 804:
        return "the library does not match the kernel module; reboot after a driver upgrade, or "
               "take the other libcuda off the library path";
    default:
        return "run cushare-probe";
    }
}

cushare_status cs_driver_start(void) {
    CS_TRY(cs_driver_load());
    cs_cu_result result = cs_cu.cuInit(0);
    if (result == CS_CUDA_SUCCESS) {
        return CUSHARE_OK;
    }
    cs_cu_fail("cuInit", result);
    if (result == CS_CUDA_ERROR_NOT_INITIALIZED) {
        return cs_fail(CUSHARE_FORKED,
                       "%s, as it does in a process forked after CUDA was initialised; start this "
                       "process with spawn (or exec), or use a host context here",
                       cushare_last_error());
    }
    char path[CS_PATH_BYTES];
    cs_os_library_path((cs_os_function)cs_cu.cuInit, path, sizeof path);
    return cs_fail(CUSHARE_NO_DEVICE, "%s in %s: %s", cushare_last_error(), path,
                   start_remedy(result));
}

static bool has_batch_call_from(int least_version) {
    int version = 0;
    return cs_cu.cuMemcpyBatchAsync && cs_cu.cuDriverGetVersion(&version) == CS_CUDA_SUCCESS &&
           version >= least_version;
}

bool cs_driver_has_batch_call(void) {
    return has_batch_call_from(13000);
}

bool cs_driver_has_engine_copies(void) {
    return has_batch_call_from(13010);
}

const char *cs_cu_result_name(cs_cu_result result) {
    static const struct {
        cs_cu_result result;
        const char *name;
    } names[] = {
        {0, "CUDA_SUCCESS"},
        {1, "CUDA_ERROR_INVALID_VALUE"},
        {2, "CUDA_ERROR_OUT_OF_MEMORY"},
        {3, "CUDA_ERROR_NOT_INITIALIZED"},
        {4, "CUDA_ERROR_DEINITIALIZED"},
        {34, "CUDA_ERROR_STUB_LIBRARY"},
        {36, "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER"},
        {46, "CUDA_ERROR_DEVICE_UNAVAILABLE"},
        {71, "not supported, as CUDA 10.0 numbered it"},
        {100, "CUDA_ERROR_NO_DEVICE"},
        {101, "CUDA_ERROR_INVALID_DEVICE"},
        {201, "CUDA_ERROR_INVALID_CONTEXT"},
        {205, "CUDA_ERROR_MAP_FAILED"},
        {208, "CUDA_ERROR_ALREADY_MAPPED"},
        {214, "CUDA_ERROR_ECC_UNCORRECTABLE"},
        {217, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"},
        {304, "CUDA_ERROR_OPERATING_SYSTEM"},
        {400, "CUDA_ERROR_INVALID_HANDLE"},
        {500, "CUDA_ERROR_NOT_FOUND"},
        {600, "CUDA_ERROR_NOT_READY"},
        {700, "CUDA_ERROR_ILLEGAL_ADDRESS"},
        {702, "CUDA_ERROR_LAUNCH_TIMEOUT"},
        {709, "CUDA_ERROR_CONTEXT_IS_DESTROYED"},
        {710, "CUDA_ERROR_ASSERT"},
        {712, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"},
        {719, "CUDA_ERROR_LAUNCH_FAILED"},
        {800, "CUDA_ERROR_NOT_PERMITTED"},
        {801, "CUDA_ERROR_NOT_SUPPORTED"},
        {802, "CUDA_ERROR_SYSTEM_NOT_READY"},
        {803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"},
        {804, "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE"},
        {900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
        {906, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"},
        {999, "CUDA_ERROR_UNKNOWN"},
    };
    for (size_t i = 0; i < CS_COUNT(names); i++) {
        if (names[i].result == result) {
            return names[i].name;
        }
    }
    return "see cuda.h";
}

static CS_THREAD_LOCAL cs_cu_result last_failure = 999;

cs_cu_result cs_cu_last_failure(void) {
    return last_failure;
}

cushare_status cs_cu_fail(const char *call, cs_cu_result result) {
    last_failure = result;
    bool no_memory = result == CS_CUDA_ERROR_OUT_OF_MEMORY;
    return cs_fail(no_memory ? CUSHARE_OUT_OF_MEMORY : CUSHARE_CUDA, "%s returned error %d (%s)",
                   call, result, cs_cu_result_name(result));
}
