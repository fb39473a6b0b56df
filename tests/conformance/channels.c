/* Frames between well-behaved processes. */
#include "suite.h"

static void check_stamps(int64_t earliest_ns) {
    cushare_frame_info info = frame_info(me.held[0]);
    CHECK(info.time_ns >= (uint64_t)earliest_ns && info.time_ns <= cushare_now_ns());
    CHECK_EQUAL(info.dropped, 0);
}

static void check_epoch(int64_t epoch) {
    CHECK_EQUAL(frame_info(me.held[0]).epoch, epoch);
}

static void stream(void) {
    test_peer *reader = write_to_peer(3, READ_ALL);
    ASK(reader, expect_receive, CUSHARE_TIMEOUT);
    uint64_t before = cushare_now_ns();
    put(1);
    ASK(reader, hold, 0);
    ASK(reader, check_stamps, (int64_t)before);
    ASK(reader, check_epoch, (int64_t)writer_info().epoch);
    EVENTUALLY(writer_connection(0).held == 1);
    ASK(reader, let_go, 0);

    static const int64_t sizes[] = {0, 1, 255, 256, 4097, FRAME_BYTES};
    begin(reader, get, 8 * CS_COUNT(sizes));
    for (size_t i = 0; i < 8 * CS_COUNT(sizes); i++) {
        put_bytes(sizes[i % CS_COUNT(sizes)]);
    }
    COMPLETE(reader);

    put(2);
    close_writer(0);
    ASK(reader, get, 2);
    ASK(reader, expect_receive, CUSHARE_END);
    ASK(reader, expect_receive, CUSHARE_END);
    DISMISS(reader);
}

static void reader_starts_first(void) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    cushare_reader *none = NULL;
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), NULL, 0, &none), CUSHARE_NOT_FOUND,
                test_name());
    ASK(reader, allow, 0);
    begin(reader, open_reader, READ_ALL);
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), NULL, BRIEF_MS, &none),
                CUSHARE_NOT_FOUND, test_name());
    CHECK(!none);
    CHECK_OK(cushare_writer_create(me.context, test_name(), NULL, &me.writer));
    CHECK_EQUAL(writer_info().frame_bytes, 64 * CS_KIB);
    CHECK(writer_info().slots >= 2 && writer_info().slots <= 32);
    wait_readers(1);
    put(1);
    COMPLETE(reader);
    ASK(reader, get, 1);
    DISMISS(reader);
}

static void late_readers(void) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    create_writer(4);
    CHECK_FAILS(cushare_writer_wait_readers(me.writer, 1, BRIEF_MS), CUSHARE_TIMEOUT, "reader");
    put(9);
    flush(0);
    ASK(reader, open_reader, READ_LATEST);
    ASK(reader, get_number, 9);
    ASK(reader, close_reader, 0);
    EVENTUALLY(writer_info().readers == 0);

    ASK(reader, open_reader, READ_ALL);
    wait_readers(1);
    ASK(reader, expect_receive, CUSHARE_TIMEOUT);
    put(1);
    ASK(reader, get_number, 10);
    DISMISS(reader);
}

static void send_copies(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    const test_end *sources[] = {me.end, test_end_open(TEST_HOST, NULL)};
    for (size_t i = 0; i < CS_COUNT(sources); i++) {
        char *data = (char *)test_allocate(sources[i], FRAME_BYTES + 3) + 3;
        test_fill(sources[i], data, FRAME_BYTES, i + 1 + FRAME_BYTES, me.stream);
        CHECK_OK(cushare_writer_send(me.writer, data, FRAME_BYTES, NULL, me.stream, PATIENT_MS));
        ASK(reader, get, 1);
    }
    CHECK_OK(cushare_writer_send(me.writer, NULL, 0, NULL, me.stream, PATIENT_MS));
    ASK(reader, get, 1);
    DISMISS(reader);
}

static void check_held_description(int64_t described) {
    cushare_description got = EMPTY(cushare_description);
    CHECK_OK(cushare_frame_get_description(me.held[0], &got));
    if (described) {
        check_sample_description(&got);
    } else {
        CHECK(got.tensor_count == 0 && got.metadata_bytes == 0);
    }
}

