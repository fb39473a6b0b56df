/* The buffer contract: what a handle gets, what holds a buffer, and what a buffer costs. */
#include "contract.h"

#include "cuda_sim.h"

#include <stdlib.h>

static cushare_description description(void) {
    cushare_description got = EMPTY(cushare_description);
    CHECK_OK(cushare_buffer_get_description(me.buffer, &got));
    return got;
}

static void check_id(int64_t id) {
    CHECK_EQUAL(buffer_info().id, id);
}

static void check_offset(int64_t offset) {
    CHECK_EQUAL(buffer_info().offset, offset);
}

static void check_arrival(test_peer *creator, bool is_long) {
    bool has_versions = KIND == PLAIN || KIND == ALIAS || KIND == COPIES;
    cushare_description got = description();
    if (is_long) {
        check_long_description(&got);
    } else {
        check_sample_description(&got);
    }
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), BUFFER_BYTES);
    CHECK_EQUAL(buffer_info().flags, has_versions ? 0 : CUSHARE_BUFFER_COHERENT);
    check_transport(!has_versions && test_on(ON_HOST_TO_DEVICE) ? CUSHARE_TRANSPORT_MAPPED
                                                                : test_current_setup()->transport);
    ASK(creator, check_id, (int64_t)buffer_info().id);
    ASK(creator, check_offset, (int64_t)buffer_info().offset);

    const void *address = cushare_buffer_data(me.buffer);
    load(1);
    ASK(creator, store, 2);
    load(2);
    CHECK(cushare_buffer_data(me.buffer) == address);
    if (!has_versions) {
        store(3);
        ASK(creator, load, 3);
    }
    close_buffer(0);
}

static void arrives_by_name(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_name, 0);
    open_name(0);
    check_arrival(creator, false);
    DISMISS(creator);
}

static void arrives_by_ticket(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    open_ticket(0);
    cushare_ticket_details details = EMPTY(cushare_ticket_details);
    CHECK_OK(cushare_ticket_info(me.ticket, &details));
    CHECK(details.buffer_id == buffer_info().id && details.offset == buffer_info().offset);
    CHECK_EQUAL(details.bytes, BUFFER_BYTES);
    check_arrival(creator, false);
    DISMISS(creator);
}

static void a_long_description_arrives(void) {
    test_peer *creator = start_creator(KIND | WITH_LONG_DESCRIPTION);
    ASK(creator, share_ticket, 0);
    open_ticket(0);
    check_arrival(creator, true);
    ASK(creator, share_name, 0);
    open_name(0);
    cushare_description got = description();
    check_long_description(&got);
    close_buffer(0);
    DISMISS(creator);
}

static const char *numbered_name(int64_t number) {
    static char name[CUSHARE_MAX_NAME_BYTES];
    cs_format(name, sizeof name, "%s-%d", test_name(), (int)number);
    return name;
}

static void share_numbered_name(int64_t number) {
    CHECK_OK(cushare_buffer_share(me.buffer, numbered_name(number)));
}

static void open_numbered_name(int64_t number) {
    CHECK_OK(cushare_buffer_open(me.context, numbered_name(number), NULL, PATIENT_MS, &me.buffer));
}

static void expect_no_name(int64_t number) {
    cushare_buffer *none = NULL;
    CHECK_FAILS(cushare_buffer_open(me.context, numbered_name(number), NULL, 0, &none),
                CUSHARE_NOT_FOUND, test_name());
}

static void names_end_with_their_handle(void) {
    test_peer *other = start(GUEST);
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_numbered_name, 1);
    ASK(creator, share_numbered_name, 2);
    for (int64_t number = 1; number <= 2; number++) {
        close_buffer(0);
        open_numbered_name(number);
        load(1);
    }
    CHECK_FAILS(cushare_buffer_share(me.buffer, numbered_name(1)), CUSHARE_NAME_IN_USE,
                test_name());
    share_numbered_name(3);
    ASK(other, open_numbered_name, 3);
    ASK(other, load, 1);
    close_buffer(0);
    ASK(other, expect_no_name, 3);
    DISMISS(other);
    ASK(creator, close_buffer, 0);
    expect_no_name(1);
    expect_no_name(2);
    DISMISS(creator);
}

static void share_part(int64_t offset) {
    cushare_ticket_options options = SIZED(cushare_ticket_options, .offset = (uint64_t)offset,
                                           .bytes = cushare_buffer_bytes(me.buffer) - offset + 1);
    char none[CUSHARE_TICKET_BYTES];
    CHECK_FAILS(cushare_buffer_share_ticket(me.buffer, &options, 0, none), CUSHARE_INVALID_ARGUMENT,
                "range");
    options.bytes /= 2;
    CHECK_OK(cushare_buffer_share_ticket(me.buffer, &options, PATIENT_MS, me.ticket));
}

