/* Interprocess events. A gate holds a stream back, as a slow kernel would. */
#include "cuda_sim.h"
#include "platform.h"
#include "suite.h"

enum { NOT_READY = 600, RECORDER_LOST = 719, BYTES = 100000 };

/* Elsewhere the calling thread waits, in place of the stream. */
static bool can_streams_wait(void) {
    return !cs_driver_batches() && !test_on(ON_NO_STREAM_WRITES | ON_OLD_DRIVER | ON_NO_PIN);
}

static cushare_ipc_event create_and_tell(test_peer *peer) {
    cushare_ipc_event event = NULL;
    cushare_ipc_event_handle handle;
    CHECK_CUDA(cushare_ipc_event_create_with_flags(&event, 6));
    CHECK_CUDA(cushare_ipc_get_event_handle(&handle, event));
    tell_handle(peer, handle.reserved);
    return event;
}

static cushare_ipc_event hear_and_open(test_peer *peer) {
    cushare_ipc_event event = NULL;
    cushare_ipc_event_handle handle;
    hear_handle(peer, handle.reserved);
    CHECK_CUDA(cushare_ipc_open_event_handle(&event, handle));
    return event;
}

static void record_behind_gate(const test_end *end, cushare_ipc_event event) {
    test_gate_close(end->stream);
    CHECK_CUDA(cushare_ipc_event_record(event, end->stream));
}

static void write_slowly(void) {
    const test_end *end = test_owner();
    void *data = NULL;
    cushare_ipc_mem_handle handle;
    CHECK_CUDA(cushare_ipc_malloc(&data, BYTES));
    CHECK_CUDA(cushare_ipc_get_mem_handle(&handle, data));
    tell_handle(PARENT, handle.reserved);
    cushare_ipc_event event = create_and_tell(PARENT);
    for (uint64_t round = 1; round <= 20; round++) {
        AWAIT(PARENT);
        test_gate_close(end->stream);
        test_fill(end, data, BYTES, round, end->stream);
        CHECK_CUDA(cushare_ipc_event_record(event, end->stream));
        YIELD(PARENT);
        uv_sleep(2);
        test_gate_open();
    }
    AWAIT(PARENT);
}

static void orders_the_data(void) {
    const test_end *end = test_guest();
    test_peer *writer = start_peer(write_slowly);
    void *data = NULL;
    cushare_ipc_mem_handle handle;
    hear_handle(writer, handle.reserved);
    CHECK_CUDA(cushare_ipc_open_mem_handle(&data, handle, 1));
    cushare_ipc_event event = hear_and_open(writer);
    CHECK_CUDA(cushare_ipc_event_query(event));
    for (uint64_t round = 1; round <= 20; round++) {
        YIELD(writer);
        CHECK_EQUAL(cushare_ipc_event_query(event), NOT_READY);
        STEP(writer);
        CHECK_CUDA(round % 2 ? cushare_ipc_stream_wait_event(end->stream, event, 0)
                             : cushare_ipc_event_synchronize(event));
        CHECK_PATTERN(end, data, BYTES, round);
        CHECK_CUDA(cushare_ipc_event_query(event));
    }
    STEP(writer);
    FINISH(writer);
}

static void open_and_record_slowly(void) {
    const test_end *end = test_guest();
    cushare_ipc_event event = hear_and_open(PARENT);
    record_behind_gate(end, event);
    YIELD(PARENT);
    test_gate_open();
    AWAIT(PARENT);
}

static void wait_covers_the_latest_record_of_its_time(void) {
    const test_end *end = test_owner();
    cushare_stream other = test_stream(end);
    void *scratch = test_allocate(end, BYTES);
    test_peer *slow = start_peer(open_and_record_slowly);
    cushare_ipc_event event = create_and_tell(slow);
    AWAIT(slow);
    if (can_streams_wait()) {
        CHECK_CUDA(cushare_ipc_stream_wait_event(end->stream, event, 0));
        test_fill(end, scratch, 1, 1, end->stream);
    }
    /* More records than there are slots overtake the slow one. */
    for (int i = 0; i < 40; i++) {
        test_fill(end, scratch, BYTES, 1, other);
        CHECK_CUDA(cushare_ipc_event_record(event, other));
    }
    CHECK_CUDA(cushare_ipc_event_synchronize(event));
    uv_sleep(BRIEF_MS);
    CHECK_EQUAL(cs_cu.cuStreamQuery(end->stream), can_streams_wait() ? NOT_READY : 0);
    STEP(slow);
    test_synchronize(end, end->stream);
    STEP(slow);
    FINISH(slow);
}

