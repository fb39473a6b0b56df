/* The neighbour: a third process that keeps the GPU busy, as a model does. */
#ifndef BENCH_NEIGHBOUR_H
#define BENCH_NEIGHBOUR_H

#include "bench/place.h"
#include "shared/child.h"

/* It is at work on return, and ends with its parent. */
tool_child *bench_neighbour_start(int device, bool quick);
/* The kernels that it has finished. */
uint64_t bench_neighbour_count(tool_child *child);
void bench_neighbour_stop(tool_child *child);

/* In the neighbour: works until its parent has no more to say. */
int bench_neighbour_main(int device, bool quick);

#endif
