/* Durable tickets. Each case meets in its own directory, and so has its own keeper. */
#include "suite.h"

#include <stdlib.h>

static cushare_status share_durably(int64_t flags, uint64_t ttl_ms, const char *keeper) {
    cushare_ticket_options options =
        SIZED(cushare_ticket_options, .flags = CUSHARE_TICKET_DURABLE | (uint32_t)flags,
              .ttl_ms = ttl_ms, .keeper = keeper);
    return cushare_buffer_share_ticket(me.buffer, &options, PATIENT_MS, me.ticket);
}

static void deposit(int64_t flags) {
    create_buffer(0);
    write_versions(1);
    CHECK_OK(share_durably(flags, 0, test_name()));
}

static void keep(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_keeper_start(me.context, test_name()));
}

static void expect_idle(int64_t idle) {
    if (idle) {
        CHECK_OK(cushare_keeper_wait_idle(me.context, 1, PATIENT_MS));
    } else {
        CHECK_FAILS(cushare_keeper_wait_idle(me.context, 1, BRIEF_MS), CUSHARE_TIMEOUT, "keeper");
    }
}

static test_peer *start_keeper(void) {
    test_peer *keeper = test_start_fresh(obey, NOWHERE, NULL);
    ASK(keeper, become_in_directory, TEST_HOST);
    ASK(keeper, keep, 0);
    return keeper;
}

static void finish_keeper(test_peer *keeper) {
    ASK(keeper, expect_idle, 1);
    ASK(keeper, check_cuda_not_loaded, 0);
    DISMISS(keeper);
}

static void outlives_a_killed_sender(void) {
    test_peer *keeper = start_keeper();
    test_peer *sender = start_in_directory(OWNER);
    ASK(sender, deposit, test_on(ON_NEEDS_HOST_COPY) ? CUSHARE_TICKET_HOST_COPY : 0);
    test_kill(sender);
    ASK(keeper, expect_idle, 0);
    become_in_directory(GUEST);
    open_ticket(0);
    read_version(1);
    if (!test_on(ON_TCC)) {
        check_transport(test_current_setup()->transport);
    }
    expect_open_ticket(CUSHARE_TICKET_USED);
    finish_keeper(keeper);
    read_version(1);
}

static void sender_that_lives_is_followed(void) {
    test_peer *keeper = start_keeper();
    test_peer *sender = start_in_directory(OWNER);
    become_in_directory(GUEST);
    ASK(sender, deposit, 0);
    open_ticket(0);
    check_transport(test_current_setup()->transport);
    read_version(1);
    ASK(sender, write_versions, 1);
    read_version(2);
    DISMISS(sender);
    finish_keeper(keeper);
}

static void no_host_copy_is_named(void) {
    test_peer *keeper = start_keeper();
    test_peer *sender = start_in_directory(OWNER);
    ASK(sender, deposit, 0);
    DISMISS(sender);
    become_in_directory(GUEST);
    CHECK_FAILS(cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &me.buffer),
                CUSHARE_NO_TRANSPORT, "HOST_COPY");
    CHECK_OK(cushare_ticket_revoke(me.context, me.ticket, PATIENT_MS));
    finish_keeper(keeper);
}

static void deposit_onward(int64_t unused) {
    open_ticket(unused);
    CHECK_OK(share_durably(0, 0, test_name()));
}

static void onward_with_both_gone(void) {
    test_peer *keeper = start_keeper();
    test_peer *first = start_in_directory(OWNER);
    test_peer *second = start_in_directory(GUEST);
    ASK(first, deposit, 0);
    test_kill(first);
    ASK(second, deposit_onward, 0);
    test_kill(second);
    become_in_directory(GUEST);
    open_ticket(0);
    read_version(1);
    finish_keeper(keeper);
}

static void revoke_and_expiry(void) {
    test_peer *keeper = start_keeper();
    become_in_directory(OWNER);
    CHECK_FAILS(cushare_keeper_start(me.context, test_name()), CUSHARE_NAME_IN_USE, "keeper");
    deposit(CUSHARE_TICKET_MULTIPLE_USE);
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
    leave(0);
    become_in_directory(GUEST);
    for (int i = 0; i < 2; i++) {
        close_buffer(0);
        open_ticket(0);
        read_version(1);
    }
    CHECK_OK(cushare_ticket_revoke(me.context, me.ticket, PATIENT_MS));
    expect_open_ticket(CUSHARE_TICKET_REVOKED);
    CHECK_OK(share_durably(0, 200, test_name()));
    finish_keeper(keeper);
    expect_open_ticket(CUSHARE_TICKET_EXPIRED);
}

