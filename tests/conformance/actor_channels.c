#include "actor.h"

void create_writer(int64_t slots) {
    cushare_writer_options options = SIZED(cushare_writer_options, .frame_bytes = FRAME_BYTES,
                                           .slots = (uint32_t)slots, .transports = me.transports);
    CHECK_OK(cushare_writer_create(me.context, test_name(), &options, &me.writer));
}

void close_writer(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_writer_close(me.writer));
    me.writer = NULL;
}

void wait_readers(int64_t count) {
    CHECK_OK(cushare_writer_wait_readers(me.writer, (uint32_t)count, PATIENT_MS));
}

void flush(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_writer_flush(me.writer, PATIENT_MS));
}

cushare_writer_info writer_info(void) {
    cushare_writer_info info = EMPTY(cushare_writer_info);
    CHECK_OK(cushare_writer_get_info(me.writer, &info));
    return info;
}

cushare_connection writer_connection(uint32_t index) {
    cushare_connection found = EMPTY(cushare_connection);
    CHECK_OK(cushare_writer_get_connection(me.writer, index, &found));
    return found;
}

cushare_frame *fill_frame(uint64_t bytes, uint64_t sequence, cushare_stream stream) {
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_writer_acquire(me.writer, bytes, stream, PATIENT_MS, &frame));
    CHECK_EQUAL(cushare_frame_bytes(frame), bytes);
    CHECK_EQUAL((uintptr_t)cushare_frame_data(frame) % 256, 0);
    test_fill(me.end, cushare_frame_data(frame), bytes, sequence + bytes, stream);
    return frame;
}

void put_bytes(int64_t bytes) {
    cushare_frame *frame = fill_frame(bytes, writer_info().published + 1, me.stream);
    CHECK_OK(cushare_frame_publish(frame, me.stream));
}

void put(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        put_bytes(FRAME_BYTES);
    }
}

void expect_acquire(int64_t status) {
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_writer_acquire(me.writer, 1, me.stream, time_for(status), &frame),
                (cushare_status)status, "");
    CHECK(!frame);
}

void expect_drain(int64_t status) {
    CHECK_EQUAL(cushare_writer_drain(me.writer, time_for(status)), status);
}

int64_t fill_ring(void) {
    int64_t slots = writer_info().slots;
    put(slots);
    expect_acquire(CUSHARE_TIMEOUT);
    return slots;
}

void open_reader(int64_t read_flags) {
    cushare_reader_options options =
        SIZED(cushare_reader_options,
              .delivery = read_flags & READ_LATEST ? CUSHARE_DELIVERY_LATEST : CUSHARE_DELIVERY_ALL,
              .max_held = read_flags & READ_HOLD_FOUR ? 4 : 0, .transports = me.transports,
              .follow = (read_flags & READ_FOLLOW) != 0, .read_only = (read_flags & READ_ONLY) != 0,
              .writable = (read_flags & READ_WRITABLE) != 0,
              .acknowledges = read_flags & READ_PASS_ON ? 2 : 0);
    CHECK_OK(cushare_reader_open(me.context, test_name(), &options, PATIENT_MS, &me.reader));
}

void close_reader(int64_t unused) {
    (void)unused;
    cushare_reader_close(me.reader);
    me.reader = NULL;
}

void close_client(int64_t unused) {
    (void)unused;
    cushare_client_close(me.client);
    me.client = NULL;
}

cushare_frame_info frame_info(const cushare_frame *frame) {
    cushare_frame_info info = EMPTY(cushare_frame_info);
    CHECK_OK(cushare_frame_get_info(frame, &info));
    return info;
}

static void check_frame(const cushare_frame *frame) {
    uint64_t bytes = cushare_frame_bytes(frame);
    CHECK_EQUAL((uintptr_t)cushare_frame_data(frame) % 256, 0);
    CHECK_PATTERN(me.end, cushare_frame_data(frame), bytes, frame_info(frame).sequence + bytes);
}

cushare_frame *receive(void) {
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
    check_frame(frame);
    me.received = frame_info(frame).sequence;
    return frame;
}

void get_number(int64_t sequence) {
    cushare_frame *frame = receive();
    CHECK_EQUAL(me.received, sequence);
    CHECK_OK(cushare_frame_release(frame, me.stream));
}

void get(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        get_number((int64_t)me.received + 1);
    }
}

void hold(int64_t index) {
    uint64_t expected = me.received + 1;
    me.held[index] = receive();
    CHECK_EQUAL(me.received, expected);
}

void let_go(int64_t index) {
    check_frame(me.held[index]);
    CHECK_OK(cushare_frame_release(me.held[index], me.stream));
    me.held[index] = NULL;
}

void expect_receive(int64_t status) {
    const char *words = status == CUSHARE_LIMIT ? "max_held" : "";
    if (status == CUSHARE_END || status == CUSHARE_PEER_LOST || status == CUSHARE_EVICTED) {
        words = "writer";
    }
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_reader_receive(me.reader, me.stream, time_for(status), &frame),
                (cushare_status)status, words);
    CHECK(!frame);
}

test_peer *write_to_peer(int64_t slots, int64_t read_flags) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    create_writer(slots);
    ASK(reader, open_reader, read_flags);
    wait_readers(1);
    return reader;
}

test_peer *read_from_peer(int64_t slots, int64_t read_flags) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_writer, slots);
    open_reader(read_flags);
    ASK(writer, wait_readers, 1);
    return writer;
}
