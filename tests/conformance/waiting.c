/* Timeouts, interrupts, closing under a wait, pollables and waiting on several. */
#include "suite.h"

#include "runtime/wait.h"

#include <uv.h>

static cushare_status wait_for_frame(void) {
    cushare_frame *frame = NULL;
    return cushare_reader_receive(me.reader, me.stream, CUSHARE_FOREVER, &frame);
}

static cushare_status wait_for_slot(void) {
    cushare_frame *frame = NULL;
    return cushare_writer_acquire(me.writer, 1, me.stream, CUSHARE_FOREVER, &frame);
}

static cushare_status wait_for_readers(void) {
    return cushare_writer_wait_readers(me.writer, 9, CUSHARE_FOREVER);
}

static cushare_status wait_for_drain(void) {
    return cushare_writer_drain(me.writer, CUSHARE_FOREVER);
}

static cushare_status wait_for_version(void) {
    return cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 9, me.stream, CUSHARE_FOREVER);
}

static cushare_status wait_for_sole_use(void) {
    return cushare_buffer_wait_unshared(me.buffer, CUSHARE_FOREVER);
}

static cushare_status wait_for_any(void) {
    cushare_waitable *waitable = cushare_reader_waitable(me.reader);
    size_t index = 0;
    return cushare_wait_any(&waitable, 1, CUSHARE_FOREVER, &index);
}

static cushare_status wait_for_writer(void) {
    cushare_reader *reader = NULL;
    return cushare_reader_open(me.context, "nobody has this name", NULL, CUSHARE_FOREVER, &reader);
}

static cushare_status wait_for_buffer(void) {
    cushare_buffer *buffer = NULL;
    return cushare_buffer_open(me.context, "nobody has this name", NULL, CUSHARE_FOREVER, &buffer);
}

typedef struct waiter {
    cushare_status (*wait)(void);
    bool has_handle;
    uv_thread_t thread;
    cushare_status status;
} waiter;

static waiter waiters[] = {
    {wait_for_frame, true}, {wait_for_slot, true},    {wait_for_readers, true},
    {wait_for_drain, true}, {wait_for_version, true}, {wait_for_sole_use, true},
    {wait_for_any, true},   {wait_for_writer, false}, {wait_for_buffer, false},
};
static uint32_t waiters_started;

static void run_waiter(void *argument) {
    waiter *self = argument;
    cs_add32(&waiters_started, 1);
    self->status = self->wait();
}

/* Leaves every wait with nothing to return, and starts each on a thread. */
static test_peer *start_waiters(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    fill_ring();
    open_reader(READ_ALL);
    wait_readers(2);
    while (cushare_writer_send(me.writer, "x", 1, NULL, me.stream, BRIEF_MS) == CUSHARE_OK) {
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &me.held[0]));
        CHECK_OK(cushare_frame_release(me.held[0], me.stream));
        me.held[0] = NULL;
    }
    create_buffer(0);
    share_ticket(0);
    waiters_started = 0;
    for (size_t i = 0; i < CS_COUNT(waiters); i++) {
        CHECK_EQUAL(uv_thread_create(&waiters[i].thread, run_waiter, &waiters[i]), 0);
    }
    /* Nothing can show that a thread is inside a call, so give them all ample time. */
    EVENTUALLY(cs_load32(&waiters_started) == CS_COUNT(waiters));
    uv_sleep(300);
    return reader;
}

static void join_waiters(bool with_handle, cushare_status expected) {
    for (size_t i = 0; i < CS_COUNT(waiters); i++) {
        if (waiters[i].has_handle == with_handle) {
            CHECK_EQUAL(uv_thread_join(&waiters[i].thread), 0);
            if (waiters[i].status != expected) {
                test_fail(TEST_HERE, "wait %d gave %s", (int)i,
                          cushare_status_name(waiters[i].status));
            }
        }
    }
}

static void interrupt(void) {
    test_peer *reader = start_waiters();
    cushare_interrupt(me.context);
    join_waiters(true, CUSHARE_INTERRUPTED);
    join_waiters(false, CUSHARE_INTERRUPTED);
    for (size_t i = 0; i < CS_COUNT(waiters); i++) {
        CHECK_FAILS(waiters[i].wait(), CUSHARE_INTERRUPTED, "interrupt");
    }
    cushare_resume(me.context);
    expect_receive(CUSHARE_TIMEOUT);
    ASK(reader, get, 1);
    put(1);
    get_number((int64_t)writer_info().published);
    DISMISS(reader);
}

static void close_ends_waits(void) {
    test_peer *reader = start_waiters();
    cushare_reader_close(me.reader);
    cushare_buffer_close(me.buffer);
    CHECK_OK(cushare_writer_close(me.writer));
    join_waiters(true, CUSHARE_CLOSED);
    cushare_context_close(me.context);
    join_waiters(false, CUSHARE_CLOSED);
    me.end->context = NULL;
    me = (actor){0};
    DISMISS(reader);
}

