/* Finds a profile, and applies it to what the driver says of a device. */
#include "profiles.h"
#include "sim.h"

#include <string.h>

/* clang-format off */
#define NO_MEMORY_EXPORTS \
    {"cuMemExportToShareableHandle", SIM_NOT_SUPPORTED}, {"cuIpcGetMemHandle", SIM_NOT_SUPPORTED}
#define NO_IPC_EVENTS(code) {"cuIpcGetEventHandle", code}, {"cuIpcOpenEventHandle", code}
#define NO_EXPORTS NO_MEMORY_EXPORTS, NO_IPC_EVENTS(SIM_NOT_SUPPORTED)
#define NO_STREAM_WORDS \
    {"cuStreamWriteValue32", SIM_NOT_SUPPORTED}, {"cuStreamWaitValue32", SIM_NOT_SUPPORTED}
/* clang-format on */

#define FAULT_PROFILE(name, ...) {name, __VA_ARGS__},
#define DEVICE_PROFILE(name, ...) {name, .needs_devices = true, __VA_ARGS__},
static const sim_profile profiles[] = {SIM_FAULT_PROFILES(FAULT_PROFILE)
                                           SIM_DEVICE_PROFILES(DEVICE_PROFILE)};

const sim_profile *sim_profile_find(const char *name, bool in_front) {
    for (const sim_profile *profile = profiles; profile < profiles + CS_COUNT(profiles);
         profile++) {
        if (name == NULL || strcmp(name, profile->name) == 0) {
            if (in_front && profile->needs_devices) {
                sim_die("profile %s needs simulated devices; unset CUSHARE_SIM_FRONT",
                        profile->name);
            }
            return profile;
        }
    }
    sim_die("CUSHARE_SIM=%s is not a profile; use one of%s", name, SIM_PROFILE_NAMES);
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
