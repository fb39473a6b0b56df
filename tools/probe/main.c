#include "codes.h"
#include "command_line.h"
#include "report.h"
#include "shared/usage.h"
#include "shared/progress.h"
#include "worker.h"

enum { BENCH_LIMIT_MS = 300000 };

static cushare_status run_bench(int device, cJSON **figures) {
    char program[CS_PATH_BYTES];
    char place[16];
    TOOL_TRY(cs_tool_find("cushare-bench", NULL, program, sizeof program));
    cs_format(place, sizeof place, "%d", device);
    const char *where = device == TOOL_DEVICE_HOST   ? "host"
                        : device == TOOL_DEVICE_AUTO ? "auto"
                                                     : place;
    const char *const argv[] = {program,  "--device", where, "--only", "handoff,staged,stream",
                                "--json", NULL};
    TOOL_TRY(tool_program_report(argv, cs_deadline(BENCH_LIMIT_MS), figures));
    const cJSON *failed = cJSON_GetArrayItem(tool_json_get(*figures, "failed"), 0);
    if (failed) {
        return tool_fail(CUSHARE_SYSTEM, "measuring %s failed: %s", tool_json_text(failed, "name"),
                         tool_json_text(failed, "reason"));
    }
    return CUSHARE_OK;
}

/* The figures are those of `cushare bench`, so that there is one way to measure. */
static void add_bench(cJSON *report, int device) {
    bool has_gpu = tool_json_is(tool_json_get(report, "driver"), "status", "ok");
    cJSON *figures = NULL;
    tool_progress("Measuring latency and bandwidth");
    cushare_status status =
        run_bench(device == TOOL_DEVICE_AUTO && !has_gpu ? TOOL_DEVICE_HOST : device, &figures);
    cJSON *bench = cJSON_AddObjectToObject(report, "bench");
    cJSON *results = cJSON_DetachItemFromObjectCaseSensitive(figures, "results");
    tool_json_set_text(bench, "error", status == CUSHARE_OK ? "" : cushare_last_error());
    tool_json_set_flag(bench, "driver_override",
                       tool_json_find(tool_json_get(report, "findings"), "id", "driver-override"));
    tool_json_set(bench, "results", results ? results : cJSON_CreateArray());
    cJSON_Delete(figures);
}

static void try_machine(cJSON *report, probe_workers *workers) {
    tool_progress("Starting the driver");
    probe_survey(report, workers);
    tool_progress("Trying the transports");
    probe_try_transports(report, workers);
}

/* People also ask about an error on a machine other than the one that gave it. */
static const char *find_cure(void) {
    probe_workers workers = {.timeout_ms = given.timeout_ms, .started_ns = cushare_now_ns()};
    cJSON *report = cJSON_CreateObject();
    try_machine(report, &workers);
    probe_workers_dismiss(&workers);
    tool_progress_clear();
    bool has_gpu = cJSON_GetArraySize(tool_json_get(report, "devices")) > 0;
    const char *cure = has_gpu ? probe_cure(report) : probe_cure_elsewhere();
    cJSON_Delete(report);
    return cure;
}

static cJSON *make_report(probe_workers *workers) {
    cJSON *report = cJSON_CreateObject();
    tool_json_set_number(report, "schema", 1);
    tool_json_set_text(report, "version", cushare_version());
    /* These keys are filled in last, but are added now so that they come first in the JSON. */
    tool_json_set_text(report, "verdict", "");
    tool_json_set_text(report, "selected", "none");
    tool_json_set(report, "transports", cJSON_CreateArray());
    try_machine(report, workers);
    if (given.connect) {
        probe_connect(report, workers, given.connect, given.device);
    }
    if (!given.connect && !given.is_for_verdict) {
        tool_progress("Trying Vulkan and OpenGL");
        probe_try_graphics(report, given.timeout_ms);
    }
    probe_diagnose(report);
    if (given.bench) {
        probe_workers_dismiss(workers);
        add_bench(report, given.device);
    }
    tool_progress_clear();
    return report;
}

static int run_probe(void) {
    probe_workers workers = {.timeout_ms = given.timeout_ms, .started_ns = cushare_now_ns()};
    cJSON *report = make_report(&workers);
    bool met = !given.requirement || probe_require(report, given.requirement);
    bool failed = given.connect
                      ? tool_json_is(tool_json_get(report, "connect"), "transport", "none")
                      : tool_json_is(report, "selected", "none");
    failed |= !tool_json_is(tool_json_get(report, "bench"), "error", "");
    if (given.json) {
        tool_print_json(TOOL_STDOUT, report, true);
    } else {
        probe_print(report);
        cJSON_Delete(report);
    }
    /* Contexts are slow to end, so the report does not wait for that. */
    probe_workers_dismiss(&workers);
    if (!met) {
        return tool_error("the requirement \"%s\" is not met", given.requirement);
    }
    int exit_code = tool_exit_code(CUSHARE_OK);
    return failed ? TOOL_FAILURE : exit_code;
}

int tool_main(int argc, char **argv) {
    (void)argc;
    int exit_code;
    if (!tool_read_command_line(&tool_command_line.command, argv, &exit_code)) {
        return exit_code;
    }
    if (given.is_worker) {
        return probe_worker_main();
    }
    if (given.is_for_verdict && probe_workers_end_with_input() != CUSHARE_OK) {
        return tool_error("%s", cushare_last_error());
    }
    if (given.explain && (given.requirement || given.connect || given.bench)) {
        return tool_usage_error("--explain does not go with --require, --connect or --bench");
    }
    if (given.device != TOOL_DEVICE_AUTO && !given.connect && !given.bench) {
        return tool_usage_error("--device goes with --connect or --bench; to probe only some GPUs, "
                                "set CUDA_VISIBLE_DEVICES");
    }
    return given.explain ? probe_explain(given.explain, given.json, find_cure) : run_probe();
}
