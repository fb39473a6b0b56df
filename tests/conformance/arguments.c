/* Wrong arguments and calls out of turn: each is named, and nothing is lost. */
#include "suite.h"

#define REFUSED(call, words) CHECK_FAILS(call, CUSHARE_INVALID_ARGUMENT, words)
#define NULL_REFUSED(call) REFUSED(call, "NULL")

static void nulls(void) {
    become(OWNER);
    create_writer(2);
    open_reader(READ_ALL);
    create_buffer(0);
    cushare_writer *writer = me.writer;
    cushare_reader *reader = me.reader;
    cushare_buffer *buffer = me.buffer;
    cushare_frame *frame = NULL;
    cushare_waitable *waitable = NULL;
    cushare_description description = EMPTY(cushare_description);
    size_t index = 0;
    intptr_t pollable = 0;

    NULL_REFUSED(cushare_transports_parse(NULL, &me.transports));
    NULL_REFUSED(cushare_context_create(NULL, NULL));
    NULL_REFUSED(cushare_context_get_info(me.context, NULL));
    NULL_REFUSED(cushare_copy(me.context, NULL, "x", 1, NULL));
    NULL_REFUSED(cushare_stream_synchronize(NULL, NULL, 0));
    NULL_REFUSED(cushare_stream_order(NULL, NULL, NULL));
    NULL_REFUSED(cushare_list(me.context, 0, NULL));
    NULL_REFUSED(cushare_probe(NULL, NULL));
    NULL_REFUSED(cushare_writer_create(NULL, "x", NULL, &writer));
    NULL_REFUSED(cushare_writer_create(me.context, "x", NULL, NULL));
    NULL_REFUSED(cushare_writer_wait_readers(NULL, 1, 0));
    NULL_REFUSED(cushare_writer_acquire(NULL, 1, NULL, 0, &frame));
    NULL_REFUSED(cushare_writer_acquire(me.writer, 1, NULL, 0, NULL));
    NULL_REFUSED(cushare_writer_send(me.writer, NULL, 1, NULL, NULL, 0));
    NULL_REFUSED(cushare_writer_flush(NULL, 0));
    NULL_REFUSED(cushare_writer_drain(NULL, 0));
    NULL_REFUSED(cushare_writer_evict(NULL, 1));
    NULL_REFUSED(cushare_writer_get_info(me.writer, NULL));
    NULL_REFUSED(cushare_writer_get_connection(me.writer, 0, NULL));
    NULL_REFUSED(cushare_reader_open(NULL, "x", NULL, 0, &reader));
    NULL_REFUSED(cushare_reader_receive(NULL, NULL, 0, &frame));
    NULL_REFUSED(cushare_reader_receive(me.reader, NULL, 0, NULL));
    NULL_REFUSED(cushare_reader_get_connection(me.reader, NULL));
    NULL_REFUSED(cushare_frame_get_info(NULL, &EMPTY(cushare_frame_info)));
    NULL_REFUSED(cushare_frame_get_description(NULL, &description));
    NULL_REFUSED(cushare_frame_describe(NULL, &description));
    NULL_REFUSED(cushare_frame_truncate(NULL, 0));
    NULL_REFUSED(cushare_frame_set_origin(NULL, NULL));
    NULL_REFUSED(cushare_frame_requeue(NULL));
    NULL_REFUSED(cushare_frame_publish(NULL, NULL));
    NULL_REFUSED(cushare_buffer_create(NULL, 1, NULL, &buffer));
    NULL_REFUSED(cushare_buffer_export(me.context, NULL, 1, 0, NULL, NULL, &buffer));
    NULL_REFUSED(cushare_buffer_open(me.context, "x", NULL, 0, NULL));
    NULL_REFUSED(cushare_buffer_open_ticket(me.context, NULL, NULL, 0, &buffer));
    NULL_REFUSED(cushare_buffer_acquire(NULL, CUSHARE_ACCESS_READ, 0, NULL, 0));
    NULL_REFUSED(cushare_buffer_release(NULL, NULL));
    NULL_REFUSED(cushare_buffer_discard(NULL, NULL));
    NULL_REFUSED(cushare_buffer_wait_unshared(NULL, 0));
    NULL_REFUSED(cushare_buffer_get_info(me.buffer, NULL));
    NULL_REFUSED(cushare_buffer_get_description(me.buffer, NULL));
    NULL_REFUSED(cushare_buffer_get_connection(me.buffer, NULL));
    NULL_REFUSED(cushare_buffer_share(NULL, "x"));
    NULL_REFUSED(cushare_buffer_share_ticket(me.buffer, NULL, 0, NULL));
    NULL_REFUSED(cushare_ticket_info(NULL, &EMPTY(cushare_ticket_details)));
    NULL_REFUSED(cushare_ticket_revoke(me.context, NULL, 0));
    NULL_REFUSED(cushare_keeper_start(NULL, "x"));
    NULL_REFUSED(cushare_keeper_wait_idle(NULL, 0, 0));
    NULL_REFUSED(cushare_wait_any(NULL, 1, 0, &index));
    NULL_REFUSED(cushare_wait_any(&waitable, 1, 0, &index));
    NULL_REFUSED(cushare_waitable_get_pollable(NULL, &pollable));
    CHECK(!writer && !reader && !buffer && !frame);

    CHECK(!cushare_frame_data(NULL) && !cushare_frame_bytes(NULL));
    CHECK(!cushare_buffer_data(NULL) && !cushare_buffer_bytes(NULL));
    CHECK(!cushare_writer_waitable(NULL) && !cushare_reader_waitable(NULL));
    CHECK(!cushare_buffer_waitable(NULL));
    CHECK_OK(cushare_frame_release(NULL, NULL));
    cushare_interrupt(NULL);
    cushare_resume(NULL);
    cushare_free(NULL);
    put(1);
    get(1);
}

