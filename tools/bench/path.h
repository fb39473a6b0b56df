/* A way to get frames from the writer to the reader: the library, or a baseline. Measurements see
 * only this interface, so every contestant is timed by the same code. Both workers open and close
 * a path together, and each then calls its own half. */
#ifndef BENCH_PATH_H
#define BENCH_PATH_H

#include "bench/place.h"

#define BENCH_MAX_READERS 8

/* How a baseline tells the other side that a frame is ready, or free. */
typedef enum bench_signal {
    BENCH_SIGNAL_STREAM_WRITE, /* polled on the host; on the host, a plain store */
    BENCH_SIGNAL_SYNCHRONIZE,  /* wait for the stream, then store */
    BENCH_SIGNAL_DOORBELL,     /* as STREAM_WRITE, but the reader sleeps until the publish */
    BENCH_SIGNAL_NONE          /* staged copies that wait for nothing: the link's own limit */
} bench_signal;

/* How a baseline copies a frame that it sends. */
typedef enum bench_way {
    BENCH_WAY_PLAIN,
    BENCH_WAY_EVENT, /* the same, with an interprocess event in place of a stream write */
    BENCH_WAY_ROWS,  /* an upload */
    BENCH_WAY_ENGINE,
    BENCH_WAY_HOST, /* a download and an upload; each later value has twice as many chunks */
    BENCH_WAY_COUNT = BENCH_WAY_HOST + 4
} bench_way;

typedef struct bench_path_options {
    const bench_place *place; /* this side's */
    cushare_transport transport;
    uint64_t bytes;
    uint32_t slots;      /* 0: the library's default */
    uint32_t readers;    /* the library only; 0 means 1 */
    bench_signal signal; /* baselines only */
    bool sends;          /* the library only: the writer's GPU memory is copied into each frame */
} bench_path_options;

typedef struct bench_path bench_path;

typedef struct bench_path_calls {
    void *(*acquire)(bench_path *path);
    void (*publish)(bench_path *path);
    void *(*receive)(bench_path *path);
    void (*release)(bench_path *path);
    /* The writer waits until every frame has been released. */
    void (*drain)(bench_path *path);
    void (*close)(bench_path *path);
} bench_path_calls;

struct bench_path {
    const bench_path_calls *calls;
    bench_pair *pair;
    const bench_place *place;
    cushare_transport transport;
    uint64_t bytes;
    uint32_t slots;
    uint32_t frames;      /* that this side has published or released */
    uint64_t chunk_bytes; /* a staged baseline's; it may change while the path is drained */
    uint64_t open_ns;     /* what opening cost the reader */
    bool delivers;        /* false for BENCH_SIGNAL_NONE, whose bytes cannot be checked */
    bool awaits_upload;   /* its receive gives a staged frame that is complete */
    char name[96];        /* of a baseline */
};

/* Gives NULL on both sides, with the thread's message set, if the transport does not work here.
 * CUSHARE_TRANSPORT_NONE leaves the choice to the library. */
bench_path *bench_library_try(bench_pair *pair, const bench_path_options *options);
bench_path *bench_library_open(bench_pair *pair, const bench_path_options *options);
/* Waits, on the reader's side, for a frame that never comes. */
void bench_library_idle(bench_path *path, uint32_t milliseconds);

bench_path *bench_raw_open(bench_pair *pair, const bench_path_options *options);
/* For one frame at a time. It gives NULL on both sides if the driver lacks the way's signal. */
bench_path *bench_raw_send_try(bench_pair *pair, const bench_path_options *options, bench_way way);

static inline void bench_path_close(bench_path *path) {
    path->calls->close(path);
}

#endif
