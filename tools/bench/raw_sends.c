/* The baselines for one frame at a time that is copied on its way: every raw way that is known to
 * make that copy. They have one slot, since the two sides meet after each frame. */
#include "bench/path.h"

#include "bench/raw_memory.h"

#include <stdlib.h>

#define PAGE_BYTES (4 * CS_KIB)

/* Offsets of the counters in the shared page. */
enum { READY = 0, UPLOADED = BENCH_LINE_BYTES };

typedef struct raw_send {
    bench_path path;
    bench_way way;
    bool is_upload; /* the writer is on the host, so the reader copies */
    bench_memory page;
    bench_memory shared;
    cs_cu_pointer own; /* the copying side's other end */
    void *pinned;
    void *side_stream;
    void *event;
} raw_send;

static raw_send *of(bench_path *path) {
    return CS_CONTAINER(path, raw_send, path);
}

static uint32_t *counter(const raw_send *self, size_t offset) {
    return (uint32_t *)(void *)(self->page.host + offset);
}

static void count_on_stream(const raw_send *self, size_t offset) {
    void *stream = self->path.place->stream;
    bench_must(
        CS_CU(cuStreamWriteValue32, stream, self->page.device + offset, self->path.frames + 1, 0));
    if (cs_os_gpu_needs_flush()) {
        (void)cs_cu.cuStreamQuery(stream);
    }
}

static void record_event(const raw_send *self, void *stream) {
    bench_must(CS_CU(cuEventRecord, self->event, stream));
    if (cs_os_gpu_needs_flush()) {
        (void)cs_cu.cuStreamQuery(stream);
    }
}

static void follow(const raw_send *self, void *stream, void *earlier) {
    record_event(self, earlier);
    bench_must(CS_CU(cuStreamWaitEvent, stream, self->event, 0));
}

static void copy_through_host(const raw_send *self, uint64_t chunks) {
    void *up = self->path.place->stream;
    void *down = chunks > 1 ? self->side_stream : up;
    size_t bytes = (size_t)(self->path.bytes / chunks);
    if (down != up && cs_cu.cuStreamQuery(up) != CS_CUDA_SUCCESS) {
        follow(self, down, up);
    }
    for (size_t at = 0; at < self->path.bytes; at += bytes) {
        char *on_host = (char *)self->pinned + at;
        bench_must(CS_CU(cuMemcpyDtoHAsync, on_host, self->own + at, bytes, down));
        if (down != up) {
            follow(self, up, down);
        }
        bench_must(CS_CU(cuMemcpyHtoDAsync, self->shared.device + at, on_host, bytes, up));
    }
}

