/* What a person can do for their own program, given the transports that work on GPU 0. */
#include "report.h"
#include "shared/os.h"

#define RUN "`cushare run -- PROGRAM`"
#define HEADER "cushare/ipc.h (docs/from-cuda-ipc.md)"
#define RENAME "rename the CUDA IPC calls to those of " HEADER
#define WITH_RUN "Run a PyTorch program unchanged with " RUN ". In others, " RENAME "."
#define WITHOUT_RUN "In PyTorch, call cushare.torch.install(). In other programs, " RENAME "."
#define IN_HOST_MEMORY " Both share host memory here; a channel keeps the data on the GPU."

enum { RUN_LIMIT_MS = 10000 };

/* The tools that are shipped with an application lack the helper files of `cushare run`. */
static bool can_run(void) {
    char program[CS_PATH_BYTES];
    const char *const argv[] = {program, "run", "--mend=all", "--print-env", NULL};
    cs_os_process *process;
    if (cs_tool_find("cushare", NULL, program, sizeof program) != CUSHARE_OK ||
        cs_os_process_start(argv, NULL, false, &process) != CUSHARE_OK) {
        return false;
    }
    /* It prints the variables only once it has found every file. */
    char first;
    size_t length;
    bool prints =
        cs_os_process_read(process, &first, 1, cs_deadline(RUN_LIMIT_MS), &length) == CUSHARE_OK;
    cs_os_process_close(process);
    return prints;
}

static bool works(const cJSON *report, const char *transport) {
    return tool_json_flag(tool_json_find(tool_json_get(report, "transports"), "name", transport),
                          "usable");
}

const char *probe_cure(const cJSON *report) {
    if (works(report, "vmm") && tool_os_loader.preloads) {
        return can_run()
                   ? "Run your program unchanged with " RUN
                     ", which mends CUDA IPC and PyTorch. Or rename its calls to those of " HEADER
                     "."
                   : WITHOUT_RUN;
    }
    if (works(report, "vmm") || works(report, "ipc")) {
        return can_run() ? WITH_RUN : WITHOUT_RUN;
    }
    if (works(report, "mapped")) {
        return can_run() ? WITH_RUN IN_HOST_MEMORY : WITHOUT_RUN IN_HOST_MEMORY;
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
    if (!can_run()) {
        return "No GPU works here, so ask again on the machine that fails. " WITHOUT_RUN;
    }
    return "No GPU works here, so ask again on the machine that fails. There " RUN
           " mends PyTorch, and often any CUDA IPC. Otherwise rename the calls to "
           "those of " HEADER ", or use a channel.";
}
