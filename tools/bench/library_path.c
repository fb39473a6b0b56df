/* The library's channel, used as any program would use it. */
#include "bench/path.h"

#include "shared/support.h"

#include <stdlib.h>

typedef struct background_reader {
    cushare_reader *reader;
    void *stream;
    uv_thread_t thread;
} background_reader;

typedef struct library_path {
    bench_path path;
    cushare_writer *writer;
    cushare_reader *reader;
    cushare_frame *frame;
    void *stream;
    cs_cu_pointer source; /* of a writer that sends */
    uint32_t background_count;
    background_reader background[BENCH_MAX_READERS - 1];
} library_path;

static library_path *of(bench_path *path) {
    return CS_CONTAINER(path, library_path, path);
}

static void *acquire(bench_path *path) {
    library_path *self = of(path);
    bench_must(cushare_writer_acquire(self->writer, path->bytes, self->stream, CUSHARE_FOREVER,
                                      &self->frame));
    return cushare_frame_data(self->frame);
}

static void publish(bench_path *path) {
    bench_must(cushare_frame_publish(of(path)->frame, of(path)->stream));
    path->frames++;
}

/* The data is ready when it is sent. */
static void *await_source(bench_path *path) {
    bench_synchronize(path->place);
    return (void *)(uintptr_t)of(path)->source;
}

static void send_source(bench_path *path) {
    library_path *self = of(path);
    bench_must(cushare_writer_send(self->writer, (void *)(uintptr_t)self->source, path->bytes, NULL,
                                   self->stream, CUSHARE_FOREVER));
    path->frames++;
}

static void *receive(bench_path *path) {
    library_path *self = of(path);
    bench_must(cushare_reader_receive(self->reader, self->stream, CUSHARE_FOREVER, &self->frame));
    return cushare_frame_data(self->frame);
}

static void release(bench_path *path) {
    bench_must(cushare_frame_release(of(path)->frame, of(path)->stream));
    path->frames++;
}

static void drain(bench_path *path) {
    bench_must(cushare_writer_drain(of(path)->writer, CUSHARE_FOREVER));
}

static cushare_transport transport_of(cushare_reader *reader) {
    cushare_connection connection = {.struct_size = sizeof connection};
    bench_must(cushare_reader_get_connection(reader, &connection));
    return connection.transport;
}

static void close_path(bench_path *path) {
    library_path *self = of(path);
    bench_synchronize(path->place);
    bench_meet(path->pair);
    bench_must(cushare_writer_close(self->writer));
    for (uint32_t i = 0; i < self->background_count; i++) {
        background_reader *background = &self->background[i];
        uv_thread_join(&background->thread);
        cushare_reader_close(background->reader);
        if (background->stream != NULL) {
            bench_must(CS_CU(cuStreamDestroy, background->stream));
        }
    }
    cushare_reader_close(self->reader);
    if (self->source) {
        bench_must(CS_CU(cuMemFree, self->source));
    }
    bench_meet(path->pair);
    free(self);
}

static void read_until_end(void *argument) {
    background_reader *self = argument;
    cushare_frame *frame = NULL;
    cushare_status status;
    while ((status = cushare_reader_receive(self->reader, self->stream, CUSHARE_FOREVER, &frame)) !=
           CUSHARE_END) {
        bench_must(status);
        bench_must(cushare_frame_release(frame, self->stream));
    }
}

static cushare_status open_reader(const bench_path *path, const char *name,
                                  cushare_reader **reader) {
    cushare_reader_options options = {.struct_size = sizeof options,
                                      .max_held = path->slots == 1 ? 1 : 0,
                                      .transports = (uint32_t)path->transport};
    return cushare_reader_open(path->place->context, name, &options, CUSHARE_FOREVER, reader);
}