static void names(void) {
    become(OWNER);
    create_buffer(0);
    char too_long[CUSHARE_MAX_NAME_BYTES + 2];
    cs_format(too_long, sizeof too_long, "%256s", "x");
    const struct {
        const char *name, *cause;
    } wrong[] = {{NULL, "NULL"},     {"", "empty"},         {too_long, "255"},
                 {"a\xff", "UTF-8"}, {"\xc0\xaf", "UTF-8"}, {"\xed\xa0\x80", "UTF-8"}};
    for (size_t i = 0; i < CS_COUNT(wrong); i++) {
        cushare_buffer *buffer = NULL;
        REFUSED(cushare_writer_create(me.context, wrong[i].name, NULL, &me.writer), wrong[i].cause);
        REFUSED(cushare_reader_open(me.context, wrong[i].name, NULL, 0, &me.reader),
                wrong[i].cause);
        REFUSED(cushare_buffer_open(me.context, wrong[i].name, NULL, 0, &buffer), wrong[i].cause);
        REFUSED(cushare_buffer_share(me.buffer, wrong[i].name), wrong[i].cause);
    }
}

#define CONTEXT_REFUSED(words, ...)                                                                \
    REFUSED(cushare_context_create(&SIZED(cushare_context_options, __VA_ARGS__), &context), words)
#define WRITER_REFUSED(status, words, ...)                                                         \
    CHECK_FAILS(cushare_writer_create(me.context, test_name(),                                     \
                                      &SIZED(cushare_writer_options, __VA_ARGS__), &me.writer),    \
                status, words)
#define TICKET_REFUSED(words, ...)                                                                 \
    REFUSED(cushare_buffer_share_ticket(me.buffer, &SIZED(cushare_ticket_options, __VA_ARGS__), 0, \
                                        me.ticket),                                                \
            words)

