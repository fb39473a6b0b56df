/* Frames and versions while a stream is held back, as by a slow kernel. */
#include "suite.h"

static void slow_writer(void) {
    test_peer *reader = write_to_peer(4, READ_ALL);
    gate(1);
    put(2); /* no call on the frame path waits for the stream */
    ASK(reader, expect_receive, CUSHARE_TIMEOUT);
    CHECK_FAILS(cushare_writer_flush(me.writer, BRIEF_MS), CUSHARE_TIMEOUT, "");
    /* The end of GPU work rings no doorbell, and the writer makes no further call. */
    begin(reader, get, 2);
    gate(0);
    COMPLETE(reader);
    flush(0);
    DISMISS(reader);
}

static void latest_skips_unfinished(void) {
    test_peer *reader = write_to_peer(4, READ_LATEST);
    put(1);
    flush(0);
    gate(1);
    put(1);
    ASK(reader, get, 1);
    ASK(reader, expect_receive, CUSHARE_TIMEOUT);
    gate(0);
    ASK(reader, get, 1);
    DISMISS(reader);
}

static void streams_finish_out_of_order(void) {
    test_peer *reader = write_to_peer(4, READ_ALL);
    cushare_stream fast = test_stream(me.end);
    gate(1);
    put(1);
    CHECK_OK(cushare_frame_publish(fill_frame(FRAME_BYTES, 2, fast), fast));
    test_synchronize(me.end, fast);
    ASK(reader, expect_receive, CUSHARE_TIMEOUT);
    gate(0);
    ASK(reader, get, 2);
    DISMISS(reader);
}

/* The slot of a discarded frame must not be lent out while work on it is still queued. */
static void discard_waits_for_its_stream(void) {
    test_peer *reader = write_to_peer(4, READ_ALL);
    cushare_stream fast = test_stream(me.end);
    gate(1);
    CHECK_OK(cushare_frame_release(fill_frame(FRAME_BYTES, 77, me.stream), me.stream));
    for (uint64_t i = 1; i <= 6; i++) {
        CHECK_OK(cushare_frame_publish(fill_frame(FRAME_BYTES, i, fast), fast));
        ASK(reader, i < 6 ? get : hold, 1);
    }
    gate(0);
    test_synchronize(me.end, me.stream);
    ASK(reader, let_go, 1);
    DISMISS(reader);
}

static void *late_copy;

/* Queues a read of `data` behind the gate. */
static void read_late(const void *data) {
    late_copy = test_allocate(me.end, FRAME_BYTES);
    gate(1);
    test_copy(me.end, late_copy, data, FRAME_BYTES, me.stream);
}

static void check_late_copy(int64_t pattern) {
    gate(0);
    CHECK_PATTERN(me.end, late_copy, FRAME_BYTES, pattern);
}

static void release_slowly(int64_t stream_is_known) {
    cushare_frame *frame = receive();
    read_late(cushare_frame_data(frame));
    CHECK_OK(cushare_frame_release(frame, stream_is_known ? me.stream : CUSHARE_STREAM_UNKNOWN));
}

static void slow_reader_keeps_its_slot(bool stream_is_known) {
    test_peer *slow = start(GUEST);
    test_peer *fast = write_to_peer(4, READ_ALL);
    ASK(slow, open_reader, READ_LATEST);
    wait_readers(2);
    put(1);
    ASK(slow, release_slowly, stream_is_known);
    begin(fast, get, 21);
    put(20);
    COMPLETE(fast);
    ASK(slow, check_late_copy, 1 + FRAME_BYTES);
    DISMISS(slow);
    DISMISS(fast);
}

static void slow_reader(void) {
    slow_reader_keeps_its_slot(true);
}

static void unknown_stream(void) {
    slow_reader_keeps_its_slot(false);
}

static void drain_waits_for_the_gpu(void) {
    test_peer *reader = write_to_peer(3, READ_ALL);
    put(1);
    ASK(reader, release_slowly, 1);
    /* A staged reader works on its own copy, which the writer cannot harm. */
    if (test_current_setup()->transport != CUSHARE_TRANSPORT_STAGED) {
        CHECK_FAILS(cushare_writer_drain(me.writer, BRIEF_MS), CUSHARE_TIMEOUT, "reader");
    }
    ASK(reader, check_late_copy, 1 + FRAME_BYTES);
    CHECK_OK(cushare_writer_drain(me.writer, PATIENT_MS));
    DISMISS(reader);
}

static void get_on_another_stream(int64_t count) {
    cushare_stream gated = me.stream;
    me.stream = me.end->stream = test_stream(me.end);
    get(count);
    me.stream = me.end->stream = gated;
}

/* On `staged` the slot at risk is the reader's own, which later uploads would overwrite. */
static void later_frames_spare_a_slow_release(void) {
    test_peer *reader = write_to_peer(4, READ_ALL);
    put(1);
    ASK(reader, release_slowly, 1);
    begin(reader, get_on_another_stream, 20);
    put(20);
    COMPLETE(reader);
    ASK(reader, check_late_copy, 1 + FRAME_BYTES);
    DISMISS(reader);
}

/* Unmapping waits for nothing, so the library must. */
static void close_with_work_queued(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    put(1);
    ASK(reader, release_slowly, 1);
    ASK(reader, close_reader, 0);
    leave(0);
    ASK(reader, check_late_copy, 1 + FRAME_BYTES);
    DISMISS(reader);
}

