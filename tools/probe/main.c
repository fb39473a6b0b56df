#include "codes.h"
#include "report.h"
#include "shared/arguments.h"
#include "shared/progress.h"
#include "worker.h"

enum { DEFAULT_TIMEOUT_MS = 10000, BENCH_LIMIT_MS = 300000 };

typedef struct request {
    bool json;
    bool bench;
    const char *requirement;
    const char *connect;
    const char *explain;
    int device;
    int64_t timeout_ms;
} request;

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

static cJSON *make_report(const request *asked, probe_workers *workers) {
    cJSON *report = cJSON_CreateObject();
    tool_json_set_number(report, "schema", 1);
    tool_json_set_text(report, "version", cushare_version());
    /* These are known last, and read first. */
    tool_json_set_text(report, "verdict", "");
    tool_json_set_text(report, "selected", "none");
    tool_json_set(report, "transports", cJSON_CreateArray());
    tool_progress("Starting the driver");
    probe_survey(report, workers);
    tool_progress("Trying the transports");
    probe_try_transports(report, workers);
    if (asked->connect) {
        probe_connect(report, workers, asked->connect, asked->device);
    }
    if (!asked->connect) {
        tool_progress("Trying Vulkan and OpenGL");
        probe_try_graphics(report, asked->timeout_ms);
    }
    probe_diagnose(report);
    if (asked->bench) {
        probe_workers_dismiss(workers);
        add_bench(report, asked->device);
    }
    tool_progress_clear();
    return report;
}

static int run_probe(const request *asked) {
    probe_workers workers = {.timeout_ms = asked->timeout_ms, .started_ns = cushare_now_ns()};
    cJSON *report = make_report(asked, &workers);
    bool met = !asked->requirement || probe_require(report, asked->requirement);
    bool failed = asked->connect
                      ? tool_json_is(tool_json_get(report, "connect"), "transport", "none")
                      : tool_json_is(report, "selected", "none");
    failed |= !tool_json_is(tool_json_get(report, "bench"), "error", "");
    if (asked->json) {
        tool_print_json(TOOL_STDOUT, report, true);
    } else {
        probe_print(report);
        cJSON_Delete(report);
    }
    /* Contexts are slow to end, so the report does not wait for that. */
    probe_workers_dismiss(&workers);
    if (!met) {
        return tool_error("the requirement \"%s\" is not met", asked->requirement);
    }
    int exit_code = tool_exit_code(CUSHARE_OK);
    return failed ? TOOL_FAILURE : exit_code;
}

int tool_main(int argc, char **argv) {
    request asked = {.device = TOOL_DEVICE_AUTO, .timeout_ms = DEFAULT_TIMEOUT_MS};
    bool is_worker = false;
    tool_option device = tool_device_option(&asked.device);
    device.help = "where --connect and --bench run (default: auto)";
    const tool_option options[] = {
        tool_flag_option("--json", &asked.json, "print the report as JSON"),
        {.name = "--require WHAT",
         .kind = TOOL_TEXT,
         .target = &asked.requirement,
         .help = "exit 1 unless every GPU, or the connection of --connect, offers it: gpu, "
                 "zero-copy, device, vmm, ipc, mapped, staged or host"},
        {.name = "--connect NAME",
         .kind = TOOL_NAME,
         .target = &asked.connect,
         .help = "say what this process would get from that live writer, and why"},
        tool_flag_option("--bench", &asked.bench, "measure latency and bandwidth too"),
        {.name = "--explain CODE",
         .kind = TOOL_TEXT,
         .target = &asked.explain,
         .help = "only explain a CUDA error, given its number, name or message"},
        device,
        {.name = "--timeout SECONDS",
         .kind = TOOL_TIME,
         .target = &asked.timeout_ms,
         .help = "how long one step may take before it counts as hung (default: 10)",
         .least = 1},
        tool_flag_option("--worker", &is_worker, NULL),
    };
    const tool_command command = {"cushare-probe",
                                  "Tries every transport on every GPU with a real second process. "
                                  "It prints what works, why the rest does not, and what cushare "
                                  "will select.",
                                  options, CS_COUNT(options)};
    int exit_code;
    if (!tool_parse(&command, argc, argv, &exit_code)) {
        return exit_code;
    }
    if (is_worker) {
        return probe_worker_main();
    }
    if (asked.requirement && !probe_is_requirement(asked.requirement)) {
        return tool_usage_error(
            "--require needs gpu, zero-copy, device, vmm, ipc, mapped, staged or host, "
            "not \"%s\"",
            asked.requirement);
    }
    if (asked.explain && (asked.requirement || asked.connect || asked.bench)) {
        return tool_usage_error("--explain does not go with --require, --connect or --bench");
    }
    if (asked.device != TOOL_DEVICE_AUTO && !asked.connect && !asked.bench) {
        return tool_usage_error("--device goes with --connect or --bench; to probe only some GPUs, "
                                "set CUDA_VISIBLE_DEVICES");
    }
    return asked.explain ? probe_explain(asked.explain, asked.json) : run_probe(&asked);
}
