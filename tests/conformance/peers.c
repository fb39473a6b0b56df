/* Peers that die, stop or fail. */
#include "suite.h"

static void writer_killed(void) {
    test_peer *writer = read_from_peer(4, READ_ALL);
    CHECK_EQUAL(connection().peer_pid, test_pid(writer));
    CHECK_EQUAL(connection().peer_status, CUSHARE_OK);
    ASK(writer, put, 3);
    ASK(writer, flush, 0);
    hold(0);
    if (OWNER != TEST_HOST) {
        ASK(writer, gate, 1);
        ASK(writer, put, 1);
    }
    test_kill(writer);
    EVENTUALLY(connection().peer_status == CUSHARE_PEER_LOST);
    get(2);
    expect_receive(CUSHARE_PEER_LOST);
    expect_receive(CUSHARE_PEER_LOST);
    let_go(0);
    test_synchronize(me.end, me.stream);
    if (!test_on(ON_EXCLUSIVE)) {
        create_writer(2); /* the name is free */
    }
}

static void abort_writer(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_writer_abort(me.writer));
    me.writer = NULL;
}

static void writer_aborts(void) {
    test_peer *writer = read_from_peer(4, READ_ALL);
    ASK(writer, put, 3);
    ASK(writer, abort_writer, 0);
    CHECK_EQUAL(connection().peer_status, CUSHARE_PEER_LOST);
    get(3);
    expect_receive(CUSHARE_PEER_LOST);
    ASK(writer, create_writer, 2); /* the name is free */
    DISMISS(writer);
    CHECK_EQUAL(connection().peer_status, CUSHARE_PEER_LOST);
}

static void abort_ends_a_wait(void) {
    test_peer *reader = write_to_peer(3, READ_LATEST);
    put(1);
    ASK(reader, get, 1);
    begin(reader, expect_receive, CUSHARE_PEER_LOST);
    abort_writer(0);
    COMPLETE(reader);
    DISMISS(reader);
}

static void death_ends_a_wait(void) {
    test_peer *writer = start(OWNER);
    test_peer *reader = start(GUEST);
    ASK(writer, create_writer, 2);
    ASK(reader, open_reader, READ_ALL);
    begin(reader, expect_receive, CUSHARE_PEER_LOST);
    ASK(writer, wait_readers, 1);
    test_kill(writer);
    COMPLETE(reader);
    DISMISS(reader);
}

static void reader_killed(void) {
    test_peer *survivor = start(GUEST);
    test_peer *victim = write_to_peer(3, READ_ALL);
    CHECK_EQUAL(writer_connection(0).peer_pid, test_pid(victim));
    ASK(survivor, open_reader, READ_ALL);
    wait_readers(2);
    put(2);
    ASK(victim, hold, 0);
    ASK(victim, hold, 1);
    test_kill(victim);
    begin(survivor, get, 22);
    put(20);
    COMPLETE(survivor);
    CHECK_FAILS(cushare_writer_drain(me.writer, PATIENT_MS), CUSHARE_PEER_LOST, "reader");
    CHECK_EQUAL(writer_info().readers, 1);
    CHECK_EQUAL(writer_info().readers_lost, 1);
    DISMISS(survivor);
}

static void follow(void) {
    test_peer *writer = read_from_peer(2, READ_FOLLOW);
    ASK(writer, put, 1);
    hold(0);
    uint64_t epoch = frame_info(me.held[0]).epoch;
    for (int killed = 0; killed < 2; killed++) {
        ASK(writer, put, 1);
        ASK(writer, flush, 0);
        if (killed) {
            test_kill(writer);
            writer = start(OWNER);
        } else {
            ASK(writer, close_writer, 0);
        }
        get(1);
        expect_receive(CUSHARE_TIMEOUT);
        ASK(writer, create_writer, 3);
        begin(writer, wait_readers, 1);
        begin(writer, put, 1);
        me.received = 0;
        hold(1);
        CHECK(frame_info(me.held[1]).epoch != epoch);
        epoch = frame_info(me.held[1]).epoch;
        let_go(1);
        COMPLETE(writer);
        COMPLETE(writer);
    }
    let_go(0);
    DISMISS(writer);
}

/* The news is a message, and until it is read the backlog can still be received. */
static void await_eviction(int64_t unused) {
    (void)unused;
    EVENTUALLY(connection().peer_status == CUSHARE_EVICTED);
}

static void evict(void) {
    test_peer *good = start(GUEST);
    test_peer *stuck = write_to_peer(3, READ_ALL);
    uint64_t id = writer_connection(0).id;
    put(1);
    ASK(stuck, hold, 0);
    test_stop(stuck);
    cushare_status status = CUSHARE_OK;
    for (int sent = 0; status == CUSHARE_OK; sent++) {
        CHECK(sent <= CUSHARE_MAX_SLOTS);
        status = cushare_writer_send(me.writer, "x", 1, NULL, me.stream, BRIEF_MS);
    }
    CHECK_FAILS(status, CUSHARE_TIMEOUT, "reader");
    CHECK_FAILS(cushare_writer_evict(me.writer, id + 99), CUSHARE_NOT_FOUND, "reader");
    CHECK_OK(cushare_writer_evict(me.writer, id));
    EVENTUALLY(writer_info().readers == 0);

    put(20);
    ASK(good, open_reader, READ_ALL);
    wait_readers(1);
    put(1);
    ASK(good, get_number, (int64_t)writer_info().published);
    test_resume(stuck);
    ASK(stuck, let_go, 0);
    ASK(stuck, await_eviction, 0);
    ASK(stuck, expect_receive, CUSHARE_EVICTED);
    DISMISS(stuck);
    DISMISS(good);
}

