/* What the benchmarks in this folder share. Each prints one report, as bench/run reads it. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <cushare/cushare.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(cushare_status status) {
    if (status != CUSHARE_OK) {
        fprintf(stderr, "benchmark: %s\n", cushare_last_error());
        _Exit(1);
    }
}

static inline void require(bool condition, const char *problem) {
    if (!condition) {
        fprintf(stderr, "benchmark: %s\n", problem);
        _Exit(1);
    }
}

static inline int compare_samples(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) -
           (*(const double *)one < *(const double *)other);
}

static inline double median(double *samples, size_t count) {
    qsort(samples, count, sizeof *samples, compare_samples);
    return samples[count / 2];
}

typedef struct row {
    const char *name;
    const char *transport;
    uint64_t bytes;
    const char *unit;
    double value;
    double baseline;
    const char *baseline_name;
    double at_least; /* the goal for the ratio: one of these, or neither */
    double at_most;
} row;

static inline void print_report(const row *rows, size_t count) {
    printf("{\"results\": [");
    for (const row *at = rows; at < rows + count; at++) {
        double ratio = at->baseline > 0 ? at->value / at->baseline : 0;
        printf("%s{\"name\": \"%s\", \"transport\": \"%s\", \"bytes\": %llu, \"unit\": \"%s\", "
               "\"value\": %.3f, \"baseline\": %.3f, \"baseline_name\": \"%s\", \"ratio\": %.3f",
               at == rows ? "" : ", ", at->name, at->transport, (unsigned long long)at->bytes,
               at->unit, at->value, at->baseline, at->baseline_name, ratio);
        if (at->at_least > 0 || at->at_most > 0) {
            bool met = at->at_least > 0 ? ratio >= at->at_least : ratio <= at->at_most;
            printf(", \"goal\": \"at %s %gx\", \"met\": %s", at->at_least > 0 ? "least" : "most",
                   at->at_least + at->at_most, met ? "true" : "false");
        }
        printf("}");
    }
    printf("]}\n");
}

#endif