static void check_recovers_from_loss(const test_end *end, cushare_ipc_event event) {
    CHECK_ERROR(cushare_ipc_event_synchronize(event), RECORDER_LOST, "died");
    CHECK_EQUAL(cushare_ipc_event_query(event), RECORDER_LOST);
    CHECK_EQUAL(cushare_ipc_stream_wait_event(end->stream, event, 0), RECORDER_LOST);
    record_behind_gate(end, event);
    CHECK_EQUAL(cushare_ipc_event_query(event), NOT_READY);
    test_gate_open();
    CHECK_CUDA(cushare_ipc_event_synchronize(event));
}

static void kill_under_a_wait(const test_end *end, cushare_ipc_event event, test_peer *recorder) {
    AWAIT(recorder);
    if (can_streams_wait()) {
        CHECK_CUDA(cushare_ipc_stream_wait_event(end->stream, event, 0));
    }
    test_kill(recorder);
    test_synchronize(end, end->stream);
    check_recovers_from_loss(end, event);
}

static void killed_opener_leaves_no_stream_stuck(void) {
    const test_end *end = test_owner();
    test_peer *recorder = start_peer(open_and_record_slowly);
    kill_under_a_wait(end, create_and_tell(recorder), recorder);
}

static void create_and_record_slowly(void) {
    const test_end *end = test_owner();
    record_behind_gate(end, create_and_tell(PARENT));
    YIELD(PARENT);
    test_gate_open();
    test_synchronize(end, end->stream);
    YIELD(PARENT);
}

static void killed_maker_leaves_no_stream_stuck(void) {
    const test_end *end = test_guest();
    test_peer *recorder = start_peer(create_and_record_slowly);
    kill_under_a_wait(end, hear_and_open(recorder), recorder);
}

static void a_later_record_hides_no_loss(void) {
    const test_end *end = test_guest();
    if (!can_streams_wait()) {
        test_skip("the calling thread waits here, so its wait reports the loss");
    }
    test_peer *recorder = start_peer(create_and_record_slowly);
    cushare_ipc_event event = hear_and_open(recorder);
    AWAIT(recorder);
    CHECK_CUDA(cushare_ipc_stream_wait_event(end->stream, event, 0));
    CHECK_CUDA(cushare_ipc_event_record(event, end->stream));
    test_kill(recorder);
    test_synchronize(end, end->stream);
    CHECK_ERROR(cushare_ipc_event_query(event), RECORDER_LOST, "died");
    CHECK_CUDA(cushare_ipc_event_query(event));
}

static void records_run_far_ahead(void) {
    const test_end *end = test_owner();
    cushare_stream other = test_stream(end);
    void *scratch = test_allocate(end, BYTES);
    cushare_ipc_event event = NULL;
    CHECK_CUDA(cushare_ipc_event_create_with_flags(&event, 6));
    test_gate_close(end->stream);
    for (int i = 0; i < 40; i++) {
        CHECK_CUDA(cushare_ipc_event_record(event, end->stream));
    }
    CHECK_EQUAL(cushare_ipc_event_query(event), NOT_READY);
    test_fill(end, scratch, BYTES, 1, other);
    CHECK_CUDA(cushare_ipc_event_record(event, other));
    test_gate_open();
    CHECK_CUDA(cushare_ipc_event_synchronize(event));
    test_synchronize(end, end->stream);
    CHECK_CUDA(cushare_ipc_event_query(event));
}

static void only_create(void) {
    test_owner();
    create_and_tell(PARENT);
    AWAIT(PARENT);
}

