/* Which reader a writer is waiting for, and evicting that one. */
#include "suite.h"

#include <inttypes.h>
#include <uv.h>

enum { SLOTS = 4, EVICT_AFTER_MS = 200 };

static uint32_t stalls_logged;
static char stall_line[1024];

static void keep_stall(void *user, cushare_log_level level, const char *line) {
    (void)user;
    if (level == CUSHARE_LOG_WARNING && strstr(line, "stalled by")) {
        if (!cs_load32(&stalls_logged)) {
            cs_text_copy(stall_line, sizeof stall_line, line);
        }
        cs_add32(&stalls_logged, 1);
    }
}

static void become_logging_owner(void) {
    stalls_logged = 0;
    become_with(OWNER,
                &SIZED(cushare_context_options, .directory = test_directory(), .log = keep_stall));
}

static void create_with(uint32_t evict_after_ms, bool is_queue) {
    cushare_writer_options options =
        SIZED(cushare_writer_options, .frame_bytes = FRAME_BYTES, .slots = SLOTS, .queue = is_queue,
              .evict_after_ms = evict_after_ms);
    CHECK_OK(cushare_writer_create(me.context, test_name(), &options, &me.writer));
}

static test_peer *start_reader(void) {
    test_peer *reader = start_in_directory(GUEST);
    ASK(reader, open_reader, READ_ALL);
    return reader;
}

static void check_names(const char *text, int64_t pid) {
    char process[64];
    cs_format(process, sizeof process, "(process %" PRId64, pid);
    CHECK_TEXT(text, process);
}

static void check_told_of(int64_t culprit) {
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_reader_receive(me.reader, me.stream, 0, &frame), CUSHARE_TIMEOUT,
                "is waiting for");
    check_names(cushare_last_error(), culprit);
    check_names(connection().summary, culprit);
    CHECK_EQUAL(connection().stalled_ms, 0);
    cushare_connection probed = EMPTY(cushare_connection);
    CHECK_OK(cushare_probe_channel(me.context, test_name(), PATIENT_MS, &probed));
    check_names(probed.summary, culprit);
}

/* The healthy reader holds the oldest frame, and so is in the way too. */
static void only_the_culprit_is_named(void) {
    become_logging_owner();
    create_with(0, false);
    test_peer *healthy = start_reader();
    test_peer *stopped = start_reader();
    put(1);
    ASK(healthy, hold, 0);
    ASK(stopped, get, 1);
    test_stop(stopped);
    put(SLOTS - 1);
    ASK(healthy, get, SLOTS - 1);
    CHECK_EQUAL(writer_connection(1).stalled_ms, 0);
    expect_acquire(CUSHARE_TIMEOUT);
    EVENTUALLY(cs_load32(&stalls_logged) > 0);
    check_names(stall_line, test_pid(stopped));
    CHECK_TEXT(stall_line, test_name());
    ASK(healthy, check_told_of, test_pid(stopped));
    CHECK_EQUAL(number_in(listed_peer(healthy), "stalled_ms"), 0);
    EVENTUALLY(number_in(listed_peer(stopped), "stalled_ms") > 1400);
    EVENTUALLY(writer_connection(1).peer_status == CUSHARE_TIMEOUT);
    CHECK_TEXT(text_in(listed_peer(stopped), "state"), "unresponsive");
    CHECK_EQUAL(cs_load32(&stalls_logged), 1);

    test_resume(stopped);
    ASK(stopped, get, SLOTS - 1);
    EVENTUALLY(writer_connection(1).stalled_ms == 0);
    DISMISS(healthy);
    DISMISS(stopped);
}

static void anyone_can_evict(void) {
    test_peer *writer = start_in_directory(OWNER);
    ASK(writer, create_writer, SLOTS);
    test_peer *stuck = start_reader();
    test_peer *other = start_reader();
    become_in_directory(TEST_HOST);
    ASK(writer, put, SLOTS);
    ASK(stuck, hold, 0);
    ASK(other, get, SLOTS);
    CHECK_FAILS(cushare_evict(me.context, test_name(), uv_os_getpid(), 0, PATIENT_MS),
                CUSHARE_NOT_FOUND, "no reader");
    CHECK_FAILS(cushare_evict(me.context, "nobody's", 1, 0, 0), CUSHARE_NOT_FOUND, "nobody's");
    CHECK_FAILS(cushare_evict(me.context, test_name(), 0, 0, 0), CUSHARE_INVALID_ARGUMENT, "id");
    CHECK_OK(cushare_evict(me.context, test_name(), test_pid(stuck), 0, PATIENT_MS));
    for (int round = 0; round < 2; round++) {
        ASK(writer, put, SLOTS);
        ASK(other, get, SLOTS);
    }
    CHECK_TEXT(text_in(listed_peer(stuck), "state"), "evicted");
    CHECK_EQUAL(number_in(listed("entries"), "readers"), 1);
    ASK(stuck, let_go, 0);
    CHECK_OK(
        cushare_evict(me.context, test_name(), 0, number_in(listed_peer(other), "id"), PATIENT_MS));
    ASK(other, expect_receive, CUSHARE_EVICTED);
    DISMISS(stuck);
    DISMISS(other);
    DISMISS(writer);
}