static void options(void) {
    become(OWNER);
    cushare_context *context = NULL;
    CONTEXT_REFUSED("location", .location = (cushare_location)7);
    CONTEXT_REFUSED("reserved", .reserved = 1);
    CONTEXT_REFUSED("transport", .transports = 64);
    CONTEXT_REFUSED("directory", .location = CUSHARE_LOCATION_HOST, .allowed_users = "*");

    WRITER_REFUSED(CUSHARE_INVALID_ARGUMENT, "slots", .slots = CUSHARE_MAX_SLOTS + 1);
    WRITER_REFUSED(CUSHARE_INVALID_ARGUMENT, "transport", .transports = 64);
    WRITER_REFUSED(CUSHARE_INVALID_ARGUMENT, "max_frame_bytes", .frame_bytes = 2,
                   .max_frame_bytes = 1);
    WRITER_REFUSED(CUSHARE_TOO_LARGE, "", .frame_bytes = UINT64_MAX);
    WRITER_REFUSED(CUSHARE_OUT_OF_MEMORY, "memory", .frame_bytes = CUSHARE_MAX_BYTES / 4,
                   .slots = 2);
    create_writer(2);
    REFUSED(cushare_reader_open(me.context, test_name(),
                                &SIZED(cushare_reader_options, .delivery = (cushare_delivery)2), 0,
                                &me.reader),
            "delivery");
    CHECK_FAILS(
        cushare_reader_open(me.context, test_name(),
                            &SIZED(cushare_reader_options, .max_held = CUSHARE_MAX_SLOTS + 1), 0,
                            &me.reader),
        CUSHARE_LIMIT, "max_held");

    REFUSED(cushare_buffer_create(me.context, 1, &SIZED(cushare_buffer_options, .flags = 64),
                                  &me.buffer),
            "flags");
    CHECK_FAILS(cushare_buffer_create(me.context, UINT64_MAX, NULL, &me.buffer), CUSHARE_TOO_LARGE,
                "");
    CHECK_FAILS(cushare_buffer_create(me.context, CUSHARE_MAX_BYTES / 2, NULL, &me.buffer),
                CUSHARE_OUT_OF_MEMORY, "memory");
    REFUSED(
        cushare_buffer_export(me.context, &me, 1, (cushare_export_mode)2, NULL, NULL, &me.buffer),
        "mode");
    create_buffer(0);
    REFUSED(cushare_buffer_acquire(me.buffer, (cushare_access)2, 0, NULL, 0), "access");
    TICKET_REFUSED("flags", .flags = 64);
    TICKET_REFUSED("reserved", .reserved = 1);
    TICKET_REFUSED("range", .offset = BUFFER_BYTES + 1);
    TICKET_REFUSED("range", .offset = 2, .bytes = UINT64_MAX);

    cushare_waitable *waitable = cushare_writer_waitable(me.writer);
    size_t index = 0;
    REFUSED(cushare_wait_any(&waitable, 0, 0, &index), "count");
    CHECK_FAILS(cushare_wait_any(&waitable, CUSHARE_MAX_WAITABLES + 1, 0, &index), CUSHARE_LIMIT,
                "1024");
}

static void refuse_environment(void) {
    cushare_context *context = NULL;
    CONTEXT_REFUSED("CUSHARE_TRANSPORT", .location = CUSHARE_LOCATION_HOST);
    CHECK_TEXT(cushare_last_error(), "warp");
}

static void environment(void) {
    const char *const variables[] = {"CUSHARE_TRANSPORT=vmm,warp", NULL};
    FINISH(test_start_fresh(refuse_environment, 0, variables));
}

