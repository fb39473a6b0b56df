/* A pool's ranges, sent by ordinary and by durable tickets in turn. The opener keeps each range
 * while the next is made, so a range that is reused too early shows as wrong bytes. */
#include "scenario.h"

enum { SENDER, OPENER, KEEPER };
enum { RANGES = 4 };

static uint64_t range_bytes(void) {
    return is_under_load() ? large_payload_bytes() : 8 * CS_KIB;
}

/* Memory on `ipc` cannot outlive its owner. */
static bool is_durable(uint64_t number) {
    return number % 2 == 0 && !test_on(ON_IPC);
}

static bool let_go(cushare_buffer **range) {
    cushare_buffer *closing = *range;
    *range = NULL;
    return !closing || WENT_WELL(CALL(cushare_buffer_close_after(closing, my.stream)));
}

/* The range is closed before its ticket is passed on, so only the ticket holds it. */
static bool send_range(uint64_t number) {
    cushare_ticket_options options = {sizeof options};
    if (is_durable(number)) {
        options.flags = CUSHARE_TICKET_DURABLE;
        options.keeper = test_name();
    }
    TRY(cushare_pool_allocate(my.pool, range_bytes(), NULL, PATIENT_MS, &my.buffer));
    NEED(payload_fill(cushare_buffer_data(my.buffer), range_bytes(), number));
    TRY(cushare_stream_synchronize(my.context, my.stream, PATIENT_MS));
    cs_store32(&board->has_joined[SENDER], 1);
    WAIT_UNTIL(cs_load64(&board->consumed) == number - 1 || is_done(OPENER));
    /* An ordinary ticket that nobody opens would keep its range as long as this context lives. */
    options.ttl_ms = is_done(OPENER) ? 1 : 0;
    char ticket[CUSHARE_TICKET_BYTES];
    TRY(cushare_buffer_share_ticket(my.buffer, &options, PATIENT_MS, ticket));
    bool is_closed = let_go(&my.buffer);
    if (options.ttl_ms == 0) {
        memcpy(board->ticket, ticket, sizeof ticket);
        cs_store64(&board->complete, number);
    }
    return is_closed;
}

static bool send_ranges(void) {
    for (uint64_t number = 1, has_more = true; has_more; number++) {
        NEED(send_range(number));
        has_more = !is_last(number, RANGES);
    }
    return true;
}

/* The opener went without opening the last ticket, or died in the middle of that. */
static bool revoke_unopened_ticket(void) {
    if (cs_load64(&board->consumed) == board->complete) {
        return true;
    }
    NEED(board->plan.victim != SENDER || !victim_may_not_accept());
    cushare_status status = CALL(cushare_ticket_revoke(my.context, board->ticket, 0));
    return status == CUSHARE_TICKET_USED || WENT_WELL(status);
}

static uint64_t used_bytes(void) {
    cushare_pool_info info = {sizeof info};
    CHECK_OK(cushare_pool_get_info(my.pool, &info));
    return info.used_bytes;
}

static bool run_pool(void) {
    cushare_pool_options options = {sizeof options, .flags = CUSHARE_BUFFER_ALLOW_MAPPED};
    WAIT_UNTIL(has_joined_or_left(KEEPER));
    TRY(cushare_pool_create(my.context, &options, &my.pool));
    bool is_well = send_ranges();
    cs_store64(&board->last, 1);
    WAIT_UNTIL(is_done(OPENER));
    NEED(revoke_unopened_ticket() && is_well);
    /* Every range comes back, a killed opener's too. A lost keeper's may stay out. */
    if (!is_victim_failing() && !(is_victim_killed() && board->plan.victim == KEEPER)) {
        WAIT_UNTIL(used_bytes() == 0);
    }
    return true;
}

static bool check_range(cushare_buffer *range, uint64_t number) {
    CHECK_EQUAL(cushare_buffer_bytes(range), range_bytes());
    return payload_check(my.context, cushare_buffer_data(range), range_bytes(), number);
}

static bool open_ranges(void) {
    for (uint64_t number = 1;; number++) {
        WAIT_UNTIL(is_done(SENDER) || cs_load64(&board->last) ||
                   cs_load64(&board->complete) == number);
        if (cs_load64(&board->complete) != number) {
            return true;
        }
        cushare_status status =
            CALL(cushare_buffer_open_ticket(my.context, board->ticket, NULL, 0, &my.buffer));
        if (is_durable(number) && is_victim_killed() && board->plan.victim == SENDER) {
            CHECK_OK(status); /* That is what durable means. */
        }
        NEED(WENT_WELL(status));
        cs_store32(&board->has_joined[OPENER], 1);
        NEED(check_range(my.buffer, number));
        NEED(!my.second_buffer || check_range(my.second_buffer, number - 1));
        NEED(let_go(&my.second_buffer));
        my.second_buffer = my.buffer;
        my.buffer = NULL;
        cs_store64(&board->consumed, number);
    }
}

static bool have_others_left(void) {
    DO((void)0); /* a moment at which the runner can strike */
    return is_done(SENDER) && is_done(OPENER);
}

static bool keep(void) {
    TRY(cushare_keeper_start(my.context, test_name()));
    cs_store32(&board->has_joined[KEEPER], 1);
    WAIT_UNTIL(have_others_left());
    if (!is_victim_killed() && !is_victim_failing()) {
        TRY(cushare_keeper_wait_idle(my.context, 0, PATIENT_MS));
    }
    return true;
}

const scenario pool_scenario = {"pool",
                                {{"sender", run_pool, 1 << KEEPER},
                                 {"opener", open_ranges, 1 << SENDER | 1 << KEEPER},
                                 {"keeper", keep, 0, true}},
                                true,
                                .impossible_on = ON_STAGED | ON_DEVICE_TO_HOST | ON_NO_PIN};
