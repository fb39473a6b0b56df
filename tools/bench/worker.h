/* One of the two measuring processes. Its first message holds "writer", "address", "device" and
 * "quick", and each later one a "step" of the plan. It answers each with any number of messages
 * that hold "machine", "result" or "skip", and then one with "done" or "error". */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

int bench_worker_main(void);

#endif
