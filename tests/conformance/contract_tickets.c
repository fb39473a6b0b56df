/* The buffer contract: ordinary tickets, opens that do not finish, and passing a buffer on. */
#include "contract.h"

#include "platform.h"

static void a_ticket_opens_once(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    ASK(creator, close_buffer, 0); /* The ticket alone keeps the buffer. */
    open_load_close(1);
    expect_open_ticket(CUSHARE_TICKET_USED);
    ASK(creator, expect_open_ticket, CUSHARE_TICKET_USED);
    DISMISS(creator);
}

static void a_ticket_opens_until_it_is_revoked(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, CUSHARE_TICKET_MULTIPLE_USE);
    open_load_close(1);
    open_load_close(1);
    open_ticket(0);
    revoke_own_ticket(0);
    expect_open_ticket(CUSHARE_TICKET_REVOKED);
    ASK(creator, store, 2);
    load(2);
    close_buffer(0);
    ASK(creator, expect_unshared, 0);
    DISMISS(creator);
}

static void share_for(int64_t ttl_ms) {
    cushare_ticket_options options = SIZED(cushare_ticket_options, .ttl_ms = (uint64_t)ttl_ms);
    CHECK_OK(cushare_buffer_share_ticket(me.buffer, &options, PATIENT_MS, me.ticket));
}

static void a_ticket_expires(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_for, 3600000);
    open_load_close(1);
    ASK(creator, share_for, 5);
    ASK(creator, expect_unshared, 0);
    expect_open_ticket(CUSHARE_TICKET_EXPIRED);
    DISMISS(creator);
}

static void check_tickets(int64_t count) {
    CHECK_EQUAL(buffer_info().tickets, count);
}

static void a_handle_counts_its_tickets(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    make(KIND);
    check_tickets(0);
    share_ticket(CUSHARE_TICKET_MULTIPLE_USE);
    ASK(holder, open_load_close, 1);
    check_tickets(1);
    share_ticket(0);
    check_tickets(2);
    ASK(holder, open_ticket, 0);
    EVENTUALLY(buffer_info().tickets == 1);
    ASK(holder, check_tickets, 0);
    ASK(holder, share_ticket, 0);
    ASK(holder, check_tickets, 1);
    check_tickets(1);
    share_ticket(0);
    revoke_own_ticket(0);
    check_tickets(1);
    share_for(1);
    EVENTUALLY(buffer_info().tickets == 1);
    DISMISS(holder);
}

static void a_failed_open_keeps_the_ticket(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    /* This leaves only a transport that the setup does not offer. */
    allow(test_on(ON_IPC) ? CUSHARE_TRANSPORT_VMM : CUSHARE_TRANSPORT_IPC);
    expect_open_ticket(CUSHARE_NO_TRANSPORT);
    allow(0);
    open_load_close(1);
    ASK(creator, expect_unshared, 0);
    DISMISS(creator);
}

static int give_up(void *unused) {
    (void)unused;
    return 1;
}

/* The owner's answer comes after the opener has given up, as it does after a timeout. */
static void an_interrupted_open_keeps_the_ticket(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    open_ticket(0);
    ASK(creator, share_ticket, 0);
    cushare_buffer *buffer = NULL;
    test_stop(creator);
    cushare_set_interrupt_check(give_up, NULL);
    CHECK_FAILS(cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &buffer),
                CUSHARE_INTERRUPTED, "");
    cushare_set_interrupt_check(NULL, NULL);
    test_resume(creator);
    cushare_buffer *first = me.buffer;
    open_load_close(1);
    cushare_buffer_close(first);
    ASK(creator, expect_unshared, 0);
    DISMISS(creator);
}

static int kill_once(void *user) {
    test_peer **victim = user;
    if (*victim) {
        test_kill(*victim);
    }
    *victim = NULL;
    return 0;
}

/* The first opener is killed while the second waits for its outcome. */
static void an_open_waits_for_another(void) {
    test_peer *first = start(GUEST);
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    ASK(first, open_ticket, 0); /* It is connected, so its next message is the request. */
    ASK(first, set_aside, 0);
    ASK(creator, set_aside, 0);
    ASK(creator, make, KIND);
    ASK(creator, share_ticket, 0);
    stop_in_mid_open(first, creator);
    cushare_set_interrupt_check(kill_once, (void *)&first);
    cushare_status status =
        cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &me.buffer);
    cushare_set_interrupt_check(NULL, NULL);
    kill_once((void *)&first);
    /* The first has this pool's segment mapped, so its open is done once the issuer has answered.
     */
    CHECK(status == CUSHARE_OK || (status == CUSHARE_TICKET_USED && KIND == RANGE));
    if (status == CUSHARE_OK) {
        load(1);
        close_buffer(0);
    }
    expect_open_ticket(CUSHARE_TICKET_USED);
    ASK(creator, expect_unshared, 0);
    DISMISS(creator);
}

typedef struct attempt {
    uv_thread_t thread;
    cushare_status status;
    char ticket[CUSHARE_TICKET_BYTES];
} attempt;

