/* A reader that owns the name, and its writers. Also relays. */
#include "suite.h"

static void create_reader(int64_t max_held) {
    cushare_reader_options options = SIZED(cushare_reader_options, .max_held = (uint32_t)max_held);
    CHECK_OK(cushare_reader_create(me.context, test_name(), &options, &me.reader));
}

static void open_writer(int64_t slots) {
    cushare_writer_options options =
        SIZED(cushare_writer_options, .frame_bytes = FRAME_BYTES, .slots = (uint32_t)slots);
    CHECK_OK(cushare_writer_open(me.context, test_name(), &options, PATIENT_MS, &me.writer));
}

static test_peer *start_writer(int64_t frames) {
    test_peer *writer = start(OWNER);
    ASK(writer, open_writer, 4);
    ASK(writer, put, frames);
    ASK(writer, flush, 0);
    return writer;
}

static cushare_frame_info take(void) {
    cushare_frame *frame = receive();
    cushare_frame_info info = frame_info(frame);
    CHECK_OK(cushare_frame_release(frame, me.stream));
    return info;
}

static void each_writer_keeps_its_order(void) {
    become(GUEST);
    create_reader(0);
    expect_receive(CUSHARE_TIMEOUT);
    test_peer *writers[] = {start_writer(0), start_writer(0)};
    uint64_t last[2] = {0};
    uint64_t epochs[2] = {0};
    begin(writers[0], put, 20);
    begin(writers[1], put, 20);
    for (int i = 0; i < 40; i++) {
        cushare_frame_info info = take();
        int which = info.peer_pid == test_pid(writers[1]);
        CHECK_EQUAL(info.peer_pid, test_pid(writers[which]));
        CHECK_EQUAL(info.sequence, ++last[which]);
        CHECK_EQUAL(connection().id, epochs[which] = info.epoch);
        check_transport(test_current_setup()->transport);
    }
    CHECK(epochs[0] != epochs[1]);
    for (int i = 0; i < 2; i++) {
        COMPLETE(writers[i]);
        DISMISS(writers[i]);
    }
    expect_receive(CUSHARE_TIMEOUT);
}

static void writers_take_turns(void) {
    become(GUEST);
    create_reader(0);
    test_peer *writers[3];
    /* A writer's open can return before the reader counts it in. Its first frame proves that. */
    for (int i = 0; i < 3; i++) {
        writers[i] = start_writer(1);
        CHECK_EQUAL(take().peer_pid, test_pid(writers[i]));
    }
    for (int i = 0; i < 3; i++) {
        ASK(writers[i], put, 3);
        ASK(writers[i], flush, 0);
    }
    for (int i = 0; i < 9; i++) {
        CHECK_EQUAL(take().peer_pid, test_pid(writers[i % 3]));
    }
    for (int i = 0; i < 3; i++) {
        DISMISS(writers[i]);
    }
}

static void a_closed_writers_frames_arrive(void) {
    become(GUEST);
    create_reader(0);
    test_peer *writer = start_writer(3);
    DISMISS(writer);
    get(3);
    expect_receive(CUSHARE_TIMEOUT);
}

static void a_death_is_reported_once(void) {
    become(GUEST);
    create_reader(0);
    test_peer *victim = start_writer(1);
    test_peer *survivor = start_writer(0);
    cushare_frame_info last = take();
    test_kill(victim);
    expect_receive(CUSHARE_PEER_LOST);
    CHECK_EQUAL(connection().id, last.epoch);
    CHECK_EQUAL(connection().peer_pid, last.peer_pid);
    CHECK_EQUAL(connection().peer_status, CUSHARE_PEER_LOST);
    expect_receive(CUSHARE_TIMEOUT);
    ASK(survivor, put, 1);
    CHECK_EQUAL(take().peer_pid, test_pid(survivor));
    DISMISS(survivor);
}

static void a_stopped_writer_delays_nobody(void) {
    become(GUEST);
    create_reader(0);
    test_peer *stopped = start_writer(0);
    test_peer *other = start_writer(0);
    test_stop(stopped);
    begin(other, put, 20);
    get(20);
    COMPLETE(other);
    test_resume(stopped);
    DISMISS(stopped);
    DISMISS(other);
}

