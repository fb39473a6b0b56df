/* Turns samples into one entry of the report's "results". */
#ifndef BENCH_RESULT_H
#define BENCH_RESULT_H

#include "bench/measures.h"
#include "bench/path.h"
#include "bench/samples.h"

/* The writer sends it to the coordinator. `samples` holds the library's and the baseline's.
 * `path` is the library's, and `chunk_bytes` the baseline's choice, or 0. */
void bench_report(bench_measure_id id, const bench_path *path, bench_samples samples[2],
                  const char *baseline_name, uint64_t chunk_bytes);
/* For a measure that has one value a side. */
void bench_report_values(bench_measure_id id, const bench_path *path, double value, double baseline,
                         const char *baseline_name);

#endif