static void attempt_open(void *user) {
    attempt *one = user;
    cushare_buffer *buffer = NULL;
    one->status = cushare_buffer_open_ticket(me.context, one->ticket, NULL, 0, &buffer);
    cushare_buffer_close(buffer);
}

/* An open takes 5 s to time out, so all of these wait at once. Each kind has a ticket for memory
 * that this process has imported, and one for memory that it has not. The last ticket's issuer
 * runs, but another process is stopped in the middle of opening it. */
static void timed_out_opens_keep_their_tickets(void) {
    enum { CONTESTED = 2 * KINDS };
    attempt attempts[CONTESTED + 1];
    test_peer *creator = start(OWNER);
    test_peer *rival = start(GUEST);
    test_peer *issuer = start_creator(RANGE);
    ASK(issuer, share_ticket, 0);
    memcpy(attempts[CONTESTED].ticket, me.ticket, sizeof me.ticket);
    stop_in_mid_open(rival, issuer);
    for (int i = 0; i < CONTESTED; i++) {
        ASK(creator, make, i / 2);
        if (i % 2) {
            ASK(creator, share_ticket, 0);
            open_ticket(0);
            set_aside(0);
        }
        ASK(creator, share_ticket, 0);
        ASK(creator, set_aside, 0);
        memcpy(attempts[i].ticket, me.ticket, sizeof me.ticket);
    }
    test_stop(creator);
    for (int i = 0; i <= CONTESTED; i++) {
        CHECK_EQUAL(uv_thread_create(&attempts[i].thread, attempt_open, &attempts[i]), 0);
    }
    for (int i = 0; i <= CONTESTED; i++) {
        CHECK_EQUAL(uv_thread_join(&attempts[i].thread), 0);
    }
    test_resume(creator);
    test_kill(rival);
    /* The rival's request may not have been seen yet, and then the ticket was free. */
    int count = attempts[CONTESTED].status == CUSHARE_OK ? CONTESTED : CONTESTED + 1;
    for (int i = 0; i < count; i++) {
        CHECK_EQUAL(attempts[i].status, CUSHARE_TIMEOUT);
        memcpy(me.ticket, attempts[i].ticket, sizeof me.ticket);
        open_load_close(1);
    }
    DISMISS(issuer);
    DISMISS(creator);
}

/* The last holder follows the creator, and still counts as a holder, after the middle one left. */
static void check_passed_on(test_peer *creator, test_peer *middle) {
    ASK(middle, share_ticket, 0);
    ASK(middle, close_buffer, 0);
    ASK(creator, expect_shared, 0);
    open_ticket(0);
    load(1);
    ASK(middle, leave, 0);
    ASK(creator, store, 2);
    load(2);
    ASK(creator, expect_shared, 0);
    close_buffer(0);
    ASK(creator, expect_unshared, 0);
}

static void a_holder_passes_it_on(void) {
    test_peer *middle = start(GUEST);
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    ASK(middle, open_ticket, 0);
    check_passed_on(creator, middle);
    DISMISS(middle);
    DISMISS(creator);
}

static void check_hold_only(int64_t unused) {
    (void)unused;
    CHECK(!cushare_buffer_data(me.buffer) && (buffer_info().flags & CUSHARE_BUFFER_HOLD_ONLY));
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), BUFFER_BYTES);
    check_transport(CUSHARE_TRANSPORT_NONE);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, NULL, 0),
                CUSHARE_INVALID_STATE, "hold|coherent");
}

static void a_process_without_cuda_passes_it_on(void) {
    test_peer *manager = test_start_fresh(obey, TEST_HOST, NULL);
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    ASK(manager, open_ticket, CUSHARE_BUFFER_HOLD_ONLY);
    ASK(manager, check_hold_only, 0);
    check_passed_on(creator, manager);
    ASK(manager, check_cuda_not_loaded, 0);
    DISMISS(manager);
    DISMISS(creator);
}

const test_case contract_ticket_cases[] = {
    EVERY_KIND("single-use", a_ticket_opens_once, ON_PAIRS),
    EVERY_KIND("multiple-use-and-revoke", a_ticket_opens_until_it_is_revoked, ON_PAIRS),
    EVERY_KIND("expiry", a_ticket_expires, ON_PAIRS),
    EVERY_KIND("ticket-count", a_handle_counts_its_tickets, ON_PAIRS),
    EVERY_KIND("failed-open", a_failed_open_keeps_the_ticket, ON_PAIRS),
    EVERY_KIND("interrupted-open", an_interrupted_open_keeps_the_ticket, ON_PAIRS),
    EVERY_KIND("killed-open", an_open_waits_for_another, ON_PAIRS),
    {"contract/timed-out-open/all", timed_out_opens_keep_their_tickets, ON_VMM},
    EVERY_KIND("passed-on", a_holder_passes_it_on, ON_PAIRS),
    EVERY_KIND("hold-only", a_process_without_cuda_passes_it_on, ON_PAIRS),
    {NULL},
};