static void check_part(int64_t bytes) {
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), bytes);
    CHECK(description().tensor_count == 0 && description().metadata_bytes == 0);
}

static void a_ticket_opens_a_part(void) {
    enum { FIRST = (BUFFER_BYTES - 1000) / 2, SECOND = (FIRST - 10) / 2 };
    test_peer *holder = start(GUEST);
    become(OWNER);
    make(KIND);
    int64_t start_offset = (int64_t)buffer_info().offset;
    share_part(1001);
    ASK(holder, open_ticket, 0);
    ASK(holder, check_offset, start_offset + 1001);
    ASK(holder, check_part, FIRST);
    ASK(holder, load, 1);
    ASK(holder, share_part, 11);
    ASK(holder, close_buffer, 0);
    store(2);
    ASK(holder, open_ticket, 0);
    ASK(holder, check_offset, start_offset + 1012);
    ASK(holder, check_part, SECOND);
    ASK(holder, load, 2);
    DISMISS(holder);
}

static void write_through_a_read_only_handle(int64_t kind) {
    if (!open_read_only(kind)) {
        _Exit(FAULTED);
    }
    CHECK(buffer_info().flags & CUSHARE_BUFFER_READ_ONLY);
    load(1);
    if (!is_coherent()) {
        begin_read(1);
    }
    write_and_exit(cushare_buffer_data(me.buffer));
}

static void a_read_only_handle_changes_nothing(void) {
    test_peer *careless = start(GUEST);
    become(OWNER);
    make(KIND);
    share_ticket(0);
    begin(careless, write_through_a_read_only_handle, KIND);
    int code = test_wait_exit(careless);
    /* A handle that has bytes of its own may write them. */
    bool may_have_own = KIND == COPIES || (KIND == PLAIN && test_on(ON_STAGED | ON_HOST_TO_DEVICE));
    CHECK(code == FAULTED || (code == 0 && may_have_own));
    load(1);
    test_peer *other = start(GUEST);
    share_ticket(0);
    ASK(other, open_load_close, 1);
    DISMISS(other);
}

static void holders_are_contexts(void) {
    test_peer *holders[] = {start(GUEST), start(GUEST)};
    become(OWNER);
    make(KIND);
    share_ticket(CUSHARE_TICKET_MULTIPLE_USE);
    cushare_buffer *own = NULL;
    CHECK_OK(cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &own));
    CHECK_EQUAL(buffer_info().holders, 0);
    cushare_buffer_close(own);
    for (size_t i = 0; i < CS_COUNT(holders); i++) {
        ASK(holders[i], open_ticket, 0);
        ASK(holders[i], set_aside, 0);
        ASK(holders[i], open_ticket, 0);
        ASK(holders[i], load, 1);
        CHECK_EQUAL(buffer_info().holders, i + 1);
    }
    ASK(holders[0], close_buffer, 0);
    CHECK_EQUAL(buffer_info().holders, 2);
    DISMISS(holders[0]);
    EVENTUALLY(buffer_info().holders == 1);
    DISMISS(holders[1]);
    EVENTUALLY(buffer_info().holders == 0);
}

static void keep_mapped(int64_t keeps) {
    static cushare_mapping *mapping;
    if (keeps) {
        CHECK_OK(cushare_buffer_keep_mapped(me.buffer, &mapping));
    } else {
        cushare_mapping_close(mapping);
    }
}

static void every_hold_counts_as_sharing(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    make(KIND);
    keep_mapped(1);
    expect_shared(0);
    keep_mapped(0);
    expect_unshared(0);

    share_ticket(0);
    expect_shared(0);
    cushare_buffer *own = NULL;
    CHECK_OK(cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &own));
    expect_shared(0);
    cushare_buffer_close(own);
    expect_unshared(0);

    share_name(0);
    ASK(holder, open_name, 0);
    expect_shared(0);
    ASK(holder, keep_mapped, 1);
    ASK(holder, close_buffer, 0);
    CHECK_FAILS(cushare_buffer_wait_unshared(me.buffer, BRIEF_MS), CUSHARE_TIMEOUT, "");
    ASK(holder, keep_mapped, 0);
    expect_unshared(0);
    if (is_callers_memory(KIND)) { /* The caller may now free it, so nobody may open it. */
        CHECK_FAILS(cushare_buffer_open(me.context, test_name(), NULL, 0, &own), CUSHARE_NOT_FOUND,
                    test_name());
    } else {
        ASK(holder, open_name, 0);
    }
    DISMISS(holder);
}