static void descriptions(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    /* Enough rounds that every slot has a description, and is then reused without one. */
    for (uint64_t i = 1; i <= 8; i++) {
        cushare_frame *frame = fill_frame(FRAME_BYTES, i, me.stream);
        if (i <= 4) {
            CHECK_OK(cushare_frame_describe(frame, sample_description()));
        }
        CHECK_OK(cushare_frame_publish(frame, me.stream));
        ASK(reader, hold, 0);
        ASK(reader, check_held_description, i <= 4);
        ASK(reader, let_go, 0);
    }
    void *data = test_allocate(me.end, FRAME_BYTES);
    test_fill(me.end, data, FRAME_BYTES, 9 + FRAME_BYTES, me.stream);
    CHECK_OK(cushare_writer_send(me.writer, data, FRAME_BYTES, sample_description(), me.stream,
                                 PATIENT_MS));
    ASK(reader, hold, 0);
    ASK(reader, check_held_description, 1);
    DISMISS(reader);
}

static void discard_and_truncate(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    for (int i = 0; i < 9; i++) {
        CHECK_OK(cushare_frame_release(fill_frame(FRAME_BYTES, 77, me.stream), me.stream));
    }
    CHECK_EQUAL(writer_info().published, 0);
    ASK(reader, expect_receive, CUSHARE_TIMEOUT);

    cushare_frame *frame = fill_frame(FRAME_BYTES, 77, me.stream);
    CHECK_EQUAL(frame_info(frame).sequence, 0);
    test_fill(me.end, cushare_frame_data(frame), 100, 1 + 100, me.stream);
    CHECK_FAILS(cushare_frame_truncate(frame, FRAME_BYTES + 1), CUSHARE_INVALID_ARGUMENT, "70002");
    CHECK_OK(cushare_frame_truncate(frame, 100));
    CHECK_EQUAL(cushare_frame_bytes(frame), 100);
    CHECK_OK(cushare_frame_publish(frame, me.stream));
    ASK(reader, get, 1);
    DISMISS(reader);
}

/* Frames are numbered as they are published, not as they are acquired. */
static void publish_in_any_order(void) {
    test_peer *reader = write_to_peer(4, READ_ALL);
    cushare_frame *second = fill_frame(FRAME_BYTES, 2, me.stream);
    cushare_frame *first = fill_frame(FRAME_BYTES, 1, me.stream);
    CHECK_OK(cushare_frame_publish(first, me.stream));
    ASK(reader, get, 1);
    CHECK_OK(cushare_frame_publish(second, me.stream));
    ASK(reader, get, 1);
    DISMISS(reader);
}

static void growth(void) {
    test_peer *reader = write_to_peer(4, READ_HOLD_FOUR);
    put(2);
    ASK(reader, hold, 0);
    /* One frame is held, one is unread and one is on loan to the writer while the ring grows. */
    cushare_frame *early = fill_frame(FRAME_BYTES, 4, me.stream);
    put_bytes(CS_MIB + 1);
    CHECK_OK(cushare_frame_publish(early, me.stream));
    ASK(reader, get, 1);
    ASK(reader, hold, 1);
    ASK(reader, get, 1);

    begin(reader, get, 9);
    put_bytes(5 * CS_MIB + 3);
    put(8);
    COMPLETE(reader);
    CHECK(writer_info().frame_bytes >= 5 * CS_MIB + 3);
    ASK(reader, let_go, 1);
    ASK(reader, let_go, 0);
    ASK(reader, check_transport, test_current_setup()->transport);
    DISMISS(reader);
}

/* The writer is gone before the reader has looked at any of the rings that hold its backlog. */
static void backlog_spans_growth(void) {
    test_peer *writer = read_from_peer(4, READ_ALL);
    ASK(writer, put, 1);
    ASK(writer, put_bytes, 300001);
    ASK(writer, put_bytes, 3 * CS_MIB);
    ASK(writer, close_writer, 0);
    get(3);
    expect_receive(CUSHARE_END);
    DISMISS(writer);
}

