/* Resources come back, and stay flat. Cases under memory/ need the GPU to themselves. */
#include "suite.h"

#include <inttypes.h>

static test_resources baseline;

static void note_resources(int64_t unused) {
    (void)unused;
    baseline = test_count_resources();
}

static void check_resources(int64_t unused) {
    (void)unused;
    CHECK_FLAT(baseline);
}

/* The first tenth warms caches up.  */
static void stay_flat(void (*work)(test_peer **, int64_t), test_peer **peers, int64_t count) {
    work(peers, count / 10);
    note_resources(0);
    for (test_peer **peer = peers; *peer; peer++) {
        ASK(*peer, note_resources, 0);
    }
    work(peers, count - count / 10);
    check_resources(0);
    for (test_peer **peer = peers; *peer; peer++) {
        ASK(*peer, check_resources, 0);
        DISMISS(*peer);
    }
}

/* Checking costs a wait for the stream, so it is done now and then. */
static void skim(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (i % 1009 == 0) {
            get(1);
            continue;
        }
        cushare_frame *frame = NULL;
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
        CHECK_EQUAL(frame_info(frame).sequence, ++me.received);
        CHECK_OK(cushare_frame_release(frame, me.stream));
    }
}

static void stream_frames(test_peer **reader, int64_t count) {
    begin(*reader, skim, count);
    for (int64_t i = 0; i < count; i++) {
        put_bytes(64);
    }
    COMPLETE(*reader);
}

static void frames_stay_flat(int64_t count) {
    test_peer *readers[] = {write_to_peer(128, READ_ALL), NULL};
    stay_flat(stream_frames, readers, count);
}

static void some_frames(void) {
    frames_stay_flat(3000);
}

static void million_frames(void) {
    frames_stay_flat(1000000);
}

static void replace_buffers(test_peer **readers, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        CHECK_OK(cushare_buffer_create(me.context, 4096, NULL, &me.buffer));
        write_versions(1);
        for (int r = 0; r < 2; r++) {
            share_ticket(0);
            begin(readers[r], open_read_close, 1);
        }
        close_buffer(0);
        COMPLETE(readers[0]);
        COMPLETE(readers[1]);
    }
}

static void buffers_stay_flat(int64_t count) {
    test_peer *readers[] = {start(GUEST), start(GUEST), NULL};
    become(OWNER);
    stay_flat(replace_buffers, readers, count);
}

static void some_buffers(void) {
    buffers_stay_flat(60);
}

static void ten_thousand_buffers(void) {
    buffers_stay_flat(10000);
}

static void close_ends(int64_t unused) {
    (void)unused;
    test_close_ends();
}

static void reopen_everything(test_peer **reader, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        begin(*reader, become, GUEST);
        become(OWNER);
        create_writer(2);
        COMPLETE(*reader);
        ASK(*reader, open_reader, READ_ALL);
        put_bytes(2 * FRAME_BYTES);
        ASK(*reader, get, 1);
        ASK(*reader, close_ends, 0);
        close_ends(0);
    }
}

static void contexts_leave_nothing(void) {
    test_peer *readers[] = {start(NOWHERE), NULL};
    stay_flat(reopen_everything, readers, 20);
}

/* == GPU memory == */

static int64_t big_bytes(void) {
    return (int64_t)(test_on_real_gpu() ? CS_GIB : 32 * CS_MIB);
}

static void create_big_buffer(int64_t ttl_ms) {
    CHECK_OK(cushare_buffer_create(me.context, big_bytes(), NULL, &me.buffer));
    CHECK_OK(cushare_buffer_share_ticket(
        me.buffer, &SIZED(cushare_ticket_options, .ttl_ms = (uint64_t)ttl_ms), 0, me.ticket));
}

static void check_in_use(int64_t before) {
    CHECK(test_gpu_bytes() >= before + big_bytes() * 7 / 8);
}

static void check_returns(int64_t before) {
    uint64_t since = cushare_now_ns();
    EVENTUALLY(test_gpu_bytes() <= before + big_bytes() / 16);
    test_note("  %" PRId64 " MiB came back in %" PRIu64 " ms", big_bytes() >> 20,
              (cushare_now_ns() - since) / CS_MILLISECOND);
}

static void holder_killed(void) {
    become(OWNER);
    int64_t before = test_gpu_bytes();
    test_peer *holder = test_start_fresh(obey, GUEST, NULL);
    create_big_buffer(0);
    ASK(holder, open_ticket, 0);
    close_buffer(0);
    check_in_use(before);
    test_kill(holder);
    check_returns(before);
}

static void writer_killed(void) {
    become(GUEST);
    int64_t before = test_gpu_bytes();
    test_peer *writer = test_start_fresh(obey, OWNER, NULL);
    ASK(writer, create_writer, 2);
    open_reader(READ_ALL);
    ASK(writer, put_bytes, big_bytes() / 2);
    hold(0);
    check_in_use(before);
    test_kill(writer);
    expect_receive(CUSHARE_PEER_LOST);
    let_go(0);
    close_reader(0);
    check_returns(before);
}

static void unopened_tickets(void) {
    become(OWNER);
    int64_t before = test_gpu_bytes();
    create_big_buffer(0);
    close_buffer(0);
    check_in_use(before);
    CHECK_OK(cushare_ticket_revoke(me.context, me.ticket, PATIENT_MS));
    check_returns(before);
    create_big_buffer(BRIEF_MS);
    close_buffer(0);
    check_returns(before);
}

static void outgrown_rings(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    int64_t before = test_gpu_bytes();
    for (int64_t eighths = 1; eighths <= 4; eighths++) {
        put_bytes(big_bytes() / 8 * eighths);
        ASK(reader, get, 1);
    }
    int64_t ring_bytes = (int64_t)writer_info().frame_bytes * writer_info().slots;
    EVENTUALLY(test_gpu_bytes() <= before + ring_bytes + big_bytes() / 8);
    ASK(reader, close_reader, 0);
    close_writer(0);
    check_returns(before);
    DISMISS(reader);
}

const test_case endurance_cases[] = {
    {"flat/frames", some_frames, ON_FENCES},
    {"flat/buffers", some_buffers, ON_FENCES | ON_IMPORT_FAILS},
    {"flat/contexts", contexts_leave_nothing, ON_TRANSPORTS | ON_NO_STREAM_WRITES},
    {"memory/holder-killed", holder_killed, ON_VMM | ON_IPC | ON_STAGED},
    {"memory/writer-killed", writer_killed, ON_VMM | ON_IPC | ON_STAGED},
    {"memory/unopened-tickets", unopened_tickets, ON_VMM | ON_IPC},
    {"memory/outgrown-rings", outgrown_rings, ON_VMM | ON_IPC},
    {"slow/million-frames", million_frames, ON_FENCES, 900},
    {"slow/ten-thousand-buffers", ten_thousand_buffers, ON_TRANSPORTS, 900},
    {NULL},
};
