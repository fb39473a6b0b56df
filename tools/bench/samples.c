#include "bench/samples.h"

#include "bench/pair.h"

#include <stdlib.h>

void bench_samples_add(bench_samples *samples, double value) {
    if (samples->count == samples->room) {
        samples->room = samples->room == 0 ? 1024 : 4 * samples->room;
        double *values = realloc(samples->values, samples->room * sizeof *values);
        if (values == NULL) {
            bench_die("out of host memory for samples");
        }
        samples->values = values;
    }
    samples->values[samples->count++] = value;
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

double bench_percentile(bench_samples *samples, unsigned percent) {
    qsort(samples->values, samples->count, sizeof *samples->values, compare);
    return samples->values[(samples->count * percent + 99) / 100 - 1];
}

void bench_samples_free(bench_samples *samples) {
    free(samples->values);
    *samples = (bench_samples){0};
}
