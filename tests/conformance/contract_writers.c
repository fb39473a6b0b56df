/* The buffer contract: who may write, with CUSHARE_BUFFER_ANY_WRITER and without. */
#include "contract.h"

enum {
    ON_WRITERS = ON_PAIRS | ON_ERROR_71 | ON_IMPORT_FAILS | ON_TWO_GPUS,
    WRITERS = 3,
    PART_BYTES = BUFFER_BYTES / WRITERS,
    INCREMENTS = 15
};

/* This process makes the buffer. One peer is a guest and one is where the creator is, so that on
 * some setups the two reach it by different transports. */
static void start_writers(test_peer *peers[2]) {
    peers[0] = start(GUEST);
    peers[1] = start(OWNER);
    become(OWNER);
    make(KIND | FOR_ANY_WRITER);
    share_name(0);
    ASK(peers[0], open_name, 0);
    share_ticket(0);
    ASK(peers[1], open_ticket, 0);
}

static void acquire(cushare_access access, int64_t version) {
    CHECK_OK(cushare_buffer_acquire(me.buffer, access, (uint64_t)version, me.stream, PATIENT_MS));
}

/* Version N rewrites only part N % WRITERS, with pattern N. The rest is as earlier ones left it. */
static void check_parts(int64_t version) {
    for (int64_t earlier = version; earlier > version - WRITERS; earlier--) {
        uint64_t offset = (uint64_t)((earlier + WRITERS) % WRITERS) * PART_BYTES;
        CHECK_PATTERN(me.end, (char *)cushare_buffer_data(me.buffer) + offset, PART_BYTES,
                      (earlier > 1 ? (uint64_t)earlier : 1) + offset);
    }
}

enum { LAST_TURN = 1 + 2 * WRITERS };

static void take_turns(int64_t first) {
    CHECK(buffer_info().flags & CUSHARE_BUFFER_ANY_WRITER);
    for (int64_t version = first; version <= LAST_TURN; version += WRITERS) {
        uint64_t offset = (uint64_t)(version % WRITERS) * PART_BYTES;
        acquire(CUSHARE_ACCESS_WRITE, version - 1);
        check_parts(version - 1);
        test_fill(me.end, (char *)cushare_buffer_data(me.buffer) + offset, PART_BYTES,
                  (uint64_t)version + offset, me.stream);
        end_access(0);
    }
    acquire(CUSHARE_ACCESS_READ, LAST_TURN);
    CHECK_EQUAL(buffer_info().version, LAST_TURN);
    check_parts(LAST_TURN);
    end_access(0);
}

static void finish_writers(test_peer *peers[2]) {
    for (int i = 0; i < 2; i++) {
        COMPLETE(peers[i]);
    }
    for (int i = 0; i < 2; i++) {
        DISMISS(peers[i]);
    }
}

static void writers_take_turns(void) {
    test_peer *peers[2];
    start_writers(peers);
    begin(peers[1], take_turns, 3);
    begin(peers[0], take_turns, 2);
    take_turns(4);
    finish_writers(peers);
}

static uint64_t read_counter(void) {
    uint64_t counter = 0;
    CHECK_OK(cushare_copy(me.context, &counter, cushare_buffer_data(me.buffer), sizeof counter,
                          me.stream));
    test_synchronize(me.end, me.stream);
    return counter;
}

/* The last copy is still queued at the release, so the next writer has to wait for the GPU. */
static void increment(int64_t count) {
    void *next = test_allocate(me.end, sizeof(uint64_t));
    for (int64_t i = 0; i < count; i++) {
        acquire(CUSHARE_ACCESS_WRITE, 0);
        uint64_t counter = read_counter() + 1;
        CHECK_OK(cushare_copy(me.context, next, &counter, sizeof counter, me.stream));
        test_synchronize(me.end, me.stream);
        test_copy(me.end, cushare_buffer_data(me.buffer), next, sizeof counter, me.stream);
        end_access(0);
    }
    acquire(CUSHARE_ACCESS_READ, 1 + WRITERS * count);
    end_access(0);
}

static void no_increment_is_lost(void) {
    test_peer *peers[2];
    start_writers(peers);
    begin_read(1);
    uint64_t first = read_counter();
    end_access(0);
    begin(peers[0], increment, INCREMENTS);
    begin(peers[1], increment, INCREMENTS);
    increment(INCREMENTS);
    finish_writers(peers);
    acquire(CUSHARE_ACCESS_READ, 0);
    CHECK_EQUAL(buffer_info().version, 1 + WRITERS * INCREMENTS);
    CHECK_EQUAL(read_counter() - first, WRITERS * INCREMENTS);
    end_access(0);
}

