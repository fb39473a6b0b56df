/* The trials of a run, in order. The coordinator names one to the workers by its index. */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "bench/measures.h"
#include "bench/trials.h"

/* In place of a transport: the one that a default channel gets, if that is zero-copy. */
#define BENCH_BEST CUSHARE_TRANSPORT_NONE

typedef enum bench_step_flag {
    BENCH_LONG = 1,      /* left out of a quick run */
    BENCH_KERNELS = 2,   /* needs kernels */
    BENCH_MANY_CORES = 4 /* needs a core for each reader */
} bench_step_flag;

typedef struct bench_step {
    void (*run)(const bench_trial *trial);
    uint32_t measures;
    cushare_transport transport;
    uint64_t bytes;
    uint64_t least_bytes; /* how far the frame may shrink to fit the free memory */
    uint32_t slots;       /* 0: the default */
    unsigned flags;
} bench_step;

extern const bench_step bench_plan[];
extern const size_t bench_plan_length;

#endif
