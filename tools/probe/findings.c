/* What the facts and trials mean for the user: each finding names a cause and a remedy. */
#include "codes.h"
#include "report.h"

#include <ctype.h>
#include <string.h>

/* A reader takes about a dozen descriptors, and the driver some dozens. */
enum { FEW_OPEN_FILES = 1024 };

typedef struct driver_fault {
    const char *status;
    const char *id;
    const char *problem;
    const char *remedy;         /* NULL: that of the error's code */
    const char *windows_remedy; /* NULL if it is the same */
} driver_fault;

static const driver_fault driver_faults[] = {
    {"missing", "no-driver", "no CUDA driver could be loaded",
     "To use a GPU, install NVIDIA's driver, or start the container with --gpus all.",
     "To use a GPU, install NVIDIA's driver."},
    {"stub", "stub-driver", "the loaded library is the CUDA Toolkit's stub, not a driver", NULL},
    {"mismatch", "driver-mismatch", "the CUDA library does not match the kernel's driver", NULL},
    {"no-device", "no-device", "the driver sees no GPU", NULL},
    {"crashed", "driver-crashed", "the CUDA driver crashed while it started",
     "Reinstall the driver and reboot. Until then, use a host context."},
    {"hung", "driver-hung", "the CUDA driver hung while it started",
     "Look for driver errors in the system log, and reboot. "
     "Until then, use a host context."},
    {"failed", "driver-failed", "the CUDA driver does not start", NULL},
};

static const driver_fault *fault_of(const cJSON *driver) {
    const driver_fault *fault = driver_faults;
    while (strcmp(fault->status, "failed") != 0 && !tool_json_is(driver, "status", fault->status)) {
        fault++;
    }
    return fault;
}

int probe_cause_length(const char *message) {
    const char *remedy = strrchr(message, ';');
    return (int)(remedy ? (size_t)(remedy - message) : strlen(message));
}

const char *probe_driver_problem(const cJSON *driver) {
    return fault_of(driver)->problem;
}

const char *probe_driver_remedy(const cJSON *driver) {
    const probe_code *code = probe_code_find(tool_json_is(driver, "status", "no-device")
                                                 ? 100
                                                 : (int)tool_json_number(driver, "error_code"));
    const driver_fault *fault = fault_of(driver);
    const char *remedy = probe_for_system(fault->remedy, fault->windows_remedy);
    return remedy ? remedy : code ? probe_code_remedy(code) : "Check that nvidia-smi works.";
}

static void add(cJSON *findings, const char *id, const char *severity, const char *remedy,
                const char *format, ...) CS_PRINTF(5, 6);