static void close_flushes(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    ASK(writer, put_bytes, 9 * CS_MIB);
    ASK(writer, close_writer, 0);
    test_kill(writer);
    get(1);
    expect_receive(CUSHARE_END);
}

static void capture_is_refused(void) {
    become(OWNER);
    create_writer(4);
    create_buffer(0);
    open_reader(READ_ALL);
    wait_readers(1);
    put(2);
    hold(0);
    cushare_frame *frame = fill_frame(FRAME_BYTES, 3, me.stream);
    cushare_frame *none = NULL;
    cushare_stream capturing = test_stream(me.end);
    begin_write(0);
    test_synchronize(me.end, me.stream);

    begin_capture(capturing);
    CHECK_FAILS(cushare_frame_publish(frame, capturing), CUSHARE_CAPTURING, "captur");
    CHECK_FAILS(cushare_frame_release(me.held[0], capturing), CUSHARE_CAPTURING, "captur");
    CHECK_FAILS(cushare_buffer_release(me.buffer, capturing), CUSHARE_CAPTURING, "captur");
    CHECK_FAILS(cushare_writer_send(me.writer, "x", 1, NULL, capturing, PATIENT_MS),
                CUSHARE_CAPTURING, "captur");
    CHECK_FAILS(cushare_reader_receive(me.reader, capturing, PATIENT_MS, &none), CUSHARE_CAPTURING,
                "captur");
    end_capture(capturing);

    /* Nothing was lost. */
    CHECK_OK(cushare_frame_publish(frame, me.stream));
    let_go(0);
    get(2);
    end_access(0);
    read_version(1);
}

/* The library's threads serve a new reader while the application captures in global mode. */
static void capture_survives_library_threads(void) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    create_writer(2);
    begin_capture(me.stream);
    ASK(reader, open_reader, READ_ALL);
    ASK(reader, close_reader, 0);
    ASK(reader, open_reader, READ_ALL);
    end_capture(me.stream);
    wait_readers(1);
    put(1);
    ASK(reader, get, 1);
    DISMISS(reader);
}

static void slow_version(void) {
    test_peer *holder = share_with_peer(0);
    gate(1);
    write_versions(1);
    begin(holder, read_version, 1);
    CHECK_FAILS(cushare_stream_synchronize(me.context, me.stream, BRIEF_MS), CUSHARE_TIMEOUT, "");
    gate(0);
    COMPLETE(holder);
    DISMISS(holder);
}

static void read_version_slowly(int64_t stream_is_known) {
    begin_read(1);
    read_late(cushare_buffer_data(me.buffer));
    CHECK_OK(
        cushare_buffer_release(me.buffer, stream_is_known ? me.stream : CUSHARE_STREAM_UNKNOWN));
}

static void slow_version_reader(void) {
    for (int stream_is_known = 0; stream_is_known < 2; stream_is_known++) {
        test_peer *holder = share_with_peer(0);
        write_versions(1);
        ASK(holder, read_version_slowly, stream_is_known);
        if (test_current_setup()->transport != CUSHARE_TRANSPORT_STAGED) {
            CHECK_FAILS(
                cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, BRIEF_MS),
                CUSHARE_TIMEOUT, "read");
        }
        begin(holder, check_late_copy, 1);
        write_versions(1);
        COMPLETE(holder);
        ASK(holder, read_version, 2);
        DISMISS(holder);
        leave(0);
    }
}

static void read_late_and_close(int64_t unused) {
    read_late(cushare_buffer_data(me.buffer));
    close_buffer(unused);
}

static void close_buffer_with_work_queued(void) {
    test_peer *holder = share_with_peer(CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_ALLOW_MAPPED);
    poke(5);
    ASK(holder, read_late_and_close, 0);
    leave(0);
    ASK(holder, check_late_copy, 5);
    DISMISS(holder);
}

const test_case ordering_cases[] = {
    {"ordering/slow-writer", slow_writer, ON_OWNER_STREAMS | ON_JETSON | ON_OLD_DRIVER},
    {"ordering/latest-skips-unfinished", latest_skips_unfinished, ON_OWNER_STREAMS},
    {"ordering/streams-out-of-order", streams_finish_out_of_order, ON_OWNER_STREAMS},
    {"ordering/discard-waits", discard_waits_for_its_stream, ON_OWNER_STREAMS},
    {"ordering/slow-reader", slow_reader, ON_GUEST_STREAMS},
    {"ordering/unknown-stream", unknown_stream, ON_GUEST_STREAMS},
    {"ordering/drain-waits-for-the-gpu", drain_waits_for_the_gpu, ON_GUEST_STREAMS},
    {"ordering/slow-release", later_frames_spare_a_slow_release, ON_GUEST_STREAMS},
    {"ordering/close-with-work-queued", close_with_work_queued, ON_GUEST_STREAMS},
    {"ordering/close-flushes", close_flushes, ON_FENCES},
    {"ordering/capture-is-refused", capture_is_refused, ON_DEVICES},
    {"ordering/capture-survives", capture_survives_library_threads, ON_OWNER_STREAMS},
    {"ordering/slow-version", slow_version, ON_OWNER_STREAMS},
    {"ordering/slow-version-reader", slow_version_reader, ON_GUEST_STREAMS},
    {"ordering/close-buffer-with-work-queued", close_buffer_with_work_queued,
     ON_VMM | ON_IPC | ON_MAPPED},
    {NULL},
};
