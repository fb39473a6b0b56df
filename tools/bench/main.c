/* The coordinator: it walks the plan, and gathers the report. */
#include "bench/workers.h"
#include "bench/plan.h"
#include "bench/table.h"
#include "bench/worker.h"
#include "cushare/command_line.h"
#include "shared/json.h"
#include "shared/progress.h"
#include "shared/units.h"
#include "shared/usage.h"

#include <string.h>

typedef struct bench_run {
    bench_workers workers;
    int device; /* becomes an ordinal, or the host, once the workers have started */
    uint32_t wanted;
    bool json;
    cJSON *report;
    cJSON *machine;
} bench_run;

/* Gives BENCH_MEASURE_COUNT for an unknown name. */
static unsigned find_measure(const char *name, size_t length) {
    unsigned id = 0;
    while (id < BENCH_MEASURE_COUNT && (strlen(bench_measures[id].name) != length ||
                                        strncmp(bench_measures[id].name, name, length) != 0)) {
        id++;
    }
    return id;
}

static cushare_status parse_measures(const char *list, uint32_t *wanted) {
    *wanted = 0;
    for (const char *name = list;; name++) {
        size_t length = strcspn(name, ",");
        unsigned id = find_measure(name, length);
        if (id == BENCH_MEASURE_COUNT) {
            return tool_fail(CUSHARE_INVALID_ARGUMENT,
                             "no measure is called \"%.*s\"; --list names them", (int)length, name);
        }
        *wanted |= BENCH_BIT(id);
        name += length;
        if (*name == '\0') {
            return CUSHARE_OK;
        }
    }
}

static int list_measures(void) {
    for (size_t id = 0; id < BENCH_MEASURE_COUNT; id++) {
        tool_print(TOOL_STDOUT, "%-17s %s\n", bench_measures[id].name, bench_measures[id].help);
    }
    return tool_exit_code(CUSHARE_OK);
}

static void describe_host(cJSON *machine) {
    uv_cpu_info_t *cpus = NULL;
    int count = 0;
    bool listed = uv_cpu_info(&cpus, &count) == 0;
    tool_json_set_text(machine, "cpu", listed && count > 0 ? cpus[0].model : "unknown");
    if (listed) {
        uv_free_cpu_info(cpus, count);
    }
    tool_json_set_number(machine, "cores", tool_count_cores());
    double load[3];
    uv_loadavg(load);
    tool_json_set_number(machine, "load", load[0]);

    uv_utsname_t system;
    char text[CS_PATH_BYTES] = "unknown";
    if (uv_os_uname(&system) == 0) {
        cs_format(text, sizeof text, "%s %s", system.sysname, system.release);
    }
    tool_json_set_text(machine, "os", text);
    if (cJSON_IsString(tool_json_get(machine, "gpu")) &&
        cs_os_environment("CUSHARE_DRIVER", text, sizeof text)) {
        tool_json_set_text(machine, "driver_override", text);
    }
}

/* `verdict` is "skipped" or "failed". Without a step, the gap covers every GPU row. */
static void add_gap(bench_run *run, const char *verdict, const char *name, const bench_step *step,
                    const char *reason) {
    cJSON *gap = tool_json_append(tool_json_get(run->report, verdict));
    tool_json_set_text(gap, "name", name);
    if (step != NULL) {
        if (step->transport != BENCH_BEST) {
            tool_json_set_text(gap, "transport", cushare_transport_name(step->transport));
        }
        tool_json_set_number(gap, "bytes", (double)step->bytes);
    }
    tool_json_set_text(gap, "reason", reason);
    if (!run->json) {
        bench_print_gap(gap, verdict);
    }
}

static void add_gaps(bench_run *run, const char *verdict, const bench_step *step,
                     const char *reason) {
    for (unsigned id = 0; id < BENCH_MEASURE_COUNT; id++) {
        if (step->measures & run->wanted & BENCH_BIT(id)) {
            add_gap(run, verdict, bench_measures[id].name, step, reason);
        }
    }
}

static void add_result(bench_run *run, const cJSON *measured) {
    const char *name = tool_json_text(measured, "name");
    if (!(run->wanted & BENCH_BIT(find_measure(name, strlen(name))))) {
        return;
    }
    cJSON *result = cJSON_Duplicate(measured, true);
    bool stand_in = cJSON_IsString(tool_json_get(run->machine, "driver_override")) &&
                    !tool_json_is(result, "transport", "host");
    if (stand_in || run->workers.quick) {
        tool_json_set(result, "met", cJSON_CreateNull());
    }
    if (!run->json) {
        bench_print_result(result);
    }
    cJSON_AddItemToArray(tool_json_get(run->report, "results"), result);
}

static bool is_wanted(const bench_run *run, const bench_step *step) {
    return (step->measures & run->wanted) && !(run->workers.quick && (step->flags & BENCH_LONG)) &&
           (step->transport == CUSHARE_TRANSPORT_HOST || run->device != TOOL_DEVICE_HOST);
}

static void show_progress(const bench_run *run, size_t index) {
    unsigned position = 0;
    unsigned total = 0;
    unsigned id = 0;
    for (size_t i = 0; i < bench_plan_length; i++) {
        total += is_wanted(run, &bench_plan[i]);
        position = i == index ? total : position;
    }
    while (!(bench_plan[index].measures & run->wanted & BENCH_BIT(id))) {
        id++;
    }
    tool_progress("[%u/%u] %s, %s", position, total, bench_measures[id].name,
                  tool_size_text(bench_plan[index].bytes).text);
}

