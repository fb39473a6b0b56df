/* The two workers, as the coordinator sees them. It never loads CUDA, so it survives the driver. */
#ifndef BENCH_WORKERS_H
#define BENCH_WORKERS_H

#include "shared/child.h"

typedef struct bench_workers {
    tool_child *each[2]; /* the writer and the reader, or NULLs */
    int64_t timeout_ms;  /* for the start, and for each step */
    bool quick;
} bench_workers;

/* Both add what the workers say to `answer`: "machine", "skip", and an array of "results".
 * After a failure the workers are gone. */
cushare_status bench_workers_start(bench_workers *workers, int device, cJSON *answer);
cushare_status bench_workers_run(bench_workers *workers, size_t step, cJSON *answer);
void bench_workers_dismiss(bench_workers *workers);

#endif
