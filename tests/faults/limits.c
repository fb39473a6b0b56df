/* The header's limits, reached and passed; and how cost grows on the way there. */
#include "bystanders.h"
#include "scenario.h"
#include "suite.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MANY_READERS = 64, MANY_CHANNELS = 256, FRAMES = 200 };

static void sizes(void) {
    cushare_context *context = test_owner()->context;
    cushare_writer *writer = NULL;
    cushare_buffer *buffer = NULL;
    cushare_writer_options ring = {sizeof ring, .frame_bytes = CUSHARE_MAX_BYTES + 1};
    CHECK_FAILS(cushare_writer_create(context, test_name(), &ring, &writer), CUSHARE_TOO_LARGE,
                "1 TiB");
    ring = (cushare_writer_options){sizeof ring, CUSHARE_MAX_BYTES / 2 + 1, .slots = 2};
    CHECK_FAILS(cushare_writer_create(context, test_name(), &ring, &writer), CUSHARE_TOO_LARGE,
                "1 TiB");
    CHECK_FAILS(cushare_buffer_create(context, CUSHARE_MAX_BYTES + 1, NULL, &buffer),
                CUSHARE_TOO_LARGE, "1 TiB");
    CHECK_FAILS(cushare_buffer_create(context, CUSHARE_MAX_BYTES, NULL, &buffer),
                CUSHARE_OUT_OF_MEMORY, "no room");
}

static void descriptions(void) {
    cushare_context *owner = test_owner()->context;
    cushare_context *guest = test_guest()->context;
    cushare_tensor tensor = {.dtype = {CUSHARE_DTYPE_UINT, 8, 1}, .rank = CUSHARE_MAX_RANK};
    size_t room = CUSHARE_MAX_BUFFER_DESCRIPTION_BYTES - 16 - 16 * CUSHARE_MAX_RANK;
    char *metadata = calloc(1, room + 1);
    CHECK(metadata);
    metadata[room - 1] = 'z';
    cushare_description given = {sizeof given, &tensor, 1, metadata, room};
    cushare_description got = {sizeof got};
    cushare_buffer_options options = {sizeof options, .description = &given};
    cushare_buffer *made = NULL;
    cushare_buffer *opened = NULL;
    CHECK_OK(cushare_buffer_create(owner, 8, &options, &made));
    CHECK_OK(cushare_buffer_share(made, test_name()));
    CHECK_OK(cushare_buffer_open(guest, test_name(), NULL, PATIENT_MS, &opened));
    CHECK_OK(cushare_buffer_get_description(opened, &got));
    CHECK(got.metadata_bytes == room && memcmp(got.metadata, metadata, room) == 0);
    CHECK_EQUAL(got.tensors[0].rank, CUSHARE_MAX_RANK);
    cushare_buffer_close(opened);
    cushare_buffer_close(made);

    given.metadata_bytes++;
    CHECK_FAILS(cushare_buffer_create(owner, 8, &options, &made), CUSHARE_TOO_LARGE, "description");
    given.metadata_bytes = 0;
    tensor.rank++;
    CHECK_FAILS(cushare_buffer_create(owner, 8, &options, &made), CUSHARE_INVALID_ARGUMENT, "rank");
    free(metadata);
}

static void slots(void) {
    static cushare_frame *frames[CUSHARE_MAX_SLOTS];
    test_end *end = test_owner();
    cushare_writer_options ring = {sizeof ring, BYSTANDER_BYTES, .slots = CUSHARE_MAX_SLOTS + 1};
    cushare_reader_options greedy = {sizeof greedy, .max_held = CUSHARE_MAX_SLOTS};
    cushare_reader_options latest = {sizeof latest, CUSHARE_DELIVERY_LATEST};
    cushare_writer *writer = NULL;
    cushare_reader *reader = NULL;
    cushare_reader *extra = NULL;
    CHECK_FAILS(cushare_writer_create(end->context, test_name(), &ring, &writer),
                CUSHARE_INVALID_ARGUMENT, "at most 256");
    ring.slots--;
    CHECK_OK(cushare_writer_create(end->context, test_name(), &ring, &writer));
    CHECK_OK(cushare_reader_open(end->context, test_name(), &greedy, PATIENT_MS, &reader));
    CHECK_FAILS(cushare_reader_open(end->context, test_name(), &latest, PATIENT_MS, &extra),
                CUSHARE_LIMIT, "at most 256");
    for (uint64_t i = 0; i < CUSHARE_MAX_SLOTS; i++) {
        CHECK_OK(send_pattern(end, writer, i, PATIENT_MS));
    }
    CHECK_FAILS(send_pattern(end, writer, 0, 0), CUSHARE_TIMEOUT, "reader 1");
    for (uint64_t i = 0; i < CUSHARE_MAX_SLOTS; i++) {
        CHECK_OK(cushare_reader_receive(reader, end->stream, PATIENT_MS, &frames[i]));
    }
    for (uint64_t i = 0; i < CUSHARE_MAX_SLOTS; i++) {
        CHECK_PATTERN(end, cushare_frame_data(frames[i]), BYSTANDER_BYTES, i);
        CHECK_OK(cushare_frame_release(frames[i], end->stream));
    }
    CHECK_OK(cushare_writer_drain(writer, PATIENT_MS));
    cushare_reader_close(reader);
    CHECK_OK(cushare_writer_close(writer));
}