static void timeouts_last(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_reader_receive(me.reader, me.stream, 0, &frame), CUSHARE_TIMEOUT, "frame");
    uint64_t before = cushare_now_ns();
    uint64_t cpu_before = test_cpu_ns();
    CHECK_FAILS(cushare_reader_receive(me.reader, me.stream, 500, &frame), CUSHARE_TIMEOUT, "");
    CHECK(cushare_now_ns() - before >= 500 * CS_MILLISECOND);
    CHECK(test_cpu_ns() - cpu_before < 100 * CS_MILLISECOND); /* it slept */
    begin(writer, put, 1);
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, INT64_MAX, &me.held[0]));
    COMPLETE(writer);
    DISMISS(writer);
}

static intptr_t pollable_of(cushare_waitable *waitable) {
    intptr_t pollable = -1;
    CHECK_OK(cushare_waitable_get_pollable(waitable, &pollable));
    return pollable;
}

/* An event loop waits on the pollable alone, and asks again after a spurious wake-up. */
static void check_becomes_ready(cushare_waitable *waitable) {
    EVENTUALLY(test_poll(pollable_of(waitable), PATIENT_MS) && is_ready(waitable, 0));
    CHECK(test_poll(pollable_of(waitable), PATIENT_MS));
}

static void check_goes_quiet(cushare_waitable *waitable) {
    EVENTUALLY(!is_ready(waitable, 0) && !test_poll(pollable_of(waitable), 0));
}

static void reader_pollable(void) {
    test_peer *writer = read_from_peer(3, READ_ALL);
    cushare_waitable *waitable = cushare_reader_waitable(me.reader);
    check_goes_quiet(waitable);
    if (OWNER != TEST_HOST) {
        ASK(writer, gate, 1);
    }
    ASK(writer, put, 2);
    begin(writer, gate, 0);
    for (int i = 0; i < 2; i++) {
        check_becomes_ready(waitable);
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, 0, &me.held[0]));
        let_go(0);
    }
    COMPLETE(writer);
    check_goes_quiet(waitable);
    DISMISS(writer);
    check_becomes_ready(waitable);
    expect_receive(CUSHARE_END);
}

static void writer_pollable(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    cushare_waitable *waitable = cushare_writer_waitable(me.writer);
    check_becomes_ready(waitable);
    fill_ring();
    check_goes_quiet(waitable);
    ASK(reader, get, 1);
    check_becomes_ready(waitable);
    CHECK_OK(cushare_writer_acquire(me.writer, 1, me.stream, 0, &me.held[0]));
    DISMISS(reader);
}

static void buffer_pollable(void) {
    test_peer *creator = open_from_peer(0);
    cushare_waitable *waitable = cushare_buffer_waitable(me.buffer);
    read_version(0);
    check_goes_quiet(waitable);
    ASK(creator, write_versions, 1);
    check_becomes_ready(waitable);
    read_version(1);
    check_goes_quiet(waitable);
    DISMISS(creator);
    check_becomes_ready(waitable);
    expect_newer(CUSHARE_END);
}

static void wait_any(void) {
    test_peer *writer = read_from_peer(4, READ_ALL);
    const test_end *other = test_guest();
    cushare_reader *second = NULL;
    CHECK_OK(cushare_reader_open(other->context, test_name(), NULL, PATIENT_MS, &second));
    ASK(writer, wait_readers, 2);
    cushare_waitable *both[] = {cushare_reader_waitable(me.reader),
                                cushare_reader_waitable(second)};
    size_t index = SIZE_MAX;
    CHECK_FAILS(cushare_wait_any(both, 2, BRIEF_MS, &index), CUSHARE_TIMEOUT, "");
    begin(writer, put, 1);
    CHECK_OK(cushare_wait_any(both, 2, PATIENT_MS, &index));
    COMPLETE(writer);

    CHECK(is_ready(both[0], PATIENT_MS) && is_ready(both[1], PATIENT_MS));
    size_t turns[2] = {0};
    for (int i = 0; i < 20; i++) {
        CHECK_OK(cushare_wait_any(both, 2, 0, &index));
        turns[index]++;
    }
    CHECK(turns[0] >= 5 && turns[1] >= 5);
    get(1);
    for (int i = 0; i < 3; i++) {
        CHECK_OK(cushare_wait_any(both, 2, 0, &index));
        CHECK_EQUAL(index, 1);
    }
    cushare_interrupt(other->context);
    CHECK_FAILS(cushare_wait_any(both, 2, PATIENT_MS, &index), CUSHARE_INTERRUPTED, "interrupt");
    cushare_reader_close(second);
    DISMISS(writer);
}

enum { THREADS = 3, FRAMES_A_THREAD = 100 };

