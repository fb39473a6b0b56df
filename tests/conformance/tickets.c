/* Ordinary tickets, and sharing onward. */
#include "suite.h"

#include <ctype.h>
#include <time.h>

static cushare_ticket_details details(void) {
    cushare_ticket_details got = EMPTY(cushare_ticket_details);
    CHECK_OK(cushare_ticket_info(me.ticket, &got));
    return got;
}

static void create_first_version(int64_t ticket_flags) {
    create_buffer(0);
    write_versions(1);
    share_ticket(ticket_flags);
}

static void single_use(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    create_first_version(0);
    close_buffer(0); /* the ticket alone keeps it */
    ASK(holder, open_read_close, 1);
    ASK(holder, expect_open_ticket, CUSHARE_TICKET_USED);
    expect_open_ticket(CUSHARE_TICKET_USED);
    DISMISS(holder);
}

static void revoke_ticket(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_ticket_revoke(me.context, me.ticket, PATIENT_MS));
}

static void multiple_use_and_revoke(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    create_first_version(CUSHARE_TICKET_MULTIPLE_USE);
    ASK(holder, open_read_close, 1);
    ASK(holder, open_ticket, 0);
    ASK(holder, revoke_ticket, 0);
    ASK(holder, expect_open_ticket, CUSHARE_TICKET_REVOKED);
    ASK(holder, read_version, 1);
    ASK(holder, close_buffer, 0);
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
    DISMISS(holder);
}

static void try_open(int64_t unused) {
    (void)unused;
    cushare_status status =
        cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &me.buffer);
    CHECK(status == CUSHARE_OK || status == CUSHARE_TICKET_USED);
    cs_text_copy(me.ticket, sizeof me.ticket, status == CUSHARE_OK ? "won" : "lost");
    close_buffer(0);
}

static void one_racer_wins(void) {
    test_peer *racers[] = {start(GUEST), start(GUEST)};
    become(OWNER);
    create_buffer(0);
    for (int round = 0; round < 10; round++) {
        share_ticket(0);
        begin(racers[0], try_open, 0);
        begin(racers[1], try_open, 0);
        int winners = strcmp(HEAR(racers[0]), "won") == 0;
        winners += strcmp(HEAR(racers[1]), "won") == 0;
        CHECK_EQUAL(winners, 1);
    }
    DISMISS(racers[0]);
    DISMISS(racers[1]);
}

static void expiry(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    create_buffer(0);
    cushare_ticket_options options = SIZED(cushare_ticket_options, .ttl_ms = 3600000);
    CHECK_OK(cushare_buffer_share_ticket(me.buffer, &options, 0, me.ticket));
    int64_t seconds_left = (int64_t)(details().expires_unix_ms / 1000) - (int64_t)time(NULL);
    CHECK(seconds_left > 3500 && seconds_left <= 3601);
    ASK(holder, open_read_close, 0);

    options.ttl_ms = BRIEF_MS;
    CHECK_OK(cushare_buffer_share_ticket(me.buffer, &options, 0, me.ticket));
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
    ASK(holder, expect_open_ticket, CUSHARE_TICKET_EXPIRED);
    DISMISS(holder);
}

static void check_range(int64_t offset) {
    CHECK_EQUAL(buffer_info().offset, offset);
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), 5000 - offset);
    read_version(1);
}

static void share_inner_range(int64_t unused) {
    (void)unused;
    cushare_ticket_options options = SIZED(cushare_ticket_options, .offset = 10, .bytes = 3990);
    CHECK_FAILS(cushare_buffer_share_ticket(me.buffer, &options, 0, me.ticket),
                CUSHARE_INVALID_ARGUMENT, "range");
    options.bytes = 0;
    CHECK_OK(cushare_buffer_share_ticket(me.buffer, &options, 0, me.ticket));
}

static void ranges(void) {
    test_peer *holders[] = {start(GUEST), start(GUEST)};
    become(OWNER);
    create_first_version(0);
    CHECK_OK(cushare_buffer_share_ticket(
        me.buffer, &SIZED(cushare_ticket_options, .offset = 1001, .bytes = 3999), 0, me.ticket));
    ASK(holders[0], open_ticket, 0);
    ASK(holders[0], check_range, 1001);
    ASK(holders[0], share_inner_range, 0);
    CHECK(details().offset == 1011 && details().bytes == 3989);
    ASK(holders[1], open_ticket, 0);
    ASK(holders[1], check_range, 1011);
    DISMISS(holders[0]);
    DISMISS(holders[1]);
}