static void stopped_writer(void) {
    test_peer *writer = read_from_peer(3, READ_ALL);
    ASK(writer, put, 2);
    ASK(writer, flush, 0);
    test_stop(writer);
    get(2);
    expect_receive(CUSHARE_TIMEOUT);
    leave(0);
    test_resume(writer);
    ASK(writer, put, 9);
    DISMISS(writer);
}

static void stopped_peer_is_reported(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    test_stop(reader);
    fill_ring();
    EVENTUALLY(writer_connection(0).peer_status == CUSHARE_TIMEOUT);
    test_resume(reader);
    EVENTUALLY(writer_connection(0).peer_status == CUSHARE_OK);
    ASK(reader, get, 1);
    DISMISS(reader);
}

static void open_of_a_stopped_writer_ends(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_writer, 2);
    test_stop(writer);
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), NULL, 0, &me.reader), CUSHARE_TIMEOUT,
                "stopped");
    test_resume(writer);
    open_reader(READ_ALL);
    DISMISS(writer);
}

static void publish_then_fail(int64_t unused) {
    gate(1);
    put(1);
    break_context(unused);
}

static void writer_context_fails(void) {
    test_peer *writer = start_breakable(OWNER);
    become(GUEST);
    ASK(writer, create_writer, 3);
    open_reader(READ_ALL);
    ASK(writer, put, 1);
    ASK(writer, flush, 0);
    ASK(writer, publish_then_fail, 0);
    get(1);
    expect_receive(CUSHARE_PEER_FAULT);
    CHECK_EQUAL(connection().peer_status, CUSHARE_PEER_FAULT);
    test_kill(writer);
}

static void fail_then_release(int64_t unused) {
    break_context(unused);
    CHECK_FAILS(cushare_frame_release(me.held[0], me.stream), CUSHARE_CUDA, "CUDA_ERROR_");
    me.held[0] = NULL;
}

static void reader_context_fails(void) {
    test_peer *reader = start_breakable(GUEST);
    become(OWNER);
    create_writer(2);
    ASK(reader, open_reader, READ_ALL);
    put(1);
    ASK(reader, hold, 0);
    ASK(reader, fail_then_release, 0);
    EVENTUALLY(writer_connection(0).peer_status == CUSHARE_PEER_FAULT);
    CHECK_OK(cushare_writer_evict(me.writer, writer_connection(0).id));
    put(9);
    ASK(reader, leave, 0);
    test_kill(reader);
}

static void creator_killed(void) {
    test_peer *creator = open_from_peer(0);
    ASK(creator, write_versions, 2);
    read_version(2);
    test_kill(creator);
    expect_newer(CUSHARE_PEER_LOST);
    read_version(2);
    CHECK_EQUAL(connection().peer_status, CUSHARE_PEER_LOST);
}

static void expect_incomplete(void) {
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS),
                CUSHARE_INCOMPLETE, "writ");
}

static void creator_goes_while_writing(void) {
    enum { CLOSES, IS_KILLED, IS_KILLED_WITH_WORK_QUEUED };
    for (int how = CLOSES; how <= IS_KILLED + (OWNER != TEST_HOST); how++) {
        test_peer *creator = open_from_peer(0);
        ASK(creator, write_versions, 1);
        read_version(1);
        if (how == IS_KILLED_WITH_WORK_QUEUED) {
            ASK(creator, gate, 1);
            ASK(creator, write_versions, 1);
        } else {
            ASK(creator, begin_write, 0);
        }
        if (how == CLOSES) {
            DISMISS(creator);
        } else {
            test_kill(creator);
        }
        expect_incomplete();
        leave(0);
    }
}

static void holder_killed(void) {
    test_peer *holder = share_with_peer(0);
    write_versions(1);
    ASK(holder, begin_read, 1);
    test_kill(holder);
    write_versions(1);
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
    CHECK_EQUAL(buffer_info().holders, 0);
}

const test_case peer_cases[] = {
    {"peer/writer-killed", writer_killed, ON_FENCES | ON_EXCLUSIVE | ON_JETSON},
    {"peer/writer-aborts", writer_aborts, ON_PAIRS},
    {"peer/abort-ends-a-wait", abort_ends_a_wait, ON_HOST | ON_IPC | ON_STAGED},
    {"peer/death-ends-a-wait", death_ends_a_wait, ON_HOST | ON_VMM | ON_STAGED},
    {"peer/reader-killed", reader_killed, ON_PAIRS},
    {"peer/follow", follow, ON_PAIRS},
    {"peer/evict", evict, ON_PAIRS},
    {"peer/stopped-writer", stopped_writer, ON_TRANSPORTS},
    {"peer/stopped-is-reported", stopped_peer_is_reported, ON_HOST},
    {"peer/open-of-a-stopped-writer", open_of_a_stopped_writer_ends, ON_HOST},
    {"peer/writer-context-fails", writer_context_fails, ON_VMM | ON_STAGED | ON_NO_STREAM_WRITES},
    {"peer/reader-context-fails", reader_context_fails, ON_VMM | ON_NO_STREAM_WRITES},
    {"peer/creator-killed", creator_killed, ON_PAIRS},
    {"peer/creator-goes-while-writing", creator_goes_while_writing, ON_TRANSPORTS},
    {"peer/holder-killed", holder_killed, ON_TRANSPORTS},
    {NULL},
};
