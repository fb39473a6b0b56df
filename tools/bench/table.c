#include "bench/table.h"

#include "shared/json.h"
#include "shared/print.h"
#include "shared/units.h"

#include <string.h>

#define LABEL_FORMAT "%-16s %-6s %-11s"
#define FIGURES_FORMAT " %8s %8s %8s %-8s %6s  %-21s %s"

static void print_fact(const char *lead, const char *text) {
    tool_print_wrapped(TOOL_STDOUT, lead, (int)strlen(lead), text);
}

void bench_print_heading(const cJSON *machine) {
    char line[TOOL_MESSAGE_BYTES];
    if (cJSON_IsString(tool_json_get(machine, "gpu"))) {
        cs_format(line, sizeof line, "%s, CUDA %s", tool_json_text(machine, "gpu"),
                  tool_json_text(machine, "cuda"));
        print_fact("GPU:  ", line);
    }
    cs_format(line, sizeof line, "%s, %g cores, %s", tool_json_text(machine, "cpu"),
              tool_json_number(machine, "cores"), tool_json_text(machine, "os"));
    print_fact("CPU:  ", line);
    if (cJSON_IsString(tool_json_get(machine, "driver_override"))) {
        cs_format(line, sizeof line,
                  "These are not a GPU's figures: CUSHARE_DRIVER puts %s in the driver's place.",
                  tool_json_text(machine, "driver_override"));
        print_fact("Note: ", line);
    }
    if (tool_json_number(machine, "load") > tool_json_number(machine, "cores") - 1) {
        print_fact("Note: ", "The CPU is busy, so the times may be the scheduler's.");
    }
    tool_print(TOOL_STDOUT, "\n" LABEL_FORMAT FIGURES_FORMAT "\n", "measure", "via", "frames",
               "median", "p99", "baseline", "unit", "ratio", "goal", "met");
}

static tool_quantity figure(const cJSON *result, const char *key) {
    tool_quantity figure = {"-"};
    if (cJSON_IsNumber(tool_json_get(result, key))) {
        double value = tool_json_number(result, key);
        int decimals = value >= 1000 ? 0 : value >= 100 ? 1 : value >= 1 ? 2 : 3;
        cs_format(figure.text, sizeof figure.text, "%.*f", decimals, value);
    }
    return figure;
}

static void print_label(const cJSON *row) {
    char frames[64] = "";
    uint64_t bytes = (uint64_t)tool_json_number(row, "bytes");
    if (bytes > 0) {
        cs_text_copy(frames, sizeof frames, tool_size_text(bytes).text);
    }
    if (tool_json_is(row, "unit", "frames/s")) {
        cs_append(frames, sizeof frames, " x %g", tool_json_number(row, "slots"));
    }
    tool_print(TOOL_STDOUT, LABEL_FORMAT, tool_json_text(row, "name"),
               tool_json_text(row, "transport"), frames);
}

void bench_print_result(const cJSON *result) {
    const cJSON *met = tool_json_get(result, "met");
    char verdict[64];
    cs_text_copy(verdict, sizeof verdict,
                 cJSON_IsNull(met)   ? "-"
                 : cJSON_IsTrue(met) ? "yes"
                                     : "NO");
    uint64_t chunk = (uint64_t)tool_json_number(result, "baseline_chunk_bytes");
    if (chunk > 0) {
        cs_append(verdict, sizeof verdict, " (%s chunks)", tool_size_text(chunk).text);
    }
    print_label(result);
    tool_print(TOOL_STDOUT, FIGURES_FORMAT "\n", figure(result, "value").text,
               figure(result, "p99").text, figure(result, "baseline").text,
               tool_json_text(result, "unit"), figure(result, "ratio").text,
               tool_json_text(result, "goal"), verdict);
}

void bench_print_gap(const cJSON *gap, const char *verdict) {
    char reason[2 * TOOL_MESSAGE_BYTES];
    cs_text_printable(reason, sizeof reason, tool_json_text(gap, "reason"));
    print_label(gap);
    tool_print(TOOL_STDOUT, " %s: %s\n", verdict, reason);
}

void bench_print_summary(const cJSON *report) {
    int met = 0;
    int missed = 0;
    const cJSON *results = tool_json_get(report, "results");
    const cJSON *result = NULL;
    cJSON_ArrayForEach(result, results) {
        met += cJSON_IsTrue(tool_json_get(result, "met"));
        missed += cJSON_IsFalse(tool_json_get(result, "met"));
    }
    tool_print(TOOL_STDOUT, "\n%d measured (%d met the goal, %d missed), %d skipped, %d failed.\n",
               cJSON_GetArraySize(results), met, missed,
               cJSON_GetArraySize(tool_json_get(report, "skipped")),
               cJSON_GetArraySize(tool_json_get(report, "failed")));
}
