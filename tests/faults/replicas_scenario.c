/* A client with several requests out, and two replicas that stream their answers. One restarts with
 * a request in hand. A request carries a count, from which its whole answer follows. */
#include "scenario.h"

enum { CLIENT, STEADY_SERVER, RESTARTING_SERVER };
/* A long stream has more parts than the ring takes of one answer. */
enum { IN_FLIGHT = 3, ROUNDS = 2, LONG_STREAM = 34 };

static uint64_t parts_of(uint64_t count) {
    return count % 8 == 2 ? LONG_STREAM : count % 3;
}

/* Frame 0 is the request, and the reply follows the parts. */
static uint64_t seed_of(uint64_t count, uint64_t frame) {
    return count * (LONG_STREAM + 2) + frame;
}

static uint64_t bytes_of(uint64_t seed) {
    return seed % 37 == 34 ? 20000 : 200 + seed % 100 * 8;
}

static bool check_frame(uint64_t seed) {
    CHECK_EQUAL(cushare_frame_bytes(my.frame), bytes_of(seed));
    return payload_check(my.context, cushare_frame_data(my.frame), bytes_of(seed), seed);
}

static bool fill_and_publish(cushare_frame *frame, uint64_t seed) {
    if (!payload_fill(cushare_frame_data(frame), bytes_of(seed), seed) ||
        !WENT_WELL(CALL(cushare_frame_publish(frame, my.stream)))) {
        (void)CALL(cushare_frame_release(frame, my.stream));
        return false;
    }
    return true;
}

static bool answer(uint64_t count) {
    cushare_frame *frame = NULL;
    NEED(check_frame(seed_of(count, 0)));
    for (uint64_t part = 1; part <= parts_of(count); part++) {
        uint64_t seed = seed_of(count, part);
        uint64_t bytes = bytes_of(seed);
        bool copies = part % 2 == 0;
        NEED(!copies || payload_fill(my.memory, bytes, seed));
        cushare_status status = CALL(
            copies
                ? cushare_frame_send_part(my.frame, my.memory, bytes, NULL, my.stream, PATIENT_MS)
                : cushare_frame_acquire_part(my.frame, bytes, NULL, my.stream, PATIENT_MS, &frame));
        if (status == CUSHARE_PEER_LOST) {
            /* A client that still wants the stream will find it rejected. */
            return release_frame();
        }
        NEED(WENT_WELL(status) && (copies || fill_and_publish(frame, seed)));
    }
    if (parts_of(count) == LONG_STREAM) {
        cs_store64(&board->complete, count);
    }
    uint64_t seed = seed_of(count, parts_of(count) + 1);
    TRY(cushare_frame_acquire_reply(my.frame, bytes_of(seed), NULL, my.stream, &frame));
    return fill_and_publish(frame, seed) && release_frame();
}

static uint64_t admit(void) {
    cushare_description description = {sizeof description};
    uint64_t count = 0;
    CHECK_OK(cushare_frame_get_description(my.frame, &description));
    CHECK_EQUAL(description.metadata_bytes, sizeof count);
    memcpy(&count, description.metadata, sizeof count);
    CHECK(count < MAX_JOBS);
    board->jobs[count][my.role].times++;
    cs_store32(&board->has_joined[my.role], 1);
    return count;
}

/* A new replica asks the first whether it is `shared`, and a failing one may answer with an error.
 */
static bool start_serving(void) {
    cushare_reader_options options = {sizeof options, .serves_requests = 1, .shared = 1};
    bool retries =
        is_victim_failing() && board->plan.victim == STEADY_SERVER + RESTARTING_SERVER - my.role;
    cushare_status status;
    WAIT_UNTIL((status = CALL(cushare_reader_create(my.context, test_name(), &options,
                                                    &my.reader))) == CUSHARE_OK ||
               !retries);
    NEED(WENT_WELL(status));
    cs_store32(&board->is_served, 1);
    return true;
}

static bool serve(void) {
    /* In a sweep the first requests all go to the one that restarts, so that some must move. */
    WAIT_UNTIL(my.role == RESTARTING_SERVER || is_under_load() || cs_load64(&board->struck_at) ||
               has_joined_or_left(RESTARTING_SERVER) || is_done(CLIENT));
    for (uint64_t deadline = cs_deadline(PATIENT_MS); !is_done(CLIENT);) {
        NEED(my.reader || start_serving());
        cushare_status status = CALL(cushare_reader_receive(my.reader, my.stream, 2, &my.frame));
        if (status == CUSHARE_TIMEOUT) {
            NEED(keep_waiting(TEST_HERE, "the client's end", deadline));
            continue;
        }
        NEED(WENT_WELL(status));
        uint64_t count = admit();
        if (my.role == RESTARTING_SERVER && count % 4 == 1) {
            DO(cushare_reader_close(my.reader));
            my.reader = NULL;
        }
        NEED(answer(count));
    }
    return true;
}

