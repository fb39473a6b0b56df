/* The buffer contract: durable tickets and names, and the memory that cannot have them. */
#include "contract.h"

enum {
    /* What outlives an `ipc` owner is a host copy, which needs `staged` to be allowed as well. */
    ON_DURABLE_TICKETS = (ON_PAIRS & ~ON_IPC) | ON_TCC,
    /* A name has no HOST_COPY. */
    ON_DURABLE_NAMES = ON_DURABLE_TICKETS & ~ON_DEVICE_TO_HOST,
    ON_DURABLE_RANGES = ON_COHERENT & ~ON_IPC
};

static void expect_keeper_idle(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_keeper_wait_idle(me.context, 0, PATIENT_MS));
}

static void finish_keeper(test_peer *keeper) {
    ASK(keeper, expect_keeper_idle, 0);
    DISMISS(keeper);
}

static void check_long_description_arrived(void) {
    cushare_description got = EMPTY(cushare_description);
    CHECK_OK(cushare_buffer_get_description(me.buffer, &got));
    check_long_description(&got);
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), BUFFER_BYTES);
}

static void a_ticket_outlives_a_killed_creator(void) {
    test_peer *keeper = start_named_keeper();
    test_peer *creator = start_creator(KIND | WITH_LONG_DESCRIPTION);
    ASK(creator, share_durable_ticket, 0);
    test_kill(creator);
    open_ticket(0);
    check_long_description_arrived();
    load(1);
    expect_open_ticket(CUSHARE_TICKET_USED);
    /* Any holder can give it to the keeper again. */
    share_durable_ticket(0);
    close_buffer(0);
    open_load_close(1);
    finish_keeper(keeper);
}

static void a_name_outlives_a_killed_creator(void) {
    test_peer *keeper = start_named_keeper();
    test_peer *creator = start_creator(KIND | WITH_LONG_DESCRIPTION | AS_DURABLE);
    ASK(creator, share_name, 0);
    ASK(creator, store, 2);
    test_kill(creator);
    open_name(0);
    CHECK(buffer_info().flags & CUSHARE_BUFFER_DURABLE);
    check_long_description_arrived();
    load(2);
    CHECK_OK(cushare_buffer_remove(me.context, test_name(), PATIENT_MS));
    cushare_buffer *none = NULL;
    CHECK_FAILS(cushare_buffer_open(me.context, test_name(), NULL, 0, &none), CUSHARE_NOT_FOUND,
                test_name());
    load(2);
    close_buffer(0);
    finish_keeper(keeper);
}

static void a_durable_ticket_is_not_the_creators_concern(void) {
    test_peer *keeper = start_named_keeper();
    test_peer *holder = start(GUEST);
    become(OWNER);
    make(KIND);
    share_durable_ticket(CUSHARE_TICKET_MULTIPLE_USE);
    CHECK_EQUAL(buffer_info().tickets, 0);
    /* Those who open a pool's range hold it at the keeper, so its owner must count that. */
    (KIND == RANGE ? expect_shared : expect_unshared)(0);
    ASK(holder, open_load_close, 1);
    ASK(holder, open_load_close, 1);
    ASK(holder, revoke_own_ticket, 0);
    ASK(holder, expect_open_ticket, CUSHARE_TICKET_REVOKED);
    CHECK_OK(try_durable_ticket(0, 5));
    close_buffer(0);
    ASK(keeper, expect_keeper_idle, 0);
    ASK(holder, expect_open_ticket, CUSHARE_TICKET_EXPIRED);
    if (KIND == RANGE) {
        expect_pool_empty(0);
    }
    DISMISS(holder);
    DISMISS(keeper);
}

static void revoking_a_group_ends_an_open(void) {
    test_peer *keeper = start_named_keeper();
    test_peer *opener = start(GUEST);
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_durable_ticket, 0);
    ASK(opener, open_ticket, 0); /* It is connected, so its next message is the request. */
    ASK(opener, set_aside, 0);
    ASK(creator, share_durable_ticket, 0);
    stop_in_mid_open(opener, keeper);
    CHECK_OK(cushare_keeper_revoke_group(me.context, test_name(), TICKET_GROUP, PATIENT_MS));
    test_kill(opener);
    expect_open_ticket(CUSHARE_TICKET_REVOKED);
    ASK(keeper, expect_keeper_idle, 0);
    DISMISS(creator);
    DISMISS(keeper);
}

/* Opens the only range that fits in the owner's pool, of which the owner learns nothing so far. */
static test_peer *open_range_of_stopped_owner(void) {
    test_peer *owner = start_creator(RANGE | IN_A_FULL_POOL);
    ASK(owner, share_durable_ticket, 0);
    ASK(owner, close_buffer, 0);
    ASK(owner, expect_pool_full, BRIEF_MS);
    test_stop(owner);
    open_ticket(0);
    load(1);
    return owner;
}

static void a_range_goes_back_to_its_pool(void) {
    test_peer *keeper = start_named_keeper();
    test_peer *owner = open_range_of_stopped_owner();
    test_resume(owner);
    ASK(owner, expect_pool_full, BRIEF_MS);
    load(1);
    close_buffer(0);
    ASK(owner, expect_pool_empty, 0);
    ASK(owner, make, RANGE);
    DISMISS(owner);
    finish_keeper(keeper);
}

static void a_held_range_is_not_reused_without_its_keeper(void) {
    test_peer *keeper = start_named_keeper();
    test_peer *owner = open_range_of_stopped_owner();
    test_kill(keeper);
    test_resume(owner);
    ASK(owner, scribble_in_pool, 5 * (int64_t)BRIEF_MS);
    load(1);
    DISMISS(owner);
}

static void durability_is_refused_by_name(void) {
    const char *cause = is_callers_memory(KIND) ? "alias|own memory|in place" : "ipc";
    test_peer *keeper = start_named_keeper();
    test_peer *holder = start(GUEST);
    become(OWNER);
    /* The flag is refused as the buffer is made, or at the latest as it gets its name. */
    cushare_status status = try_to_make(KIND | AS_DURABLE);
    if (status == CUSHARE_OK) {
        status = cushare_buffer_share(me.buffer, test_name());
    }
    CHECK_FAILS(status, CUSHARE_NOT_SHAREABLE, cause);
    close_buffer(0);

    make(KIND);
    CHECK_FAILS(try_durable_ticket(0, 0), CUSHARE_NOT_SHAREABLE, cause);
    expect_unshared(0);
    share_ticket(0);
    ASK(holder, open_load_close, 1);
    DISMISS(holder);
    finish_keeper(keeper);
}

const test_case contract_durable_cases[] = {
    LIBRARY_KINDS("durable-ticket", a_ticket_outlives_a_killed_creator, ON_DURABLE_TICKETS),
    LIBRARY_KINDS("durable-name", a_name_outlives_a_killed_creator, ON_DURABLE_NAMES),
    LIBRARY_KINDS("durable-unshared", a_durable_ticket_is_not_the_creators_concern,
                  ON_DURABLE_TICKETS),
    LIBRARY_KINDS("revoke-group", revoking_a_group_ends_an_open, ON_DURABLE_TICKETS),
    {"contract/stopped-owner/range", a_range_goes_back_to_its_pool, ON_DURABLE_RANGES},
    {"contract/killed-keeper/range", a_held_range_is_not_reused_without_its_keeper,
     ON_DURABLE_RANGES},
    CALLERS_KINDS("not-durable", durability_is_refused_by_name, ON_CALLERS_MEMORY),
    COHERENT_KINDS("not-durable", durability_is_refused_by_name, ON_IPC),
    {NULL},
};
