/* The machines that the driver can act as. */
#include "sim.h"

#include <stdio.h>
#include <string.h>

/* clang-format off */
#define NO_MEMORY_EXPORTS \
    {"cuMemExportToShareableHandle", SIM_NOT_SUPPORTED}, {"cuIpcGetMemHandle", SIM_NOT_SUPPORTED}
#define NO_IPC_EVENTS(code) {"cuIpcGetEventHandle", code}, {"cuIpcOpenEventHandle", code}
#define NO_EXPORTS NO_MEMORY_EXPORTS, NO_IPC_EVENTS(SIM_NOT_SUPPORTED)
#define NO_STREAM_WORDS \
    {"cuStreamWriteValue32", SIM_NOT_SUPPORTED}, {"cuStreamWaitValue32", SIM_NOT_SUPPORTED}
/* clang-format on */

static const sim_profile profiles[] = {
    {.name = "linux"},
    {.name = "error-71", .no_vmm = true, .faults = {{"cuIpcGetMemHandle", 71}, NO_IPC_EVENTS(71)}},
    {.name = "error-801", .faults = {NO_EXPORTS}},
    {.name = "vmm-only",
     .faults = {{"cuIpcGetMemHandle", SIM_NOT_SUPPORTED},
                {"cuIpcOpenMemHandle", SIM_NOT_SUPPORTED},
                NO_IPC_EVENTS(SIM_NOT_SUPPORTED)}},
    {.name = "tcc", .no_vmm = true, .tcc = true},
    {.name = "import-fails",
     .faults = {{"cuMemImportFromShareableHandle", SIM_INVALID_HANDLE},
                {"cuIpcOpenMemHandle", SIM_INVALID_HANDLE},
                {"cuIpcOpenEventHandle", SIM_INVALID_HANDLE}}},
    {.name = "silent-zeros", .imports_zeros = true},
    {.name = "export-zeroes", .no_vmm = true, .export_zeroes = true},
    {.name = "jetson", .integrated = true, .no_vmm_export = true, .faults = {NO_MEMORY_EXPORTS}},
    {.name = "no-pin", .pin_limit = 1 << 20, .faults = {NO_EXPORTS}},
    {.name = "no-stream-writes", .faults = {NO_STREAM_WORDS}},
    /* A library's exports are fixed, so what 11.0 lacks is present and fails. */
    {.name = "old-driver",
     .version = 11000,
     .no_vmm_export = true,
     .faults = {NO_STREAM_WORDS,
                {"cuMemExportToShareableHandle", SIM_NOT_SUPPORTED},
                {"cuMemAllocAsync", SIM_NOT_SUPPORTED},
                {"cuGetProcAddress", SIM_NOT_FOUND}}},
    {.name = "two-gpus", .two_devices = true},
    {.name = "peer-gpus", .two_devices = true, .peer_access = true},
    {.name = "wddm", .batches = true},
    {.name = "wddm-lone-writes", .batches = true, .holds_lone_writes = true},
    {.name = "exclusive", .exclusive = true},
    {.name = "mismatch", .faults = {{"cuInit", SIM_SYSTEM_DRIVER_MISMATCH}}},
    {.name = "crash", .crashes = true},
    {.name = "hang", .hangs = true},
};

const sim_profile *sim_profile_find(const char *name, bool in_front) {
    char known[512] = "";
    for (const sim_profile *profile = profiles; profile < profiles + CS_COUNT(profiles);
         profile++) {
        if (name == NULL || strcmp(name, profile->name) == 0) {
            if (in_front && (profile->imports_zeros || profile->export_zeroes ||
                             profile->two_devices || profile->exclusive || profile->batches)) {
                sim_die("profile %s needs simulated devices; unset CUSHARE_SIM_FRONT",
                        profile->name);
            }
            return profile;
        }
        size_t used = strlen(known);
        (void)snprintf(known + used, sizeof known - used, " %s", profile->name);
    }
    sim_die("CUSHARE_SIM=%s is not a profile; use one of%s", name, known);
}

void sim_profile_adjust(const sim_profile *profile, int attribute, int *value) {
    enum { TCC_DRIVER = 35, FIRST_HANDLE_TYPE = 103, LAST_HANDLE_TYPE = 105 };
    bool is_handle_type = attribute >= FIRST_HANDLE_TYPE && attribute <= LAST_HANDLE_TYPE;
    bool is_vmm = attribute == CS_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    if ((profile->no_vmm && (is_vmm || is_handle_type)) ||
        (profile->no_vmm_export && is_handle_type)) {
        *value = 0;
    } else if ((profile->tcc && attribute == TCC_DRIVER) ||
               (profile->integrated && attribute == CS_CU_DEVICE_ATTRIBUTE_INTEGRATED)) {
        *value = 1;
    } else if (profile->exclusive && attribute == CS_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) {
        *value = CS_CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
    }
}