static void expect_ready(int64_t is_expected) {
    cushare_waitable *waitable = cushare_buffer_waitable(me.buffer);
    intptr_t pollable = 0;
    CHECK_OK(cushare_waitable_get_pollable(waitable, &pollable));
    CHECK(!is_expected || test_poll(pollable, PATIENT_MS));
    CHECK_EQUAL(is_ready(waitable, is_expected ? PATIENT_MS : 0), is_expected);
}

static void waitables_follow_the_other_side(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    make(KIND);
    expect_ready(1);
    share_ticket(0);
    ASK(holder, open_ticket, 0);
    if (is_coherent()) {
        expect_ready(0);
        begin(holder, close_buffer, 0);
        expect_ready(1);
        COMPLETE(holder);
    } else {
        ASK(holder, expect_ready, 1);
        ASK(holder, begin_read, 1);
        expect_ready(KIND == COPIES);
        ASK(holder, end_access, 0);
        expect_ready(1);
        ASK(holder, expect_ready, 0);
        begin(holder, expect_ready, 1);
        store(2);
        COMPLETE(holder);
        ASK(holder, load, 2);
        ASK(holder, expect_ready, 0);
        close_buffer(0);
        ASK(holder, expect_ready, 1);
        ASK(holder, expect_newer, CUSHARE_END);
    }
    DISMISS(holder);
}

static void the_listing_has_the_image(void) {
    test_peer *creator = start(NOWHERE);
    become_in_directory(TEST_HOST);
    ASK(creator, become_in_directory, OWNER);
    ASK(creator, make, KIND | WITH_IMAGE);
    ASK(creator, share_numbered_name, 1);
    char *list = NULL;
    CHECK_OK(cushare_list(me.context, PATIENT_MS, &list));
    CHECK_TEXT(list, numbered_name(1));
    CHECK_TEXT(list, "\"buffer\"");
    CHECK_TEXT(list, "\"" IMAGE_TEXT "\"");
    cushare_free(list);
    DISMISS(creator);
}

static void a_killed_holder_lets_go(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    make(KIND);
    share_ticket(0);
    ASK(holder, open_ticket, 0);
    ASK(holder, is_coherent() ? peek : begin_read, 1);
    ASK(holder, keep_mapped, 1);
    ASK(holder, share_ticket, 0);
    expect_shared(0);
    test_kill(holder);
    expect_unshared(0);
    CHECK_EQUAL(buffer_info().holders, 0);
    store(2);
    if (KIND == RANGE) {
        close_buffer(0);
        expect_pool_empty(0);
    }
}

static bool count_simulated(cuda_sim_counts *counts) {
    return me.end->device != TEST_HOST && !test_on_real_gpu() &&
           ((cuda_sim_count_fn)test_driver_function("cuda_sim_count"))(counts);
}

/* The simulated driver runs each stream on a thread, which is not the library's. */
static int64_t count_threads(void) {
    cuda_sim_counts counts = {0};
    return test_count_resources().threads -
           (count_simulated(&counts) ? (int64_t)counts.streams : 0);
}

enum { MANY_HANDLES = 8 };
static int64_t threads_before;

static void note_threads(int64_t unused) {
    (void)unused;
    threads_before = count_threads();
}

/* A context may start a few threads when it first needs them. */
static void check_threads(int64_t unused) {
    (void)unused;
    EVENTUALLY(count_threads() - threads_before < MANY_HANDLES / 2);
}

static void handles_take_no_thread(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    for (int64_t i = 0; i <= MANY_HANDLES; i++) {
        make(KIND);
        share_numbered_name(i);
        ASK(holder, open_numbered_name, i);
        ASK(holder, load, 1);
        ASK(holder, set_aside, 0);
        set_aside(0);
        if (i == 0) {
            note_threads(0);
            ASK(holder, note_threads, 0);
        }
    }
    check_threads(0);
    ASK(holder, check_threads, 0);
    DISMISS(holder);
}

static uint64_t device_bytes(void) {
    cuda_sim_counts counts = {0};
    if (!count_simulated(&counts)) {
        test_skip("only the simulated driver counts one process's memory");
    }
    return counts.device_bytes;
}

