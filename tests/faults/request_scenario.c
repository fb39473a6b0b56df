/* A server that answers in batches, the last first, and two clients with two requests out. A
 * request carries its client's role and a count, and both patterns follow from those. */
#include "scenario.h"

enum { SERVER, STEADY_CLIENT, VISITING_CLIENT };
enum { IN_FLIGHT = 2, ROUNDS = 2 };

static uint64_t seed_of(uint64_t client, uint64_t count) {
    return count * ROLES + client;
}

static uint64_t bytes_of(uint64_t seed) {
    return seed % 7 == 3 ? 20000 : 1000 + seed % 100 * 8;
}

static bool is_rejected(uint64_t seed) {
    return seed % 5 == 0;
}

/* Counts a request, which must be its client's next. */
static uint64_t admit(const cushare_frame *request) {
    cushare_description description = {sizeof description};
    uint64_t seed = 0;
    CHECK_OK(cushare_frame_get_description(request, &description));
    CHECK_EQUAL(description.metadata_bytes, sizeof seed);
    memcpy(&seed, description.metadata, sizeof seed);
    uint64_t *taken = &board->taken[seed % ROLES];
    CHECK_EQUAL(seed / ROLES, *taken + 1);
    cs_store64(taken, seed / ROLES);
    return seed;
}

static bool answer(uint64_t seed) {
    NEED(payload_check(my.context, cushare_frame_data(my.frame), bytes_of(seed), seed));
    if (is_rejected(seed)) {
        TRY(cushare_frame_reject(my.frame, "a multiple of five"));
        return release_frame();
    }
    cushare_frame *reply = NULL;
    TRY(cushare_frame_acquire_reply(my.frame, bytes_of(seed + 1), NULL, my.stream, &reply));
    if (!payload_fill(cushare_frame_data(reply), bytes_of(seed + 1), seed + 1) ||
        !WENT_WELL(CALL(cushare_frame_publish(reply, my.stream)))) {
        (void)CALL(cushare_frame_release(reply, my.stream));
        return false;
    }
    return release_frame();
}

static bool answer_batch(cushare_frame **batch, size_t count) {
    uint64_t seeds[2 * IN_FLIGHT];
    for (size_t i = 0; i < count; i++) {
        seeds[i] = admit(batch[i]);
    }
    bool is_well = true;
    while (count-- > 0) {
        if (is_well) {
            my.frame = batch[count];
            is_well = answer(seeds[count]) || was_loan_withdrawn_by(seeds[count] % ROLES);
        } else {
            (void)CALL(cushare_frame_release(batch[count], my.stream));
        }
    }
    return is_well;
}

static bool serve(void) {
    cushare_reader_options options = {sizeof options, .serves_requests = 1};
    TRY(cushare_reader_create(my.context, test_name(), &options, &my.reader));
    cs_store32(&board->is_served, 1);
    cs_store32(&board->has_joined[SERVER], 1);
    for (uint64_t deadline = cs_deadline(PATIENT_MS);
         !is_done(STEADY_CLIENT) || !is_done(VISITING_CLIENT);) {
        cushare_frame *batch[2 * IN_FLIGHT];
        size_t count = 0;
        cushare_status status = CALL(
            cushare_reader_receive_batch(my.reader, my.stream, 2, batch, CS_COUNT(batch), &count));
        NEED(status == CUSHARE_TIMEOUT ? keep_waiting(TEST_HERE, "the clients' end", deadline)
                                       : WENT_WELL(status) && answer_batch(batch, count));
    }
    return true;
}

static bool send_request(uint64_t count, uint64_t *request) {
    uint64_t seed = seed_of(my.role, count);
    cushare_description description = {sizeof description, .metadata = &seed,
                                       .metadata_bytes = sizeof seed};
    cushare_frame_info info = {sizeof info};
    TRY(cushare_client_acquire(my.client, bytes_of(seed), &description, my.stream, PATIENT_MS,
                               &my.frame));
    CHECK_OK(cushare_frame_get_info(my.frame, &info));
    NEED(payload_fill(cushare_frame_data(my.frame), bytes_of(seed), seed));
    TRY(cushare_frame_publish(my.frame, my.stream));
    my.frame = NULL;
    *request = info.request;
    return true;
}

static bool end_request(uint64_t count, uint64_t request) {
    uint64_t seed = seed_of(my.role, count);
    cushare_status status =
        CALL(cushare_client_receive(my.client, &request, my.stream, PATIENT_MS, &my.frame));
    if (status == CUSHARE_REJECTED && strstr(cushare_last_error(), "five")) {
        CHECK(is_rejected(seed));
        return true;
    }
    if (status == CUSHARE_NOT_TAKEN) {
        cs_store64(&board->not_taken[my.role], count);
    }
    NEED(WENT_WELL(status));
    CHECK(!is_rejected(seed) && cushare_frame_bytes(my.frame) == bytes_of(seed + 1));
    return payload_check(my.context, cushare_frame_data(my.frame), bytes_of(seed + 1), seed + 1) &&
           release_frame();
}

static bool call(void) {
    cushare_client_options options = {sizeof options, .max_held = IN_FLIGHT};
    WAIT_UNTIL(cs_load32(&board->is_served) || is_done(SERVER));
    for (uint64_t round = 0; round == 0 || !is_last(round, ROUNDS); round++) {
        cushare_status status = CUSHARE_OK;
        WAIT_UNTIL(my.client || has_opened(status = CALL(cushare_client_open(
                                               my.context, test_name(), &options, 0, &my.client)),
                                           SERVER));
        NEED(WENT_WELL(status));
        uint64_t requests[IN_FLIGHT];
        for (uint64_t i = 0; i < IN_FLIGHT; i++) {
            NEED(send_request(round * IN_FLIGHT + i + 1, &requests[i]));
        }
        cs_store32(&board->has_joined[my.role], 1);
        for (uint64_t i = 0; i < IN_FLIGHT; i++) {
            NEED(end_request(round * IN_FLIGHT + i + 1, requests[i]));
        }
        if (my.role == VISITING_CLIENT && round % ROUNDS == ROUNDS - 1) {
            DO(cushare_client_close(my.client));
            my.client = NULL;
        }
    }
    return true;
}

/* Once the server has gone, it is known what it took. */
static void check_not_taken(void) {
    for (uint32_t client = STEADY_CLIENT; client <= VISITING_CLIENT; client++) {
        CHECK(!board->not_taken[client] || board->taken[client] < board->not_taken[client]);
    }
}

const scenario request_scenario = {"request",
                                   {{"server", serve, 0},
                                    {"steady client", call, 1 << SERVER},
                                    {"visiting client", call, 1 << SERVER}},
                                   .check_round = check_not_taken};
