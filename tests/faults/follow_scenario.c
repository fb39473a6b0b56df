/* A writer with `follow`, and two readers that take the name in turn. Each closes with a frame in
 * hand and more in the ring. A frame carries its number. */
#include "scenario.h"

enum { WRITER, FIRST_READER, SECOND_READER };
enum { SLOTS = 3, FRAMES = 5, FRAMES_A_TURN = 2 };

static uint64_t bytes_of(uint64_t number) {
    return number % 5 == 4 ? 20000 : 1000 + number % 100 * 8;
}

static bool write_frame(uint64_t number) {
    cushare_description description = {sizeof description, .metadata = &number,
                                       .metadata_bytes = sizeof number};
    TRY(cushare_writer_acquire(my.writer, bytes_of(number), my.stream, PATIENT_MS, &my.frame));
    NEED(payload_fill(cushare_frame_data(my.frame), bytes_of(number), number));
    TRY(cushare_frame_describe(my.frame, &description));
    TRY(cushare_frame_publish(my.frame, my.stream));
    my.frame = NULL;
    cs_store32(&board->has_joined[WRITER], 1);
    return true;
}

static bool write_frames(void) {
    cushare_writer_options options = {sizeof options, .frame_bytes = 2048, .slots = SLOTS,
                                      .follow = 1};
    cushare_status status;
    WAIT_UNTIL(cs_load32(&board->is_served));
    WAIT_UNTIL((status = CALL(cushare_writer_open(my.context, test_name(), &options, 0,
                                                  &my.writer))) != CUSHARE_NOT_FOUND);
    NEED(WENT_WELL(status));
    uint64_t number = 0;
    do {
        NEED(write_frame(++number));
    } while (!is_last(number, FRAMES));
    /* The first drain may tell of a frame that the victim took with it. */
    if (!WENT_WELL(status = CALL(cushare_writer_drain(my.writer, PATIENT_MS)))) {
        cs_store32(&board->knows_of_loss, status == CUSHARE_PEER_LOST);
        TRY(cushare_writer_drain(my.writer, PATIENT_MS));
    }
    cs_store64(&board->last, number);
    return true;
}

static uint64_t admit(void) {
    cushare_description description = {sizeof description};
    uint64_t number = 0;
    CHECK_OK(cushare_frame_get_description(my.frame, &description));
    CHECK_EQUAL(description.metadata_bytes, sizeof number);
    memcpy(&number, description.metadata, sizeof number);
    CHECK(number > cs_load64(&board->consumed));
    cs_store64(&board->consumed, number);
    cs_store64(&board->received, board->received + 1);
    cs_store32(&board->has_joined[my.role], 1);
    return number;
}

static bool take_turn(void) {
    TRY(cushare_reader_create(my.context, test_name(), NULL, &my.reader));
    cs_store32(&board->is_served, 1);
    uint32_t frames = 0;
    for (uint64_t deadline = cs_deadline(PATIENT_MS); my.reader && !is_done(WRITER);) {
        cushare_status status = CALL(cushare_reader_receive(my.reader, my.stream, 2, &my.frame));
        if (status == CUSHARE_TIMEOUT || status == CUSHARE_PEER_LOST) {
            CHECK(status == CUSHARE_TIMEOUT || board->plan.victim == WRITER || is_victim_failing());
            NEED(keep_waiting(TEST_HERE, "the writer's frames", deadline));
            continue;
        }
        NEED(WENT_WELL(status));
        uint64_t number = admit();
        if (++frames == FRAMES_A_TURN) {
            DO(cushare_reader_close(my.reader));
            my.reader = NULL;
            cs_store64(&board->turns, board->turns + 1);
        }
        CHECK_EQUAL(cushare_frame_bytes(my.frame), bytes_of(number));
        NEED(payload_check(my.context, cushare_frame_data(my.frame), bytes_of(number), number) &&
             release_frame());
    }
    return true;
}

static bool read_frames(void) {
    uint32_t other = FIRST_READER + SECOND_READER - my.role;
    while (!is_done(WRITER)) {
        WAIT_UNTIL(FIRST_READER + cs_load64(&board->turns) % 2 == my.role || is_done(other) ||
                   is_done(WRITER));
        NEED(is_done(WRITER) || take_turn());
    }
    return true;
}

/* A reader can die or fail between taking one frame and recording it. */
static void check_frames(void) {
    bool may_lose = board->plan.victim != WRITER && (is_victim_killed() || is_victim_failing());
    /* A writer that cuts its own link cannot know what the reader will still take. It must say so.
     */
    bool was_told =
        board->plan.victim == WRITER && (board->knows_of_loss || board->has_failed[WRITER]);
    CHECK(was_told || cs_max(board->last, board->consumed) <= board->received + may_lose);
    for (uint32_t i = 0; i < ROLES; i++) {
        CHECK(!board->has_failed[i] || is_victim_failing());
    }
}

const scenario follow_scenario = {"follow",
                                  {{"writer", write_frames, 1 << FIRST_READER | 1 << SECOND_READER},
                                   {"first reader", read_frames, 0},
                                   {"second reader", read_frames, 0}},
                                  .check_round = check_frames,
                                  .thinning = 3};
