#include "bench/result.h"

#include "shared/support.h"
#include "shared/child.h"

#include <stdlib.h>

static const char *const unit_names[] = {"us", "frames/s", "GB/s", "kernels/s", "%", "MiB"};

static bool is_rate(bench_unit unit) {
    return unit == BENCH_FRAMES_A_SECOND || unit == BENCH_GIGABYTES_A_SECOND ||
           unit == BENCH_KERNELS_A_SECOND;
}

/* Digits beyond the fifth are noise. */
static double rounded(double value) {
    char text[32];
    cs_format(text, sizeof text, "%.5g", value);
    return strtod(text, NULL);
}

static double in_unit(bench_unit unit, uint64_t bytes, double sample) {
    if (is_rate(unit)) {
        return rounded((unit == BENCH_GIGABYTES_A_SECOND ? (double)bytes : 1e9) / sample);
    }
    return rounded(unit == BENCH_MICROSECONDS ? sample / 1000 : sample);
}

static double factor_of(const bench_measure *measure, const bench_path *path) {
    if (path->transport == CUSHARE_TRANSPORT_HOST && measure->host_factor > 0) {
        return measure->host_factor;
    }
    return path->bytes >= CS_MIB && measure->large_factor > 0 ? measure->large_factor
                                                              : measure->factor;
}

static void add_goal(cJSON *result, const bench_measure *measure, double factor, double value,
                     double baseline) {
    double limit = rounded(factor * baseline + measure->plus);
    bool floor = is_rate(measure->unit);
    char goal[64];
    cs_text_copy(goal, sizeof goal, floor ? "at least" : "at most");
    if (factor > 0) {
        cs_append(goal, sizeof goal, " %gx%s", factor, measure->plus > 0 ? " +" : "");
    }
    if (measure->plus > 0) {
        cs_append(goal, sizeof goal, " %g %s", measure->plus, unit_names[measure->unit]);
    }
    cJSON_AddItemToObject(result, "ratio",
                          baseline > 0 ? cJSON_CreateNumber(rounded(value / baseline))
                                       : cJSON_CreateNull());
    cJSON_AddStringToObject(result, "goal", goal);
    cJSON_AddNumberToObject(result, "limit", limit);
    cJSON_AddBoolToObject(result, "met", floor ? value >= limit : value <= limit);
}

void bench_report(bench_measure_id id, const bench_path *path, bench_samples samples[2],
                  const char *baseline_name, uint64_t chunk_bytes) {
    static const char *const keys[2][2] = {{"value", "p99"}, {"baseline", "baseline_p99"}};
    if (!path->pair->is_writer) {
        return;
    }
    const bench_measure *measure = &bench_measures[id];
    cJSON *message = cJSON_CreateObject();
    cJSON *result = cJSON_AddObjectToObject(message, "result");
    cJSON_AddStringToObject(result, "name", measure->name);
    cJSON_AddStringToObject(result, "transport", cushare_transport_name(path->transport));
    cJSON_AddNumberToObject(result, "bytes", (double)path->bytes);
    cJSON_AddNumberToObject(result, "slots", path->slots);
    cJSON_AddStringToObject(result, "unit", unit_names[measure->unit]);

    double medians[2];
    for (size_t i = 0; i < 2; i++) {
        medians[i] = in_unit(measure->unit, path->bytes, bench_percentile(&samples[i], 50));
        cJSON_AddNumberToObject(result, keys[i][0], medians[i]);
        if (samples[i].count > 1) {
            double slow = in_unit(measure->unit, path->bytes, bench_percentile(&samples[i], 99));
            cJSON_AddNumberToObject(result, keys[i][1], slow);
        }
    }
    cJSON_AddStringToObject(result, "baseline_name", baseline_name);
    if (chunk_bytes > 0) {
        cJSON_AddNumberToObject(result, "baseline_chunk_bytes", (double)chunk_bytes);
    }
    cJSON_AddNumberToObject(result, "samples", (double)samples[0].count);
    add_goal(result, measure, factor_of(measure, path), medians[0], medians[1]);
    tool_parent_send(message);
}

void bench_report_values(bench_measure_id id, const bench_path *path, double value, double baseline,
                         const char *baseline_name) {
    bench_samples samples[2] = {{&value, 1, 1}, {&baseline, 1, 1}};
    bench_report(id, path, samples, baseline_name, 0);
}