static size_t note_address(const void **seen, size_t count, const cushare_frame *frame) {
    for (size_t i = 0; i < count; i++) {
        if (seen[i] == cushare_frame_data(frame)) {
            return count;
        }
    }
    seen[count] = cushare_frame_data(frame);
    return count + 1;
}

enum { ADDRESS_ROUNDS = 40 };

static void count_received_addresses(int64_t slots) {
    const void *seen[ADDRESS_ROUNDS];
    size_t count = 0;
    for (int i = 0; i < ADDRESS_ROUNDS; i++) {
        hold(0);
        count = note_address(seen, count, me.held[0]);
        let_go(0);
    }
    CHECK(count <= (size_t)slots);
}

static void stable_pointers(void) {
    test_peer *reader = write_to_peer(4, READ_ALL);
    begin(reader, count_received_addresses, writer_info().slots);
    const void *seen[ADDRESS_ROUNDS];
    size_t count = 0;
    for (uint64_t i = 1; i <= ADDRESS_ROUNDS; i++) {
        cushare_frame *frame = fill_frame(FRAME_BYTES - i, i, me.stream);
        count = note_address(seen, count, frame);
        CHECK_OK(cushare_frame_publish(frame, me.stream));
    }
    CHECK(count <= writer_info().slots);
    COMPLETE(reader);
    DISMISS(reader);
}

static void writer_waits_for_all(void) {
    test_peer *reader = write_to_peer(3, READ_ALL);
    int64_t count = fill_ring();
    CHECK_FAILS(cushare_writer_drain(me.writer, BRIEF_MS), CUSHARE_TIMEOUT, "reader");
    ASK(reader, get, 1);
    put(1);
    ASK(reader, get, count - 1);
    ASK(reader, hold, 0);
    CHECK_FAILS(cushare_writer_drain(me.writer, BRIEF_MS), CUSHARE_TIMEOUT, "reader");
    ASK(reader, let_go, 0);
    CHECK_OK(cushare_writer_drain(me.writer, PATIENT_MS));

    put(1);
    ASK(reader, close_reader, 0);
    CHECK_FAILS(cushare_writer_drain(me.writer, PATIENT_MS), CUSHARE_PEER_LOST, "reader");
    CHECK_OK(cushare_writer_drain(me.writer, 0));
    CHECK_EQUAL(writer_info().readers_lost, 1);
    DISMISS(reader);
}

static void wait_on_waitable(int64_t unused) {
    (void)unused;
    CHECK(!is_ready(cushare_reader_waitable(me.reader), BRIEF_MS));
}

static void drain_passes_over_kept_frames(void) {
    test_peer *writer = read_from_peer(3, READ_HOLD_FOUR);
    ASK(writer, put, 1);
    hold(0);
    ASK(writer, expect_drain, CUSHARE_TIMEOUT);
    begin(writer, expect_drain, CUSHARE_OK);
    expect_receive(CUSHARE_TIMEOUT);
    COMPLETE(writer);

    ASK(writer, put, 1);
    ASK(writer, expect_drain, CUSHARE_TIMEOUT);
    hold(1);
    ASK(writer, expect_drain, CUSHARE_TIMEOUT);
    CHECK(!is_ready(cushare_reader_waitable(me.reader), 0));
    ASK(writer, expect_drain, CUSHARE_OK);

    ASK(writer, put, 1);
    hold(2);
    close_reader(0);
    ASK(writer, expect_drain, CUSHARE_OK);
    ASK(writer, leave, 0);
    let_go(0);
    test_kill(writer);
    let_go(1);
    let_go(2);
}

static void expect_one_loss(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_writer_drain(me.writer, PATIENT_MS), CUSHARE_PEER_LOST, "frame 2");
    CHECK_EQUAL(writer_info().readers_lost, 1);
    CHECK_EQUAL(writer_connection(0).peer_status, CUSHARE_INCOMPLETE);
}