static bool send_request(uint64_t count, uint64_t *request) {
    cushare_description description = {sizeof description, .metadata = &count,
                                       .metadata_bytes = sizeof count};
    uint64_t seed = seed_of(count, 0);
    CHECK(count < MAX_JOBS);
    NEED(payload_fill(my.memory, bytes_of(seed), seed));
    TRY(cushare_client_send(my.client, my.memory, bytes_of(seed), &description, my.stream,
                            PATIENT_MS, request));
    return true;
}

static bool end_request(uint64_t count, uint64_t request) {
    /* Left unread, a long stream overflows into its server's backlog. It may never come. */
    uint64_t until = cs_deadline(50);
    WAIT_UNTIL(parts_of(count) < LONG_STREAM || cs_load64(&board->complete) >= count ||
               cs_load64(&board->struck_at) || cushare_now_ns() > until);
    for (uint64_t frame = 1; frame <= parts_of(count) + 1; frame++) {
        if (frame == 2 && count % 5 == 0) {
            int may_be_taken = 0;
            TRY(cushare_client_cancel(my.client, request, &may_be_taken));
            CHECK(may_be_taken);
            return true;
        }
        cushare_status status =
            CALL(cushare_client_receive(my.client, &request, my.stream, PATIENT_MS, &my.frame));
        if (status != CUSHARE_OK) {
            board->jobs[count][CLIENT].failure = (uint8_t)status;
            /* This fails the case unless there is an excuse, and check_requests() asks for more. */
            (void)WENT_WELL(status);
            return board->plan.victim != CLIENT;
        }
        cushare_frame_info info = {sizeof info};
        CHECK_OK(cushare_frame_get_info(my.frame, &info));
        CHECK_EQUAL(info.request, request);
        CHECK_EQUAL(info.is_part, frame <= parts_of(count));
        NEED(check_frame(seed_of(count, frame)) && release_frame());
    }
    return true;
}

static bool call(void) {
    cushare_client_options options = {sizeof options, .follow = 1, .takes_parts = 1};
    cushare_status status;
    WAIT_UNTIL(cs_load32(&board->is_served));
    WAIT_UNTIL((status = CALL(cushare_client_open(my.context, test_name(), &options, 0,
                                                  &my.client))) != CUSHARE_NOT_FOUND);
    NEED(WENT_WELL(status));
    for (uint64_t round = 0; round == 0 || !is_last(round, ROUNDS); round++) {
        uint64_t requests[IN_FLIGHT];
        for (uint64_t i = 0; i < IN_FLIGHT; i++) {
            NEED(send_request(round * IN_FLIGHT + i + 1, &requests[i]));
        }
        cs_store32(&board->has_joined[CLIENT], 1);
        for (uint64_t i = 0; i < IN_FLIGHT; i++) {
            NEED(end_request(round * IN_FLIGHT + i + 1, requests[i]));
        }
    }
    return true;
}

static void check_requests(void) {
    uint32_t victim = board->plan.victim;
    uint32_t unrecorded = 0;
    for (uint32_t count = 1; count < MAX_JOBS; count++) {
        const job_record *job = board->jobs[count];
        uint32_t times = job[STEADY_SERVER].times + job[RESTARTING_SERVER].times;
        cushare_status failure = (cushare_status)job[CLIENT].failure;
        CHECK(times <= (failure == CUSHARE_NOT_TAKEN ? 0U : 1U));
        if (failure != CUSHARE_OK && victim != CLIENT) {
            /* A failing server may also reject a request, or refuse the client. */
            CHECK(failure == CUSHARE_PEER_LOST || is_victim_failing());
            CHECK_EQUAL(times, job[victim].times);
            unrecorded += times == 0;
        }
    }
    /* A server can die between taking one request and recording it. The others go on. */
    CHECK(!is_victim_killed() || unrecorded <= 1);
    for (uint32_t i = 0; i < ROLES; i++) {
        CHECK(!board->has_failed[i] || is_victim_failing());
    }
}

const scenario replicas_scenario = {"replicas",
                                    {{"client", call, 1 << STEADY_SERVER | 1 << RESTARTING_SERVER},
                                     {"steady server", serve, 0},
                                     {"restarting server", serve, 0}},
                                    .check_round = check_requests,
                                    .thinning = 10};
