#include "cuda/driver.h"
#include "worker.h"

#include <string.h>

/* cuda.h's CU_DEVICE_ATTRIBUTE_TCC_DRIVER and CU_DEVICE_ATTRIBUTE_MPS_ENABLED */
enum { ATTRIBUTE_TCC_DRIVER = 35, ATTRIBUTE_MPS_ENABLED = 133 };

cushare_status probe_load_driver(cJSON *answer) {
    TOOL_TRY(cs_driver_load());
    char text[CS_PATH_BYTES];
    cs_os_library_path((cs_os_function)cs_cu.cuInit, text, sizeof text);
    tool_json_set_text(answer, "path", text);
    int version = 0;
    if (cs_cu.cuDriverGetVersion(&version) == CS_CUDA_SUCCESS && version > 0) {
        cs_format(text, sizeof text, "%d.%d", version / 1000, version % 1000 / 10);
        tool_json_set_text(answer, "cuda_version", text);
        tool_json_set_text(answer, "busy_copies",
                           cs_driver_has_engine_copies() ? "engine" : "host");
    }
    return CUSHARE_OK;
}

static uint64_t memory_bytes(int device) {
    typedef cs_cu_result (*total_memory_function)(size_t *, int);
    total_memory_function total_memory =
        (total_memory_function)cs_os_library_symbol(cs_cu.library, "cuDeviceTotalMem_v2");
    size_t bytes = 0;
    return total_memory && total_memory(&bytes, device) == CS_CUDA_SUCCESS ? bytes : 0;
}

/* 0 if the driver does not know it. */
static int attribute(int device, int which) {
    int value = 0;
    return cs_cu.cuDeviceGetAttribute(&value, which, device) == CS_CUDA_SUCCESS ? value : 0;
}

/* As nvidia-smi prints it. */
static void print_uuid(const cs_cu_uuid *uuid, char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)uuid;
    cs_text_copy(text, size, "GPU-");
    for (size_t i = 0; i < sizeof *uuid; i++) {
        cs_append(text, size, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", bytes[i]);
    }
}

static const char *compute_mode(int device) {
    int mode = attribute(device, CS_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
    return mode == CS_CU_COMPUTEMODE_PROHIBITED          ? "prohibited"
           : mode == CS_CU_COMPUTEMODE_EXCLUSIVE_PROCESS ? "exclusive-process"
                                                         : "default";
}

static cushare_status describe_device(cJSON *entry, int ordinal) {
    int device;
    char text[128] = "";
    cs_cu_uuid uuid;
    TOOL_TRY(CS_CU(cuDeviceGet, &device, ordinal));
    TOOL_TRY(CS_CU(cuDeviceGetName, text, (int)sizeof text - 1, device));
    TOOL_TRY(CS_CU(cuDeviceGetUuid, &uuid, device));
    tool_json_set_number(entry, "index", ordinal);
    tool_json_set_text(entry, "name", text);
    tool_json_set_flag(entry, "mig", strstr(text, " MIG ") != NULL);
    print_uuid(&uuid, text, sizeof text);
    tool_json_set_text(entry, "uuid", text);
    tool_json_set_number(entry, "memory_bytes", (double)memory_bytes(device));
    tool_json_set_flag(entry, "integrated", attribute(device, CS_CU_DEVICE_ATTRIBUTE_INTEGRATED));
    tool_json_set_flag(entry, "mps", attribute(device, ATTRIBUTE_MPS_ENABLED));
    tool_json_set_text(entry, "compute_mode", compute_mode(device));
    tool_json_set_text(entry, "driver_model", attribute(device, ATTRIBUTE_TCC_DRIVER) ? "TCC" : "");
    return CUSHARE_OK;
}

cushare_status probe_list_devices(cJSON *answer) {
    TOOL_TRY(cs_driver_load());
    cs_cu_result result = cs_cu.cuInit(0);
    tool_json_set_number(answer, "error_code", result);
    TOOL_TRY(cs_cu_check("cuInit", result));
    int count = 0;
    TOOL_TRY(CS_CU(cuDeviceGetCount, &count));
    cJSON *devices = cJSON_AddArrayToObject(answer, "devices");
    for (int ordinal = 0; ordinal < count; ordinal++) {
        TOOL_TRY(describe_device(tool_json_append(devices), ordinal));
    }
    return CUSHARE_OK;
}

cushare_status probe_keep_device(int ordinal) {
    int device;
    void *context;
    TOOL_TRY(CS_CU(cuDeviceGet, &device, ordinal));
    return CS_CU(cuDevicePrimaryCtxRetain, &context, device);
}
