/* Nothing that the library does ends a graph capture on another stream. The capture is in the
 * global mode, which forbids the most, on every thread. */
#include "suite.h"

#include <uv.h>

static cushare_stream capturing;

static void begin_capturing(void) {
    capturing = test_stream(me.end);
    begin_capture(capturing);
}

/* The harness allocates and waits through the driver, so the work beside a capture uses only the
 * library, and bytes of the host. */
static void send_bytes(uint64_t bytes) {
    static const char zeros[4 * FRAME_BYTES];
    CHECK_OK(cushare_writer_send(me.writer, zeros, bytes, NULL, me.stream, PATIENT_MS));
}

static cushare_frame *receive_any(void) {
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
    return frame;
}

static void acquire(cushare_access access) {
    CHECK_OK(cushare_buffer_acquire(me.buffer, access, 0, me.stream, PATIENT_MS));
}

static void a_release_on_unknown_streams(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    ASK(writer, put, 1);
    hold(0);
    begin_capturing();
    CHECK_OK(cushare_frame_release(me.held[0], CUSHARE_STREAM_UNKNOWN));
    me.held[0] = NULL;
    ASK(writer, expect_drain, CUSHARE_OK);
    end_capture(capturing);
    DISMISS(writer);
}

static void open_gate_soon(void *unused) {
    (void)unused;
    uv_sleep(BRIEF_MS);
    test_gate_open();
}

static void an_order_behind_unknown_streams(void) {
    become(OWNER);
    void *source = test_allocate(me.end, FRAME_BYTES);
    void *first = test_allocate(me.end, FRAME_BYTES);
    void *second = test_allocate(me.end, FRAME_BYTES);
    cushare_stream slow = test_stream(me.end);
    test_fill(me.end, source, FRAME_BYTES, 5, me.stream);
    test_synchronize(me.end, me.stream);
    test_gate_close(slow);
    test_copy(me.end, first, source, FRAME_BYTES, slow);
    begin_capturing();
    uv_thread_t opener;
    CHECK_EQUAL(uv_thread_create(&opener, open_gate_soon, NULL), 0);
    CHECK_OK(cushare_stream_order(me.context, me.stream, CUSHARE_STREAM_UNKNOWN));
    CHECK_OK(cushare_copy(me.context, second, first, FRAME_BYTES, me.stream));
    CHECK_EQUAL(uv_thread_join(&opener), 0);
    end_capture(capturing);
    CHECK_PATTERN(me.end, second, FRAME_BYTES, 5);
}

static void wait_unshared(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
}

static void a_coherent_buffers_close(void) {
    test_peer *creator = open_from_peer(CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_ALLOW_MAPPED);
    begin_capturing();
    close_buffer(0);
    ASK(creator, wait_unshared, 0);
    end_capture(capturing);
    DISMISS(creator);
}

static void use_a_channel(void) {
    create_writer(2);
    open_reader(READ_ALL);
    for (uint64_t i = 1; i <= 4; i++) {
        send_bytes(i * FRAME_BYTES);
        CHECK(is_ready(cushare_reader_waitable(me.reader), PATIENT_MS));
        CHECK_OK(cushare_frame_release(receive_any(), i % 2 ? me.stream : CUSHARE_STREAM_UNKNOWN));
    }
    expect_drain(CUSHARE_OK);
    CHECK_OK(cushare_writer_trim(me.writer));
    close_reader(0);
    close_writer(0);
}

static void use_a_buffer(uint32_t max_copies) {
    cushare_buffer_options options = SIZED(cushare_buffer_options, .max_copies = max_copies);
    CHECK_OK(cushare_buffer_create(me.context, BUFFER_BYTES, &options, &me.buffer));
    share_name(0);
    acquire(CUSHARE_ACCESS_WRITE);
    CHECK_OK(cushare_buffer_discard(me.buffer, CUSHARE_STREAM_UNKNOWN));
    acquire(CUSHARE_ACCESS_WRITE);
    end_access(0);
    cushare_buffer *made = me.buffer;
    open_name(0);
    acquire(CUSHARE_ACCESS_READ);
    CHECK_OK(cushare_buffer_release(me.buffer, CUSHARE_STREAM_UNKNOWN));
    acquire(CUSHARE_ACCESS_READ);
    close_buffer(0);
    cushare_buffer_close(made);
}

