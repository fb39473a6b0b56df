#include "bench/measures.h"

/* In the order of bench_measure_id. */
const bench_measure bench_measures[BENCH_MEASURE_COUNT] = {
    {"handoff", BENCH_MICROSECONDS, 1.2, 0, 2, "publish to receive, with no GPU work"},
    {"handoff_tail", BENCH_MICROSECONDS, 2, 0, 0, "its 99th percentile, beside its median"},
    {"handoff_flat", BENCH_MICROSECONDS, 1.1, 0, 0, "the largest frame beside the smallest"},
    {"handoff_copy", BENCH_MICROSECONDS, 1.2, 0, 0, "with a 4 KiB copy on each side"},
    {"handoff_kernel", BENCH_MICROSECONDS, 1.03, 0, 0, "with a kernel on each side"},
    {"publish", BENCH_MICROSECONDS, 1, 1, 0, "the publish call; on a GPU, behind a kernel"},
    {"release", BENCH_MICROSECONDS, 1, 1, 0, "the release call, likewise"},
    {"stream", BENCH_FRAMES_A_SECOND, 0.95, 0, 0, "frames back to back, each filled and checked"},
    {"stream_default", BENCH_FRAMES_A_SECOND, 5, 0, 0,
     "default options, beside synchronising before each signal"},
    {"staged", BENCH_GIGABYTES_A_SECOND, 0.95, 0, 0, "one frame, GPU to host to GPU"},
    {"staged_sustained", BENCH_GIGABYTES_A_SECOND, 0.95, 0, 0, "staged frames back to back"},
    {"fanout", BENCH_MICROSECONDS, 1.5, 0, 0, "the publish call with 8 readers, beside 1"},
    {"fanout_staged", BENCH_GIGABYTES_A_SECOND, 0.9, 0, 0, "a GPU feeds 8 host readers, beside 1"},
    {"open", BENCH_MICROSECONDS, 3, 2000, 0, "opening a reader"},
    {"idle_cpu", BENCH_PERCENT_OF_A_CORE, 1, 0.1, 0, "both processes, while no frame comes"},
    {"paced_cpu", BENCH_PERCENT_OF_A_CORE, 0, 5, 0, "a reader at 60 frames a second"},
    {"paced_wake", BENCH_MICROSECONDS, 0, 100, 0, "from completion until that reader has it"},
    {"host_memory", BENCH_MEBIBYTES, 1, 8, 0, "resident memory for each endpoint"},
    {"device_memory", BENCH_MEBIBYTES, 1, 0.5, 0, "GPU memory for each channel"},
};