static void keeper_missing_or_killed(void) {
    test_peer *keeper = start_keeper();
    become_in_directory(OWNER);
    create_buffer(0);
    cushare_ticket_options options =
        SIZED(cushare_ticket_options, .flags = CUSHARE_TICKET_DURABLE, .keeper = "absent");
    CHECK_FAILS(cushare_buffer_share_ticket(me.buffer, &options, 0, me.ticket), CUSHARE_NOT_FOUND,
                "absent");
    CHECK_OK(share_durably(0, 0, test_name()));
    test_kill(keeper);
    cushare_buffer *buffer = NULL;

    CHECK_FAILS(cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &buffer),
                CUSHARE_PEER_LOST, "keeper");
    keep(0);
    CHECK_OK(share_durably(0, 0, test_name()));
    close_buffer(0);
    open_ticket(0);
    read_version(0);
}

static void coherent(void) {
    test_peer *keeper = start_keeper();
    become_in_directory(OWNER);
    create_buffer(CUSHARE_BUFFER_COHERENT);
    poke(3);
    if (test_on(ON_IPC)) {
        CHECK_FAILS(share_durably(0, 0, test_name()), CUSHARE_NOT_SHAREABLE, "ipc");
    } else {
        CHECK_OK(share_durably(0, 0, test_name()));
        leave(0);
        become_in_directory(GUEST);
        open_ticket(0);
        peek(3);
    }
    finish_keeper(keeper);
}

static void deposit_on_demand_and_exit(void) {
    become_in_directory(OWNER);
    create_buffer(0);
    write_versions(1);
    CHECK_OK(share_durably(0, 0, NULL));
    test_tell(PARENT, me.ticket);
    _Exit(0);
}

static void on_demand(void) {
    test_need_tools();
    /* Both find no keeper, and start one. */
    test_peer *senders[] = {test_start_fresh(deposit_on_demand_and_exit, 0, NULL),
                            test_start_fresh(deposit_on_demand_and_exit, 0, NULL)};
    become_in_directory(GUEST);
    for (size_t i = 0; i < CS_COUNT(senders); i++) {
        COMPLETE(senders[i]);
        CHECK_EQUAL(test_wait_exit(senders[i]), 0);
        open_ticket(0);
        read_version(1);
        close_buffer(0);
    }
    /* Holding nothing, it exits, and its name comes free. */
    EVENTUALLY(cushare_keeper_start(me.context, NULL) == CUSHARE_OK);
}

static void tool_is_missing(void) {
    become_with(OWNER, &SIZED(cushare_context_options, .directory = test_directory(),
                              .tools_dir = test_directory()));
    create_buffer(0);
    CHECK_FAILS(share_durably(0, 0, NULL), CUSHARE_NOT_FOUND, test_name());
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, 0));
}

const test_case keeper_cases[] = {
    {"keeper/outlives-a-killed-sender", outlives_a_killed_sender,
     (ON_PAIRS & ~ON_IPC) | ON_TCC | ON_ERROR_801 | ON_JETSON | ON_NEEDS_HOST_COPY},
    {"keeper/sender-that-lives", sender_that_lives_is_followed, ON_PAIRS | ON_IMPORT_FAILS},
    {"keeper/no-host-copy", no_host_copy_is_named, ON_DEVICE_TO_HOST | ON_IMPORT_FAILS},
    {"keeper/onward-with-both-gone", onward_with_both_gone, (ON_TRANSPORTS & ~ON_IPC) | ON_TCC},
    {"keeper/revoke-and-expiry", revoke_and_expiry, ON_HOST | ON_VMM},
    {"keeper/missing-or-killed", keeper_missing_or_killed, ON_HOST},
    {"keeper/coherent", coherent, ON_HOST | ON_VMM | ON_IPC},
    {"keeper/tool-is-missing", tool_is_missing, ON_HOST},
    {"keeper/on-demand", on_demand, ON_HOST | ON_VMM | ON_ERROR_801},
    {NULL},
};