static void start_background_reader(library_path *self, const char *name) {
    background_reader *background = &self->background[self->background_count++];
    bench_must(open_reader(&self->path, name, &background->reader));
    if (self->path.place->on_device) {
        bench_must(CS_CU(cuStreamCreate, &background->stream, CS_CU_STREAM_NON_BLOCKING));
    }
    bench_must(cs_os_thread_start(&background->thread, read_until_end, background));
}

/* Whether a step worked on both sides. Only the lack of a transport is survived. */
static bool both_succeeded(bench_pair *pair, cushare_status status) {
    if (status != CUSHARE_NO_TRANSPORT) {
        bench_must(status);
        tool_set_error("%s", "");
    }
    return bench_larger_value(pair, status != CUSHARE_OK) == 0;
}

static bool connect_ends(library_path *self, const char *name) {
    bench_path *path = &self->path;
    cushare_status status = CUSHARE_OK;
    if (path->pair->is_writer) {
        cushare_writer_options options = {.struct_size = sizeof options,
                                          .frame_bytes = path->bytes,
                                          .slots = path->slots,
                                          .transports = (uint32_t)path->transport};
        status = cushare_writer_create(path->place->context, name, &options, &self->writer);
    }
    if (!both_succeeded(path->pair, status)) {
        return false;
    }
    if (!path->pair->is_writer) {
        uint64_t start = cushare_now_ns();
        status = open_reader(path, name, &self->reader);
        path->open_ns = cushare_now_ns() - start;
    }
    return both_succeeded(path->pair, status);
}

bench_path *bench_library_try(bench_pair *pair, const bench_path_options *options) {
    static const bench_path_calls calls = {acquire, publish, receive, release, drain, close_path};
    static const bench_path_calls sending = {await_source, send_source, receive,
                                             release,      drain,       close_path};
    library_path *self = bench_allocate(sizeof *self);
    bench_path *path = &self->path;
    uint32_t readers = (uint32_t)cs_max(options->readers, 1);
    *path = (bench_path){.calls = options->sends ? &sending : &calls,
                         .pair = pair,
                         .place = options->place,
                         .transport = options->transport,
                         .bytes = options->bytes,
                         .slots = options->slots,
                         .delivers = true,
                         .awaits_upload = true};
    self->stream = options->place->stream;
    if (options->sends && pair->is_writer) {
        bench_must(CS_CU(cuMemAlloc, &self->source, (size_t)options->bytes));
    }

    char name[CUSHARE_MAX_NAME_BYTES];
    cs_format(name, sizeof name, "%s-%llu", pair->address, (unsigned long long)pair->exchanges);
    if (!connect_ends(self, name)) {
        tool_failure failure = {0};
        tool_failure_keep(&failure, CUSHARE_NO_TRANSPORT);
        close_path(path);
        (void)tool_failure_raise(&failure);
        return NULL;
    }

    cushare_writer_info info = {.struct_size = sizeof info};
    cushare_transport chosen = CUSHARE_TRANSPORT_NONE;
    if (pair->is_writer) {
        bench_must(cushare_writer_wait_readers(self->writer, readers, CUSHARE_FOREVER));
        bench_must(cushare_writer_get_info(self->writer, &info));
    } else {
        while (self->background_count + 1 < readers) {
            start_background_reader(self, name);
        }
        chosen = transport_of(self->reader);
    }
    path->slots = (uint32_t)bench_writers_value(pair, info.slots);
    path->transport = (cushare_transport)bench_larger_value(pair, (uint64_t)chosen);
    return path;
}

bench_path *bench_library_open(bench_pair *pair, const bench_path_options *options) {
    bench_path *path = bench_library_try(pair, options);
    if (path == NULL) {
        bench_die("%s", cushare_last_error());
    }
    return path;
}

void bench_library_idle(bench_path *path, uint32_t milliseconds) {
    library_path *self = of(path);
    cushare_status status =
        cushare_reader_receive(self->reader, self->stream, milliseconds, &self->frame);
    if (status != CUSHARE_TIMEOUT) {
        bench_die("an idle reader got %s", cushare_status_name(status));
    }
}