static void hold_any(int64_t index) {
    me.held[index] = receive();
}

static void wait_in_vain(int64_t unused) {
    (void)unused;
    expect_receive(CUSHARE_TIMEOUT);
}

static void let_time_pass(void) {
    uv_sleep(2 * EVICT_AFTER_MS);
}

static void the_culprit_is_evicted_in_time(void) {
    become_in_directory(OWNER);
    create_with(EVICT_AFTER_MS, false);
    test_peer *healthy = start_reader();
    test_peer *stuck = start_reader();
    put(SLOTS);
    ASK(healthy, get, SLOTS - 1);
    ASK(healthy, hold, 0);
    /* A full ring holds nobody up until the writer asks for more. */
    let_time_pass();
    CHECK_EQUAL(writer_info().readers, 2);
    uint64_t began = cushare_now_ns();
    put(1);
    CHECK(cushare_now_ns() - began >= EVICT_AFTER_MS * CS_MILLISECOND);
    CHECK_EQUAL(writer_info().readers, 1);
    ASK(healthy, get, 1);
    ASK(healthy, let_go, 0);
    CHECK_FAILS(cushare_writer_drain(me.writer, PATIENT_MS), CUSHARE_PEER_LOST, "");
    DISMISS(healthy);
    DISMISS(stuck);
}

static void a_frame_that_the_evicted_holds_is_lost(void) {
    become_in_directory(OWNER);
    create_with(EVICT_AFTER_MS, false);
    test_peer *reader = start_reader();
    put(1);
    ASK(reader, hold, 0);
    /* A writer that has given up evicts nobody, but its waitable asks for the call that would. */
    CHECK_EQUAL(cushare_writer_drain(me.writer, 0), CUSHARE_TIMEOUT);
    CHECK(is_ready(cushare_writer_drain_waitable(me.writer), PATIENT_MS));
    CHECK_EQUAL(writer_info().readers, 1);
    CHECK_FAILS(cushare_writer_drain(me.writer, 0), CUSHARE_PEER_LOST,
                "frame 1 of 1, or was evicted");
    DISMISS(reader);
}

static void a_release_starts_the_time_again(void) {
    become_in_directory(OWNER);
    create_with(EVICT_AFTER_MS, false);
    test_peer *reader = start_reader();
    put(2);
    ASK(reader, hold, 0);
    ASK(reader, hold, 1);
    CHECK_EQUAL(cushare_writer_drain(me.writer, 0), CUSHARE_TIMEOUT);
    CHECK(is_ready(cushare_writer_drain_waitable(me.writer), PATIENT_MS));
    ASK(reader, let_go, 0);
    uint64_t began = cushare_now_ns();
    expect_drain(CUSHARE_PEER_LOST);
    CHECK(cushare_now_ns() - began >= EVICT_AFTER_MS / 2 * CS_MILLISECOND);
    DISMISS(reader);
}

static void a_paused_writer_evicts_nobody_late(void) {
    test_peer *writer = start_in_directory(OWNER);
    ASK(writer, create_writer, SLOTS);
    test_peer *reader = start_reader();
    become_in_directory(TEST_HOST);
    ASK(writer, put, SLOTS);
    uint64_t began = cushare_now_ns();
    ASK(writer, expect_acquire, CUSHARE_TIMEOUT);
    test_stop(writer);
    uint64_t stopped_at = cushare_now_ns();
    CHECK_FAILS(cushare_evict(me.context, test_name(), test_pid(reader), 0, 0), CUSHARE_TIMEOUT,
                "did not answer");
    uv_sleep(BRIEF_MS);
    uint64_t pause = cushare_now_ns() - stopped_at;
    test_resume(writer);
    let_time_pass();
    const struct cJSON *peer = listed_peer(reader);
    CHECK_TEXT(text_in(peer, "state"), "ok|unresponsive");
    /* Up to one period of the watch cannot be told from running. */
    CHECK(number_in(peer, "stalled_ms") * CS_MILLISECOND <= cushare_now_ns() - began - pause / 2);
    DISMISS(reader);
    DISMISS(writer);
}

