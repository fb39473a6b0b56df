/* What is measured, in which unit, and against which goal. */
#ifndef BENCH_MEASURES_H
#define BENCH_MEASURES_H

#include "shared/support.h"

typedef enum bench_measure_id {
    BENCH_HANDOFF,
    BENCH_HANDOFF_TAIL,
    BENCH_HANDOFF_FLAT,
    BENCH_HANDOFF_COPY,
    BENCH_HANDOFF_KERNEL,
    BENCH_PUBLISH,
    BENCH_RELEASE,
    BENCH_STREAM,
    BENCH_STREAM_DEFAULT,
    BENCH_STAGED,
    BENCH_STAGED_SUSTAINED,
    BENCH_FANOUT,
    BENCH_FANOUT_STAGED,
    BENCH_BUSY_UPLOAD,
    BENCH_BUSY_DOWNLOAD,
    BENCH_BUSY_SEND,
    BENCH_BUSY_SEND_EVENT,
    BENCH_BUSY_NEIGHBOUR,
    BENCH_OPEN,
    BENCH_IDLE_CPU,
    BENCH_PACED_CPU,
    BENCH_PACED_WAKE,
    BENCH_HOST_MEMORY,
    BENCH_DEVICE_MEMORY,
    BENCH_MEASURE_COUNT
} bench_measure_id;

/* For sets of measures. */
#define BENCH_BIT(id) (UINT32_C(1) << (id))

/* Samples are nanoseconds for the first four, and are in the unit itself for the rest. */
typedef enum bench_unit {
    BENCH_MICROSECONDS,
    BENCH_FRAMES_A_SECOND,
    BENCH_GIGABYTES_A_SECOND,
    BENCH_KERNELS_A_SECOND,
    BENCH_PERCENT_OF_A_CORE,
    BENCH_MEBIBYTES
} bench_unit;

/* The goal is factor * baseline + plus: a floor for a rate, and a ceiling for the rest. */
typedef struct bench_measure {
    const char *name;
    bench_unit unit;
    double factor;
    double plus;
    double host_factor; /* in place of `factor` on the host, unless it is 0 */
    const char *help;
    double large_factor; /* likewise, for frames from 1 MiB */
} bench_measure;

extern const bench_measure bench_measures[BENCH_MEASURE_COUNT];

#endif