static void send_from_thread(void *number) {
    for (int i = 0; i < FRAMES_A_THREAD; i++) {
        cushare_description description =
            SIZED(cushare_description, .metadata = number, .metadata_bytes = sizeof(int));
        CHECK_OK(cushare_writer_send(me.writer, number, sizeof(int), &description, me.stream,
                                     PATIENT_MS));
    }
}

static uint32_t received_from[THREADS];

static void receive_on_thread(void *unused) {
    (void)unused;
    for (int i = 0; i < FRAMES_A_THREAD; i++) {
        cushare_frame *frame = NULL;
        cushare_description description = EMPTY(cushare_description);
        int number = -1;
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
        CHECK_OK(
            cushare_copy(me.context, &number, cushare_frame_data(frame), sizeof number, me.stream));
        CHECK_OK(cushare_stream_synchronize(me.context, me.stream, PATIENT_MS));
        CHECK_OK(cushare_frame_get_description(frame, &description));
        CHECK(memcmp(description.metadata, &number, sizeof number) == 0);
        cs_add32(&received_from[number], 1);
        CHECK_OK(cushare_frame_release(frame, me.stream));
    }
}

/* These threads have no current CUDA context. */
static void run_threads(int64_t receiving) {
    static int numbers[THREADS] = {0, 1, 2};
    uv_thread_t threads[THREADS];
    memset(received_from, 0, sizeof received_from);
    for (int i = 0; i < THREADS; i++) {
        uv_thread_cb run = receiving ? receive_on_thread : send_from_thread;
        CHECK_EQUAL(uv_thread_create(&threads[i], run, &numbers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK_EQUAL(uv_thread_join(&threads[i]), 0);
    }
    for (int i = 0; receiving && i < THREADS; i++) {
        CHECK_EQUAL(received_from[i], FRAMES_A_THREAD);
    }
}

static void threads_share_handles(void) {
    test_peer *reader = write_to_peer(6, READ_HOLD_FOUR);
    begin(reader, run_threads, 1);
    run_threads(0);
    COMPLETE(reader);
    DISMISS(reader);
}

static void wait_for_version_after(void *buffer) {
    uint64_t version = buffer == me.buffer ? 5 : 6;
    CHECK_FAILS(cushare_buffer_acquire(buffer, CUSHARE_ACCESS_READ, version, NULL, 500),
                CUSHARE_TIMEOUT, "");
}

/* The handles share one cursor, and must not keep waking each other to change it. */
static void two_versions_sleep(void) {
    cushare_context *context = test_owner()->context;
    cushare_buffer *second = NULL;
    CHECK_OK(cushare_buffer_create(context, 64, NULL, &me.buffer));
    CHECK_OK(cushare_buffer_share(me.buffer, test_name()));
    CHECK_OK(cushare_buffer_open(context, test_name(), NULL, PATIENT_MS, &second));
    uv_thread_t thread;
    CHECK_EQUAL(uv_thread_create(&thread, wait_for_version_after, second), 0);
    wait_for_version_after(me.buffer);
    CHECK_EQUAL(uv_thread_join(&thread), 0);
    cushare_buffer_close(second);
    cushare_buffer_close(me.buffer);
    me.buffer = NULL;
}

static void interrupt_context(void *context) {
    cushare_interrupt(context);
}

/* A doorbell that stayed rung would turn every later sleep into a spin. */
static void prompt_resume(void) {
    cushare_context *context = test_owner()->context;
    uint64_t enough = cs_deadline(1000);
    while (cushare_now_ns() < enough) {
        uv_thread_t thread;
        CHECK_EQUAL(uv_thread_create(&thread, interrupt_context, context), 0);
        while (cushare_stream_synchronize(context, NULL, 0) != CUSHARE_INTERRUPTED) {
            cs_pause();
        }
        cushare_resume(context);
        CHECK_EQUAL(uv_thread_join(&thread), 0);
        CHECK(!test_poll(context->interrupt_bell, 0));
    }
}

const test_case waiting_cases[] = {
    {"waiting/interrupt", interrupt, ON_HOST | ON_VMM | ON_STAGED},
    {"waiting/close-ends-waits", close_ends_waits, ON_HOST | ON_VMM | ON_STAGED},
    {"waiting/prompt-resume", prompt_resume, ON_HOST},
    {"waiting/two-versions-sleep", two_versions_sleep, ON_HOST},
    {"waiting/timeouts-last", timeouts_last, ON_HOST | ON_STAGED | ON_NO_STREAM_WRITES},
    {"waiting/reader-pollable", reader_pollable, ON_FENCES},
    {"waiting/writer-pollable", writer_pollable, ON_FENCES},
    {"waiting/buffer-pollable", buffer_pollable, ON_FENCES},
    {"waiting/wait-any", wait_any, ON_TRANSPORTS},
    {"waiting/threads-share-handles", threads_share_handles, ON_FENCES},
    {NULL},
};
