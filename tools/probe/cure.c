/* What a person can do for their own program, given the transports that work on GPU 0. */
#include "report.h"
#include "shared/os.h"

#define RUN "`cushare run -- PROGRAM`"
#define HEADER "cushare/ipc.h (docs/from-cuda-ipc.md)"

static bool works(const cJSON *report, const char *transport) {
    return tool_json_flag(tool_json_find(tool_json_get(report, "transports"), "name", transport),
                          "usable");
}

const char *probe_cure(const cJSON *report) {
    if (works(report, "vmm") && tool_os_loader.preloads) {
        return "Run your program unchanged with " RUN
               ", which mends CUDA IPC and PyTorch. Or rename its calls to those of " HEADER ".";
    }
    if (works(report, "vmm") || works(report, "ipc")) {
        return "Run a PyTorch program unchanged with " RUN
               ". In others, rename the CUDA IPC calls to those of " HEADER ".";
    }
    if (works(report, "mapped")) {
        return "Run a PyTorch program unchanged with " RUN
               ". In others, rename the CUDA IPC calls to those of " HEADER
               ". Both share host memory here; a channel keeps the data on the GPU.";
    }
    if (works(report, "staged")) {
        return "Memory cannot be shared in place here. Send your data through a channel "
               "(docs/guide.md), or in PyTorch call cushare.torch.install(copy=True).";
    }
    return works(report, "host")
               ? "Until a GPU works, your program can use a channel in host memory (docs/guide.md)."
               : "";
}

const char *probe_cure_elsewhere(void) {
    return "No GPU works here, so ask again on the machine that fails. There " RUN
           " mends PyTorch, and often any CUDA IPC. Otherwise rename the calls to "
           "those of " HEADER ", or use a channel.";
}
