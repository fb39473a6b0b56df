/* Copies and fences beside a process that keeps the GPU busy. The simulated driver counts the work
 * that takes a turn. A real one has a real neighbour, and only the bytes are checked. */
#include "suite.h"

#include "cuda_sim.h"
#include "runtime/turns.h"

#include <stdlib.h>

#define ROOM (10 * CS_MIB)
#define UNTOUCHED 900001

enum { ON_ANY = ON_BUSY | ON_LINUX };

static uint64_t turns_before;
static uint32_t is_neighbour_dismissed;
static test_peer *neighbour;
static char *source;
static char *destination;

static uint64_t count_turns(void) {
    return test_on_real_gpu() ? 0 : ((cuda_sim_turns_fn)test_driver_function("cuda_sim_turns"))();
}

static void mark_turns(int64_t unused) {
    (void)unused;
    turns_before = count_turns();
}

static void check_no_turns(int64_t unused) {
    (void)unused;
    CHECK_EQUAL(test_on(ON_BUSY) ? count_turns() - turns_before : 0, 0);
}

static void check_took_turns(void) {
    CHECK(test_on_real_gpu() || count_turns() > turns_before);
}

static void await_dismissal(void *unused) {
    (void)unused;
    AWAIT(PARENT);
    cs_store32(&is_neighbour_dismissed, 1);
}

static void keep_gpu_busy(void) {
    const uint64_t bytes = 256 * CS_MIB;
    test_end *end = test_end_open(0, NULL);
    cs_cu_pointer memory = cs_device_address(test_allocate(end, bytes));
    uv_thread_t listener;
    cs_store32(&is_neighbour_dismissed, 0);
    CHECK_EQUAL(uv_thread_create(&listener, await_dismissal, NULL), 0);
    while (!cs_load32(&is_neighbour_dismissed)) {
        for (int i = 0; i < 500; i++) {
            CHECK_CUDA(cs_cu.cuMemsetD8Async(memory, 0, bytes, end->stream));
        }
        test_synchronize(end, end->stream);
    }
    uv_thread_join(&listener);
}

static bool has_found_neighbour(void) {
    CHECK_OK(cushare_copy(me.context, destination, source, 16, me.stream));
    test_synchronize(me.end, me.stream);
    return cs_turns_wait_ns(me.context) > CS_MILLISECOND;
}

static void prepare(int64_t unused) {
    (void)unused;
    source = test_allocate(me.end, ROOM);
    destination = test_allocate(me.end, ROOM);
    test_fill(me.end, source, ROOM, 0, me.stream);
    EVENTUALLY(has_found_neighbour() || !(test_on(ON_BUSY) || test_on_real_gpu()));
}

static void become_beside_neighbour(void) {
    become(OWNER);
    neighbour = test_on_real_gpu() ? test_start(keep_gpu_busy, 0) : NULL;
    prepare(0);
}

static void dismiss_neighbour(void) {
    if (neighbour) {
        STEP(neighbour);
        FINISH(neighbour);
    }
}

/* A measurement may hold the detour for a moment, and a copy would then take its turn. */
static void settle(void) {
    CHECK_CUDA(cs_cu.cuCtxSynchronize());
    mark_turns(0);
}

static cushare_stream make_blocking_stream(void) {
    void *stream = NULL;
    CHECK_CUDA(cs_cu.cuStreamCreate(&stream, 0));
    return stream;
}

/* `from` has pattern 0. Neither end is aligned. */
static void check_copy(const char *from, uint64_t bytes, cushare_stream stream) {
    test_fill(me.end, destination, bytes + 4, UNTOUCHED, stream);
    settle();
    CHECK_OK(cushare_copy(me.context, destination + 3, from + 1, bytes, stream));
    test_synchronize(me.end, stream);
    check_no_turns(0);
    CHECK_PATTERN(me.end, destination, 3, UNTOUCHED);
    CHECK_PATTERN(me.end, destination + 3, bytes, 1);
    CHECK_PATTERN(me.end, destination + 3 + bytes, 1, UNTOUCHED + 3 + bytes);
}

