/* Memory that both workers reach, made with raw driver calls. */
#ifndef BENCH_RAW_MEMORY_H
#define BENCH_RAW_MEMORY_H

#include "bench/place.h"

typedef struct bench_memory {
    cushare_transport kind;
    uint64_t bytes;
    char *host;           /* NULL unless it is host memory */
    cs_cu_pointer device; /* 0 if the GPU cannot address it */
    bool pinned;
    uint64_t import_ns; /* what the reader's calls took */
} bench_memory;

/* `kind` is VMM, IPC, HOST, or MAPPED for host memory that is pinned if it can be. */
void bench_memory_open(bench_memory *memory, bench_pair *pair, const bench_place *place,
                       cushare_transport kind, uint64_t bytes);
void bench_memory_close(bench_memory *memory, bench_pair *pair);
/* Gives the reader the writer's handle. */
void bench_pass_ipc_handle(bench_pair *pair, cs_cu_ipc_handle *handle);

#endif