static void openers_watch_each_other(void) {
    const test_end *end = test_guest();
    test_peer *maker = start_peer(only_create);
    test_peer *recorder = start_peer(open_and_record_slowly);
    cushare_ipc_event event = hear_and_open(maker);
    cushare_ipc_event_handle handle;
    CHECK_CUDA(cushare_ipc_get_event_handle(&handle, event));
    tell_handle(recorder, handle.reserved);
    EVENTUALLY(cushare_ipc_event_query(event) == NOT_READY);
    test_kill(maker);
    uv_sleep(2 * BRIEF_MS);
    CHECK_EQUAL(cushare_ipc_event_query(event), NOT_READY);
    kill_under_a_wait(end, event, recorder);
}

static void stopped_recorder_is_not_lost(void) {
    test_guest();
    test_peer *recorder = start_peer(create_and_record_slowly);
    cushare_ipc_event event = hear_and_open(recorder);
    AWAIT(recorder);
    test_stop(recorder);
    CHECK_EQUAL(cushare_ipc_event_query(event), NOT_READY);
    uv_sleep(10 * BRIEF_MS);
    CHECK_EQUAL(cushare_ipc_event_query(event), NOT_READY);
    test_resume(recorder);
    YIELD(recorder);
    CHECK_CUDA(cushare_ipc_event_synchronize(event));
    /* What it finished stays good. */
    test_kill(recorder);
    uv_sleep(BRIEF_MS);
    CHECK_CUDA(cushare_ipc_event_query(event));
}

static void record_and_fault(void) {
    const test_end *end = test_owner();
    record_behind_gate(end, create_and_tell(PARENT));
    YIELD(PARENT);
    ((cuda_sim_raise_sticky_fn)test_driver_function("cuda_sim_raise_sticky"))(700);
    AWAIT(PARENT);
}

static void faulted_recorder_is_lost(void) {
    const test_end *end = test_guest();
    test_driver_function("cuda_sim_raise_sticky");
    test_peer *recorder = start_peer(record_and_fault);
    cushare_ipc_event event = hear_and_open(recorder);
    AWAIT(recorder);
    STEP(recorder);
    check_recovers_from_loss(end, event);
    test_kill(recorder);
}

static void record_and_destroy(void) {
    const test_end *end = test_owner();
    cushare_ipc_event event = create_and_tell(PARENT);
    record_behind_gate(end, event);
    CHECK_CUDA(cushare_ipc_event_destroy(event));
    YIELD(PARENT);
    test_gate_open();
    AWAIT(PARENT);
    for (int i = 0; i < 4000; i++) {
        cushare_ipc_event_handle handle;
        CHECK_CUDA(cushare_ipc_event_create_with_flags(&event, 6));
        CHECK_CUDA(cushare_ipc_get_event_handle(&handle, event));
        CHECK_CUDA(cushare_ipc_event_destroy(event));
    }
    YIELD(PARENT);
}

static void destroyed_event_opens_a_while(void) {
    test_guest();
    test_peer *maker = start_peer(record_and_destroy);
    cushare_ipc_event event = NULL;
    cushare_ipc_event late = NULL;
    cushare_ipc_event_handle handle;
    hear_handle(maker, handle.reserved);
    AWAIT(maker);
    CHECK_CUDA(cushare_ipc_open_event_handle(&event, handle));
    CHECK_EQUAL(cushare_ipc_event_query(event), NOT_READY);
    STEP(maker);
    CHECK_CUDA(cushare_ipc_event_synchronize(event));
    YIELD(maker);
    CHECK_ERROR(cushare_ipc_open_event_handle(&late, handle), 400, "no longer exists");
    CHECK_CUDA(cushare_ipc_event_query(event));
    STEP(maker);
    FINISH(maker);
}

