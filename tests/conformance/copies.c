/* Buffers with several copies, and durable names. */
#include "suite.h"

#include "cuda_sim.h"

#include <inttypes.h>

enum {
    ON_COPIES = ON_PAIRS | ON_NO_PIN | ON_IMPORT_FAILS | ON_SILENT_ZEROS | ON_ERROR_71 | ON_JETSON |
                ON_TWO_GPUS | ON_PEER_GPUS | ON_WDDM | ON_EXPORT_ZEROES | ON_OLD_DRIVER,
    /* Where a reader needs nothing of a writer that has gone. */
    ON_DURABLE = ON_VMM | ON_MAPPED | ON_STAGED | ON_HOST | ON_HOST_TO_DEVICE | ON_ERROR_71
};

static void create_with(uint32_t max_copies, uint32_t flags) {
    cushare_buffer_options options =
        SIZED(cushare_buffer_options, .flags = flags, .max_copies = max_copies,
              .description = sample_description(), .keeper = flags ? test_name() : NULL);
    CHECK_OK(cushare_buffer_create(me.context, BUFFER_BYTES, &options, &me.buffer));
}

static void create_copies(int64_t max_copies) {
    create_with((uint32_t)max_copies, 0);
    write_versions(1);
    share_name(0);
}

static void create_durable(int64_t max_copies) {
    create_with((uint32_t)max_copies, CUSHARE_BUFFER_DURABLE);
    write_versions(1);
    share_name(0);
}

static void keep(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_keeper_start(me.context, test_name()));
}

static test_peer *start_holder(void) {
    test_peer *holder = start(GUEST);
    ASK(holder, open_name, CUSHARE_BUFFER_READ_ONLY);
    return holder;
}

static cushare_connection holder_connection(uint32_t index) {
    cushare_connection holder = EMPTY(cushare_connection);
    CHECK_OK(cushare_buffer_get_holder(me.buffer, index, &holder));
    return holder;
}

/* A reader that has bytes of its own holds no copy, and so shows nothing here. */
static void need_mapping_reader(void) {
    if (!holder_connection(0).held) {
        test_skip("readers copy each version here");
    }
}

static void expect_write(cushare_status status, const char *words) {
    CHECK_FAILS(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, time_for(status)),
        status, words);
}

static void follow_at_one_address(int64_t version) {
    static void *address;
    address = version == 1 ? cushare_buffer_data(me.buffer) : address;
    read_version(version);
    CHECK(cushare_buffer_data(me.buffer) == address);
}

static void two_copies_serve_readers_that_keep_up(void) {
    become(OWNER);
    create_copies(8);
    CHECK_EQUAL(buffer_info().copies, 1);
    test_peer *holder = start_holder();
    ASK(holder, check_transport,
        test_on(ON_IMPORT_FAILS) ? CUSHARE_TRANSPORT_STAGED : test_current_setup()->transport);
    for (int64_t version = 1; version <= 6; version++) {
        ASK(holder, follow_at_one_address, version);
        write_versions(1);
    }
    CHECK(buffer_info().copies == 2 && buffer_info().max_copies == 8 && buffer_info().holders == 1);
    DISMISS(holder);
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
}

static void each_reader_keeps_its_version(void) {
    become(OWNER);
    create_copies(4);
    test_peer *holders[] = {start_holder(), start_holder()};
    ASK(holders[0], begin_read, 1);
    write_versions(1);
    ASK(holders[1], begin_read, 2);
    test_stop(holders[1]);
    write_versions(300);
    test_resume(holders[1]);
    for (int i = 0; i < 2; i++) {
        ASK(holders[i], peek, 1 + i);
        ASK(holders[i], end_access, 0);
        ASK(holders[i], read_version, 302);
        DISMISS(holders[i]);
    }
}

static void expect_evicted(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_buffer_release(me.buffer, me.stream), CUSHARE_INCOMPLETE, "evicted");
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS),
                CUSHARE_EVICTED, "evicted");
}

