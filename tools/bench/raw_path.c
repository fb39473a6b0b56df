/* The baselines: a ring made of raw driver calls. It has one reader, one stream a side and no
 * guard against a dead peer, so two counters are all of its state. */
#include "bench/path.h"

#include "shared/support.h"
#include "bench/raw_memory.h"

#include <stdlib.h>

#define PAGE_BYTES (4 * CS_KIB)
#define UNASKED_AFTER_BUSY 15

/* Offsets of the counters in the shared page. */
enum {
    READY = 0,                       /* frames published, or chunks downloaded */
    RELEASED = BENCH_LINE_BYTES,     /* frames released */
    TRIAL = 2 * BENCH_LINE_BYTES,    /* where stream writes are tried */
    SUBMITTED = 3 * BENCH_LINE_BYTES /* frames published, as the CPU counts them */
};

typedef struct raw_path {
    bench_path path;
    bench_memory page;
    bench_memory shared; /* the slots, or the staging mirror */
    cs_cu_pointer private_slots;
    char *slots;
    uint64_t slot_offset;
    uint32_t chunks;  /* that this side has copied */
    uint32_t unasked; /* frames until the stream is next asked whether it is idle */
    bench_signal signal;
    bool stream_writes;
    bool needs_flush;
    cs_handle doorbell;
} raw_path;

static raw_path *of(bench_path *path) {
    return CS_CONTAINER(path, raw_path, path);
}

static uint32_t *counter(const raw_path *self, size_t offset) {
    return (uint32_t *)(void *)(self->page.host + offset);
}

/* The library's own shortcut: an idle stream needs no write, and a busy one is seldom asked. */
static bool is_stream_idle(raw_path *self) {
    if (self->unasked > 0) {
        self->unasked--;
        return false;
    }
    bool is_idle = cs_cu.cuStreamQuery(self->path.place->stream) == 0;
    self->unasked = is_idle ? 0 : UNASKED_AFTER_BUSY;
    return is_idle;
}

/* Sets a counter once the work queued on this side is done. */
static void set_counter(const raw_path *self, size_t offset, uint32_t value) {
    const bench_place *place = self->path.place;
    if (self->stream_writes) {
        bench_must(
            CS_CU(cuStreamWriteValue32, place->stream, self->page.device + offset, value, 0));
        if (self->needs_flush) {
            (void)cs_cu.cuStreamQuery(place->stream);
        }
        return;
    }
    if (place->on_device) {
        bench_synchronize(place);
    }
    cs_store32(counter(self, offset), value);
}

static void count_frame(raw_path *self, size_t offset) {
    if (self->stream_writes && is_stream_idle(self)) {
        cs_store32(counter(self, offset), self->path.frames + 1);
    } else {
        set_counter(self, offset, self->path.frames + 1);
    }
}

static void next_slot(raw_path *self) {
    self->path.frames++;
    self->slot_offset += self->path.bytes;
    if (self->slot_offset == self->path.slots * self->path.bytes) {
        self->slot_offset = 0;
    }
}

static void *current_slot(bench_path *path) {
    return of(path)->slots + of(path)->slot_offset;
}

static void *acquire(bench_path *path) {
    bench_await(counter(of(path), RELEASED), path->frames + 1 - path->slots);
    return current_slot(path);
}

static void publish(bench_path *path) {
    count_frame(of(path), READY);
    next_slot(of(path));
}

static void *receive(bench_path *path) {
    bench_await(counter(of(path), READY), path->frames + 1);
    return current_slot(path);
}

static void release(bench_path *path) {
    count_frame(of(path), RELEASED);
    next_slot(of(path));
}

static void drain(bench_path *path) {
    bench_await(counter(of(path), RELEASED), path->frames);
}

static void publish_and_ring(bench_path *path) {
    publish(path);
    cs_store32(counter(of(path), SUBMITTED), path->frames);
    cs_os_doorbell_ring(of(path)->doorbell);
}

static void *sleep_and_receive(bench_path *path) {
    raw_path *self = of(path);
    while (cs_load32(counter(self, SUBMITTED)) == path->frames) {
        bool rung = false;
        cs_os_doorbell_wait(&self->doorbell, 1, CS_NEVER, &rung);
        cs_os_doorbell_clear(self->doorbell);
    }
    return receive(path);
}

/* Copies part of the current slot: down on the writer's side, and up on the reader's. */
static void copy_part(const raw_path *self, uint64_t offset, uint64_t bytes) {
    cs_cu_pointer device = self->private_slots + self->slot_offset + offset;
    char *host = self->shared.host + self->slot_offset + offset;
    void *stream = self->path.place->stream;
    bench_must(self->path.pair->is_writer
                   ? CS_CU(cuMemcpyDtoHAsync, host, device, (size_t)bytes, stream)
                   : CS_CU(cuMemcpyHtoDAsync, device, host, (size_t)bytes, stream));
}

static void download_chunks(bench_path *path) {
    raw_path *self = of(path);
    for (uint64_t offset = 0; offset < path->bytes; offset += path->chunk_bytes) {
        copy_part(self, offset, cs_min(path->chunk_bytes, path->bytes - offset));
        set_counter(self, READY, ++self->chunks);
    }
    next_slot(self);
}