static void add(cJSON *findings, const char *id, const char *severity, const char *remedy,
                const char *format, ...) {
    char text[CS_PATH_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(text, sizeof text, format, arguments);
    va_end(arguments);
    cJSON *finding = tool_json_append(findings);
    tool_json_set_text(finding, "id", id);
    tool_json_set_text(finding, "severity", severity);
    tool_json_set_text(finding, "text", text);
    tool_json_set_text(finding, "remedy", remedy);
}

static void examine_driver(cJSON *findings, const cJSON *driver) {
    if (tool_json_is(driver, "status", "ok")) {
        return;
    }
    const char *error = tool_json_text(driver, "error");
    const char *path = tool_json_text(driver, "path");
    const char *problem = probe_driver_problem(driver);
    char cause[CS_PATH_BYTES];
    if (tool_json_is(driver, "status", "missing")) {
        cs_format(cause, sizeof cause, "%.*s", probe_cause_length(error), error);
    } else if (tool_json_number(driver, "error_code") > 0 ||
               tool_json_is(driver, "status", "failed")) {
        cs_format(cause, sizeof cause, "%s: %s", problem, error);
    } else {
        /* A remedy also reaches callers of the library, who have no options, so this is said here.
         */
        cs_format(cause, sizeof cause, "%s%s", problem,
                  tool_json_is(driver, "status", "hung") ? ", or needs a longer --timeout" : "");
    }
    add(findings, fault_of(driver)->id, "problem", probe_driver_remedy(driver), "%c%s%s%s.",
        toupper((unsigned char)cause[0]), cause + 1, path[0] ? ", in " : "", path);
    int code = (int)tool_json_number(driver, "error_code");
    if (code >= 805 && code <= 810) {
        add(findings, "mps", "problem", probe_driver_remedy(driver), "MPS is in use. %s",
            probe_code_find(code)->meaning);
    }
}

static void examine_visibility(cJSON *findings, const cJSON *report) {
    const cJSON *driver = tool_json_get(report, "driver");
    const cJSON *environment = tool_json_get(tool_json_get(report, "system"), "environment");
    const cJSON *installed = tool_json_get(driver, "installed_gpus");
    int visible = cJSON_GetArraySize(tool_json_get(report, "devices"));
    bool started =
        tool_json_is(driver, "status", "ok") || tool_json_is(driver, "status", "no-device");
    bool all_visible = cJSON_IsNumber(installed) && visible > 0 && installed->valueint <= visible;
    if (started && !all_visible && tool_json_get(environment, "CUDA_VISIBLE_DEVICES")) {
        add(findings, "hidden-devices", visible ? "note" : "problem", "Unset it to see every GPU.",
            "CUDA_VISIBLE_DEVICES is \"%s\", which leaves %d GPU%s visible.",
            tool_json_text(environment, "CUDA_VISIBLE_DEVICES"), visible, visible == 1 ? "" : "s");
    } else if (visible == 0 && (tool_json_is(environment, "NVIDIA_VISIBLE_DEVICES", "void") ||
                                tool_json_is(environment, "NVIDIA_VISIBLE_DEVICES", "none"))) {
        add(findings, "hidden-devices", "problem", "Start the container with --gpus all.",
            "NVIDIA_VISIBLE_DEVICES gives this container no GPU.");
    }
}

static void name_holders(const cJSON *device, char *text, size_t size) {
    enum { MOST_NAMED = 3 };
    const cJSON *processes = tool_json_get(device, "processes");
    int count = cJSON_GetArraySize(processes);
    text[0] = '\0';
    for (int i = 0; i < count && i < MOST_NAMED; i++) {
        const cJSON *process = cJSON_GetArrayItem(processes, i);
        const char *name = tool_json_text(process, "name");
        cs_append(text, size, "%s%.0f%s%s%s", i ? ", " : " It is held by process ",
                  tool_json_number(process, "pid"), name[0] ? " (" : "", name, name[0] ? ")" : "");
    }
    if (count > MOST_NAMED) {
        cs_append(text, size, " and %d more", count - MOST_NAMED);
    }
    cs_append(text, size, "%s", count ? "." : "");
}

/* Findings that read the same for every GPU are made once. */
static bool is_new(const cJSON *findings, const char *id) {
    return !tool_json_find(findings, "id", id);
}

static void examine_device(cJSON *findings, const cJSON *device) {
    int index = (int)tool_json_number(device, "index");
    if (!tool_json_is(device, "compute_mode", "default")) {
        char holders[1024];
        name_holders(device, holders, sizeof holders);
        bool shared = tool_json_is(device, "second_process", "device");
        add(findings, "compute-mode", shared ? "note" : "problem",
            shared ? "Keep MPS running." : probe_code_remedy(probe_code_find(46)),
            "GPU %d's compute mode is %s, %s.%s", index, tool_json_text(device, "compute_mode"),
            shared                                           ? "but it admitted two processes"
            : tool_json_is(device, "second_process", "host") ? "so a second process gets the host"
                                                             : "and it admits no new process",
            holders);
    }
    if (tool_json_flag(device, "mig") && is_new(findings, "mig")) {
        add(findings, "mig", "note", "Put both processes on one instance.",
            "MIG is on, and two GPU instances cannot share memory.");
    }
    if (tool_json_flag(device, "mps") && is_new(findings, "mps")) {
        add(findings, "mps", "problem", "Let clients exit in order.",
            "MPS is on, which voids the promises about kill -9: killing a client with work in "
            "flight can hang or corrupt the others.");
    }
    const cJSON *staged = tool_json_find(tool_json_get(device, "transports"), "name", "staged");
    if (tool_json_flag(staged, "unpinned") && is_new(findings, "pinning-limit")) {
        add(findings, "pinning-limit", "problem", tool_json_text(staged, "remedy"),
            "The driver would not pin a few MiB of host memory.");
    }
    if (!tool_json_is(device, "driver_model", "") && is_new(findings, "driver-model")) {
        add(findings, "driver-model", "note", "`nvidia-smi -dm` changes it, where the card allows.",
            "The driver model is %s.", tool_json_text(device, "driver_model"));
    }
}

static void examine_system(cJSON *findings, const cJSON *report) {
    const cJSON *system = tool_json_get(report, "system");
    const cJSON *environment = tool_json_get(system, "environment");
    const cJSON *open_files = tool_json_get(system, "max_open_files");
    if (cJSON_IsNumber(open_files) && open_files->valuedouble < FEW_OPEN_FILES) {
        add(findings, "descriptor-limit", "problem", "Raise it with `ulimit -n`.",
            "A process may open only %d files, and every peer takes several.",
            open_files->valueint);
    }
    if (tool_json_flag(system, "wsl2")) {
        add(findings, "wsl2", "note", "Go by the trials above.",
            "This is WSL2, which caps pinned memory. Users report that legacy IPC fails there, and "
            "differ on vmm.");
    }
    if (tool_json_flag(system, "jetson") ||
        tool_json_flag(cJSON_GetArrayItem(tool_json_get(report, "devices"), 0), "integrated")) {
        add(findings, "jetson", "note", "Both vmm and mapped make no copy there.",
            "The GPU is integrated, as on Jetson, where legacy memory IPC needs Thor or later.");
    }
    if (tool_json_flag(system, "container") && tool_json_is(environment, "CUSHARE_DIR", "")) {
        add(findings, "container", "note",
            "To reach another container, set CUSHARE_DIR to a folder that both mount.",
            "This is a container.");
    }
    if (!tool_json_is(environment, "CUSHARE_DRIVER", "")) {
        add(findings, "driver-override", "note", "Unset it for real use.",
            "CUSHARE_DRIVER replaces the system's driver.");
    }
}

static const char *verdict(const cJSON *report) {
    const char *selected = tool_json_text(report, "selected");
    if (probe_is_zero_copy(selected)) {
        return "Zero-copy GPU sharing works.";
    }
    if (strcmp(selected, "staged") == 0) {
        return "GPU sharing works, with copies through the host.";
    }
    return strcmp(selected, "host") == 0 ? "No GPU can be used. Sharing works in host memory."
                                         : "No transport works.";
}

/* The remedy is for the best transport that fails on the way to the selected one. */
static const char *best_remedy(const cJSON *report) {
    const cJSON *entry;
    const cJSON *chosen = NULL;
    cJSON_ArrayForEach(entry, tool_json_get(report, "transports")) {
        if (tool_json_is(report, "selected", tool_json_text(entry, "name"))) {
            break;
        }
        /* A reason with an error's code says more than one without. */
        if (!tool_json_flag(entry, "usable") &&
            (!chosen || (!probe_code_in(tool_json_text(chosen, "reason")) &&
                         probe_code_in(tool_json_text(entry, "reason"))))) {
            chosen = entry;
        }
    }
    return tool_json_text(chosen, "remedy");
}

void probe_diagnose(cJSON *report) {
    cJSON *findings = cJSON_AddArrayToObject(report, "findings");
    const cJSON *device;
    examine_driver(findings, tool_json_get(report, "driver"));
    examine_visibility(findings, report);
    cJSON_ArrayForEach(device, tool_json_get(report, "devices")) {
        examine_device(findings, device);
    }
    examine_system(findings, report);
    tool_json_set_text(report, "verdict", verdict(report));
    tool_json_set_text(report, "remedy", best_remedy(report));
    tool_json_set_text(report, "cure", probe_cure(report));
}