/* A reader with more than a few writers stops looking at those that are quiet. */
static void quiet_writers_are_still_heard(void) {
    become(GUEST);
    create_reader(4);
    test_peer *peers[] = {start_writer(0), start_writer(0), start_writer(0)};
    cushare_writer *silent[3];
    for (size_t i = 0; i < CS_COUNT(silent); i++) {
        CHECK_OK(cushare_writer_open(me.context, test_name(), NULL, PATIENT_MS, &silent[i]));
    }
    intptr_t pollable = 0;
    CHECK_OK(cushare_waitable_get_pollable(cushare_reader_waitable(me.reader), &pollable));
    for (int i = 0; i < 3; i++) {
        expect_receive(CUSHARE_TIMEOUT);
        ASK(peers[i], put, 1);
        CHECK(test_poll(pollable, PATIENT_MS));
        CHECK_EQUAL(take().peer_pid, test_pid(peers[i]));
    }

    /* The ring grows, and a drain passes over a frame that the reader keeps. */
    expect_receive(CUSHARE_TIMEOUT);
    begin(peers[0], put_bytes, 40 * (int64_t)FRAME_BYTES);
    me.held[0] = receive();
    COMPLETE(peers[0]);
    expect_receive(CUSHARE_TIMEOUT);
    ASK(peers[0], expect_drain, CUSHARE_OK);
    let_go(0);

    expect_receive(CUSHARE_TIMEOUT);
    ASK(peers[1], put, 2);
    DISMISS(peers[1]);
    CHECK_EQUAL(take().sequence, 2);
    CHECK_EQUAL(take().sequence, 3);

    expect_receive(CUSHARE_TIMEOUT);
    test_kill(peers[2]);
    expect_receive(CUSHARE_PEER_LOST);

    expect_receive(CUSHARE_TIMEOUT);
    cushare_writer_abort(silent[0]);
    CHECK_FAILS(cushare_reader_receive(me.reader, me.stream, 0, &me.held[0]), CUSHARE_PEER_LOST,
                "");
    CHECK_OK(cushare_writer_close(silent[1]));
    CHECK_OK(cushare_writer_close(silent[2]));
    DISMISS(peers[0]);
}

static void a_writer_learns_that_its_reader_has_gone(void) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    cushare_writer *none = NULL;
    CHECK_FAILS(cushare_writer_open(me.context, test_name(), NULL, BRIEF_MS, &none),
                CUSHARE_NOT_FOUND, "reader");
    ASK(reader, create_reader, 0);
    open_writer(2);
    fill_ring();
    test_kill(reader);
    expect_acquire(CUSHARE_PEER_LOST);
}

static void a_batch_takes_what_is_ready(void) {
    become(GUEST);
    create_reader(2);
    test_peer *writers[] = {start_writer(3), start_writer(1)};
    size_t count = 0;
    CHECK_OK(
        cushare_reader_receive_batch(me.reader, me.stream, PATIENT_MS, me.held, MAX_HELD, &count));
    /* The reader may not yet have heard that the second writer is ready. */
    CHECK(count == 2 || count == 3);
    if (count == 2) {
        CHECK(is_ready(cushare_reader_waitable(me.reader), PATIENT_MS));
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &me.held[2]));
    }
    expect_receive(CUSHARE_LIMIT);
    for (int i = 0; i < 3; i++) {
        let_go(i);
    }
    CHECK_OK(cushare_reader_receive_batch(me.reader, me.stream, PATIENT_MS, me.held, 1, &count));
    CHECK(count == 1 && frame_info(me.held[0]).sequence == 3);
    CHECK_FAILS(cushare_reader_receive_batch(me.reader, me.stream, 0, me.held + 1, 4, &count),
                CUSHARE_TIMEOUT, "");
    CHECK_EQUAL(count, 0);
    DISMISS(writers[0]);
    DISMISS(writers[1]);
}

static void the_wrong_end_is_refused(void) {
    become(OWNER);
    create_reader(0);
    cushare_reader *reader = NULL;
    cushare_client *client = NULL;
    cushare_writer *writer = NULL;
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), NULL, 0, &reader),
                CUSHARE_INVALID_ARGUMENT, "for writers to open");
    CHECK_FAILS(cushare_client_open(me.context, test_name(), NULL, 0, &client),
                CUSHARE_INVALID_ARGUMENT, "for writers to open");
    CHECK_FAILS(cushare_writer_create(me.context, test_name(), NULL, &writer), CUSHARE_NAME_IN_USE,
                "");
    close_reader(0);
    create_writer(2);
    CHECK_FAILS(cushare_writer_open(me.context, test_name(), NULL, 0, &writer),
                CUSHARE_INVALID_ARGUMENT, "channel");
    CHECK_FAILS(cushare_reader_create(me.context, "other",
                                      &SIZED(cushare_reader_options, .follow = 1), &reader),
                CUSHARE_INVALID_ARGUMENT, "follow");
}

static void put_described(int64_t unused) {
    (void)unused;
    cushare_frame *frame = fill_frame(FRAME_BYTES, 1, me.stream);
    CHECK_OK(cushare_frame_describe(frame, sample_description()));
    CHECK_OK(cushare_frame_publish(frame, me.stream));
}