static uint64_t used_bytes(cushare_pool *pool) {
    cushare_pool_info info = EMPTY(cushare_pool_info);
    CHECK_OK(cushare_pool_get_info(pool, &info));
    return info.used_bytes;
}

static cushare_pool *allocate_from_new_pool(uint32_t flags) {
    cushare_pool *pool = NULL;
    CHECK_OK(cushare_pool_create(me.context, &SIZED(cushare_pool_options, .flags = flags), &pool));
    CHECK_OK(cushare_pool_allocate(pool, BUFFER_BYTES, NULL, PATIENT_MS, &me.buffer));
    return pool;
}

static void give_back_and_close(cushare_pool *pool) {
    close_buffer(0);
    EVENTUALLY(used_bytes(pool) == 0);
    cushare_pool_close(pool);
}

static void a_contexts_whole_life(void) {
    become(OWNER);
    cushare_context *first = me.context;
    begin_capturing();
    CHECK_OK(cushare_context_create(NULL, &me.context));
    use_a_channel();
    use_a_buffer(0);
    use_a_buffer(3);
    give_back_and_close(allocate_from_new_pool(CUSHARE_BUFFER_PRIVATE));
    CHECK_OK(cushare_stream_synchronize(me.context, me.stream, PATIENT_MS));
    cushare_context_close(me.context);
    me.context = first;
    end_capture(capturing);
}

static void a_binding_allocates_in_the_relaxed_mode(void) {
    enum { GLOBAL_MODE = 0, RELAXED_MODE = 2 };
    become(OWNER);
    begin_capturing();
    CHECK_EQUAL(cushare_exchange_capture_mode(me.context, RELAXED_MODE), GLOBAL_MODE);
    CHECK(test_allocate(me.end, FRAME_BYTES));
    CHECK_EQUAL(cushare_exchange_capture_mode(me.context, GLOBAL_MODE), RELAXED_MODE);
    end_capture(capturing);
}

static void a_private_pool_needs_no_transport(void) {
    become(OWNER);
    cushare_pool *pool = allocate_from_new_pool(CUSHARE_BUFFER_PRIVATE);
    peek(0);
    poke(5);
    peek(5);
    CHECK_FAILS(cushare_buffer_share_ticket(me.buffer, NULL, 0, me.ticket), CUSHARE_NOT_SHAREABLE,
                "private");
    cushare_buffer *inside = NULL;
    CHECK(cushare_buffer_export_range(me.context, cushare_buffer_data(me.buffer), 512, NULL,
                                      &inside) != CUSHARE_OK ||
          cushare_buffer_share_ticket(inside, NULL, 0, me.ticket) == CUSHARE_NOT_SHAREABLE);
    cushare_buffer_close(inside);
    give_back_and_close(pool);
}

const test_case capture_cases[] = {
    {"ordering/capture-unknown-release", a_release_on_unknown_streams, ON_GUEST_STREAMS},
    {"ordering/capture-unknown-order", an_order_behind_unknown_streams, ON_VMM},
    {"ordering/capture-coherent-close", a_coherent_buffers_close, ON_VMM | ON_IPC | ON_MAPPED},
    {"ordering/capture-whole-life", a_contexts_whole_life,
     ON_DEVICES | ON_NO_STREAM_WRITES | ON_ERROR_71},
    {"ordering/capture-relaxed-mode", a_binding_allocates_in_the_relaxed_mode, ON_VMM},
    {"pool/private", a_private_pool_needs_no_transport, ON_TRANSPORTS | ON_ERROR_71 | ON_ERROR_801},
    {NULL},
};
