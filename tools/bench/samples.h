/* A series of measured values, and its order statistics. */
#ifndef BENCH_SAMPLES_H
#define BENCH_SAMPLES_H

#include <stddef.h>

typedef struct bench_samples {
    double *values;
    size_t count;
    size_t room;
} bench_samples;

void bench_samples_add(bench_samples *samples, double value);
/* The nearest-rank percentile of a series that is not empty. Sorts it. */
double bench_percentile(bench_samples *samples, unsigned percent);
/* Leaves an empty series. */
void bench_samples_free(bench_samples *samples);

#endif