static void drain_waits_for_acknowledgements(void) {
    test_peer *writer = read_from_peer(3, READ_PASS_ON);
    for (int frame = 1; frame <= 3; frame++) {
        ASK(writer, put, 1);
        hold(0);
        expect_receive(CUSHARE_TIMEOUT);
        CHECK(!is_ready(cushare_reader_waitable(me.reader), 0));
        ASK(writer, expect_drain, CUSHARE_TIMEOUT);
        CHECK_OK(frame == 2 ? CUSHARE_OK : cushare_frame_acknowledge(me.held[0]));
        let_go(0);
        ASK(writer, frame == 2 ? expect_one_loss : expect_drain, CUSHARE_OK);
    }
    DISMISS(writer);
}

static void a_reader_that_dies_caught_up_has_lost_nothing(void) {
    test_peer *reader = write_to_peer(3, READ_ALL);
    put(1);
    ASK(reader, hold, 0);
    ASK(reader, wait_on_waitable, 0);
    test_kill(reader);
    EVENTUALLY(writer_info().readers == 0);
    expect_drain(CUSHARE_OK);
}

static void reservations(void) {
    test_peer *reader = write_to_peer(2, READ_HOLD_FOUR);
    for (int i = 0; i < 4; i++) {
        put(1);
        ASK(reader, hold, i);
    }
    ASK(reader, expect_receive, CUSHARE_LIMIT);
    ASK(reader, let_go, 2);
    begin(reader, get, 20);
    put(20);
    COMPLETE(reader);
    ASK(reader, let_go, 3);
    ASK(reader, let_go, 0);
    ASK(reader, let_go, 1);
    CHECK_OK(cushare_writer_drain(me.writer, PATIENT_MS));
    DISMISS(reader);
}

/* Each keeps a different frame, within its reservation, and so fills the ring between them. */
static void readers_hold_different_frames(void) {
    test_peer *readers[] = {start(GUEST), write_to_peer(2, READ_ALL)};
    ASK(readers[0], open_reader, READ_ALL);
    wait_readers(2);
    for (size_t i = 0; i < CS_COUNT(readers); i++) {
        put(1);
        ASK(readers[i], hold, 0);
        ASK(readers[1 - i], get, 1);
    }
    begin(readers[0], get, 10);
    begin(readers[1], get, 10);
    put(10);
    CHECK_EQUAL(writer_info().slots, 3);
    for (size_t i = 0; i < CS_COUNT(readers); i++) {
        COMPLETE(readers[i]);
        ASK(readers[i], let_go, 0);
        DISMISS(readers[i]);
    }
}

static void latest(void) {
    test_peer *writer = read_from_peer(2, READ_LATEST);
    ASK(writer, put, 1);
    hold(0);
    ASK(writer, put, 20);
    ASK(writer, flush, 0);
    me.held[1] = receive();
    CHECK_EQUAL(me.received, 21);
    CHECK_EQUAL(frame_info(me.held[1]).dropped, 19);

    /* Even with all that it may hold, it does not hold the writer up. */
    ASK(writer, put, 20);
    ASK(writer, close_writer, 0);
    let_go(0);
    let_go(1);
    get_number(41);
    CHECK_EQUAL(connection().dropped, 38);
    expect_receive(CUSHARE_END);
    DISMISS(writer);
}

static void put_small(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        put_bytes(512);
    }
}

/* The reader's claim races the writer's reuse of the slot. */
static void latest_is_never_torn(void) {
    enum { FRAMES = 3000 };
    test_peer *writer = read_from_peer(2, READ_LATEST);
    ASK(writer, put, 1);
    get(1);
    begin(writer, put_small, FRAMES - 1);
    while (me.received < FRAMES) {
        uint64_t previous = me.received;
        me.held[0] = receive();
        CHECK(me.received > previous);
        CHECK_EQUAL(frame_info(me.held[0]).dropped, me.received - previous - 1);
        let_go(0);
    }
    COMPLETE(writer);
    DISMISS(writer);
}