static void waitables(void) {
    enum { MOST = CUSHARE_MAX_WAITABLES };
    static cushare_buffer *handles[MOST + 1];
    static cushare_waitable *all[MOST + 1];
    os_limit_descriptors(2 * MOST);
    cushare_context *owner = test_owner()->context;
    cushare_context *guest = test_guest()->context;
    cushare_buffer *made = NULL;
    intptr_t pollable = 0;
    size_t index = 0;
    CHECK_OK(cushare_buffer_create(owner, 8, NULL, &made));
    CHECK_OK(cushare_buffer_share(made, test_name()));
    for (size_t i = 0; i <= MOST; i++) {
        CHECK_OK(cushare_buffer_open(guest, test_name(), NULL, PATIENT_MS, &handles[i]));
        CHECK_OK(cushare_buffer_acquire(handles[i], CUSHARE_ACCESS_READ, 0, NULL, PATIENT_MS));
        CHECK_OK(cushare_buffer_release(handles[i], NULL));
        all[i] = cushare_buffer_waitable(handles[i]);
    }
    CHECK_FAILS(cushare_wait_any(all, MOST + 1, 0, &index), CUSHARE_LIMIT, "1024");
    CHECK_FAILS(cushare_wait_any(all, MOST, BRIEF_MS, &index), CUSHARE_TIMEOUT, "1024");
    for (size_t i = 0; i < MOST; i++) {
        CHECK_OK(cushare_waitable_get_pollable(all[i], &pollable));
    }
    CHECK_FAILS(cushare_waitable_get_pollable(all[MOST], &(intptr_t){0}), CUSHARE_LIMIT, "1024");
    CHECK(!test_poll(pollable, 0));
    CHECK_OK(cushare_buffer_acquire(made, CUSHARE_ACCESS_WRITE, 0, NULL, PATIENT_MS));
    CHECK_OK(cushare_buffer_release(made, NULL));
    CHECK_OK(cushare_wait_any(all, MOST, PATIENT_MS, &index));
    CHECK(test_poll(pollable, PATIENT_MS));
    for (size_t i = 0; i <= MOST; i++) {
        cushare_buffer_close(handles[i]);
    }
    cushare_buffer_close(made);
}

static void writers(void) {
    static cushare_writer *all[CUSHARE_MAX_WRITERS];
    os_limit_descriptors(12 * CUSHARE_MAX_WRITERS);
    const test_end *end = test_owner();
    cushare_writer_options ring = {sizeof ring, BYSTANDER_BYTES, .slots = 1};
    cushare_reader *reader = NULL;
    cushare_writer *extra = NULL;
    CHECK_OK(cushare_reader_create(test_guest()->context, test_name(), NULL, &reader));
    for (uint64_t i = 0; i < CUSHARE_MAX_WRITERS; i++) {
        CHECK_OK(cushare_writer_open(end->context, test_name(), &ring, PATIENT_MS, &all[i]));
        CHECK_OK(send_pattern(end, all[i], i, PATIENT_MS));
    }
    CHECK_FAILS(cushare_writer_open(end->context, test_name(), &ring, PATIENT_MS, &extra),
                CUSHARE_LIMIT, "1024 writers");
    for (uint64_t i = 0; i < CUSHARE_MAX_WRITERS; i++) {
        receive_pattern(end, reader, i);
        CHECK_OK(cushare_writer_close(all[i]));
    }
    CHECK_OK(cushare_writer_open(end->context, test_name(), &ring, PATIENT_MS, &extra));
    CHECK_OK(cushare_writer_close(extra));
    cushare_reader_close(reader);
}

typedef struct cost {
    test_resources resources;
    uint64_t cpu_ns;
} cost;

static cost cost_now(void) {
    return (cost){test_count_resources(), test_cpu_ns()};
}