static void run_step(bench_run *run, size_t index) {
    const bench_step *step = &bench_plan[index];
    cJSON *answer = cJSON_CreateObject();
    cushare_status status = CUSHARE_OK;
    show_progress(run, index);
    if (run->workers.each[0] == NULL) {
        status = bench_workers_start(&run->workers, run->device, answer);
        if (status != CUSHARE_OK || tool_json_get(answer, "machine") == NULL) {
            run->device = TOOL_DEVICE_HOST;
        }
    }
    if (status == CUSHARE_OK && is_wanted(run, step)) {
        status = bench_workers_run(&run->workers, index, answer);
    } else if (status == CUSHARE_OK) {
        status = tool_fail(CUSHARE_NO_DEVICE, "%s", tool_json_text(answer, "skip"));
    }
    char failure[TOOL_MESSAGE_BYTES];
    cs_text_copy(failure, sizeof failure, cushare_last_error());
    tool_progress_clear();

    const cJSON *results = tool_json_get(answer, "results");
    const cJSON *result = NULL;
    if (status != CUSHARE_OK) {
        add_gaps(run, "failed", step, failure);
    } else if (cJSON_GetArraySize(results) == 0) {
        add_gaps(run, "skipped", step, tool_json_text(answer, "skip"));
    } else {
        cJSON_ArrayForEach(result, results) {
            add_result(run, result);
        }
    }
    cJSON_Delete(answer);
}

/* Fails only if the user named the device. Otherwise the host's rows can still run. */
static cushare_status begin(bench_run *run) {
    cJSON *answer = cJSON_CreateObject();
    tool_progress("starting two processes");
    tool_failure failure = {0};
    cushare_status status = bench_workers_start(&run->workers, run->device, answer);
    if (status != CUSHARE_OK) {
        tool_failure_keep(&failure, status);
    }
    tool_progress_clear();
    if (status != CUSHARE_OK && run->device != TOOL_DEVICE_AUTO) {
        cJSON_Delete(answer);
        return tool_failure_raise(&failure);
    }

    static const char *const gpu_facts[] = {"device", "gpu", "cuda", "driver_override"};
    const cJSON *gpu = status == CUSHARE_OK ? tool_json_get(answer, "machine") : NULL;
    for (size_t i = 0; i < CS_COUNT(gpu_facts); i++) {
        const cJSON *fact = tool_json_get(gpu, gpu_facts[i]);
        tool_json_set(run->machine, gpu_facts[i],
                      fact != NULL ? cJSON_Duplicate(fact, false) : cJSON_CreateNull());
    }
    describe_host(run->machine);
    if (!run->json) {
        bench_print_heading(run->machine);
    }
    if (status != CUSHARE_OK) {
        add_gap(run, "failed", "gpu", NULL, failure.message);
    } else if (gpu == NULL && run->device != TOOL_DEVICE_HOST) {
        add_gap(run, "skipped", "gpu", NULL, tool_json_text(answer, "skip"));
    }
    run->device = gpu != NULL ? (int)tool_json_number(gpu, "device") : TOOL_DEVICE_HOST;
    cJSON_Delete(answer);
    return CUSHARE_OK;
}

static void skip_what_needs_a_gpu(bench_run *run) {
    uint32_t planned = 0;
    for (size_t i = 0; i < bench_plan_length; i++) {
        planned |= is_wanted(run, &bench_plan[i]) ? bench_plan[i].measures : 0;
    }
    for (unsigned id = 0; id < BENCH_MEASURE_COUNT; id++) {
        if (run->wanted & ~planned & BENCH_BIT(id)) {
            add_gap(run, "skipped", bench_measures[id].name, NULL, "it needs a GPU");
        }
    }
}

static int run_plan(bench_run *run) {
    run->report = cJSON_CreateObject();
    tool_json_set_number(run->report, "schema", 1);
    tool_json_set_text(run->report, "version", cushare_version());
    tool_json_set_flag(run->report, "quick", run->workers.quick);
    run->machine = cJSON_AddObjectToObject(run->report, "machine");
    cJSON_AddArrayToObject(run->report, "results");
    cJSON_AddArrayToObject(run->report, "skipped");
    const cJSON *failed = cJSON_AddArrayToObject(run->report, "failed");
    cushare_status status = begin(run);
    if (status != CUSHARE_OK) {
        cJSON_Delete(run->report);
        return tool_exit_code(status);
    }

    if (run->wanted != UINT32_MAX) {
        skip_what_needs_a_gpu(run);
    }
    for (size_t i = 0; i < bench_plan_length && tool_check_stdout() == CUSHARE_OK; i++) {
        if (is_wanted(run, &bench_plan[i])) {
            run_step(run, i);
        }
    }
    bench_workers_dismiss(&run->workers);

    int failures = cJSON_GetArraySize(failed);
    if (run->json) {
        tool_print_json(TOOL_STDOUT, run->report, true);
    } else {
        bench_print_summary(run->report);
        cJSON_Delete(run->report);
    }
    return failures > 0 ? tool_error("%d row%s failed", failures, tool_plural((uint64_t)failures))
                        : tool_exit_code(CUSHARE_OK);
}

int tool_main(int argc, char **argv) {
    (void)argc;
    int exit_code;
    const tool_command *command = &tool_command_line.command.commands[COMMAND_BENCH];
    if (!tool_read_command_line(command, argv, &exit_code)) {
        return exit_code;
    }
    bench_run run = {.workers = {.timeout_ms = given.timeout_ms, .quick = given.is_quick},
                     .device = given.device,
                     .wanted = UINT32_MAX,
                     .json = given.json};
    if (given.measures != NULL && parse_measures(given.measures, &run.wanted) != CUSHARE_OK) {
        return tool_usage_error("%s", cushare_last_error());
    }
    if (given.is_child) {
        return bench_worker_main();
    }
    return given.lists_measures ? list_measures() : run_plan(&run);
}