static void inspect_without_cuda(int64_t unused) {
    CHECK_EQUAL(details().device, -1);
    check_cuda_not_loaded(unused);
}

static void information(void) {
    test_peer *stranger = test_start_fresh(obey, NOWHERE, NULL);
    become(OWNER);
    create_first_version(CUSHARE_TICKET_MULTIPLE_USE);
    cushare_context_info context = EMPTY(cushare_context_info);
    CHECK_OK(cushare_context_get_info(me.context, &context));
    cushare_ticket_details got = details();
    CHECK(got.buffer_id == buffer_info().id && got.offset == 0 && got.bytes == BUFFER_BYTES);
    CHECK(got.expires_unix_ms == 0 && got.flags == CUSHARE_TICKET_MULTIPLE_USE);
    CHECK(got.device == OWNER && strcmp(got.device_uuid, context.device_uuid) == 0);
    /* It must survive a command line, a URL and JSON without quoting. */
    CHECK(isalpha((unsigned char)me.ticket[0]));
    for (const char *c = me.ticket; *c; c++) {
        CHECK(isalnum((unsigned char)*c) || strchr("-_.", *c));
    }
    ASK(stranger, inspect_without_cuda, 0);
    DISMISS(stranger);
}

static void check_invalid(const char *text, const char *cause) {
    cushare_buffer *buffer = NULL;
    CHECK_FAILS(cushare_buffer_open_ticket(me.context, text, NULL, 0, &buffer),
                CUSHARE_TICKET_INVALID, cause);
    CHECK_FAILS(cushare_ticket_info(text, &EMPTY(cushare_ticket_details)), CUSHARE_TICKET_INVALID,
                cause);
    CHECK_FAILS(cushare_ticket_revoke(me.context, text, 0), CUSHARE_TICKET_INVALID, cause);
}

static void damaged(void) {
    become(OWNER);
    create_first_version(0);
    close_buffer(0);
    char text[2 * CUSHARE_TICKET_BYTES];
    for (size_t i = 0; me.ticket[i]; i++) {
        cs_text_copy(text, i + 1, me.ticket);
        check_invalid(text, i > 16 ? "truncated" : "ticket");
        cs_text_copy(text, sizeof text, me.ticket);
        text[i] = text[i] == '2' ? '3' : '2';
        check_invalid(text, i > 16 ? "altered" : "ticket");
    }
    cs_format(text, sizeof text, "%s%s", me.ticket, me.ticket);
    check_invalid(text, "ticket");
    check_invalid("\xff\x1b[2J", "ticket");
    cs_format(text, sizeof text, " \t\n%s\r\n", me.ticket);
    CHECK_OK(cushare_buffer_open_ticket(me.context, text, NULL, 0, &me.buffer));
    read_version(1);
}

static void failed_open_keeps_the_ticket(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    create_first_version(0);
    ASK(holder, allow, CUSHARE_TRANSPORT_VMM);
    ASK(holder, expect_open_ticket, CUSHARE_NO_TRANSPORT);
    ASK(holder, allow, 0);
    ASK(holder, open_read_close, 1);
    DISMISS(holder);
}

static void ends_with_its_issuer(void) {
    test_peer *issuer = start(OWNER);
    become(GUEST);
    ASK(issuer, create_first_version, 0);
    DISMISS(issuer);
    expect_open_ticket(CUSHARE_PEER_LOST);
}

static void limit(void) {
    become(OWNER);
    create_buffer(0);
    for (int i = 0; i < CUSHARE_MAX_TICKETS; i++) {
        share_ticket(0);
    }
    char extra[CUSHARE_TICKET_BYTES];
    CHECK_FAILS(cushare_buffer_share_ticket(me.buffer, NULL, 0, extra), CUSHARE_LIMIT, "65536");
    revoke_ticket(0);
    share_ticket(0);
}

/* Gives a creator whose buffer `middle` has opened. */
static test_peer *hand_to(test_peer *middle) {
    test_peer *creator = start(OWNER);
    become(GUEST);
    ASK(creator, create_first_version, 0);
    ASK(middle, open_ticket, 0);
    return creator;
}

