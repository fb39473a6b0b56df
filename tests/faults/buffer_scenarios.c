/* Three scenarios with buffers: versions read by name and by ticket, an export that a manager
 * passes on, and durable tickets. */
#include "scenario.h"

enum { CREATOR, BY_NAME, BY_TICKET };
enum { EXPORTER, MANAGER, CONSUMER };
enum { SENDER, OPENER, KEEPER };
enum { VERSIONS = 3, TICKETS = 2 };

static uint64_t buffer_bytes(void) {
    return is_under_load() ? large_payload_bytes() : 8 * CS_KIB;
}

/* Revoking its own ticket and reading its own buffer go through a process's own listener. */
static bool can_reach_itself(void) {
    return board->plan.victim != my.role || !victim_may_not_accept();
}

static bool write_version(uint64_t seed) {
    TRY(cushare_buffer_acquire(my.buffer, CUSHARE_ACCESS_WRITE, 0, my.stream, PATIENT_MS));
    NEED(payload_fill(cushare_buffer_data(my.buffer), buffer_bytes(), seed));
    TRY(cushare_buffer_release(my.buffer, my.stream));
    cs_store32(&board->has_joined[my.role], 1);
    return true;
}

static bool create_buffer(void) {
    cushare_description description = {sizeof description, NULL, 0, test_name(),
                                       strlen(test_name())};
    cushare_buffer_options options = {sizeof options, .description = &description};
    TRY(cushare_buffer_create(my.context, buffer_bytes(), &options, &my.buffer));
    return true;
}

/* Reads a version after *version. The seed of its bytes is `base` plus the version. */
static bool read_version(cushare_context *context, cushare_buffer *buffer, uint64_t base,
                         uint64_t *version) {
    cushare_buffer_info info = {sizeof info};
    TRY(cushare_buffer_acquire(buffer, CUSHARE_ACCESS_READ, *version + 1, my.stream, PATIENT_MS));
    CHECK_OK(cushare_buffer_get_info(buffer, &info));
    CHECK(info.version > *version);
    *version = info.version;
    CHECK_EQUAL(cushare_buffer_bytes(buffer), buffer_bytes());
    NEED(payload_check(context, cushare_buffer_data(buffer), buffer_bytes(), base + *version));
    TRY(cushare_buffer_release(buffer, *version % 8 == 2 ? CUSHARE_STREAM_UNKNOWN : my.stream));
    return true;
}

static bool write_versions(void) {
    TRY(cushare_buffer_share(my.buffer, test_name()));
    cs_store32(&board->is_served, 1);
    WAIT_UNTIL(has_joined_or_left(BY_NAME) && has_joined_or_left(BY_TICKET));
    for (uint64_t version = 1; !board->last; version++) {
        cs_store64(&board->last, is_last(version, VERSIONS) ? version : 0);
        NEED(write_version(version));
    }
    uint64_t version = 0;
    NEED(!can_reach_itself() || read_version(my.context, my.buffer, 0, &version));
    WAIT_UNTIL(is_done(BY_NAME) && is_done(BY_TICKET));
    return true;
}

static bool withdraw(const char *ticket) {
    NEED(can_reach_itself());
    cushare_status status = CALL(cushare_ticket_revoke(my.context, ticket, 0));
    return status == CUSHARE_TICKET_USED || WENT_WELL(status);
}

static bool create(void) {
    NEED(create_buffer());
    TRY(cushare_buffer_share_ticket(my.buffer, NULL, PATIENT_MS, board->ticket));
    bool is_well = write_versions();
    NEED(withdraw(board->ticket) && is_well);
    TRY(cushare_buffer_wait_unshared(my.buffer, PATIENT_MS));
    return true;
}

static bool follow_versions(void) {
    cushare_description description = {sizeof description};
    CHECK_OK(cushare_buffer_get_description(my.buffer, &description));
    CHECK(description.metadata_bytes == strlen(test_name()) &&
          memcmp(description.metadata, test_name(), strlen(test_name())) == 0);
    cs_store32(&board->has_joined[my.role], 1);
    for (uint64_t version = 0; version == 0 || version != cs_load64(&board->last);) {
        NEED(read_version(my.context, my.buffer, 0, &version));
    }
    return true;
}

static bool open_by_name(uint32_t flags) {
    cushare_open_options options = {sizeof options, flags};
    WAIT_UNTIL(cs_load32(&board->is_served) || is_done(CREATOR));
    cushare_status status;
    WAIT_UNTIL((status = CALL(cushare_buffer_open(my.context, test_name(), &options, 0,
                                                  &my.buffer))) != CUSHARE_TIMEOUT);
    return WENT_WELL(status);
}

static bool hold_by_name(void) {
    return open_by_name(0) && follow_versions();
}

static bool hold_by_ticket(void) {
    WAIT_UNTIL(cs_load32(&board->is_served) || is_done(CREATOR));
    NEED(cs_load32(&board->is_served));
    TRY(cushare_buffer_open_ticket(my.context, board->ticket, NULL, 0, &my.buffer));
    return follow_versions();
}

const scenario buffer_scenario = {"buffer",
                                  {{"creator", create, 0},
                                   {"holder by name", hold_by_name, 1 << CREATOR},
                                   {"holder by ticket", hold_by_ticket, 1 << CREATOR}}};