/* Prints what `count` of them cost, and gives the handles. */
static int64_t report_cost(const char *what, uint32_t count, cost start, cost joined,
                           uint64_t frames) {
    cost end = cost_now();
    int64_t handles = end.resources.handles - start.resources.handles;
    test_note("  %u %s: %.1f ms of CPU to set up, %.1f us a frame, %" PRId64 " KiB, %" PRId64
              " handles, %" PRId64 " threads",
              (unsigned)count, what, (double)(joined.cpu_ns - start.cpu_ns) / 1e6,
              (double)(end.cpu_ns - joined.cpu_ns) / 1e3 / (double)frames,
              (end.resources.resident_bytes - start.resources.resident_bytes) / 1024, handles,
              end.resources.threads - start.resources.threads);
    return handles;
}

static void read_frames(void) {
    test_end *end = test_guest();
    cushare_reader *reader = NULL;
    CHECK_OK(cushare_reader_open(end->context, test_name(), NULL, PATIENT_MS, &reader));
    STEP(PARENT);
    for (uint64_t i = 0; i < FRAMES; i++) {
        receive_pattern(end, reader, i);
    }
    AWAIT(PARENT);
    cushare_reader_close(reader);
}

static int64_t serve_readers(const test_end *end, uint32_t count) {
    test_peer *peers[MANY_READERS];
    cushare_writer_options ring = {sizeof ring, BYSTANDER_BYTES};
    cushare_writer *writer = NULL;
    cost start = cost_now();
    CHECK_OK(cushare_writer_create(end->context, test_name(), &ring, &writer));
    for (uint32_t i = 0; i < count; i++) {
        peers[i] = test_start_fresh(read_frames, 0, NULL);
        AWAIT(peers[i]);
    }
    cost joined = cost_now();
    for (uint64_t i = 0; i < FRAMES; i++) {
        CHECK_OK(send_pattern(end, writer, i, PATIENT_MS));
    }
    CHECK_OK(cushare_writer_drain(writer, PATIENT_MS));
    int64_t handles = report_cost("reader processes", count, start, joined, FRAMES);
    for (uint32_t i = 0; i < count; i++) {
        STEP(peers[i]);
        FINISH(peers[i]);
    }
    CHECK_OK(cushare_writer_close(writer));
    CHECK_FLAT(start.resources);
    return handles;
}

static void many_readers(void) {
    test_end *end = test_owner();
    int64_t quarter = serve_readers(end, MANY_READERS / 4);
    CHECK(serve_readers(end, MANY_READERS) <= 4 * quarter);
}

static int64_t serve_channels(const test_end *owner, const test_end *guest, uint32_t count) {
    enum { ROUNDS = 20 };
    static cushare_writer *writers[MANY_CHANNELS];
    static cushare_reader *readers[MANY_CHANNELS];
    cushare_writer_options ring = {sizeof ring, BYSTANDER_BYTES, .slots = 2};
    cost start = cost_now();
    for (uint32_t i = 0; i < count; i++) {
        char name[96];
        cs_format(name, sizeof name, "%s-%u", test_name(), (unsigned)i);
        CHECK_OK(cushare_writer_create(owner->context, name, &ring, &writers[i]));
        CHECK_OK(cushare_reader_open(guest->context, name, NULL, PATIENT_MS, &readers[i]));
    }
    cost joined = cost_now();
    for (uint32_t i = 0; i < ROUNDS * count; i++) {
        CHECK_OK(send_pattern(owner, writers[i % count], i, PATIENT_MS));
        receive_pattern(guest, readers[i % count], i);
    }
    int64_t handles = report_cost("channels, both ends", count, start, joined, ROUNDS * count);
    for (uint32_t i = 0; i < count; i++) {
        cushare_reader_close(readers[i]);
        CHECK_OK(cushare_writer_close(writers[i]));
    }
    EVENTUALLY(test_count_resources().handles <= start.resources.handles);
    return handles;
}

static void many_channels(void) {
    os_limit_descriptors(16 * MANY_CHANNELS);
    test_end *owner = test_owner();
    test_end *guest = test_guest();
    int64_t quarter = serve_channels(owner, guest, MANY_CHANNELS / 4);
    /* The last handshake may still be closing a few. */
    CHECK(serve_channels(owner, guest, MANY_CHANNELS) <= 4 * quarter + 16);
}

const test_case limit_cases[] = {
    {"limit/sizes", sizes, ON_HOST | ON_VMM},
    {"limit/descriptions", descriptions, ON_HOST},
    {"limit/slots", slots, ON_HOST | ON_VMM},
    {"limit/waitables", waitables, ON_HOST},
    {"limit/writers", writers, ON_HOST},
    {"scale/readers", many_readers, ON_HOST, 600},
    {"scale/channels", many_channels, ON_HOST, 600},
    {NULL},
};
