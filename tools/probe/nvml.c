/* What only NVIDIA's management library knows: who holds a card, MIG, and the driver model. */
#include "shared/os.h"
#include "worker.h"

enum { NVML_SUCCESS = 0, MAX_PROCESSES = 1024, TEXT_BYTES = 256 };

/* nvmlProcessInfo_v2_t */
typedef struct nvml_process {
    unsigned pid;
    unsigned long long memory_bytes;
    unsigned gpu_instance;
    unsigned compute_instance;
} nvml_process;

typedef int (*plain_call)(void);
typedef int (*system_text_call)(char *, unsigned);
typedef int (*count_call)(unsigned *);
typedef int (*device_call)(unsigned, void **);
typedef int (*device_text_call)(void *, char *, unsigned);
typedef int (*mode_call)(void *, unsigned *current, unsigned *pending);
typedef int (*processes_call)(void *, unsigned *, nvml_process *);
typedef int (*process_name_call)(unsigned, char *, unsigned);

/* Whether the library has the function, and it succeeded. */
#define NVML(type, name, ...)                                                                      \
    (cs_os_library_symbol(library, name) &&                                                        \
     ((type)cs_os_library_symbol(library, name))(__VA_ARGS__) == NVML_SUCCESS)

static const char *file_name(const char *path) {
    for (const char *next = path; *next; next++) {
        path = *next == '/' || *next == '\\' ? next + 1 : path;
    }
    return path;
}

static void add_processes(void *library, void *device, cJSON *entry) {
    static nvml_process processes[MAX_PROCESSES];
    unsigned count = MAX_PROCESSES;
    if (!NVML(processes_call, "nvmlDeviceGetComputeRunningProcesses_v2", device, &count,
              processes)) {
        return;
    }
    cJSON *list = cJSON_AddArrayToObject(entry, "processes");
    for (unsigned i = 0; i < count && i < MAX_PROCESSES; i++) {
        char name[TEXT_BYTES] = "";
        bool named = NVML(process_name_call, "nvmlSystemGetProcessName", processes[i].pid, name,
                          TEXT_BYTES - 1);
        /* Under WDDM the amount is unknown, which NVML writes as all ones. */
        bool measured = processes[i].memory_bytes < UINT64_C(1) << 48;
        cJSON *process = tool_json_append(list);
        tool_json_set_number(process, "pid", processes[i].pid);
        tool_json_set_text(process, "name", named ? file_name(name) : "");
        tool_json_set_number(process, "memory_bytes",
                             measured ? (double)processes[i].memory_bytes : 0);
    }
}

static void add_device(void *library, unsigned index, cJSON *entry) {
    static const char *const models[] = {"WDDM", "TCC", "MCDM"};
    void *device;
    char uuid[TEXT_BYTES] = "";
    unsigned current = 0;
    unsigned pending = 0;
    if (!NVML(device_call, "nvmlDeviceGetHandleByIndex_v2", index, &device) ||
        !NVML(device_text_call, "nvmlDeviceGetUUID", device, uuid, TEXT_BYTES - 1)) {
        return;
    }
    tool_json_set_text(entry, "uuid", uuid);
    tool_json_set_flag(entry, "mig",
                       NVML(mode_call, "nvmlDeviceGetMigMode", device, &current, &pending) &&
                           current == 1);
    if ((NVML(mode_call, "nvmlDeviceGetDriverModel_v2", device, &current, &pending) ||
         NVML(mode_call, "nvmlDeviceGetDriverModel", device, &current, &pending)) &&
        current < CS_COUNT(models)) {
        tool_json_set_text(entry, "driver_model", models[current]);
    }
    add_processes(library, device, entry);
}

cushare_status probe_ask_nvml(cJSON *answer) {
    char path[CS_PATH_BYTES];
    if (!cs_os_environment("CUSHARE_NVML", path, sizeof path)) {
        tool_os_nvml_path(path, sizeof path);
    }
    void *library;
    TOOL_TRY(cs_os_driver_open(path, false, &library));
    plain_call start = (plain_call)cs_os_library_symbol(library, "nvmlInit_v2");
    unsigned count = 0;
    if (!start || start() != NVML_SUCCESS || !NVML(count_call, "nvmlDeviceGetCount_v2", &count)) {
        return tool_fail(CUSHARE_NO_DEVICE, "NVML does not start");
    }
    char release[TEXT_BYTES] = "";
    if (NVML(system_text_call, "nvmlSystemGetDriverVersion", release, TEXT_BYTES - 1)) {
        tool_json_set_text(answer, "release", release);
    }
    cJSON *devices = cJSON_AddArrayToObject(answer, "devices");
    for (unsigned index = 0; index < count; index++) {
        add_device(library, index, tool_json_append(devices));
    }
    return CUSHARE_OK;
}