static bool export_memory(void) {
    cushare_export_mode mode = test_on(ON_IPC) ? CUSHARE_EXPORT_ALIAS : CUSHARE_EXPORT_COPY;
    NEED(payload_fill(my.memory, buffer_bytes(), 1));
    TRY(cushare_buffer_export(my.context, my.memory, buffer_bytes(), mode, NULL, my.stream,
                              &my.buffer));
    TRY(cushare_buffer_share(my.buffer, test_name()));
    cs_store32(&board->is_served, 1);
    WAIT_UNTIL(is_done(MANAGER) && is_done(CONSUMER));
    TRY(cushare_buffer_wait_unshared(my.buffer, PATIENT_MS));
    return true;
}

static bool manage(void) {
    cushare_ticket_options options = {sizeof options, .ttl_ms = 3600000,
                                      .flags = CUSHARE_TICKET_MULTIPLE_USE};
    options.flags |= test_on(ON_IPC) ? 0 : CUSHARE_TICKET_HOST_COPY;
    NEED(open_by_name(CUSHARE_BUFFER_HOLD_ONLY));
    TRY(cushare_buffer_share_ticket(my.buffer, &options, PATIENT_MS, board->ticket));
    cs_store32(&board->has_joined[MANAGER], 1);
    WAIT_UNTIL(is_done(CONSUMER));
    return withdraw(board->ticket);
}

static bool consume(void) {
    cushare_waitable *waitables[16];
    char *list = NULL;
    size_t index = 0;
    uint64_t version = 0;
    WAIT_UNTIL(has_joined_or_left(MANAGER));
    NEED(cs_load32(&board->has_joined[MANAGER]));
    TRY(cushare_list(my.context, 0, &list));
    CHECK_TEXT(list, "\"entries\"");
    cushare_free(list);
    TRY(cushare_buffer_open_ticket(my.context, board->ticket, NULL, 0, &my.buffer));
    TRY(cushare_buffer_open_ticket(my.context, board->ticket, NULL, 0, &my.second_buffer));
    for (size_t i = 0; i < CS_COUNT(waitables); i++) {
        waitables[i] = cushare_buffer_waitable(my.second_buffer);
    }
    TRY(cushare_wait_any(waitables, CS_COUNT(waitables), PATIENT_MS, &index));
    return read_version(my.context, my.second_buffer, 0, &version);
}

const scenario export_scenario = {"export",
                                  {{"exporter", export_memory, 0},
                                   {"manager", manage, 1 << EXPORTER},
                                   {"consumer", consume, 1 << EXPORTER | 1 << MANAGER}},
                                  true};

/* Each buffer is closed before its ticket is passed on, so only the keeper has it. */
static bool send_tickets(void) {
    cushare_ticket_options options = {sizeof options,
                                      .flags = CUSHARE_TICKET_DURABLE | CUSHARE_TICKET_HOST_COPY,
                                      .keeper = test_name()};
    WAIT_UNTIL(has_joined_or_left(KEEPER));
    for (uint64_t number = 1, has_more = true; has_more; number++) {
        char ticket[CUSHARE_TICKET_BYTES];
        NEED(create_buffer() && write_version(number + 1));
        TRY(cushare_buffer_share_ticket(my.buffer, &options, PATIENT_MS, ticket));
        DO(cushare_buffer_close(my.buffer));
        my.buffer = NULL;
        WAIT_UNTIL(cs_load64(&board->consumed) == number - 1 || is_done(OPENER));
        memcpy(board->ticket, ticket, sizeof ticket);
        cs_store64(&board->complete, number);
        has_more = !is_last(number, TICKETS);
    }
    return true;
}

/* A second context gets the buffer from this one. */
static bool pass_on(uint64_t number) {
    char ticket[CUSHARE_TICKET_BYTES];
    uint64_t version = 0;
    NEED(can_reach_itself());
    TRY(open_context(&my.second_context));
    TRY(cushare_buffer_share_ticket(my.buffer, NULL, PATIENT_MS, ticket));
    TRY(cushare_buffer_open_ticket(my.second_context, ticket, NULL, 0, &my.second_buffer));
    return read_version(my.second_context, my.second_buffer, number, &version);
}

static bool open_tickets(void) {
    for (uint64_t number = 1;; number++) {
        uint64_t version = 0;
        WAIT_UNTIL(is_done(SENDER) || cs_load64(&board->complete) == number);
        if (cs_load64(&board->complete) != number) {
            return !my.buffer || pass_on(number - 1);
        }
        DO(cushare_buffer_close(my.buffer));
        TRY(cushare_buffer_open_ticket(my.context, board->ticket, NULL, 0, &my.buffer));
        cs_store64(&board->consumed, number);
        cs_store32(&board->has_joined[OPENER], 1);
        NEED(read_version(my.context, my.buffer, number, &version));
    }
}

static bool have_guests_left(void) {
    DO((void)0); /* a moment at which the runner can strike */
    return is_done(SENDER) && is_done(OPENER);
}

static bool keep(void) {
    TRY(cushare_keeper_start(my.context, test_name()));
    cs_store32(&board->has_joined[KEEPER], 1);
    WAIT_UNTIL(have_guests_left());
    /* A ticket whose text went with a victim is kept until it expires. */
    if (board->plan.fate == FATE_NONE || board->plan.fate > FATE_KILLED) {
        TRY(cushare_keeper_wait_idle(my.context, 0, PATIENT_MS));
    }
    return true;
}

/* The sender's death is no excuse for the opener: that is what durable means. */
const scenario keeper_scenario = {"keeper",
                                  {{"sender", send_tickets, 1 << KEEPER},
                                   {"opener", open_tickets, 1 << KEEPER},
                                   {"keeper", keep, 0, true}},
                                  true};
