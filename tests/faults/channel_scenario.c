/* A writer whose ring grows, a reader of all frames, and a reader of the latest. */
#include "scenario.h"

enum { WRITER, ALL_READER, LATEST_READER };
enum { SLOTS = 3, FRAMES = 5, FRAMES_A_VISIT = 4 };

static uint64_t bytes_of(uint64_t sequence) {
    if (sequence % 7 == 0) {
        return large_payload_bytes() / (sequence == 7 ? 2 : 1);
    }
    return (sequence < 3 ? 1000 : 20000) + sequence % 100 * 8;
}

static bool write_frame(uint64_t sequence) {
    uint64_t bytes = bytes_of(sequence);
    cushare_tensor tensor = {.dtype = {CUSHARE_DTYPE_UINT, 8, 1}, 1, {(int64_t)bytes}};
    const char *name = "payload";
    cushare_description description = {sizeof description, &tensor, 1, &sequence, sizeof sequence};
    description.names = sequence % 2 ? &name : NULL;
    TRY(cushare_writer_acquire(my.writer, bytes, my.stream, PATIENT_MS, &my.frame));
    NEED(payload_fill(cushare_frame_data(my.frame), bytes, sequence));
    TRY(cushare_frame_describe(my.frame, &description));
    TRY(cushare_frame_publish(my.frame, my.stream));
    my.frame = NULL;
    cs_store64(&board->last, sequence);
    cs_store32(&board->has_joined[WRITER], 1);
    if (sequence % 4 == 0) {
        TRY(cushare_writer_flush(my.writer, PATIENT_MS));
        cs_store64(&board->complete, sequence);
    }
    return true;
}

static bool release(cushare_stream stream) {
    cushare_frame *frame = my.frame;
    my.frame = NULL;
    return WENT_WELL(CALL(cushare_frame_release(frame, stream)));
}

static bool is_victim_connected(void) {
    cushare_connection connection = {.struct_size = sizeof connection};
    for (uint32_t i = 0; cushare_writer_get_connection(my.writer, i, &connection) == CUSHARE_OK;
         i++) {
        if (connection.peer_pid == board->victim_pid) {
            return true;
        }
    }
    return false;
}

static void notice_death(void) {
    uint32_t victim = board->plan.victim;
    if (board->plan.fate == FATE_KILLED && victim == ALL_READER && !board->knew_at[WRITER] &&
        cs_load32(&board->has_joined[victim]) && !is_victim_connected()) {
        board->knew_at[WRITER] = cushare_now_ns();
    }
}

static bool write_frames(void) {
    cushare_writer_options options = {sizeof options, .frame_bytes = 2048, .slots = SLOTS};
    TRY(cushare_writer_create(my.context, test_name(), &options, &my.writer));
    cs_store32(&board->is_served, 1);
    WAIT_UNTIL(has_joined_or_left(ALL_READER) && has_joined_or_left(LATEST_READER));
    for (uint64_t sequence = 1, has_more = true; has_more; sequence++) {
        NEED(write_frame(sequence));
        notice_death();
        has_more = !is_last(sequence, is_under_load() ? SLOTS : FRAMES);
    }
    TRY(cushare_writer_acquire(my.writer, 8, my.stream, PATIENT_MS, &my.frame));
    NEED(payload_fill(cushare_frame_data(my.frame), 8, 0) && release(my.stream));

    cushare_status drained = CALL(cushare_writer_drain(my.writer, PATIENT_MS));
    bool is_reader_unlucky = board->plan.victim == ALL_READER;
    NEED((is_reader_unlucky && (drained == CUSHARE_PEER_LOST || drained == CUSHARE_PEER_FAULT)) ||
         WENT_WELL(drained));
    if (is_victim_killed() && is_done(board->plan.victim)) {
        WAIT_UNTIL(!is_victim_connected());
    }
    return true;
}

static bool open_reader(cushare_delivery delivery) {
    cushare_reader_options options = {sizeof options, delivery};
    WAIT_UNTIL(cs_load32(&board->is_served) || is_done(WRITER));
    cushare_status status;
    WAIT_UNTIL(has_opened(
        status = CALL(cushare_reader_open(my.context, test_name(), &options, 0, &my.reader)),
        WRITER));
    /* One that comes back under load can find the show over. */
    NEED(!(status == CUSHARE_NOT_FOUND && cs_load32(&board->is_over)) && WENT_WELL(status));
    cs_store32(&board->has_joined[my.role], 1);
    return true;
}

static bool check_frame(uint64_t *sequence) {
    cushare_frame_info info = {sizeof info};
    cushare_description description = {sizeof description};
    CHECK_OK(cushare_frame_get_info(my.frame, &info));
    CHECK_OK(cushare_frame_get_description(my.frame, &description));
    CHECK(my.role == ALL_READER ? info.sequence == *sequence + 1 : info.sequence > *sequence);
    *sequence = info.sequence;
    uint64_t bytes = bytes_of(*sequence);
    CHECK_EQUAL(cushare_frame_bytes(my.frame), bytes);
    CHECK(description.tensor_count == 1 && (uint64_t)description.tensors[0].shape[0] == bytes);
    CHECK(*sequence % 2 ? strcmp(description.names[0], "payload") == 0 : !description.names);
    CHECK(description.metadata_bytes == sizeof *sequence &&
          memcmp(description.metadata, sequence, sizeof *sequence) == 0);
    NEED(payload_check(my.context, cushare_frame_data(my.frame), bytes, *sequence));
    return release(*sequence % 16 == 2 ? CUSHARE_STREAM_UNKNOWN : my.stream);
}

/* CUSHARE_OK after `count` frames. */
static bool read_frames(uint64_t count, cushare_status *end) {
    uint64_t sequence = 0;
    for (; count > 0; count--) {
        *end = CALL(cushare_reader_receive(my.reader, my.stream, PATIENT_MS, &my.frame));
        if (*end != CUSHARE_OK) {
            break;
        }
        NEED(check_frame(&sequence));
    }
    if (*end == CUSHARE_END && my.role == ALL_READER) {
        CHECK_EQUAL(sequence, cs_load64(&board->last));
    }
    if (*end == CUSHARE_PEER_LOST && my.role == ALL_READER && is_victim_killed()) {
        CHECK(sequence >= cs_load64(&board->complete));
    }
    return *end == CUSHARE_END || WENT_WELL(*end);
}

static bool read_all(void) {
    cushare_status end;
    return open_reader(CUSHARE_DELIVERY_ALL) && read_frames(UINT64_MAX, &end);
}

/* Under load it comes and goes, so that handshakes are part of the load. */
static bool read_latest(void) {
    for (cushare_status end = CUSHARE_OK; end == CUSHARE_OK;) {
        intptr_t pollable;
        NEED(open_reader(CUSHARE_DELIVERY_LATEST));
        TRY(cushare_waitable_get_pollable(cushare_reader_waitable(my.reader), &pollable));
        CHECK(test_poll(pollable, PATIENT_MS));
        NEED(read_frames(is_under_load() ? FRAMES_A_VISIT : UINT64_MAX, &end));
        DO(cushare_reader_close(my.reader));
        my.reader = NULL;
    }
    return true;
}

const scenario channel_scenario = {"channel",
                                   {{"writer", write_frames, 0},
                                    {"reader of all", read_all, 1 << WRITER},
                                    {"reader of the latest", read_latest, 1 << WRITER}}};
