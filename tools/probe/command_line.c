/* The table of cushare-probe. */
#include "command_line.h"

probe_arguments given;

static const tool_option options[] = {
    {"--json", TOOL_FLAG, &given.json, "print the report as JSON",
     .details = "The file cushare-probe.schema.json, in share/cushare, describes it."},
    {"--require WHAT", TOOL_CHOICE, &given.requirement,
     "exit 1 unless every GPU, or the connection of --connect, offers it",
     .details =
         "The value gpu asks that a transport other than host is selected, zero-copy that vmm, ipc "
         "or mapped is, and device that vmm or ipc is. A transport's name asks that it is usable.",
     .choices = "gpu zero-copy device vmm ipc mapped staged host"},
    {"--connect NAME", TOOL_NAME, &given.connect,
     "say what this process would get from that live writer, and why",
     .details = "It takes no frames."},
    {"--bench", TOOL_FLAG, &given.bench,
     "measure latency and bandwidth too, as `cushare bench` does"},
    {"--explain CODE", TOOL_TEXT, &given.explain,
     "only explain a CUDA error, given its number, name or message",
     .details = "For an error that cushare can cure, it tries the transports, and ends with the "
                "cure that works here.",
     .choices = "3 46 71 201 400 801 803"},
    {TOOL_DEVICE_OPTION(&given.device, "where --connect and --bench run")},
    {"--timeout SECONDS", TOOL_TIME, &given.timeout_ms,
     "how long one step may take before it counts as hung", .default_value = "10", .least = 1},
    {"--for-verdict", TOOL_FLAG, &given.is_for_verdict},
    {"--worker", TOOL_FLAG, &given.is_worker},
    {0},
};

static const tool_variable environment[] = {
    {"CUSHARE_*, CUDA_VISIBLE_DEVICES",
     "The variables of cushare(1), and CUDA's choice of GPUs, apply to the trials."},
    {"CUSHARE_DRIVER", "A library to load in place of the system's CUDA driver."},
    {"CUSHARE_NVML", "A library to load in place of the system's NVML."},
    {"NO_COLOR", "Use no colour on a terminal."},
    {0},
};

const tool_program tool_command_line = {
    .command = {"cushare-probe", "find out how this machine can share GPU memory, and why",
                "Tries every transport on every GPU with a real second process. It prints what "
                "works, why the rest does not, and what cushare will select.",
                options,
                .details =
                    "It gives a remedy for each problem that it finds. All driver work happens in "
                    "child processes with a time limit, so it survives a driver that crashes or "
                    "hangs. Where cushare's Vulkan or OpenGL library and that API's loader are "
                    "installed, it also says whether the API gets device memory."},
    .environment = environment,
    .exit_status = "0 if some transport works, even if only host. 1 if none does, or if --require, "
                   "--connect or --bench fails. 2 for wrong usage.",
    .see_also = "cushare(1), nvidia-smi(1)",
};
