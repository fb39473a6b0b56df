/* A reader that owns the name, and two writers. Under load the second comes and goes. */
#include "scenario.h"

enum { READER, STEADY_WRITER, VISITING_WRITER };
enum { SLOTS = 2, FRAMES = 4 };

static uint64_t bytes_of(uint64_t sequence) {
    return sequence % 4 == 3 ? 20000 : 1000 + sequence % 100 * 8;
}

static bool write_frame(uint64_t sequence) {
    /* It numbers this role's frames through all its visits. */
    uint64_t stamp[] = {my.role, board->sent[my.role] + 1};
    cushare_description description = {sizeof description, .metadata = stamp,
                                       .metadata_bytes = sizeof stamp};
    TRY(cushare_writer_acquire(my.writer, bytes_of(sequence), my.stream, PATIENT_MS, &my.frame));
    NEED(payload_fill(cushare_frame_data(my.frame), bytes_of(sequence), stamp[1] + my.role));
    TRY(cushare_frame_describe(my.frame, &description));
    TRY(cushare_frame_publish(my.frame, my.stream));
    my.frame = NULL;
    TRY(cushare_writer_flush(my.writer, PATIENT_MS));
    cs_store64(&board->sent[my.role], stamp[1]);
    cs_store32(&board->has_joined[my.role], 1);
    return true;
}

static bool write_frames(void) {
    cushare_writer_options options = {sizeof options, .frame_bytes = 2048, .slots = SLOTS};
    WAIT_UNTIL(cs_load32(&board->is_served) || is_done(READER));
    for (bool has_more = true; has_more;) {
        cushare_status status;
        WAIT_UNTIL(has_opened(
            status = CALL(cushare_writer_open(my.context, test_name(), &options, 0, &my.writer)),
            READER));
        NEED(WENT_WELL(status));
        for (uint64_t sequence = 1; has_more && (my.role == STEADY_WRITER || sequence <= FRAMES);
             sequence++) {
            NEED(write_frame(sequence));
            has_more = !is_last(sequence, FRAMES);
        }
        /* Two visits of one role have no order between them. */
        TRY(cushare_writer_drain(my.writer, PATIENT_MS));
        cushare_writer *writer = my.writer;
        my.writer = NULL;
        TRY(cushare_writer_close(writer));
    }
    return true;
}

static bool check_frame(uint64_t received[ROLES]) {
    cushare_frame_info info = {sizeof info};
    cushare_description description = {sizeof description};
    uint64_t stamp[2];
    CHECK_OK(cushare_frame_get_info(my.frame, &info));
    CHECK_OK(cushare_frame_get_description(my.frame, &description));
    CHECK_EQUAL(description.metadata_bytes, sizeof stamp);
    memcpy(stamp, description.metadata, sizeof stamp);
    CHECK_EQUAL(stamp[1], ++received[stamp[0]]);
    CHECK((info.peer_pid == board->victim_pid) == (stamp[0] == board->plan.victim));
    bool is_whole = payload_check(my.context, cushare_frame_data(my.frame), bytes_of(info.sequence),
                                  stamp[1] + stamp[0]) &&
                    release_frame();
    return is_whole || was_loan_withdrawn_by(stamp[0]);
}

/* What was flushed must arrive, even from one that was killed. Other faults may cut a link, as
 * does a death while the ring grows if `ipc` has nothing to fall back on. */
static bool is_complete(const uint64_t received[ROLES], uint32_t writer) {
    return received[writer] >= cs_load64(&board->sent[writer]) ||
           ((is_victim_failing() || test_on(ON_IPC)) &&
            (board->plan.victim == writer || board->plan.victim == READER));
}

static bool read_frames(void) {
    uint64_t received[ROLES] = {0};
    TRY(cushare_reader_create(my.context, test_name(), NULL, &my.reader));
    cs_store32(&board->is_served, 1);
    cs_store32(&board->has_joined[READER], 1);
    for (uint64_t deadline = cs_deadline(PATIENT_MS);;) {
        bool is_over = is_done(STEADY_WRITER) && is_done(VISITING_WRITER);
        cushare_status status = CALL(cushare_reader_receive(my.reader, my.stream, 2, &my.frame));
        if (status == CUSHARE_OK) {
            NEED(check_frame(received));
        } else if (status == CUSHARE_PEER_LOST && board->plan.victim != READER) {
            cushare_connection lost = {.struct_size = sizeof lost};
            CHECK_OK(cushare_reader_get_connection(my.reader, &lost));
            CHECK_EQUAL(lost.peer_pid, board->victim_pid);
            CHECK(is_victim_failing() || cs_load64(&board->struck_at));
            board->knew_at[READER] = cushare_now_ns();
        } else if (status != CUSHARE_TIMEOUT) {
            return WENT_WELL(status);
        } else if (is_over && (is_complete(received, STEADY_WRITER) &&
                               is_complete(received, VISITING_WRITER))) {
            return true;
        } else {
            NEED(keep_waiting(TEST_HERE, "the writers' frames", deadline));
        }
    }
}

const scenario writers_scenario = {"writers",
                                   {{"reader", read_frames, 0},
                                    {"steady writer", write_frames, 1 << READER},
                                    {"visiting writer", write_frames, 1 << READER}}};