static void opens_in_its_own_process(void) {
    const test_end *end = test_owner();
    cushare_ipc_event event = NULL;
    cushare_ipc_event opened = NULL;
    cushare_ipc_event_handle handle;
    CHECK_CUDA(cushare_ipc_event_create_with_flags(&event, 0));
    record_behind_gate(end, event);
    CHECK_CUDA(cushare_ipc_get_event_handle(&handle, event));
    CHECK_CUDA(cushare_ipc_open_event_handle(&opened, handle));
    CHECK_EQUAL(cushare_ipc_event_query(opened), NOT_READY);
    CHECK_CUDA(cushare_ipc_event_destroy(event));
    test_gate_open();
    CHECK_CUDA(cushare_ipc_stream_wait_event(NULL, opened, 0));
    CHECK_CUDA(cushare_ipc_event_synchronize(opened));
    CHECK_CUDA(cushare_ipc_event_destroy(opened));
}

static void bad_arguments(void) {
    typedef int (*begin_capture)(void *, int);
    typedef int (*end_capture)(void *, void **);
    const test_end *end = test_owner();
    cushare_ipc_event event = NULL;
    cushare_ipc_event_handle handle = {{0}};
    void *graph = NULL;
    CHECK_ERROR(cushare_ipc_event_create_with_flags(NULL, 0), 1, "NULL");
    CHECK_ERROR(cushare_ipc_event_create_with_flags(&event, 8), 1, "flags");
    CHECK_ERROR(cushare_ipc_open_event_handle(&event, handle), 1, "no event handle");
    CHECK_ERROR(cushare_ipc_event_record(NULL, NULL), 400, "NULL");
    CHECK_ERROR(cushare_ipc_event_query(NULL), 400, "NULL");
    CHECK_CUDA(cushare_ipc_event_create_with_flags(&event, 7));
    CHECK_ERROR(cushare_ipc_get_event_handle(NULL, event), 1, "NULL");
    CHECK_ERROR(cushare_ipc_stream_wait_event(end->stream, event, 1), 1, "flags");
    CHECK_CUDA(((begin_capture)test_driver_function("cuStreamBeginCapture_v2"))(end->stream, 0));
    CHECK_ERROR(cushare_ipc_event_record(event, end->stream), 900, "graph");
    CHECK_ERROR(cushare_ipc_stream_wait_event(end->stream, event, 0), 900, "graph");
    CHECK_CUDA(((end_capture)test_driver_function("cuStreamEndCapture"))(end->stream, &graph));
}

static void short_lived_makers_leave_nothing(void) {
    test_guest();
    cushare_ipc_event own = NULL;
    CHECK_CUDA(cushare_ipc_event_create_with_flags(&own, 0));
    test_resources before = test_count_resources();
    for (int round = 0; round < 3; round++) {
        test_peer *maker = start_peer(create_and_record_slowly);
        cushare_ipc_event event = hear_and_open(maker);
        AWAIT(maker);
        CHECK_EQUAL(cushare_ipc_event_query(event), NOT_READY);
        CHECK_CUDA(cushare_ipc_event_destroy(event));
        test_kill(maker);
    }
    CHECK_FLAT(before);
}

const test_case event_cases[] = {
    {"event/orders-the-data", orders_the_data, ON_SHARED_MEMORY},
    {"event/latest-record", wait_covers_the_latest_record_of_its_time, ON_GPUS},
    {"event/killed-opener", killed_opener_leaves_no_stream_stuck, ON_GPUS},
    {"event/killed-maker", killed_maker_leaves_no_stream_stuck, ON_GPUS},
    {"event/loss-then-record", a_later_record_hides_no_loss, ON_VMM},
    {"event/far-ahead", records_run_far_ahead, ON_VMM | ON_NO_STREAM_WRITES},
    {"event/three-processes", openers_watch_each_other, ON_VMM | ON_NO_STREAM_WRITES},
    {"event/stopped-recorder", stopped_recorder_is_not_lost, ON_VMM},
    {"event/faulted-recorder", faulted_recorder_is_lost, ON_VMM | ON_NO_STREAM_WRITES},
    {"event/destroyed", destroyed_event_opens_a_while, ON_VMM | ON_NO_STREAM_WRITES},
    {"event/own-process", opens_in_its_own_process, ON_GPUS | ON_EXCLUSIVE},
    {"event/bad-arguments", bad_arguments, ON_VMM},
    {"event/flat", short_lived_makers_leave_nothing, ON_VMM},
    {NULL}};