static void at_the_cap_the_writer_waits(void) {
    become(OWNER);
    create_copies(2);
    test_peer *holder = start_holder();
    ASK(holder, begin_read, 1);
    need_mapping_reader();
    write_versions(1);
    read_version(2);
    expect_write(CUSHARE_TIMEOUT, "max_copies");
    CHECK(!is_ready(cushare_buffer_waitable(me.buffer), 0));
    CHECK_OK(cushare_buffer_evict(me.buffer, holder_connection(0).id));
    write_versions(1);
    ASK(holder, expect_evicted, 0);
    DISMISS(holder);

    holder = start_holder();
    ASK(holder, begin_read, 3);
    write_versions(1);
    test_kill(holder);
    CHECK(is_ready(cushare_buffer_waitable(me.buffer), PATIENT_MS));
    write_versions(2);
}

static void check_named(const test_peer *holder, unsigned id, unsigned version) {
    char words[128];
    cs_format(words, sizeof words, "process %" PRId64 " (holder %u) has version %u",
              test_pid(holder), id, version);
    CHECK_TEXT(cushare_last_error(), words);
}

static void idle_readers_cost_a_copy_each(void) {
    enum { READERS = 3 };
    become(OWNER);
    create_copies(READERS + 2);
    test_peer *holders[READERS + 1];
    unsigned ids[READERS + 1];
    for (unsigned i = 0; i <= READERS; i++) {
        holders[i] = start_holder();
        ASK(holders[i], begin_read, 1 + 2 * i);
        need_mapping_reader();
        ids[i] = (unsigned)holder_connection(i).id;
        write_versions(i < READERS ? 2 : 1);
        CHECK_EQUAL(buffer_info().copies, i < READERS ? i + 3 : READERS + 2);
        read_version(i < READERS ? 3 + 2 * i : 2 + 2 * i);
    }
    expect_write(CUSHARE_TIMEOUT, "version 8 is the newest");
    for (unsigned i = 0; i <= READERS; i++) {
        check_named(holders[i], ids[i], 1 + 2 * i);
    }
    for (unsigned i = 0; i <= READERS; i++) {
        ASK(holders[i], peek, 1 + 2 * i);
        DISMISS(holders[i]);
    }
}

static void run_out_of_memory(int64_t unused) {
    enum { OUT_OF_MEMORY = 2 };
    (void)unused;
    ((cuda_sim_fail_fn)test_driver_function("cuda_sim_fail"))("cuMemCreate", OUT_OF_MEMORY, 0, 0);
    CHECK_FAILS(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, CUSHARE_FOREVER),
        CUSHARE_OUT_OF_MEMORY, "has version 1");
}

static void a_shortage_is_reported_at_once(void) {
    test_peer *writer = start_breakable(OWNER);
    become(GUEST);
    ASK(writer, create_copies, 8);
    open_name(0);
    begin_read(1);
    ASK(writer, write_versions, 1);
    ASK(writer, run_out_of_memory, 0);
    end_access(0);
    read_version(2);
    ASK(writer, write_versions, 1);
    read_version(3);
    DISMISS(writer);
}

static void expect_no_more_versions(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 2, me.stream, PATIENT_MS),
                CUSHARE_EVICTED, "evicted");
}

static void an_evicted_holder_does_not_wait(void) {
    become(OWNER);
    create_copies(2);
    test_peer *holder = start_holder();
    ASK(holder, read_version, 1);
    CHECK_OK(cushare_buffer_evict(me.buffer, holder_connection(0).id));
    ASK(holder, expect_no_more_versions, 0);
    DISMISS(holder);
}

static void a_release_waits_for_the_gpu(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_copies, 3);
    open_name(0);
    begin_read(1);
    void *seen = test_allocate(me.end, BUFFER_BYTES);
    ASK(writer, write_versions, 2);
    gate(1);
    test_copy(me.end, seen, cushare_buffer_data(me.buffer), BUFFER_BYTES, me.stream);
    end_access(0);
    ASK(writer, write_versions, 3);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 2, me.stream, BRIEF_MS),
                CUSHARE_TIMEOUT, "own GPU work");
    gate(0);
    read_version(6);
    CHECK_PATTERN(me.end, seen, BUFFER_BYTES, 1);
    DISMISS(writer);
}