static void two_mib_take_two_mib(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    /* A context allocates its detour for its first copy. */
    char *scratch = test_allocate(me.end, 2);
    CHECK_OK(cushare_copy(me.context, scratch, scratch + 1, 1, me.stream));
    uint64_t before = device_bytes();
    uint64_t copies = 0;
    for (int64_t i = 0; i < 3; i++) {
        make(KIND | WITH_TWO_MIB);
        share_numbered_name(i);
        ASK(holder, open_numbered_name, i);
        ASK(holder, set_aside, 0);
        store(2);
        CHECK_EQUAL(buffer_info().copies, KIND == COPIES ? 2 : 1);
        copies += buffer_info().copies;
        set_aside(0);
    }
    if (KIND == RANGE) { /* A pool reserves ahead. */
        CHECK_EQUAL(pool_used_bytes(), copies * 2 * CS_MIB);
    } else { /* The context may have one allocation of its own. */
        EVENTUALLY(device_bytes() <= before + (copies + 1) * 2 * CS_MIB);
    }
    DISMISS(holder);
}

static void a_write_can_be_discarded(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_name, 0);
    open_name(0);
    load(1);
    CHECK_FAILS(cushare_buffer_discard(me.buffer, me.stream), CUSHARE_INVALID_STATE, "");
    if (!is_coherent()) {
        ASK(creator, discard_write, 0);
        if (KIND == COPIES) {
            load(1);
        } else {
            CHECK_FAILS(
                cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS),
                CUSHARE_INCOMPLETE, "");
        }
    }
    ASK(creator, store, 2);
    load(2);
    close_buffer(0);
    DISMISS(creator);
}

/* If the call waited for the GPU, the gate would give up first and fail the case. */
static void sharing_does_not_wait_for_the_gpu(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    make(KIND);
    if (!is_coherent()) {
        begin_write(0);
    }
    gate(1);
    if (!is_coherent()) {
        end_access(0);
    }
    share_name(0);
    gate(0);
    ASK(holder, open_name, 0);
    ASK(holder, load, is_coherent() ? 1 : 2);
    DISMISS(holder);
}

static void it_outlives_its_context(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_name, 0);
    open_name(0);
    load(1);
    DISMISS(creator);
    load(1);
}

static void mapped_is_the_fallback(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    open_ticket(0);
    check_transport(CUSHARE_TRANSPORT_MAPPED);
    load(1);
    store(2);
    ASK(creator, load, 2);
    ASK(creator, store, 3);
    load(3);
    DISMISS(creator);
}

const test_case contract_handle_cases[] = {
    EVERY_KIND("by-name", arrives_by_name, ON_PAIRS),
    EVERY_KIND("by-ticket", arrives_by_ticket, ON_PAIRS),
    EVERY_KIND("long-description", a_long_description_arrives, ON_PAIRS),
    EVERY_KIND("several-names", names_end_with_their_handle, ON_PAIRS),
    EVERY_KIND("part", a_ticket_opens_a_part, ON_PAIRS),
    EVERY_KIND("read-only", a_read_only_handle_changes_nothing, ON_PAIRS),
    EVERY_KIND("holders", holders_are_contexts, ON_PAIRS),
    EVERY_KIND("unshared", every_hold_counts_as_sharing, ON_PAIRS),
    EVERY_KIND("waitables", waitables_follow_the_other_side, ON_PAIRS),
    EVERY_KIND("listing", the_listing_has_the_image, ON_PAIRS),
    EVERY_KIND("killed-holder", a_killed_holder_lets_go, ON_PAIRS),
    EVERY_KIND("threads", handles_take_no_thread, ON_PAIRS),
    EVERY_KIND("discard", a_write_can_be_discarded, ON_PAIRS),
    EVERY_KIND("gated-share", sharing_does_not_wait_for_the_gpu, ON_DEVICES | ON_DEVICE_TO_HOST),
    LIBRARY_KINDS("outlives-context", it_outlives_its_context, ON_PAIRS),
    /* Except on `vmm`, a handle on several copies has bytes of its own as well. */
    ONE_KIND("memory", two_mib_take_two_mib, ON_VMM, COPIES, "copies"),
    ONE_KIND("memory", two_mib_take_two_mib, ON_VMM | ON_IPC | ON_STAGED, PLAIN, "plain"),
    COHERENT_KINDS("memory", two_mib_take_two_mib, ON_VMM | ON_IPC),
    CALLERS_KINDS("memory", two_mib_take_two_mib, ON_CALLERS_MEMORY),
    COHERENT_KINDS("allow-mapped", mapped_is_the_fallback,
                   ON_IMPORT_FAILS | ON_SILENT_ZEROS | ON_EXPORT_ZEROES | ON_ERROR_71),
    {NULL},
};