/* A to B to C: C follows A's versions after B has gone, and keeps the last after A has too. */
static void onward(void) {
    test_peer *middle = start(GUEST);
    test_peer *creator = hand_to(middle);
    ASK(middle, share_ticket, 0);
    open_ticket(0);
    check_transport(test_current_setup()->transport);
    read_version(1);
    DISMISS(middle);
    ASK(creator, write_versions, 1);
    read_version(2);
    ASK(creator, close_buffer, 0);
    expect_newer(CUSHARE_END);
    read_version(2);
    DISMISS(creator);
}

static void onward_after_the_creator(void) {
    test_peer *middle = start(GUEST);
    test_peer *creator = hand_to(middle);
    ASK(middle, read_version, 1);
    test_kill(creator);
    ASK(middle, share_ticket, 0);
    if (test_on(ON_IPC)) {
        expect_open_ticket(CUSHARE_NO_TRANSPORT);
    } else {
        open_ticket(0);
        ASK(middle, leave, 0);
        read_version(1);
        expect_newer(CUSHARE_PEER_LOST);
    }
    DISMISS(middle);
}

static void check_hold_only(int64_t unused) {
    CHECK(!cushare_buffer_data(me.buffer) && buffer_info().flags == CUSHARE_BUFFER_HOLD_ONLY);
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), BUFFER_BYTES);
    check_transport(CUSHARE_TRANSPORT_NONE);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, NULL, 0),
                CUSHARE_INVALID_STATE, "hold");
    check_cuda_not_loaded(unused);
}

/* As a queue's manager process passes a tensor on. */
static void through_a_manager(void) {
    test_peer *manager = test_start_fresh(obey, TEST_HOST, NULL);
    test_peer *creator = start(OWNER);
    become(GUEST);
    ASK(creator, create_first_version, 0);
    ASK(manager, open_ticket, CUSHARE_BUFFER_HOLD_ONLY);
    ASK(creator, read_version, 1);
    ASK(creator, close_buffer, 0);
    if (test_on(ON_VMM | ON_MAPPED | ON_HOST)) {
        ASK(creator, leave, 0);
    }
    ASK(manager, share_ticket, 0);
    open_read_close(1);
    ASK(manager, check_hold_only, 0);
    DISMISS(manager);
    DISMISS(creator);
}

static void mirror_that_was_never_made(void) {
    test_peer *creator = start(OWNER);
    become(GUEST);
    ASK(creator, create_first_version, 0);
    open_ticket(0);
    read_version(1);
    test_kill(creator);
    share_ticket(0);
    cushare_buffer *buffer = NULL;
    CHECK_FAILS(cushare_buffer_open_ticket(test_end_open(TEST_HOST, NULL)->context, me.ticket, NULL,
                                           PATIENT_MS, &buffer),
                CUSHARE_NO_TRANSPORT, "creator");
}

const test_case ticket_cases[] = {
    {"ticket/single-use", single_use, ON_ALL},
    {"ticket/multiple-use-and-revoke", multiple_use_and_revoke, ON_TRANSPORTS},
    {"ticket/one-racer-wins", one_racer_wins, ON_HOST | ON_VMM},
    {"ticket/expiry", expiry, ON_HOST | ON_VMM},
    {"ticket/ranges", ranges, ON_PAIRS},
    {"ticket/information", information, ON_HOST | ON_VMM},
    {"ticket/damaged", damaged, ON_HOST},
    {"ticket/failed-open-keeps-it", failed_open_keeps_the_ticket, ON_IMPORT_FAILS | ON_STAGED},
    {"ticket/ends-with-its-issuer", ends_with_its_issuer, ON_HOST | ON_VMM},
    {"ticket/limit", limit, ON_HOST},
    {"ticket/onward", onward, ON_PAIRS | ON_IMPORT_FAILS},
    {"ticket/onward-after-the-creator", onward_after_the_creator, ON_PAIRS},
    {"ticket/through-a-manager", through_a_manager, ON_TRANSPORTS | ON_ERROR_801},
    {"ticket/mirror-never-made", mirror_that_was_never_made, ON_LINUX},
    {NULL},
};