static void a_version_appears_when_it_is_complete(void) {
    become(OWNER);
    create_copies(2);
    test_peer *holder = start_holder();
    void *next = test_allocate(me.end, BUFFER_BYTES);
    test_fill(me.end, next, BUFFER_BYTES, 2, me.stream);
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_OVERWRITE, 0, me.stream, PATIENT_MS));
    gate(1);
    test_copy(me.end, cushare_buffer_data(me.buffer), next, BUFFER_BYTES, me.stream);
    end_access(0);
    ASK(holder, read_version, 1);
    gate(0);
    close_buffer(0);
    ASK(holder, read_version, 2);
    ASK(holder, expect_newer, CUSHARE_END);
    DISMISS(holder);
}

static void a_late_holder_reads_the_last_complete_version(void) {
    become(OWNER);
    create_copies(2);
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_OVERWRITE, 0, me.stream, PATIENT_MS));
    test_fill(me.end, cushare_buffer_data(me.buffer), BUFFER_BYTES, 2, me.stream);
    gate(1);
    end_access(0);
    test_peer *holder = start_holder();
    ASK(holder, read_version, 1);
    gate(0);
    ASK(holder, read_version, 2);
    DISMISS(holder);
}

static void write_second_half(int64_t pattern) {
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, PATIENT_MS));
    test_fill(me.end, (char *)cushare_buffer_data(me.buffer) + 1000, BUFFER_BYTES - 1000, pattern,
              me.stream);
    end_access(0);
}

static void check_halves(uint64_t version, uint64_t first, uint64_t second) {
    const char *data = cushare_buffer_data(me.buffer);
    CHECK_OK(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, version, me.stream, PATIENT_MS));
    CHECK_PATTERN(me.end, data, 1000, first);
    CHECK_PATTERN(me.end, data + 1000, BUFFER_BYTES - 1000, second);
    end_access(0);
}

static void a_killed_writer_leaves_the_last_version(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_copies, 2);
    open_name(0);
    cushare_description description = EMPTY(cushare_description);
    CHECK_OK(cushare_buffer_get_description(me.buffer, &description));
    check_sample_description(&description);
    read_version(1);
    CHECK(!is_ready(cushare_buffer_waitable(me.buffer), 0));
    ASK(writer, write_second_half, 77);
    CHECK(is_ready(cushare_buffer_waitable(me.buffer), PATIENT_MS));
    check_halves(2, 1, 77);
    ASK(writer, begin_write, 0);
    test_kill(writer);
    expect_newer(CUSHARE_PEER_LOST);
    check_halves(0, 1, 77);
}

static void read_newest(int64_t version) {
    cushare_waitable *news = cushare_buffer_waitable(me.buffer);
    size_t index = 0;
    CHECK_OK(cushare_wait_any(&news, 1, 0, &index));
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS));
    CHECK_EQUAL(buffer_info().version, version);
    peek(version);
    end_access(0);
}

/* A copy's first mirror is filled in the background, and so is late. */
static void a_complete_version_is_never_passed_over(void) {
    become(OWNER);
    create_copies(4);
    test_peer *holder = start_holder();
    for (int64_t version = 2; version < 6; version++) {
        write_versions(1);
        test_synchronize(me.end, me.stream);
        read_version(version);
        ASK(holder, read_newest, version);
    }
    DISMISS(holder);
}

static void a_reader_in_the_writers_context_can_be_evicted(void) {
    cushare_buffer *reader = NULL;
    cushare_connection holder = EMPTY(cushare_connection);
    become(OWNER);
    create_copies(2);
    CHECK_OK(cushare_buffer_open(me.context, test_name(), NULL, PATIENT_MS, &reader));
    CHECK_OK(cushare_buffer_acquire(reader, CUSHARE_ACCESS_READ, 1, me.stream, PATIENT_MS));
    CHECK_OK(cushare_buffer_get_holder(me.buffer, 0, &holder));
    CHECK_OK(cushare_buffer_evict(me.buffer, holder.id));
    write_versions(3);
    CHECK_FAILS(cushare_buffer_release(reader, me.stream), CUSHARE_INCOMPLETE, "evicted");
    CHECK_FAILS(cushare_buffer_acquire(reader, CUSHARE_ACCESS_READ, 0, me.stream, 0),
                CUSHARE_EVICTED, "");
    CHECK_FAILS(cushare_buffer_get_holder(me.buffer, 0, &holder), CUSHARE_NOT_FOUND, "");
    cushare_buffer_close(reader);
}

