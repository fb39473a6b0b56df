/* The benchmark's kernels, as PTX that the driver compiles, so that no toolkit is needed. */
#ifndef BENCH_KERNELS_H
#define BENCH_KERNELS_H

/* Word i of a payload is seed + i. A thread takes four words at a time. */
#define BENCH_KERNEL_THREADS 256
#define BENCH_KERNEL_STEP_BYTES 16

/* fill(data, steps, seed, mismatch), check(data, steps, seed, mismatch), delay(nanoseconds) */
extern const char bench_kernels_ptx[];

#endif
