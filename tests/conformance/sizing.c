/* A ring grows as far as ordinary work needs, and its memory comes back. */
#include "suite.h"

#include "cuda_sim.h"
#include "platform.h"

#include <stdlib.h>

#define LARGE_BYTES (3 * CS_MIB)

static void create_with(cushare_writer_options options) {
    become(OWNER);
    options.struct_size = sizeof options;
    options.frame_bytes = FRAME_BYTES;
    CHECK_OK(cushare_writer_create(me.context, test_name(), &options, &me.writer));
}

static void trimming_waits_for_readers(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    uint64_t at_first = writer_info().memory_bytes;
    put_bytes(LARGE_BYTES);
    ASK(reader, hold, 0);
    CHECK_OK(cushare_writer_trim(me.writer));
    CHECK_EQUAL(writer_info().memory_bytes - 2 * LARGE_BYTES >= at_first, true);
    ASK(reader, let_go, 0);
    EVENTUALLY(writer_info().memory_bytes == at_first);
    put(2);
    ASK(reader, get, 2);
    DISMISS(reader);
}

static void trimming_keeps_an_unread_newest_frame(void) {
    test_peer *reader = write_to_peer(4, READ_LATEST);
    uint64_t at_first = writer_info().memory_bytes;
    put_bytes(LARGE_BYTES);
    CHECK_OK(cushare_writer_trim(me.writer));
    uv_sleep(BRIEF_MS);
    ASK(reader, get, 1);
    EVENTUALLY(writer_info().memory_bytes == at_first);
    DISMISS(reader);
}

static void a_quiet_ring_trims_itself(void) {
    test_peer *reader = start(GUEST);
    create_with((cushare_writer_options){.slots = 2, .trim_after_ms = BRIEF_MS});
    uint64_t at_first = writer_info().memory_bytes;
    put_bytes(LARGE_BYTES);
    EVENTUALLY(writer_info().memory_bytes == at_first);
    ASK(reader, open_reader, READ_LATEST | READ_HOLD_FOUR);
    CHECK_EQUAL(writer_info().slots, 6);
    ASK(reader, close_reader, 0);
    EVENTUALLY(writer_info().memory_bytes == at_first);
    /* Small frames that go on do not keep the room that one large frame took. */
    put_bytes(LARGE_BYTES);
    EVENTUALLY((put(1), writer_info().memory_bytes == at_first));
    DISMISS(reader);
}

static void the_writer_caps_its_slots(void) {
    create_with((cushare_writer_options){.max_slots = 5});
    CHECK_EQUAL(writer_info().slots, 5);
    open_reader(READ_LATEST);
    cushare_reader *second = NULL;
    cushare_reader_options options =
        SIZED(cushare_reader_options, .delivery = CUSHARE_DELIVERY_LATEST);
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), &options, PATIENT_MS, &second),
                CUSHARE_LIMIT, "max_slots");
    cushare_writer *refused = NULL;
    CHECK_FAILS(cushare_writer_create(me.context, "x",
                                      &SIZED(cushare_writer_options, .slots = 3, .max_slots = 2),
                                      &refused),
                CUSHARE_INVALID_ARGUMENT, "max_slots");
}

static void a_stopped_reader_is_offered_nothing(void) {
    test_peer *reader = write_to_peer(4, READ_LATEST);
    uint64_t at_first = writer_info().memory_bytes;
    test_stop(reader);
    /* More segments than its connection has room for messages. */
    for (int i = 0; i < 150; i++) {
        put_bytes(2 * FRAME_BYTES);
        CHECK_OK(cushare_writer_trim(me.writer));
        put(1);
    }
    /* On `ipc`, the segment that it has mapped must stay. */
    EVENTUALLY(writer_info().memory_bytes <= 2 * at_first);
    CHECK_EQUAL(writer_info().readers, 1);
    test_resume(reader);
    ASK(reader, get_number, 300);
    DISMISS(reader);
}

enum { MANY_TENSORS = 5000 };

static void get_many_tensors(int64_t count) {
    cushare_frame *frame = NULL;
    cushare_description got = EMPTY(cushare_description);
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
    CHECK_OK(cushare_frame_get_description(frame, &got));
    CHECK_EQUAL(got.tensor_count, count);
    CHECK_EQUAL(got.tensors[count - 1].offset, count - 1);
    CHECK_OK(cushare_frame_release(frame, me.stream));
}