static void a_relay_keeps_the_description_and_the_time(void) {
    test_peer *source = read_from_peer(2, READ_ALL);
    char name[CUSHARE_MAX_NAME_BYTES];
    cs_format(name, sizeof name, "%s-onward", test_name());
    cushare_reader *onward = NULL;
    CHECK_OK(cushare_writer_create(me.context, name, NULL, &me.writer));
    CHECK_OK(cushare_reader_open(me.context, name, NULL, PATIENT_MS, &onward));
    ASK(source, put_described, 0);
    hold(0);
    uint64_t time_ns = frame_info(me.held[0]).time_ns;
    CHECK_OK(cushare_writer_relay(me.writer, me.held[0], me.stream, PATIENT_MS));
    let_go(0);
    CHECK_OK(cushare_reader_receive(onward, me.stream, PATIENT_MS, &me.held[0]));
    cushare_description description = EMPTY(cushare_description);
    CHECK_OK(cushare_frame_get_description(me.held[0], &description));
    check_sample_description(&description);
    CHECK_EQUAL(frame_info(me.held[0]).time_ns, time_ns);
    let_go(0);
    cushare_reader_close(onward);
    DISMISS(source);
}

static void readers_get_the_stamps_of_the_origin(void) {
    become(OWNER);
    create_writer(3);
    CHECK(!cushare_writer_demand_waitable(me.writer));
    open_reader(READ_LATEST);
    for (uint64_t sequence = 10; sequence <= 30; sequence += 10) {
        cushare_frame *frame = fill_frame(FRAME_BYTES, sequence, me.stream);
        CHECK_FAILS(cushare_frame_set_origin(frame, NULL), CUSHARE_INVALID_ARGUMENT, "origin");
        CHECK_OK(cushare_frame_set_origin(
            frame, &SIZED(cushare_frame_info, .sequence = sequence, .time_ns = sequence + 1)));
        CHECK_OK(cushare_frame_publish(frame, me.stream));
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
        CHECK_EQUAL(frame_info(frame).sequence, sequence);
        CHECK_EQUAL(frame_info(frame).time_ns, sequence + 1);
        CHECK_EQUAL(frame_info(frame).dropped, sequence == 10 ? 0 : 9);
        CHECK_OK(cushare_frame_release(frame, me.stream));
    }
}

static void a_follower_gives_the_next_reader_what_is_left(void) {
    test_peer *first = start(GUEST);
    test_peer *second = start(GUEST);
    become(OWNER);
    ASK(first, create_reader, 0);
    cushare_writer_options options = SIZED(cushare_writer_options, .slots = 8, .follow = 1);
    CHECK_OK(cushare_writer_open(me.context, test_name(), &options, PATIENT_MS, &me.writer));
    put(5);
    ASK(first, get, 2);
    test_kill(first);
    expect_drain(CUSHARE_TIMEOUT);
    ASK(second, create_reader, 0);
    for (int64_t sequence = 3; sequence <= 5; sequence++) {
        ASK(second, get_number, sequence);
    }
    put(1);
    ASK(second, get_number, 6);
    expect_drain(CUSHARE_OK);
    DISMISS(second);
}

static void a_reader_ends_with_its_writers(void) {
    become(GUEST);
    cushare_reader_options options = SIZED(cushare_reader_options, .writers = 2);
    CHECK_OK(cushare_reader_create(me.context, test_name(), &options, &me.reader));
    for (int i = 0; i < 2; i++) {
        expect_receive(CUSHARE_TIMEOUT);
        test_peer *writer = start_writer(1);
        take();
        DISMISS(writer);
    }
    expect_receive(CUSHARE_END);
}

const test_case many_writer_cases[] = {
    {"writers/order", each_writer_keeps_its_order, ON_PAIRS | ON_ERROR_71 | ON_IMPORT_FAILS},
    {"writers/turns", writers_take_turns, ON_VMM | ON_HOST},
    {"writers/closed", a_closed_writers_frames_arrive, ON_TRANSPORTS},
    {"writers/death", a_death_is_reported_once, ON_TRANSPORTS},
    {"writers/stopped", a_stopped_writer_delays_nobody, ON_TRANSPORTS},
    {"writers/quiet", quiet_writers_are_still_heard, ON_VMM | ON_STAGED | ON_HOST},
    {"writers/reader-killed", a_writer_learns_that_its_reader_has_gone, ON_TRANSPORTS},
    {"writers/batch", a_batch_takes_what_is_ready, ON_VMM | ON_HOST},
    {"writers/wrong-end", the_wrong_end_is_refused, ON_HOST},
    {"writers/relay", a_relay_keeps_the_description_and_the_time, ON_PAIRS},
    {"writers/origin", readers_get_the_stamps_of_the_origin, ON_VMM | ON_HOST},
    {"writers/follow", a_follower_gives_the_next_reader_what_is_left, ON_PAIRS},
    {"writers/end", a_reader_ends_with_its_writers, ON_HOST},
    {NULL},
};
