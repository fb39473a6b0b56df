/* What only real kernels and a real card can show. Run with --gpu. */
#include "actor.h"
#include "kernels.h"

#include <inttypes.h>

#define BYTES (2 * CS_MIB)
#define SLOW_MS 200

static double ms_since(uint64_t start) {
    return (double)(cushare_now_ns() - start) / (double)CS_MILLISECOND;
}

static void load(int64_t unused) {
    (void)unused;
    if (!test_on_real_gpu()) {
        test_skip("the simulated driver runs no kernels");
    }
    kernels_load();
}

static void create_wide_writer(int64_t unused) {
    cushare_writer_options options =
        SIZED(cushare_writer_options, .frame_bytes = BYTES, .slots = 4);
    load(unused);
    CHECK_OK(cushare_writer_create(me.context, test_name(), &options, &me.writer));
}

/* This process reads. */
static test_peer *connect_to_writer(int64_t read_flags) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    load(0);
    ASK(writer, create_wide_writer, 0);
    open_reader(read_flags);
    return writer;
}

static cushare_frame *acquire(void) {
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_writer_acquire(me.writer, BYTES, me.stream, PATIENT_MS, &frame));
    return frame;
}

static void render_slowly(int64_t ms) {
    cushare_frame *frame = acquire();
    kernel_fill(cushare_frame_data(frame), BYTES, writer_info().published + 1, (int)ms, me.stream);
    uint64_t before = cushare_now_ns();
    CHECK_OK(cushare_frame_publish(frame, me.stream));
    if (ms == SLOW_MS) {
        test_note("  publish behind a %d ms kernel returned in %.3f ms", SLOW_MS, ms_since(before));
    }
}

static void render(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        render_slowly(0);
    }
}

static void inspect_slowly(int ms) {
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
    CHECK_EQUAL(frame_info(frame).sequence, ++me.received);
    kernel_check(cushare_frame_data(frame), BYTES, me.received, ms, me.stream);
    CHECK_OK(cushare_frame_release(frame, me.stream));
}

static void inspect(int count) {
    for (int i = 0; i < count; i++) {
        inspect_slowly(0);
    }
    CHECK_EQUAL(kernel_wrong_words(me.stream), 0);
}

static void slow_kernels(void) {
    test_peer *writer = connect_to_writer(READ_ALL);
    ASK(writer, render_slowly, SLOW_MS);
    inspect(1);
    begin(writer, render, 20);
    inspect_slowly(SLOW_MS);
    inspect(19);
    COMPLETE(writer);
    DISMISS(writer);
}

static void render_by_graph(int64_t count) {
    size_t graphs = 0;
    for (int64_t i = 1; i <= count; i++) {
        cushare_frame *frame = acquire();
        graphs = kernel_fill_by_graph(cushare_frame_data(frame), BYTES, i, me.stream);
        CHECK_OK(cushare_frame_publish(frame, me.stream));
    }
    flush(0);
    CHECK(graphs <= writer_info().slots);
    test_note("  %" PRId64 " frames from %d graphs", count, (int)graphs);
    kernel_forget_graphs();
}

static void graphs(void) {
    test_peer *writer = connect_to_writer(READ_ALL);
    begin(writer, render_by_graph, 100);
    inspect(100);
    COMPLETE(writer);
    DISMISS(writer);
}

static cushare_stream busy_stream;

static void keep_busy(int64_t busy) {
    if (busy) {
        busy_stream = test_stream(me.end);
        kernel_spin(busy_stream);
    } else {
        CHECK(kernel_is_running(busy_stream));
        kernel_stop(me.stream);
        test_synchronize(me.end, busy_stream);
    }
}

/* A device-wide wait on either side would last until that side's other kernel ends. */
static void no_device_wide_stall(void) {
    test_peer *writer = connect_to_writer(READ_ALL);
    ASK(writer, keep_busy, 1);
    keep_busy(1);
    uint64_t before = cushare_now_ns();
    begin(writer, render, 20);
    inspect(20);
    COMPLETE(writer);
    test_note("  20 frames beside two endless kernels took %.1f ms", ms_since(before));
    ASK(writer, keep_busy, 0);
    keep_busy(0);
    DISMISS(writer);
}

static void writer_killed_mid_kernel(void) {
    test_peer *writer = connect_to_writer(READ_ALL);
    ASK(writer, render, 2);
    ASK(writer, flush, 0);
    ASK(writer, render_slowly, 20000);
    uint64_t before = cushare_now_ns();
    test_kill(writer);
    inspect(2);
    expect_receive(CUSHARE_PEER_LOST);
    test_note("  two whole frames and PEER_LOST within %.1f ms of the kill", ms_since(before));
}