static void copies_take_no_turn(void) {
    static const uint64_t sizes[] = {
        2, 3, 1023, 4096, 64 * CS_KIB, 64 * CS_KIB + 1, CS_MIB + 1, 9 * CS_MIB + 3};
    become_beside_neighbour();
    void *pinned = NULL;
    char *pageable = malloc(ROOM);
    CHECK_CUDA(cs_cu.cuMemAllocHost(&pinned, ROOM));
    test_copy(me.end, pinned, source, ROOM, me.stream);
    test_copy(me.end, pageable, source, ROOM, me.stream);
    test_synchronize(me.end, me.stream);
    cushare_stream streams[] = {make_blocking_stream(), me.stream, NULL,
                                cs_device_pointer(CS_PER_THREAD_STREAM)};
    for (size_t stream = 0; stream < CS_COUNT(streams); stream++) {
        for (size_t size = 0; size < CS_COUNT(sizes); size++) {
            check_copy(source, sizes[size], streams[stream]);
            if (sizes[size] < CS_MIB) {
                check_copy(pinned, sizes[size], streams[stream]);
                check_copy(pageable, sizes[size], streams[stream]);
            }
        }
    }
    CHECK_CUDA(cs_cu.cuStreamDestroy(streams[0]));
    CHECK_CUDA(cs_cu.cuMemFreeHost(pinned));
    free(pageable);
    dismiss_neighbour();
}

static void check_pieces(size_t count, uint64_t most_bytes, cushare_stream stream) {
    cushare_piece pieces[600];
    uint64_t stride = most_bytes + 1;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = i == 2 ? 0 : most_bytes - i % 7;
        pieces[i] = (cushare_piece){destination + i * stride, source + (count - i) * 5, bytes};
    }
    test_fill(me.end, destination, count * stride, UNTOUCHED, stream);
    settle();
    CHECK_OK(cushare_copy_pieces(me.context, pieces, count, stream));
    test_synchronize(me.end, stream);
    /* Whether a second batch waits for the first, or takes a turn, depends on the time. */
    if (count <= 128) {
        check_no_turns(0);
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t end = i * stride + pieces[i].bytes;
        CHECK_PATTERN(me.end, pieces[i].destination, pieces[i].bytes, (count - i) * 5);
        CHECK_PATTERN(me.end, destination + end, 1, UNTOUCHED + end);
    }
}

static void pieces_take_no_turn(void) {
    become_beside_neighbour();
    for (int is_legacy = 0; is_legacy < 2; is_legacy++) {
        cushare_stream stream = is_legacy ? NULL : me.stream;
        check_pieces(4, 100, stream);
        check_pieces(9, 700001, stream);
        check_pieces(128, 10, stream);
        check_pieces(128, 40000, stream);
        check_pieces(600, 999, stream);
    }
    cushare_piece bad[] = {{destination, source, 4}, {destination + 4, NULL, 4}};
    CHECK_FAILS(cushare_copy_pieces(me.context, bad, 2, NULL), CUSHARE_INVALID_ARGUMENT,
                "pieces[1]");
    bad[1] = (cushare_piece){destination + ROOM - 1, source, CS_MIB};
    CHECK_FAILS(cushare_copy_pieces(me.context, bad, 2, NULL), CUSHARE_CUDA, "pieces[1]");
    CHECK_FAILS(cushare_copy_pieces(me.context, NULL, 1, NULL), CUSHARE_INVALID_ARGUMENT, "pieces");
    CHECK_OK(cushare_copy_pieces(me.context, NULL, 0, NULL));
    dismiss_neighbour();
}

/* Behind the caller's work, a copy shares its turn. */
static void busy_stream_keeps_its_turn(void) {
    become_beside_neighbour();
    settle();
    gate(1);
    test_fill(me.end, source, FRAME_BYTES, 7, me.stream);
    mark_turns(0);
    CHECK_OK(cushare_copy(me.context, destination, source, FRAME_BYTES, me.stream));
    check_took_turns();
    gate(0);
    CHECK_PATTERN(me.end, destination, FRAME_BYTES, 7);
    dismiss_neighbour();
}

