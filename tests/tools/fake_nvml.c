/* Enough of NVML for the probe: two installed GPUs. The first has the UUID in FAKE_NVML_UUID, MIG
 * turned on and one process. With FAKE_NVML_CRASH set, starting it crashes. */
#include <stdio.h>
#include <stdlib.h>

typedef struct process_info {
    unsigned pid;
    unsigned long long memory_bytes;
    unsigned gpu_instance;
    unsigned compute_instance;
} process_info;

int nvmlInit_v2(void);
int nvmlSystemGetDriverVersion(char *text, unsigned size);
int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned size);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetUUID(void *device, char *text, unsigned size);
int nvmlDeviceGetMigMode(void *device, unsigned *current, unsigned *pending);
int nvmlDeviceGetDriverModel_v2(void *device, unsigned *current, unsigned *pending);
int nvmlDeviceGetComputeRunningProcesses_v2(void *device, unsigned *count, process_info *infos);

static char devices[2];

static int give(char *text, unsigned size, const char *value) {
    return value && snprintf(text, size, "%s", value) > 0 ? 0 : 1;
}

int nvmlInit_v2(void) {
    if (getenv("FAKE_NVML_CRASH")) {
        _Exit(3);
    }
    return 0;
}

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    return give(text, size, "999.12.03");
}

int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned size) {
    return give(text, size, pid == 4242 ? "/opt/train\033[2J\xff" : NULL);
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = sizeof devices;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    *device = devices + index;
    return 0;
}

int nvmlDeviceGetUUID(void *device, char *text, unsigned size) {
    return give(text, size, device == devices ? getenv("FAKE_NVML_UUID") : "GPU-other");
}

int nvmlDeviceGetMigMode(void *device, unsigned *current, unsigned *pending) {
    *current = *pending = device == devices;
    return 0;
}

int nvmlDeviceGetDriverModel_v2(void *device, unsigned *current, unsigned *pending) {
    *current = *pending = device == devices ? 2 : 0;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void *device, unsigned *count, process_info *infos) {
    infos[0] = (process_info){.pid = 4242, .memory_bytes = 1ULL << 30};
    *count = device == devices;
    return 0;
}
