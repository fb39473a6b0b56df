/* Each side goes on, whatever the others do or lack. */
#include "suite.h"

#include "cuda_sim.h"
#include "platform.h"

#include <stdio.h>

enum { OUT_OF_MEMORY = 2 };

static void fail_driver_call(const char *call, uint64_t times) {
    ((cuda_sim_fail_fn)test_driver_function("cuda_sim_fail"))(call, OUT_OF_MEMORY, 0, times);
}

static void an_evicted_readers_end_spares_the_move(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    cushare_frame *frame = NULL;
    fail_driver_call("cuMemCreate", 0);
    CHECK_OK(cushare_writer_evict(me.writer, writer_connection(0).id));
    CHECK_FAILS(cushare_writer_acquire(me.writer, 1, me.stream, 0, &frame), CUSHARE_OUT_OF_MEMORY,
                "end the evicted reader");
    test_kill(reader);
    EVENTUALLY(cushare_writer_acquire(me.writer, 1, me.stream, 0, &frame) == CUSHARE_OK);
    CHECK_OK(cushare_frame_release(frame, me.stream));
    ((cuda_sim_stop_failing_fn)test_driver_function("cuda_sim_stop_failing"))();
}

static void fail_next_map(int64_t unused) {
    (void)unused;
    fail_driver_call("cuMemMap", 1);
}

static void a_readers_shortage_demotes_no_kind(void) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    create_writer(2);
    ASK(reader, fail_next_map, 0);
    ASK(reader, open_reader, READ_ALL);
    create_buffer(0);
    check_transport(CUSHARE_TRANSPORT_VMM);
    DISMISS(reader);
}

static void hold_newest(int64_t index) {
    me.held[index] = receive();
}

static void a_latest_reader_leaves_the_writer_its_slots(void) {
    test_peer *reader = write_to_peer(2, READ_LATEST);
    cushare_frame *filled = fill_frame(FRAME_BYTES, 1, me.stream);
    for (int i = 0; i < 10; i++) {
        cushare_frame *next = fill_frame(FRAME_BYTES, i + 2, me.stream);
        CHECK_OK(cushare_frame_publish(filled, me.stream));
        filled = next;
        if (i < 2) {
            ASK(reader, hold_newest, i);
        }
    }
    CHECK_EQUAL(writer_info().slots, 5);
    CHECK_OK(cushare_frame_release(filled, me.stream));
    ASK(reader, let_go, 0);
    ASK(reader, let_go, 1);
    DISMISS(reader);
}

static void read_from(int64_t version) {
    CHECK_OK(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, version, me.stream, PATIENT_MS));
    end_access(0);
}

static cushare_status try_access(cushare_access access, int64_t timeout_ms) {
    return cushare_buffer_acquire(me.buffer, access, 0, me.stream, timeout_ms);
}

static void a_stopped_waiter_loses_its_turn(void) {
    test_peer *reader = share_with_peer(0);
    begin(reader, read_from, 1);
    uv_sleep(4 * BRIEF_MS);
    test_stop(reader);
    write_versions(2);
    for (int i = 0; i < 20; i++) {
        CHECK_OK(try_access(CUSHARE_ACCESS_WRITE, 0));
        end_access(0);
    }
    test_resume(reader);
    COMPLETE(reader);
    DISMISS(reader);
}

static void poll_in_vain(int64_t unused) {
    (void)unused;
    CHECK_FAILS(try_access(CUSHARE_ACCESS_READ, 0), CUSHARE_TIMEOUT, "write");
}

static void a_polling_reader_gets_a_turn(void) {
    test_peer *reader = share_with_peer(0);
    bool had_turn = false;
    /* A turn lapses if this process is held up, so it may take several tries to see one. */
    for (int i = 0; i < 20 && !had_turn; i++) {
        CHECK_OK(try_access(CUSHARE_ACCESS_WRITE, PATIENT_MS));
        ASK(reader, poll_in_vain, 0);
        end_access(0);
        had_turn = try_access(CUSHARE_ACCESS_WRITE, 0) == CUSHARE_TIMEOUT;
        if (!had_turn) {
            end_access(0);
        }
    }
    CHECK(had_turn);
    ASK(reader, read_from, 1);
    CHECK_OK(try_access(CUSHARE_ACCESS_WRITE, 0));
    end_access(0);
    DISMISS(reader);
}

static void a_writer_that_gives_up_lets_readers_in(void) {
    test_peer *holder = share_with_peer(0);
    test_peer *late = start(GUEST);
    write_versions(1);
    ASK(late, open_name, 0);
    ASK(holder, begin_read, 1);
    CHECK_FAILS(try_access(CUSHARE_ACCESS_WRITE, BRIEF_MS), CUSHARE_TIMEOUT, "holds 1");
    ASK(late, read_version, 1);
    ASK(holder, end_access, 0);
    DISMISS(late);
    DISMISS(holder);
}