static void many_readers(void) {
    test_peer *readers[] = {start(GUEST), start(GUEST), write_to_peer(3, READ_LATEST)};
    ASK(readers[0], open_reader, READ_ALL);
    ASK(readers[1], open_reader, READ_ALL);
    wait_readers(3);
    CHECK_EQUAL(writer_info().readers, 3);
    CHECK(writer_connection(0).id != writer_connection(1).id);
    cushare_connection none = EMPTY(cushare_connection);
    CHECK_FAILS(cushare_writer_get_connection(me.writer, 3, &none), CUSHARE_NOT_FOUND, "reader");

    begin(readers[0], get, 30);
    begin(readers[1], get, 30);
    put(30);
    COMPLETE(readers[0]);
    COMPLETE(readers[1]);
    flush(0);
    ASK(readers[2], get_number, 30);
    for (size_t i = 0; i < CS_COUNT(readers); i++) {
        DISMISS(readers[i]);
    }
}

static void reader_limit(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_writer, 2);
    cushare_reader *readers[CUSHARE_MAX_READERS];
    for (size_t i = 0; i < CS_COUNT(readers); i++) {
        CHECK_OK(cushare_reader_open(me.context, test_name(), NULL, PATIENT_MS, &readers[i]));
    }
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), NULL, PATIENT_MS, &me.reader),
                CUSHARE_LIMIT, "256 readers");
    ASK(writer, put, 1);
    for (size_t i = 0; i < CS_COUNT(readers); i++) {
        me.reader = readers[i];
        get_number(1);
        close_reader(0);
    }
    DISMISS(writer);
}

static void exchange_locally(cushare_context *context) {
    CHECK_OK(cushare_reader_open(context, test_name(), NULL, PATIENT_MS, &me.reader));
    wait_readers(1);
    me.received = writer_info().published;
    for (int i = 0; i < 5; i++) {
        put_bytes((int64_t)writer_info().frame_bytes + i / 4);
        get(1);
    }
    check_transport(test_current_setup()->transport);
    close_reader(0);
    EVENTUALLY(writer_info().readers == 0);
}

static void both_ends_in_one_process(void) {
    become(OWNER);
    create_writer(2);
    exchange_locally(me.context);
    exchange_locally(test_guest()->context);
}

static void name_holds(const char *name) {
    cushare_writer *writer = NULL;
    cushare_writer *second = NULL;
    cushare_reader *reader = NULL;
    CHECK_OK(cushare_writer_create(me.context, name, NULL, &writer));
    CHECK_FAILS(cushare_writer_create(me.context, name, NULL, &second), CUSHARE_NAME_IN_USE,
                test_name());
    CHECK(!second && !strchr(cushare_last_error(), '\x1b'));
    CHECK_OK(cushare_reader_open(me.context, name, NULL, PATIENT_MS, &reader));
    cushare_reader_close(reader);
    CHECK_OK(cushare_writer_close(writer));
    CHECK_OK(cushare_writer_create(me.context, name, NULL, &writer));
    CHECK_OK(cushare_writer_close(writer));
}

static void names(void) {
    static const char *const endings[] = {" \xe7\x9b\xb8\xe6\x9c\xba \xf0\x9f\x8e\xa5",
                                          "/../a\\b:*?", "\"%s%n\\u0000", "\n\x1b[2J"};
    char name[CUSHARE_MAX_NAME_BYTES + 1];
    for (int in_directory = 0; in_directory < 2; in_directory++) {
        (in_directory ? become_in_directory : become)(OWNER);
        create_writer(2); /* the names below begin with this one, and must not be taken for it */
        for (size_t i = 0; i < CS_COUNT(endings); i++) {
            cs_format(name, sizeof name, "%s%s", test_name(), endings[i]);
            name_holds(name);
        }
        cs_format(name, sizeof name, "%-255s", test_name());
        name_holds(name);
        leave(0);
    }
}