/* A blocking stream looks empty while the legacy stream holds it back. */
static void detour_keeps_stream_order(void) {
    const uint64_t bytes = 5 * CS_MIB;
    become_beside_neighbour();
    cushare_stream blocking = make_blocking_stream();
    char *other = test_allocate(me.end, 2 * bytes);
    test_fill(me.end, other, bytes, 5, me.stream);
    settle();
    test_gate_close(NULL);
    test_fill(me.end, source, bytes, 7, NULL);
    CHECK_OK(cushare_copy(me.context, destination, source, bytes, blocking));
    test_fill(me.end, source, bytes, 9, blocking);
    /* Another stream's copy neither waits for that one nor spoils it. */
    CHECK_OK(cushare_copy(me.context, other + bytes, other, bytes, me.stream));
    test_synchronize(me.end, me.stream);
    test_gate_open();
    test_synchronize(me.end, blocking);
    CHECK_PATTERN(me.end, destination, bytes, 7);
    CHECK_PATTERN(me.end, other + bytes, bytes, 5);
    CHECK_CUDA(cs_cu.cuStreamDestroy(blocking));
    dismiss_neighbour();
}

static void large_pieces_keep_stream_order(void) {
    enum { COUNT = 9 };
    const uint64_t bytes = 8 * CS_MIB;
    become_beside_neighbour();
    char *memory = test_allocate(me.end, COUNT * bytes);
    cushare_piece pieces[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        pieces[i] = (cushare_piece){memory + i * bytes, source + i, bytes};
    }
    settle();
    gate(1);
    test_fill(me.end, source, ROOM, 7, me.stream);
    CHECK_OK(cushare_copy_pieces(me.context, pieces, COUNT, me.stream));
    test_fill(me.end, source, ROOM, UNTOUCHED, me.stream);
    gate(0);
    for (size_t i = COUNT; i-- > 0;) {
        CHECK_PATTERN(me.end, pieces[i].destination, bytes, 7 + i);
    }
    dismiss_neighbour();
}

static void plain_where_that_is_faster(void) {
    uint64_t bytes = test_on(ON_BUSY) ? 96 * CS_MIB : FRAME_BYTES;
    become_beside_neighbour();
    char *memory = test_allocate(me.end, 2 * bytes);
    settle();
    CHECK_OK(cushare_copy(me.context, memory, memory + bytes, bytes, me.stream));
    check_took_turns();
    dismiss_neighbour();
}

static void fence_on_a_blocking_stream(void) {
    become_beside_neighbour();
    cushare_stream blocking = make_blocking_stream();
    create_writer(2);
    open_reader(READ_ALL);
    wait_readers(1);
    cushare_frame *frame = fill_frame(FRAME_BYTES, 1, blocking);
    settle();
    CHECK_OK(cushare_frame_publish(frame, blocking));
    check_no_turns(0);
    frame = receive();
    test_fill(me.end, destination, 8, 0, blocking);
    settle();
    CHECK_OK(cushare_frame_release(frame, blocking));
    check_no_turns(0);
    test_synchronize(me.end, blocking);
    CHECK_CUDA(cs_cu.cuStreamDestroy(blocking));
    dismiss_neighbour();
}

static void open_reader_by(int64_t transport) {
    allow(transport);
    open_reader(READ_ALL);
    check_transport(transport);
}

/* The source is overwritten at once, which is safe in the stream's order. */
static void send_and_overwrite(uint64_t bytes, cushare_stream stream) {
    settle();
    test_fill(me.end, source, bytes, writer_info().published + 1 + bytes, stream);
    settle();
    CHECK_OK(cushare_writer_send(me.writer, source, bytes, NULL, stream, PATIENT_MS));
    check_no_turns(0);
    test_fill(me.end, source, bytes, UNTOUCHED, stream);
}