static void other_waits_do_not_disturb_the_turns(void) {
    enum { COUNT = 4 };
    cushare_writer *writers[COUNT];
    cushare_waitable *ready[COUNT];
    become(OWNER);
    for (int i = 0; i < COUNT; i++) {
        char name[CUSHARE_MAX_NAME_BYTES];
        snprintf(name, sizeof name, "%s-%d", test_name(), i);
        CHECK_OK(cushare_writer_create(me.context, name, NULL, &writers[i]));
        ready[i] = cushare_writer_waitable(writers[i]);
    }
    for (size_t turn = 0; turn < 9; turn++) {
        size_t index = 0;
        CHECK_OK(cushare_wait_any(ready, COUNT - 1, 0, &index));
        CHECK_EQUAL(index, turn % (COUNT - 1));
        CHECK_OK(cushare_wait_any(&ready[COUNT - 1], 1, 0, &index));
    }
    for (int i = 0; i < COUNT; i++) {
        CHECK_OK(cushare_writer_close(writers[i]));
    }
}

static void send_after_loading_cuda(void) {
    become(TEST_HOST);
    create_writer(2);
    CHECK_OK(cushare_writer_send(me.writer, "host", 4, NULL, NULL, PATIENT_MS));
    open_reader(READ_ALL);
    const test_end *gpu = test_end_open(0, NULL);
    void *data = test_allocate(gpu, FRAME_BYTES);
    test_fill(gpu, data, FRAME_BYTES, 2 + FRAME_BYTES, gpu->stream);
    /* The simulated driver starts faster than any real one. */
    uv_sleep(BRIEF_MS);
    CHECK_OK(cushare_writer_send(me.writer, data, FRAME_BYTES, NULL, gpu->stream, PATIENT_MS));
    get_number(2);
}

static void the_driver_may_be_loaded_late(void) {
    FINISH(test_start_fresh(send_after_loading_cuda, 0, NULL));
}

static void expect_no_name(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_buffer_open(me.context, test_name(), NULL, 0, &me.buffer),
                CUSHARE_NOT_FOUND, "");
}

static void an_unshared_alias_has_no_name(void) {
    test_peer *opener = start(GUEST);
    become(OWNER);
    CHECK_OK(cushare_buffer_export(me.context, test_allocate(me.end, BUFFER_BYTES), BUFFER_BYTES,
                                   CUSHARE_EXPORT_ALIAS, NULL, me.stream, &me.buffer));
    share_name(0);
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
    ASK(opener, expect_no_name, 0);
    DISMISS(opener);
}

static void a_reader_that_left_is_owed_nothing(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    put(1);
    ASK(reader, get, 1);
    ASK(reader, close_reader, 0);
    put(1);
    CHECK_OK(cushare_writer_drain(me.writer, PATIENT_MS));
    CHECK_EQUAL(writer_info().readers_lost, 0);
    DISMISS(reader);
}

static void a_received_frame_is_no_alias(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    ASK(writer, put, 1);
    hold(0);
    CHECK_FAILS(cushare_buffer_export(me.context, cushare_frame_data(me.held[0]), FRAME_BYTES,
                                      CUSHARE_EXPORT_ALIAS, NULL, me.stream, &me.buffer),
                CUSHARE_NOT_SHAREABLE, "came from another process");
    let_go(0);
    DISMISS(writer);
}

static void a_writer_that_waits_in_slices_keeps_its_place(void) {
    test_peer *holder = share_with_peer(0);
    cushare_buffer *made = me.buffer;
    write_versions(1);
    open_name(0);
    cushare_buffer *opened = me.buffer;
    ASK(holder, begin_read, 1);
    /* The place is kept for 20 ms, which a loaded machine may use up. */
    bool was_kept = false;
    for (int i = 0; i < 20 && !was_kept; i++) {
        me.buffer = made;
        CHECK_FAILS(try_access(CUSHARE_ACCESS_WRITE, BRIEF_MS), CUSHARE_TIMEOUT, "");
        me.buffer = opened;
        was_kept = try_access(CUSHARE_ACCESS_READ, 0) == CUSHARE_TIMEOUT;
        if (!was_kept) {
            end_access(0);
        }
    }
    CHECK(was_kept);
    ASK(holder, end_access, 0);
    cushare_buffer_close(made);
    DISMISS(holder);
}

const test_case progress_cases[] = {
    {"progress/left-before-the-frame", a_reader_that_left_is_owed_nothing, ON_HOST},
    {"progress/received-frame-alias", a_received_frame_is_no_alias, ON_IPC},
    {"progress/writer-in-slices", a_writer_that_waits_in_slices_keeps_its_place, ON_HOST},
    {"progress/evicted-reader-ends", an_evicted_readers_end_spares_the_move, ON_VMM, 0},
    {"progress/reader-out-of-memory", a_readers_shortage_demotes_no_kind, ON_LINUX},
    {"progress/latest-leaves-writers-slots", a_latest_reader_leaves_the_writer_its_slots, ON_PAIRS},
    {"progress/stopped-waiter", a_stopped_waiter_loses_its_turn, ON_HOST},
    {"progress/polling-reader", a_polling_reader_gets_a_turn, ON_HOST},
    {"progress/writer-gives-up", a_writer_that_gives_up_lets_readers_in, ON_HOST | ON_VMM},
    {"progress/wait-any-turns", other_waits_do_not_disturb_the_turns, ON_HOST},
    {"progress/driver-loaded-late", the_driver_may_be_loaded_late, ON_LINUX},
    {"progress/unshared-alias", an_unshared_alias_has_no_name, ON_IPC},
    {NULL},
};