static void a_discarded_write_leaves_the_last_version(void) {
    become(OWNER);
    create_copies(2);
    test_peer *holder = start_holder();
    discard_write(0);
    CHECK_EQUAL(buffer_info().version, 1);
    read_version(1);
    ASK(holder, read_version, 1);
    discard_write(0);
    write_second_half(77);
    check_halves(2, 1, 77);
    write_versions(1);
    ASK(holder, read_version, 3);
    DISMISS(holder);
}

static void before_its_name_a_discard_loses_the_only_copy(void) {
    become(OWNER);
    create_with(2, 0);
    write_versions(1);
    discard_write(0);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS),
                CUSHARE_INCOMPLETE, "discarded");
    CHECK_FAILS(cushare_buffer_share(me.buffer, test_name()), CUSHARE_INCOMPLETE, "discarded");
    write_versions(1);
    share_name(0);
    begin_read(2);
    CHECK_FAILS(cushare_buffer_discard(me.buffer, me.stream), CUSHARE_INVALID_STATE, "release");
    end_access(0);
}

static void expect_take_over(int64_t status) {
    cushare_open_options options = SIZED(cushare_open_options, .flags = CUSHARE_BUFFER_TAKE_OVER);
    cushare_buffer *none = NULL;
    CHECK_FAILS(cushare_buffer_open(me.context, test_name(), &options, BRIEF_MS, &none),
                (cushare_status)status, "");
}

static void a_durable_name_outlives_its_writers(void) {
    test_peer *keeper = start(TEST_HOST);
    test_peer *first = start(OWNER);
    test_peer *second = start(OWNER);
    become(GUEST);
    ASK(keeper, keep, 0);
    ASK(first, create_durable, 3);
    ASK(first, write_versions, 1);
    ASK(first, begin_write, 0);
    ASK(second, expect_take_over, CUSHARE_NAME_IN_USE);
    test_kill(first);
    open_name(0);
    CHECK_EQUAL(buffer_info().flags, CUSHARE_BUFFER_DURABLE);
    read_version(2);
    expect_newer(CUSHARE_TIMEOUT);

    ASK(second, open_name, CUSHARE_BUFFER_TAKE_OVER);
    ASK(second, write_second_half, 55);
    DISMISS(second);
    check_halves(3, 2, 55);
    char *list = NULL;
    CHECK_OK(cushare_list(me.context, PATIENT_MS, &list));
    CHECK_TEXT(list, "\"durable\"");
    cushare_free(list);

    CHECK_OK(cushare_buffer_remove(me.context, test_name(), PATIENT_MS));
    CHECK_FAILS(cushare_buffer_remove(me.context, test_name(), 0), CUSHARE_NOT_FOUND, "");
    expect_newer(CUSHARE_END);
    check_halves(0, 2, 55);
    DISMISS(keeper);
}

static void a_name_keeps_its_keeper_busy(void) {
    test_peer *writer = start(OWNER);
    become(TEST_HOST);
    keep(0);
    ASK(writer, create_durable, 2);
    DISMISS(writer);
    CHECK_FAILS(cushare_keeper_wait_idle(me.context, 0, BRIEF_MS), CUSHARE_TIMEOUT, "");
    CHECK_OK(cushare_buffer_remove(me.context, test_name(), PATIENT_MS));
    CHECK_OK(cushare_keeper_wait_idle(me.context, 0, PATIENT_MS));
}

static void a_writer_learns_that_its_keeper_has_died(void) {
    test_peer *keeper = start(TEST_HOST);
    become(OWNER);
    ASK(keeper, keep, 0);
    create_durable(2);
    test_peer *holder = start_holder();
    test_kill(keeper);
    EVENTUALLY(connection().peer_status == CUSHARE_PEER_LOST);
    expect_write(CUSHARE_PEER_LOST, "keeper");
    ASK(holder, read_version, 1);
    DISMISS(holder);
}

static void without_a_writer_there_is_no_mirror(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    test_peer *keeper = start(TEST_HOST);
    ASK(keeper, keep, 0);
    ASK(writer, create_durable, 2);
    DISMISS(writer);
    CHECK_FAILS(cushare_buffer_open(me.context, test_name(), NULL, PATIENT_MS, &me.buffer),
                CUSHARE_NO_TRANSPORT, "host copy");
    expect_take_over(CUSHARE_NO_TRANSPORT);
    DISMISS(keeper);
}

