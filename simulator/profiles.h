/* The machines that the simulated driver can act as: X(name, the fields of its sim_profile).
 * `cushare run` takes their names from here, and docs/simulator.md describes each. */
#ifndef SIM_PROFILES_H
#define SIM_PROFILES_H

/* clang-format off */

/* These only add faults, so they also work in front of a real driver. */
#define SIM_FAULT_PROFILES(X) \
    X("linux", .faults = {{0}}) \
    X("error-71", .no_vmm = true, .faults = {{"cuIpcGetMemHandle", 71}, NO_IPC_EVENTS(71)}) \
    X("error-801", .faults = {NO_EXPORTS}) \
    X("vmm-only", .faults = {{"cuIpcGetMemHandle", SIM_NOT_SUPPORTED}, \
                             {"cuIpcOpenMemHandle", SIM_NOT_SUPPORTED}, \
                             NO_IPC_EVENTS(SIM_NOT_SUPPORTED)}) \
    X("tcc", .no_vmm = true, .tcc = true) \
    X("import-fails", .faults = {{"cuMemImportFromShareableHandle", SIM_INVALID_HANDLE}, \
                                 {"cuIpcOpenMemHandle", SIM_INVALID_HANDLE}, \
                                 {"cuIpcOpenEventHandle", SIM_INVALID_HANDLE}}) \
    X("jetson", .integrated = true, .no_vmm_export = true, .faults = {NO_MEMORY_EXPORTS}) \
    X("no-pin", .pin_limit = 1 << 20, .faults = {NO_EXPORTS}) \
    X("no-stream-writes", .faults = {NO_STREAM_WORDS}) \
    /* A library's exports are fixed, so what 11.0 lacks is present and fails. */ \
    X("old-driver", .version = 11000, .no_vmm_export = true, \
      .faults = {NO_STREAM_WORDS, {"cuMemExportToShareableHandle", SIM_NOT_SUPPORTED}, \
                 {"cuMemAllocAsync", SIM_NOT_SUPPORTED}, {"cuGetProcAddress", SIM_NOT_FOUND}}) \
    X("mismatch", .faults = {{"cuInit", SIM_SYSTEM_DRIVER_MISMATCH}}) \
    X("crash", .crashes = true) \
    X("hang", .hangs = true)

/* These need simulated devices. */
#define SIM_DEVICE_PROFILES(X) \
    X("silent-zeros", .imports_zeros = true) \
    X("export-zeroes", .no_vmm = true, .export_zeroes = true) \
    X("two-gpus", .two_devices = true) \
    X("peer-gpus", .two_devices = true, .peer_access = true) \
    X("wddm", .batches = true) \
    X("wddm-lone-writes", .batches = true, .holds_lone_writes = true) \
    X("busy", .is_busy = true) \
    X("busy-12.0", .is_busy = true, .version = 12000) \
    X("busy-13.1", .is_busy = true, .version = 13010) \
    X("exclusive", .exclusive = true)

/* clang-format on */

/* As X, this gives the names in one string, with a space before each. */
#define SIM_PROFILE_NAME(name, ...) " " name
#define SIM_PROFILE_NAMES SIM_FAULT_PROFILES(SIM_PROFILE_NAME) SIM_DEVICE_PROFILES(SIM_PROFILE_NAME)

#endif