static void descriptions_grow(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    cushare_tensor *tensors = calloc((size_t)2 * MANY_TENSORS, sizeof *tensors);
    CHECK(tensors);
    for (uint64_t i = 0; i < (uint64_t)2 * MANY_TENSORS; i++) {
        tensors[i] = (cushare_tensor){i, {CUSHARE_DTYPE_UINT, 8, 1}, 1, {1}};
    }
    cushare_description many =
        SIZED(cushare_description, .tensors = tensors, .tensor_count = MANY_TENSORS);
    CHECK_OK(cushare_writer_send(me.writer, test_allocate(me.end, FRAME_BYTES), FRAME_BYTES, &many,
                                 me.stream, PATIENT_MS));
    ASK(reader, get_many_tensors, MANY_TENSORS);

    many.tensor_count *= 2;
    cushare_frame *frame = fill_frame(FRAME_BYTES, 2, me.stream);
    CHECK_FAILS(cushare_frame_describe(frame, &many), CUSHARE_TOO_LARGE, "acquire another");
    CHECK_OK(cushare_frame_release(frame, me.stream));
    frame = fill_frame(FRAME_BYTES, 2, me.stream);
    CHECK_OK(cushare_frame_describe(frame, &many));
    CHECK_OK(cushare_frame_publish(frame, me.stream));
    ASK(reader, get_many_tensors, (int64_t)many.tensor_count);
    free(tensors);
    DISMISS(reader);
}

static void frames_may_pass_4_gib(void) {
    create_with((cushare_writer_options){.slots = 1});
    /* The attempt is what counts, and it is made to fail so that it takes no memory. */
    ((cuda_sim_fail_fn)test_driver_function("cuda_sim_fail"))("cuMemCreate", 2, 0, 0);
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_writer_acquire(me.writer, 5 * CS_GIB, me.stream, 0, &frame),
                CUSHARE_OUT_OF_MEMORY, "no room for 5368709120 bytes");
    CHECK_FAILS(cushare_buffer_create(me.context, 1, NULL, &me.buffer), CUSHARE_OUT_OF_MEMORY,
                "ask for less");
    CHECK(!strstr(cushare_last_error(), "slots"));
    ((cuda_sim_stop_failing_fn)test_driver_function("cuda_sim_stop_failing"))();
}

enum { READERS_A_PROCESS = CUSHARE_MAX_READERS / 2 };
static cushare_reader *readers[READERS_A_PROCESS];

static void open_many(int64_t unused) {
    (void)unused;
    cushare_reader_options options =
        SIZED(cushare_reader_options, .delivery = CUSHARE_DELIVERY_LATEST);
    for (int i = 0; i < READERS_A_PROCESS; i++) {
        CHECK_OK(cushare_reader_open(me.context, test_name(), &options, PATIENT_MS, &readers[i]));
    }
}

static void read_and_close_many(int64_t unused) {
    (void)unused;
    for (int i = 0; i < READERS_A_PROCESS; i++) {
        me.reader = readers[i];
        get_number(1);
        close_reader(0);
    }
}

static void the_full_number_of_latest_readers_fits(void) {
    test_peer *halves[] = {start(GUEST), start(GUEST)};
    become(OWNER);
    CHECK_OK(cushare_writer_create(me.context, test_name(),
                                   &SIZED(cushare_writer_options, .frame_bytes = 256), &me.writer));
    ASK(halves[0], open_many, 0);
    ASK(halves[1], open_many, 0);
    CHECK_EQUAL(writer_info().readers, CUSHARE_MAX_READERS);
    put_bytes(256);
    for (int i = 0; i < 2; i++) {
        ASK(halves[i], read_and_close_many, 0);
        DISMISS(halves[i]);
    }
}

const test_case sizing_cases[] = {
    {"sizing/trim", trimming_waits_for_readers, ON_TRANSPORTS},
    {"sizing/trim-keeps-newest", trimming_keeps_an_unread_newest_frame, ON_VMM | ON_STAGED},
    {"sizing/quiet-spell", a_quiet_ring_trims_itself, ON_HOST | ON_IPC},
    {"sizing/max-slots", the_writer_caps_its_slots, ON_HOST},
    {"sizing/stopped-reader", a_stopped_reader_is_offered_nothing, ON_HOST | ON_IPC},
    {"sizing/descriptions", descriptions_grow, ON_HOST | ON_STAGED},
    {"sizing/over-4-gib", frames_may_pass_4_gib, ON_VMM},
    {"sizing/256-latest-readers", the_full_number_of_latest_readers_fits, ON_HOST},
    {NULL},
};
