/* The two workers, as the coordinator sees them. It never loads CUDA, so it survives the driver. */
#ifndef BENCH_CREW_H
#define BENCH_CREW_H

#include "shared/child.h"

typedef struct bench_crew {
    tool_child *workers[2]; /* the writer and the reader, or NULLs */
    int64_t timeout_ms;     /* for the start, and for each step */
    bool quick;
} bench_crew;

/* Both add what the workers say to `answer`: "machine", "skip", and an array of "results".
 * After a failure the workers are gone. */
cushare_status bench_crew_start(bench_crew *crew, int device, cJSON *answer);
cushare_status bench_crew_run(bench_crew *crew, size_t step, cJSON *answer);
void bench_crew_dismiss(bench_crew *crew);

#endif