static void spoil(int64_t version) {
    acquire(CUSHARE_ACCESS_WRITE, version);
    poke(999);
}

static void expect_incomplete(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS),
                CUSHARE_INCOMPLETE, "");
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, PATIENT_MS),
                CUSHARE_INCOMPLETE, "overwrite");
}

static void overwrite(int64_t version) {
    acquire(CUSHARE_ACCESS_OVERWRITE, version - 1);
    poke(version);
    end_access(0);
}

static void a_killed_writer_gives_up_its_turn(void) {
    test_peer *peers[2];
    start_writers(peers);
    ASK(peers[0], store, 2);
    ASK(peers[0], spoil, 2);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, BRIEF_MS),
                CUSHARE_TIMEOUT, "");
    test_kill(peers[0]);
    command check = KIND == COPIES ? load : expect_incomplete;
    check(2);
    ASK(peers[1], check, 2);
    ASK(peers[1], KIND == COPIES ? store : overwrite, 3);
    load(3);
    DISMISS(peers[1]);
}

static void write_and_synchronize(int64_t version) {
    overwrite(version);
    test_synchronize(me.end, me.stream);
}

static void a_finished_write_outlives_its_writer(void) {
    test_peer *peers[2];
    start_writers(peers);
    for (int64_t i = 0; i < 2; i++) {
        ASK(peers[i], write_and_synchronize, 2 + i);
        test_kill(peers[i]);
        load(2 + i);
    }
}

static void a_holder_can_discard(void) {
    test_peer *creator = start_creator(KIND | FOR_ANY_WRITER);
    ASK(creator, share_name, 0);
    open_name(0);
    discard_write(0);
    ASK(creator, KIND == COPIES ? load : expect_incomplete, 1);
    ASK(creator, KIND == COPIES ? store : overwrite, 2);
    load(2);
    DISMISS(creator);
}

static void expect_write_refused(const char *cause) {
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, PATIENT_MS),
                CUSHARE_INVALID_STATE, cause);
    CHECK_FAILS(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_OVERWRITE, 0, me.stream, PATIENT_MS),
        CUSHARE_INVALID_STATE, cause);
    load(1);
    close_buffer(0);
}

static void a_read_only_handle_may_not_write(void) {
    test_peer *creator = start_creator(KIND | FOR_ANY_WRITER);
    ASK(creator, share_ticket, 0);
    if (open_read_only(KIND)) {
        expect_write_refused("read-only|READ_ONLY");
    }
    ASK(creator, store, 2);
    DISMISS(creator);
}

static void without_the_flag_a_holder_may_not_write(void) {
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_name, 0);
    open_name(0);
    expect_write_refused("");
    DISMISS(creator);
}

static void holders_write_on_without_the_creators_handle(void) {
    test_peer *peers[2];
    start_writers(peers);
    close_buffer(0);
    for (int64_t version = 2; version <= 5; version++) {
        begin(peers[1 - version % 2], load, version);
        ASK(peers[version % 2], store, version);
        COMPLETE(peers[1 - version % 2]);
    }
    DISMISS(peers[0]);
    DISMISS(peers[1]);
}

const test_case contract_writer_cases[] = {
    /* An exclusive GPU admits only one of the two processes that would use it. */
    VERSIONED_KINDS("any-writer-turns", writers_take_turns, ON_ALL & ~ON_EXCLUSIVE),
    VERSIONED_KINDS("any-writer-increments", no_increment_is_lost, ON_WRITERS | ON_FENCES),
    VERSIONED_KINDS("any-writer-killed", a_killed_writer_gives_up_its_turn, ON_WRITERS),
    VERSIONED_KINDS("any-writer-exits", a_finished_write_outlives_its_writer, ON_WRITERS),
    VERSIONED_KINDS("any-writer-discard", a_holder_can_discard, ON_WRITERS),
    VERSIONED_KINDS("any-writer-read-only", a_read_only_handle_may_not_write, ON_WRITERS),
    VERSIONED_KINDS("any-writer-creator-closed", holders_write_on_without_the_creators_handle,
                    ON_WRITERS),
    VERSIONED_KINDS("one-writer", without_the_flag_a_holder_may_not_write, ON_WRITERS),
    ONE_KIND("one-writer", without_the_flag_a_holder_may_not_write, ON_CALLERS_MEMORY, ALIAS,
             "alias"),
    {NULL},
};