static void the_writers_own_gpu_work_blames_nobody(void) {
    become_in_directory(OWNER);
    create_with(EVICT_AFTER_MS, false);
    test_peer *reader = start_reader();
    gate(1);
    fill_ring();
    let_time_pass();
    CHECK(writer_info().readers == 1 && writer_connection(0).stalled_ms == 0);
    gate(0);
    DISMISS(reader);
}

static void a_drain_evicts_the_worker_that_hangs(void) {
    become_in_directory(OWNER);
    create_with(EVICT_AFTER_MS, true);
    test_peer *hanging = start_reader();
    test_peer *idle = start_reader();
    put(1);
    ASK(hanging, hold_any, 0);
    ASK(idle, wait_in_vain, 0);
    expect_drain(CUSHARE_PEER_LOST);
    CHECK_EQUAL(writer_info().readers, 1);
    CHECK_EQUAL(writer_connection(0).peer_pid, test_pid(idle));
    DISMISS(hanging);
    DISMISS(idle);
}

static void open_writer(int64_t unused) {
    (void)unused;
    cushare_writer_options options =
        SIZED(cushare_writer_options, .frame_bytes = FRAME_BYTES, .evict_after_ms = 1);
    CHECK_FAILS(cushare_writer_open(me.context, test_name(), &options, 0, &me.writer),
                CUSHARE_INVALID_ARGUMENT, "evict_after_ms");
    options.evict_after_ms = 0;
    CHECK_OK(cushare_writer_open(me.context, test_name(), &options, PATIENT_MS, &me.writer));
    fill_ring();
}

static void an_inboxs_writer_waits_for_the_owner(void) {
    test_peer *writer = start_in_directory(GUEST);
    become_in_directory(OWNER);
    CHECK_OK(cushare_reader_create(me.context, test_name(), NULL, &me.reader));
    ASK(writer, open_writer, 0);
    CHECK(number_in(listed_peer(writer), "stalled_ms") > 0);
    CHECK_TEXT(text_in(listed_peer(writer), "role"), "writer");
    DISMISS(writer);
}

static void expect_write_to_wait(void) {
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, BRIEF_MS),
                CUSHARE_TIMEOUT, "");
}

/* A durable buffer's name is its keeper's, which passes the eviction on to the writer. */
static void a_buffers_holder_is_named_and_evicted(void) {
    test_need_tools();
    test_peer *holder = start_in_directory(GUEST);
    become_logging_owner();
    create_buffer(test_argument());
    write_versions(1);
    share_name(0);
    ASK(holder, open_name, 0);
    ASK(holder, begin_read, 1);
    test_stop(holder);
    CHECK_EQUAL(number_in(listed_peer(holder), "stalled_ms"), 0);
    EVENTUALLY((expect_write_to_wait(), cs_load32(&stalls_logged) > 0));
    expect_write_to_wait();
    CHECK_EQUAL(cs_load32(&stalls_logged), 1);
    check_names(stall_line, test_pid(holder));
    CHECK_TEXT(stall_line, test_name());
    CHECK(number_in(listed_peer(holder), "stalled_ms") >= 1000);
    CHECK_TEXT(text_in(listed_peer(holder), "state"), "unresponsive");
    CHECK_OK(cushare_evict(me.context, test_name(), test_pid(holder), 0, PATIENT_MS));
    write_versions(1);
    CHECK_TEXT(text_in(listed_peer(holder), "state"), "evicted");
    test_kill(holder);
    if (test_argument()) {
        CHECK_OK(cushare_buffer_remove(me.context, test_name(), PATIENT_MS));
    }
}

const test_case stall_cases[] = {
    {"stall/only-the-culprit-is-named", only_the_culprit_is_named, ON_STAGED | ON_HOST},
    {"stall/anyone-can-evict", anyone_can_evict, ON_TRANSPORTS},
    {"stall/evicted-in-time", the_culprit_is_evicted_in_time, ON_VMM | ON_STAGED | ON_HOST},
    {"stall/held-frame-is-lost", a_frame_that_the_evicted_holds_is_lost, ON_HOST},
    {"stall/release-is-progress", a_release_starts_the_time_again, ON_HOST},
    {"stall/paused-writer", a_paused_writer_evicts_nobody_late, ON_HOST},
    {"stall/own-gpu-work", the_writers_own_gpu_work_blames_nobody, ON_VMM | ON_STAGED},
    {"stall/queue", a_drain_evicts_the_worker_that_hangs, ON_VMM | ON_HOST},
    {"stall/inbox", an_inboxs_writer_waits_for_the_owner, ON_HOST},
    {"stall/buffer", a_buffers_holder_is_named_and_evicted, ON_VMM},
    {"stall/durable-buffer", a_buffers_holder_is_named_and_evicted, ON_HOST, 0,
     CUSHARE_BUFFER_DURABLE},
    {NULL},
};