static void misuse_is_named(void) {
    become(OWNER);
    cushare_buffer *other = NULL;
    const cushare_buffer_options wrong[] = {
        SIZED(cushare_buffer_options, .max_copies = CUSHARE_MAX_COPIES + 1),
        SIZED(cushare_buffer_options, .flags = CUSHARE_BUFFER_COHERENT, .max_copies = 2)};
    for (size_t i = 0; i < CS_COUNT(wrong); i++) {
        CHECK_FAILS(cushare_buffer_create(me.context, 1, &wrong[i], &other),
                    CUSHARE_INVALID_ARGUMENT, "max_copies");
    }
    cushare_buffer_options not_durable =
        SIZED(cushare_buffer_options, .keeper = "unused", .max_copies = 2);
    CHECK_FAILS(cushare_buffer_create(me.context, 1, &not_durable, &other),
                CUSHARE_INVALID_ARGUMENT, "DURABLE");
    create_writer(0);
    create_with(2, 0);
    CHECK_FAILS(cushare_buffer_share(me.buffer, test_name()), CUSHARE_NAME_IN_USE, "");
    CHECK_FAILS(cushare_buffer_remove(me.context, test_name(), 0), CUSHARE_INVALID_STATE,
                "not durable");
    close_writer(0);
    share_name(0);
    CHECK_FAILS(cushare_buffer_remove(me.context, test_name(), 0), CUSHARE_INVALID_STATE,
                "not durable");
    CHECK_OK(cushare_buffer_open(me.context, test_name(), NULL, 0, &other));
    CHECK_FAILS(cushare_buffer_acquire(other, CUSHARE_ACCESS_WRITE, 0, me.stream, 0),
                CUSHARE_INVALID_STATE, "TAKE_OVER");
    CHECK_OK(cushare_buffer_acquire(other, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS));
    CHECK_PATTERN(me.end, cushare_buffer_data(other), BUFFER_BYTES, TEST_ZEROS);
    cushare_buffer_close(other);
    close_buffer(0);
    create_copies(2);
}

const test_case copy_cases[] = {
    {"copies/two", two_copies_serve_readers_that_keep_up, ON_COPIES},
    {"copies/held", each_reader_keeps_its_version, ON_PAIRS | ON_IMPORT_FAILS},
    {"copies/cap", at_the_cap_the_writer_waits, ON_VMM | ON_HOST | ON_DEVICE_TO_HOST},
    {"copies/idle-readers", idle_readers_cost_a_copy_each, ON_VMM | ON_HOST},
    {"copies/out-of-memory", a_shortage_is_reported_at_once, ON_VMM},
    {"copies/evicted", an_evicted_holder_does_not_wait, ON_VMM | ON_HOST | ON_DEVICE_TO_HOST},
    {"copies/release-order", a_release_waits_for_the_gpu, ON_GUEST_STREAMS},
    {"copies/publish-order", a_version_appears_when_it_is_complete, ON_OWNER_STREAMS},
    {"copies/late-holder", a_late_holder_reads_the_last_complete_version, ON_OWNER_STREAMS},
    {"copies/writer-killed", a_killed_writer_leaves_the_last_version, ON_COPIES},
    {"copies/newest-complete", a_complete_version_is_never_passed_over,
     ON_VMM | ON_STAGED | ON_DEVICE_TO_HOST},
    {"copies/evict-own-reader", a_reader_in_the_writers_context_can_be_evicted, ON_VMM | ON_HOST},
    {"copies/discard", a_discarded_write_leaves_the_last_version, ON_COPIES},
    {"copies/discard-unnamed", before_its_name_a_discard_loses_the_only_copy, ON_TRANSPORTS},
    {"copies/durable", a_durable_name_outlives_its_writers, ON_DURABLE},
    {"copies/keeper-busy", a_name_keeps_its_keeper_busy, ON_VMM | ON_HOST},
    {"copies/keeper-killed", a_writer_learns_that_its_keeper_has_died, ON_DURABLE},
    {"copies/no-mirror", without_a_writer_there_is_no_mirror, ON_DEVICE_TO_HOST},
    {"copies/misuse", misuse_is_named, ON_TRANSPORTS},
    {NULL},
};