static void publish_a_trap(int64_t unused) {
    (void)unused;
    cushare_frame *frame = acquire();
    kernel_trap(SLOW_MS, me.stream);
    CHECK_OK(cushare_frame_publish(frame, me.stream));
}

static void writer_kernel_faults(void) {
    test_peer *writer = connect_to_writer(READ_ALL);
    ASK(writer, render, 1);
    ASK(writer, flush, 0);
    ASK(writer, publish_a_trap, 0);
    inspect(1);
    expect_receive(CUSHARE_PEER_FAULT);
    test_note("  %s", cushare_last_error());
    test_kill(writer);
}

/* == Durable tickets, and the card's free memory == */

static test_peer *start_new(void) {
    test_peer *peer = test_start_fresh(obey, NOWHERE, NULL);
    ASK(peer, become_in_directory, 0);
    ASK(peer, load, 0);
    return peer;
}

static void make_and_deposit(int64_t bytes) {
    CHECK_OK(cushare_buffer_create(me.context, bytes, NULL, &me.buffer));
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, PATIENT_MS));
    kernel_fill(cushare_buffer_data(me.buffer), bytes, 7, 0, me.stream);
    end_access(0);
    share_ticket(CUSHARE_TICKET_DURABLE);
}

static void redeem(int64_t bytes) {
    int64_t used = test_gpu_bytes();
    uint64_t before = cushare_now_ns();
    open_ticket(0);
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 1, me.stream, PATIENT_MS));
    double ms = ms_since(before);
    int64_t added = test_gpu_bytes() - used;
    test_note("  %" PRId64 " MiB opened in %.2f ms, adding %" PRId64 " MiB on the card",
              bytes >> 20, ms, added / (int64_t)CS_MIB);
    CHECK(added < bytes / 8);
    check_transport(CUSHARE_TRANSPORT_VMM);
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), bytes);
    kernel_check(cushare_buffer_data(me.buffer), bytes, 7, 0, me.stream);
    CHECK_EQUAL(kernel_wrong_words(me.stream), 0);
    end_access(0);
}

/* Each process is killed before the next one starts. */
static void pass_along(int64_t bytes, int receivers) {
    test_need_tools();
    become(0);
    int64_t before = test_gpu_bytes();
    test_peer *holder = start_new();
    ASK(holder, make_and_deposit, bytes);
    for (int i = 1; i <= receivers; i++) {
        test_kill(holder);
        holder = start_new();
        ASK(holder, redeem, bytes);
        if (i < receivers) {
            ASK(holder, share_ticket, CUSHARE_TICKET_DURABLE);
        }
    }
    int64_t held = test_gpu_bytes();
    CHECK(held >= before + bytes);
    DISMISS(holder);
    EVENTUALLY(test_gpu_bytes() <= before + (int64_t)(8 * CS_MIB));
    test_note("  in use: %" PRId64 " MiB before, %" PRId64 " while held, %" PRId64 " after",
              before >> 20, held >> 20, test_gpu_bytes() >> 20);
}

static void sender_killed(void) {
    pass_along(CS_GIB, 1);
}

static void a_to_b_to_c(void) {
    pass_along(CS_GIB, 2);
}

static void sixteen_gib(void) {
    size_t available = 0;
    size_t total = 0;
    become(0);
    CHECK_CUDA(
        ((int (*)(size_t *, size_t *))test_driver_function("cuMemGetInfo_v2"))(&available, &total));
    if (available < 18 * CS_GIB) {
        test_skip("this needs 18 GiB of free GPU memory");
    }
    leave(0);
    pass_along(16 * CS_GIB, 1);
}

int main(int argc, char **argv) {
    static const test_case cases[] = {
        {"kernel/slow", slow_kernels, ON_DEVICES},
        {"kernel/graphs", graphs, ON_DEVICES},
        {"kernel/no-device-wide-stall", no_device_wide_stall, ON_DEVICES},
        {"kernel/writer-killed", writer_killed_mid_kernel, ON_DEVICES},
        {"kernel/writer-faults", writer_kernel_faults, ON_VMM | ON_STAGED},
        {"memory/sender-killed", sender_killed, ON_LINUX},
        {"memory/a-to-b-to-c", a_to_b_to_c, ON_LINUX},
        {"memory/16-gib", sixteen_gib, ON_LINUX},
        {NULL},
    };
    static const test_case *const groups[] = {cases, NULL};
    return test_main(argc, argv, groups);
}