static void queue_copy(const raw_send *self, cs_cu_pointer to, cs_cu_pointer from) {
    size_t bytes = (size_t)self->path.bytes;
    void *stream = self->path.place->stream;
    if (self->way >= BENCH_WAY_HOST) {
        copy_through_host(self, UINT64_C(1) << (self->way - BENCH_WAY_HOST));
    } else if (self->way == BENCH_WAY_ENGINE) {
        cs_cu_copy_attributes attributes = {.source_order = CS_CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                                            .flags = CS_CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
        size_t first = 0;
        bench_must(
            CS_CU(cuMemcpyBatchAsync, &to, &from, &bytes, 1, &attributes, &first, 1, stream));
    } else if (self->way == BENCH_WAY_ROWS) {
        cs_cu_rows rows = {.memory_type = CS_CU_MEMORYTYPE_UNIFIED, .pitch = bytes / 2};
        cs_cu_copy_2d copy = {rows, rows, bytes / 2, 2};
        copy.from.device = from;
        copy.to.device = to;
        bench_must(CS_CU(cuMemcpy2DAsync, &copy, stream));
    } else {
        bench_must(CS_CU(cuMemcpyAsync, to, from, bytes, stream));
    }
}

static void *own_data(const raw_send *self) {
    return (void *)(uintptr_t)self->own;
}

static void *shared_data(const raw_send *self) {
    return self->shared.host ? self->shared.host : (void *)(uintptr_t)self->shared.device;
}

static void *acquire(bench_path *path) {
    bench_synchronize(path->place);
    return of(path)->is_upload ? shared_data(of(path)) : own_data(of(path));
}

static void publish(bench_path *path) {
    raw_send *self = of(path);
    if (!self->is_upload) {
        queue_copy(self, bench_device_pointer(shared_data(self)), self->own);
    }
    if (self->way == BENCH_WAY_EVENT) {
        record_event(self, path->place->stream);
    }
    if (self->is_upload || self->way == BENCH_WAY_EVENT) {
        cs_store32(counter(self, READY), path->frames + 1);
    } else {
        count_on_stream(self, READY);
    }
    path->frames++;
}

static void *receive(bench_path *path) {
    raw_send *self = of(path);
    bench_await(counter(self, READY), path->frames + 1);
    if (self->way == BENCH_WAY_EVENT) {
        bench_must(BENCH_CU(cuEventSynchronize, self->event));
    }
    if (!self->is_upload) {
        return shared_data(self);
    }
    queue_copy(self, self->own, bench_device_pointer(shared_data(self)));
    count_on_stream(self, UPLOADED);
    bench_await(counter(self, UPLOADED), path->frames + 1);
    return own_data(self);
}

static void release(bench_path *path) {
    path->frames++;
}

static void drain(bench_path *path) {
    bench_synchronize(path->place);
}

static void close_path(bench_path *path) {
    raw_send *self = of(path);
    bench_synchronize(path->place);
    bench_meet(path->pair);
    if (self->event) {
        bench_must(CS_CU(cuEventDestroy, self->event));
    }
    if (self->own) {
        bench_must(CS_CU(cuStreamDestroy, self->side_stream));
        bench_must(CS_CU(cuMemFreeHost, self->pinned));
        bench_must(CS_CU(cuMemFree, self->own));
    }
    bench_memory_close(&self->shared, path->pair);
    bench_memory_close(&self->page, path->pair);
    bench_meet(path->pair);
    free(self);
}

static bool share_event(raw_send *self) {
    bench_pair *pair = self->path.pair;
    cs_cu_ipc_handle handle = {{0}};
    bool works = !pair->is_writer ||
                 (cs_cu.cuEventCreate(&self->event,
                                      CS_CU_EVENT_DISABLE_TIMING | CS_CU_EVENT_INTERPROCESS) == 0 &&
                  bench_cu.cuIpcGetEventHandle(&handle, self->event) == 0);
    bench_pass_ipc_handle(pair, &handle);
    works = bench_writers_value(pair, works) &&
            (pair->is_writer || bench_cu.cuIpcOpenEventHandle(&self->event, handle) == 0);
    return !bench_larger_value(pair, !works);
}

static bool stream_writes_work(const raw_send *self) {
    const bench_place *place = self->path.place;
    bool work = !place->on_device ||
                (self->page.device && cs_cu.cuStreamWriteValue32 &&
                 cs_cu.cuStreamWriteValue32(place->stream, self->page.device + READY, 0, 0) == 0);
    bench_synchronize(place);
    return !bench_larger_value(self->path.pair, !work);
}

static void describe(raw_send *self) {
    static const char *const names[] = {"cuMemcpyAsync", "cuMemcpyAsync and an IPC event",
                                        "a copy in two rows", "a batch on a copy engine",
                                        "a download and an upload"};
    bench_path *path = &self->path;
    cs_text_copy(path->name, sizeof path->name, names[cs_min(self->way, BENCH_WAY_HOST)]);
    if (self->way > BENCH_WAY_HOST) {
        cs_append(path->name, sizeof path->name, ", in %u chunks",
                  1U << (self->way - BENCH_WAY_HOST));
    }
}

bench_path *bench_raw_send_try(bench_pair *pair, const bench_path_options *options, bench_way way) {
    static const bench_path_calls calls = {acquire, publish, receive, release, drain, close_path};
    const bench_place *place = options->place;
    raw_send *self = bench_allocate(sizeof *self);
    self->path = (bench_path){.calls = &calls,
                              .pair = pair,
                              .place = place,
                              .transport = options->transport,
                              .bytes = options->bytes,
                              .slots = 1,
                              .delivers = true};
    self->way = way;
    self->is_upload = bench_writers_value(pair, !place->on_device);
    cushare_transport on_host =
        place->on_device ? CUSHARE_TRANSPORT_MAPPED : CUSHARE_TRANSPORT_HOST;
    bool is_staged = options->transport == CUSHARE_TRANSPORT_STAGED;
    bench_memory_open(&self->page, pair, place, on_host, PAGE_BYTES);
    bench_memory_open(&self->shared, pair, place, is_staged ? on_host : options->transport,
                      options->bytes);
    if (pair->is_writer != self->is_upload) {
        bench_must(CS_CU(cuMemAlloc, &self->own, (size_t)options->bytes));
        bench_must(CS_CU(cuMemAllocHost, &self->pinned, (size_t)options->bytes));
        bench_must(CS_CU(cuStreamCreate, &self->side_stream, CS_CU_STREAM_NON_BLOCKING));
    }
    if (way > BENCH_WAY_HOST && pair->is_writer) {
        bench_must(CS_CU(cuEventCreate, &self->event, CS_CU_EVENT_DISABLE_TIMING));
    }
    describe(self);
    if (!(way == BENCH_WAY_EVENT ? share_event(self) : stream_writes_work(self))) {
        close_path(&self->path);
        return NULL;
    }
    return &self->path;
}
