/* The timed loops. Both workers call them together, and both get the same samples, in
 * nanoseconds. Index 0 of each array is the contestant and index 1 its baseline. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "bench/path.h"
#include "bench/samples.h"

/* What the clock covers in one hand-off. */
typedef enum bench_span {
    BENCH_SPAN_SIGNAL, /* from publish until receive returns */
    BENCH_SPAN_KERNEL, /* the same, but from the launch of the kernel that fills the frame */
    BENCH_SPAN_TOUCH,  /* the same, from a small copy into the frame */
    BENCH_SPAN_STAGED  /* from publish until the reader's stream is idle */
} bench_span;

typedef struct bench_times {
    bench_samples handoff[2];
    bench_samples publish[2];
    bench_samples release[2];
} bench_times;

/* Frames one at a time, in alternating blocks. */
void bench_time_handoffs(bench_path *paths[2], bench_span span, bool quick, bench_times *times);
void bench_times_free(bench_times *times);

/* Frames back to back, in alternating blocks; a sample is a block's time for each frame. With
 * `payloads`, every frame is filled and checked; without, only some outside the clock. */
void bench_time_streams(bench_path *paths[2], bool payloads, bool quick, bench_samples samples[2]);

/* Sets a staged baseline's chunk size to the fastest. */
void bench_choose_chunk(bench_path *path, bool quick);

/* Passes one frame, and checks every byte. */
void bench_check_path(bench_path *path);

/* The span from the writer's stamp to the reader's; each side passes its own. */
uint64_t bench_span_between(bench_pair *pair, uint64_t stamp);

#endif