static void name_is_never_stolen(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    test_stop(writer);
    CHECK_FAILS(cushare_writer_create(me.context, test_name(), NULL, &me.writer),
                CUSHARE_NAME_IN_USE, test_name());
    create_buffer(0);
    CHECK_FAILS(cushare_buffer_share(me.buffer, test_name()), CUSHARE_NAME_IN_USE, test_name());
    test_resume(writer);
    ASK(writer, put, 1);
    get(1);
    DISMISS(writer);
}

static void close_part(int part) {
    if (part == 0) {
        cushare_context_close(me.context);
        me.context = me.end->context = NULL;
    } else if (part == 1) {
        close_writer(0);
    } else if (part == 2) {
        close_reader(0);
    } else {
        test_fill(me.end, cushare_frame_data(me.held[1]), FRAME_BYTES, 5, me.stream);
        CHECK_OK(cushare_frame_release(me.held[1], me.stream));
        me.held[1] = NULL;
        let_go(0);
    }
}

static void close_in_any_order(void) {
    static const char *const orders[] = {"0123", "0321", "1203", "2130", "3012", "2013"};
    for (size_t i = 0; i < CS_COUNT(orders); i++) {
        become(OWNER);
        create_writer(3);
        open_reader(READ_ALL);
        wait_readers(1);
        put(1);
        hold(0);
        me.held[1] = fill_frame(FRAME_BYTES, 2, me.stream);
        for (const char *part = orders[i]; *part; part++) {
            close_part(*part - '0');
        }
        leave(0);
    }
}

static void context_outlives_its_close(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    close_part(0);
    ASK(reader, close_reader, 0);
    EVENTUALLY(writer_info().readers == 0);
    ASK(reader, open_reader, READ_ALL);
    wait_readers(1);
    put_bytes(CS_MIB);
    ASK(reader, get, 1);
    DISMISS(reader);
}

const test_case channel_cases[] = {
    {"channel/drain-kept-frames", drain_passes_over_kept_frames, ON_PAIRS},
    {"channel/drain-acknowledged", drain_waits_for_acknowledgements, ON_PAIRS},
    {"channel/drain-death-caught-up", a_reader_that_dies_caught_up_has_lost_nothing,
     ON_VMM | ON_HOST},
    {"channel/stream", stream, ON_ALL},
    {"channel/reader-starts-first", reader_starts_first, ON_PAIRS},
    {"channel/late-readers", late_readers, ON_PAIRS | ON_IMPORT_FAILS},
    {"channel/send", send_copies, ON_PAIRS},
    {"channel/descriptions", descriptions, ON_PAIRS},
    {"channel/discard-and-truncate", discard_and_truncate, ON_FENCES},
    {"channel/publish-in-any-order", publish_in_any_order, ON_FENCES},
    {"channel/growth", growth, ON_ALL},
    {"channel/backlog-spans-growth", backlog_spans_growth, ON_PAIRS | ON_IMPORT_FAILS},
    {"channel/stable-pointers", stable_pointers, ON_PAIRS},
    {"channel/writer-waits-for-all", writer_waits_for_all, ON_FENCES},
    {"channel/reservations", reservations, ON_FENCES},
    {"channel/readers-hold-different-frames", readers_hold_different_frames, ON_HOST | ON_STAGED},
    {"channel/latest", latest, ON_FENCES},
    {"channel/latest-is-never-torn", latest_is_never_torn, ON_FENCES},
    {"channel/many-readers", many_readers, ON_PAIRS | ON_SILENT_ZEROS | ON_EXCLUSIVE},
    {"channel/reader-limit", reader_limit, ON_HOST},
    {"channel/one-process", both_ends_in_one_process, ON_TRANSPORTS | ON_JETSON | ON_TCC},
    {"channel/names", names, ON_HOST},
    {"channel/name-is-never-stolen", name_is_never_stolen, ON_HOST | ON_VMM},
    {"channel/close-in-any-order", close_in_any_order, ON_TRANSPORTS | ON_NO_STREAM_WRITES},
    {"channel/context-outlives-its-close", context_outlives_its_close, ON_TRANSPORTS},
    {NULL},
};