/* Chunks that have arrived together go up in one copy. */
static void *upload_chunks(bench_path *path) {
    raw_path *self = of(path);
    for (uint64_t offset = 0; offset < path->bytes;) {
        uint32_t arrived = bench_await(counter(self, READY), self->chunks + 1) - self->chunks;
        uint64_t bytes = cs_min(arrived * path->chunk_bytes, path->bytes - offset);
        copy_part(self, offset, bytes);
        if (self->needs_flush) {
            (void)cs_cu.cuStreamQuery(path->place->stream);
        }
        self->chunks += (uint32_t)((bytes + path->chunk_bytes - 1) / path->chunk_bytes);
        offset += bytes;
    }
    return current_slot(path);
}

static void copy_frame(bench_path *path) {
    copy_part(of(path), 0, path->bytes);
    next_slot(of(path));
}

static void finish_copies(bench_path *path) {
    bench_synchronize(path->place);
}

static void close_path(bench_path *path) {
    raw_path *self = of(path);
    bench_synchronize(path->place);
    bench_meet(path->pair);
    if (self->private_slots != 0) {
        bench_must(CS_CU(cuMemFree, self->private_slots));
    }
    bench_memory_close(&self->shared, path->pair);
    bench_memory_close(&self->page, path->pair);
    cs_os_handle_close(&self->doorbell);
    bench_meet(path->pair);
    free(self);
}

static const bench_path_calls *calls_for(const bench_path_options *options) {
    static const bench_path_calls polled = {acquire, publish, receive, release, drain, close_path};
    static const bench_path_calls sleeping = {acquire, publish_and_ring, sleep_and_receive, release,
                                              drain,   close_path};
    static const bench_path_calls chunked = {acquire, download_chunks, upload_chunks,
                                             release, drain,           close_path};
    static const bench_path_calls link = {current_slot, copy_frame,    current_slot,
                                          copy_frame,   finish_copies, close_path};
    if (options->transport == CUSHARE_TRANSPORT_STAGED) {
        return options->signal == BENCH_SIGNAL_NONE ? &link : &chunked;
    }
    return options->signal == BENCH_SIGNAL_DOORBELL ? &sleeping : &polled;
}

static bool stream_writes_work(const raw_path *self) {
    const bench_place *place = self->path.place;
    bool work = self->page.device != 0 && cs_cu.cuStreamWriteValue32 != NULL &&
                cs_cu.cuStreamWriteValue32(place->stream, self->page.device + TRIAL, 1, 0) == 0;
    bench_synchronize(place);
    return bench_larger_value(self->path.pair, !work) == 0;
}

static void describe(raw_path *self) {
    bench_path *path = &self->path;
    const char *name = !path->place->on_device ? "shared word"
                       : self->stream_writes   ? "stream write, host poll"
                                               : "synchronise, then signal";
    if (path->transport == CUSHARE_TRANSPORT_STAGED) {
        name = self->signal == BENCH_SIGNAL_NONE ? "both directions at once" : "overlapped chunks";
    }
    cs_format(path->name, sizeof path->name, "%s%s%s",
              self->signal == BENCH_SIGNAL_DOORBELL ? "doorbell, " : "", name,
              self->shared.kind == CUSHARE_TRANSPORT_MAPPED && !self->shared.pinned ? ", unpinned"
                                                                                    : "");
}

static void open_slots(raw_path *self) {
    bench_path *path = &self->path;
    uint64_t bytes = path->bytes * path->slots;
    bool staged = path->transport == CUSHARE_TRANSPORT_STAGED;
    bench_memory_open(&self->shared, path->pair, path->place,
                      staged ? CUSHARE_TRANSPORT_MAPPED : path->transport, bytes);
    if (staged) {
        bench_must(CS_CU(cuMemAlloc, &self->private_slots, (size_t)bytes));
    }
    cs_cu_pointer device = staged ? self->private_slots : self->shared.device;
    self->slots = path->place->on_device ? (char *)(uintptr_t)device : self->shared.host;
    if (self->slots == NULL) {
        bench_die("the baseline could not pin %llu bytes", (unsigned long long)bytes);
    }
}

bench_path *bench_raw_open(bench_pair *pair, const bench_path_options *options) {
    raw_path *self = bench_allocate(sizeof *self);
    const bench_place *place = options->place;
    self->path = (bench_path){.calls = calls_for(options),
                              .pair = pair,
                              .place = place,
                              .transport = options->transport,
                              .bytes = options->bytes,
                              .slots = options->slots,
                              .chunk_bytes = options->bytes,
                              .delivers = options->signal != BENCH_SIGNAL_NONE};
    self->signal = options->signal;
    self->needs_flush = cs_os_gpu_needs_flush();
    self->doorbell = CS_NO_HANDLE;

    bench_memory_open(&self->page, pair, place,
                      place->on_device ? CUSHARE_TRANSPORT_MAPPED : CUSHARE_TRANSPORT_HOST,
                      PAGE_BYTES);
    open_slots(self);
    if (options->signal == BENCH_SIGNAL_NONE && !pair->is_writer) {
        /* Keeps the two directions off the same host memory. */
        self->slot_offset = options->slots / 2 * options->bytes;
    }
    self->path.open_ns = self->page.import_ns + self->shared.import_ns;
    self->stream_writes = options->signal != BENCH_SIGNAL_SYNCHRONIZE && stream_writes_work(self);
    if (options->signal == BENCH_SIGNAL_DOORBELL) {
        if (pair->is_writer) {
            bench_must(cs_os_doorbell_create(&self->doorbell));
        }
        bench_pass_handle(pair, &self->doorbell);
    }
    describe(self);
    return &self->path;
}