static void sends_take_no_turn(void) {
    static const uint64_t sizes[] = {4 * CS_KIB, 4 * CS_MIB + 100};
    test_peer *readers[] = {start(GUEST), start(GUEST), start(TEST_HOST)};
    become_beside_neighbour();
    cushare_writer_options options =
        SIZED(cushare_writer_options, .frame_bytes = 5 * CS_MIB, .slots = 2);
    CHECK_OK(cushare_writer_create(me.context, test_name(), &options, &me.writer));
    for (size_t count = 1; count <= CS_COUNT(readers); count++) {
        ASK(readers[count - 1], open_reader_by,
            count == 1 ? CUSHARE_TRANSPORT_VMM : CUSHARE_TRANSPORT_STAGED);
        wait_readers((int64_t)count);
        for (size_t round = 0; round < 4; round++) {
            ASK(readers[1], mark_turns, 0);
            send_and_overwrite(sizes[round % 2], round < 2 ? me.stream : NULL);
            for (size_t i = 0; i < count; i++) {
                ASK(readers[i], get_number, (int64_t)writer_info().published);
            }
            ASK(readers[1], check_no_turns, 0);
        }
    }
    /* A source that the driver refuses costs the channel nothing. */
    CHECK_FAILS(cushare_writer_send(me.writer, source + ROOM - 1, 5 * CS_MIB, NULL, me.stream, 0),
                CUSHARE_CUDA, "");
    send_and_overwrite(FRAME_BYTES, me.stream);
    for (size_t i = 0; i < CS_COUNT(readers); i++) {
        ASK(readers[i], get, 1);
        DISMISS(readers[i]);
    }
    dismiss_neighbour();
}

/* The mirror is filled from the caller's memory, so its reader does not wait for the slot. */
static void host_reader_goes_first(void) {
    test_peer *reader = start(TEST_HOST);
    become_beside_neighbour();
    create_writer(2);
    ASK(reader, open_reader, READ_ALL);
    wait_readers(1);
    send_and_overwrite(FRAME_BYTES, me.stream);
    ASK(reader, get, 1);
    cuda_sim_calls_fn count_calls = (cuda_sim_calls_fn)test_driver_function("cuda_sim_calls");
    uint64_t waits = count_calls("cuStreamWaitEvent");
    send_and_overwrite(FRAME_BYTES, me.stream);
    ASK(reader, get, 1);
    CHECK_EQUAL(count_calls("cuStreamWaitEvent"), waits);
    DISMISS(reader);
}

static void small_budget(void) {
    become_with(OWNER, &SIZED(cushare_context_options, .max_pinned_bytes = 64 * CS_MIB));
    prepare(0);
    check_copy(source, FRAME_BYTES, me.stream);
}

static void fail_calls(const char *call) {
    ((cuda_sim_fail_fn)test_driver_function("cuda_sim_fail"))(call, 801, 0, 0);
}

static void copy_while_failing(const char *call) {
    fail_calls(call);
    test_fill(me.end, destination, 3 * CS_MIB, UNTOUCHED, me.stream);
    settle();
    CHECK_OK(cushare_copy(me.context, destination, source, 3 * CS_MIB + 9, NULL));
    CHECK(((cuda_sim_stop_failing_fn)test_driver_function("cuda_sim_stop_failing"))() > 0);
    test_synchronize(me.end, NULL);
    CHECK_PATTERN(me.end, destination, 3 * CS_MIB + 9, 0);
}

static void failed_detour_takes_a_turn(void) {
    const char *calls[] = {test_on(ON_BUSY_13_1) ? "cuMemcpyBatchAsync" : "cuMemcpy2DAsync",
                           "cuStreamWaitEvent", "cuEventRecord"};
    /* Each has a new context, since one whose measurement fails takes no more detours. */
    for (size_t i = 0; i < CS_COUNT(calls); i++) {
        become_beside_neighbour();
        copy_while_failing(calls[i]);
        leave(0);
    }
    become(OWNER);
    source = test_allocate(me.end, ROOM);
    destination = test_allocate(me.end, ROOM);
    test_fill(me.end, source, ROOM, 0, me.stream);
    copy_while_failing("cuMemAllocHost");
}

const test_case turn_cases[] = {
    {"turns/copies", copies_take_no_turn, ON_ANY},
    {"turns/pieces", pieces_take_no_turn, ON_ANY},
    {"turns/busy-stream", busy_stream_keeps_its_turn, ON_ANY},
    {"turns/stream-order", detour_keeps_stream_order, ON_ANY},
    {"turns/large-pieces", large_pieces_keep_stream_order, ON_ANY},
    {"turns/plain", plain_where_that_is_faster, ON_ANY},
    {"turns/blocking-stream", fence_on_a_blocking_stream, ON_ANY},
    {"turns/sends", sends_take_no_turn, ON_ANY},
    {"turns/host-reader-first", host_reader_goes_first, ON_BUSY},
    {"turns/small-budget", small_budget, ON_BUSY},
    {"turns/failures", failed_detour_takes_a_turn, ON_BUSY},
    {NULL},
};