/* A program built against a later header passes longer structs. */
static void struct_sizes(void) {
    become(OWNER);
    struct {
        cushare_writer_options known;
        uint64_t later;
    } longer = {{.struct_size = 0, .slots = 3}, 1};
    REFUSED(cushare_writer_create(me.context, test_name(), &longer.known, &me.writer),
            "struct_size");
    longer.known.struct_size = sizeof longer;
    REFUSED(cushare_writer_create(me.context, test_name(), &longer.known, &me.writer),
            "cushare_writer_options");
    longer.later = 0;
    CHECK_OK(cushare_writer_create(me.context, test_name(), &longer.known, &me.writer));
    CHECK_EQUAL(writer_info().slots, 3);
    cushare_writer_info unsized = {0};
    REFUSED(cushare_writer_get_info(me.writer, &unsized), "struct_size");
}

static void frames_too_large(void) {
    become(OWNER);
    cushare_writer_options capped =
        SIZED(cushare_writer_options, .frame_bytes = 256, .max_frame_bytes = FRAME_BYTES,
              .max_description_bytes = 100);
    CHECK_OK(cushare_writer_create(me.context, test_name(), &capped, &me.writer));
    open_reader(READ_ALL);
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_writer_acquire(me.writer, FRAME_BYTES + 1, me.stream, 0, &frame),
                CUSHARE_TOO_LARGE, "max_frame_bytes");
    CHECK_FAILS(cushare_writer_acquire(me.writer, UINT64_MAX, me.stream, 0, &frame),
                CUSHARE_TOO_LARGE, "max_frame_bytes");
    static const char metadata[101];
    cushare_description wordy =
        SIZED(cushare_description, .metadata = metadata, .metadata_bytes = sizeof metadata);
    for (int i = 0; i < 40; i++) {
        CHECK_FAILS(cushare_writer_send(me.writer, "x", 1, &wordy, me.stream, PATIENT_MS),
                    CUSHARE_TOO_LARGE, "max_description_bytes");
    }
    frame = fill_frame(FRAME_BYTES, 1, me.stream);
    wordy.metadata_bytes--;
    CHECK_OK(cushare_frame_describe(frame, &wordy));
    CHECK_OK(cushare_frame_publish(frame, me.stream));
    get(1);
}

static void failed_growth_loses_nothing(void) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    cushare_writer_options uncapped =
        SIZED(cushare_writer_options, .max_frame_bytes = CUSHARE_MAX_BYTES, .slots = 2);
    CHECK_OK(cushare_writer_create(me.context, test_name(), &uncapped, &me.writer));
    ASK(reader, open_reader, READ_ALL);
    put(1);
    cushare_frame *frame = NULL;
    CHECK_FAILS(
        cushare_writer_acquire(me.writer, CUSHARE_MAX_BYTES / 8, me.stream, PATIENT_MS, &frame),
        CUSHARE_OUT_OF_MEMORY, "memory");
    put(1);
    ASK(reader, get, 2);
    ASK(reader, check_transport, test_current_setup()->transport);
    DISMISS(reader);
}

static void tensors(void) {
    static const cushare_tensor wrong[] = {
        {.dtype = {0, 8}, .rank = 1, .shape = {1025}},
        {.offset = 1021, .dtype = {0, 32}},
        {.offset = UINT64_MAX, .dtype = {0, 8}},
        {.dtype = {0, 8, 4}, .rank = 1, .shape = {257}},
        {.dtype = {0, 8}, .rank = CUSHARE_MAX_RANK + 1},
        {.dtype = {0, 8}, .rank = 1, .shape = {-1}},
        {.dtype = {0, 8}, .rank = 1, .shape = {2}, .strides = {-1}},
        {.dtype = {0, 8}, .rank = 1, .shape = {3}, .strides = {INT64_MIN}},
        {.dtype = {0, 8}, .rank = 2, .shape = {INT64_C(1) << 32, INT64_C(1) << 32}},
        {.dtype = {0, 0}},
    };
    static const cushare_tensor right[] = {
        {.dtype = {0, 8}, .rank = 1, .shape = {1024}},
        {.dtype = {0, 8}, .rank = 2, .shape = {0, 5000}},
        {.dtype = {0, 8}, .rank = 2, .shape = {5000, 4}, .strides = {0, 1}},
        {.dtype = {17, 4}, .rank = 1, .shape = {2048}},
    };
    become(OWNER);
    create_writer(2);
    cushare_frame *frame = me.held[0] = fill_frame(1024, 1, me.stream);
    cushare_description description = SIZED(cushare_description, .tensor_count = 1);
    NULL_REFUSED(cushare_frame_describe(frame, &description));
    for (size_t i = 0; i < CS_COUNT(wrong); i++) {
        description.tensors = &wrong[i];
        REFUSED(cushare_frame_describe(frame, &description), "tensor");
        REFUSED(cushare_buffer_create(me.context, 1024,
                                      &SIZED(cushare_buffer_options, .description = &description),
                                      &me.buffer),
                "tensor");
    }
    description = SIZED(cushare_description, .tensors = right, .tensor_count = CS_COUNT(right));
    CHECK_OK(cushare_frame_describe(frame, &description));
    REFUSED(cushare_frame_truncate(frame, 1023), "tensor");
}

#define OUT_OF_TURN(call, words) CHECK_FAILS(call, CUSHARE_INVALID_STATE, words)

static void out_of_turn(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    ASK(writer, put, 1);
    hold(0);
    OUT_OF_TURN(cushare_frame_publish(me.held[0], me.stream), "received");
    OUT_OF_TURN(cushare_frame_truncate(me.held[0], 1), "received");
    OUT_OF_TURN(cushare_frame_set_origin(me.held[0], &EMPTY(cushare_frame_info)), "received");
    OUT_OF_TURN(cushare_frame_describe(me.held[0], sample_description()), "received");
    OUT_OF_TURN(cushare_frame_requeue(me.held[0]), "queue");
    let_go(0);
    REFUSED(cushare_buffer_open(me.context, test_name(), NULL, PATIENT_MS, &me.buffer), "channel");
    close_reader(0);
    ASK(writer, close_writer, 0);

    ASK(writer, create_buffer, 0);
    ASK(writer, share_name, 0);
    REFUSED(cushare_reader_open(me.context, test_name(), NULL, PATIENT_MS, &me.reader), "buffer");
    open_name(0);
    OUT_OF_TURN(cushare_buffer_release(me.buffer, me.stream), "acquire");
    OUT_OF_TURN(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, 0), "writ");
    OUT_OF_TURN(cushare_buffer_wait_unshared(me.buffer, 0), "creat");
    begin_read(0);
    OUT_OF_TURN(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, 0), "release");
    end_access(0);
    OUT_OF_TURN(cushare_keeper_wait_idle(me.context, 0, 0), "keeper");
    DISMISS(writer);
}

static void writes_need_their_stream(void) {
    become(OWNER);
    create_writer(2);
    create_buffer(0);
    me.held[0] = fill_frame(1, 1, me.stream);
    REFUSED(cushare_frame_publish(me.held[0], CUSHARE_STREAM_UNKNOWN), "stream");
    begin_write(0);
    REFUSED(cushare_buffer_release(me.buffer, CUSHARE_STREAM_UNKNOWN), "stream");
    end_access(0);
    read_version(1);
}

const test_case argument_cases[] = {
    {"argument/nulls", nulls, ON_HOST},
    {"argument/names", names, ON_HOST},
    {"argument/options", options, ON_HOST | ON_VMM | ON_IPC},
    {"argument/environment", environment, ON_HOST},
    {"argument/struct-sizes", struct_sizes, ON_HOST},
    {"argument/frames-too-large", frames_too_large, ON_HOST | ON_VMM | ON_STAGED},
    {"argument/failed-growth", failed_growth_loses_nothing, ON_TRANSPORTS | ON_LINUX},
    {"argument/tensors", tensors, ON_HOST},
    {"argument/out-of-turn", out_of_turn, ON_HOST | ON_STAGED},
    {"argument/writes-need-their-stream", writes_need_their_stream, ON_VMM},
    {NULL},
};
