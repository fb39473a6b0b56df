/* Work on one kind of stream, and the publish or release on another. */
#include "suite.h"

enum { LEGACY, PER_THREAD, BLOCKING, NON_BLOCKING, KINDS };

static cushare_stream blocking_stream;

static cushare_stream stream_of(int kind) {
    if (kind == BLOCKING && !blocking_stream) {
        CHECK_CUDA(((int (*)(void **, unsigned))test_driver_function("cuStreamCreate"))(
            &blocking_stream, 0));
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): CU_STREAM_PER_THREAD */
    cushare_stream streams[KINDS] = {NULL, (cushare_stream)(uintptr_t)2, blocking_stream,
                                     me.stream};
    return streams[kind];
}

static void destroy_blocking_stream(void) {
    CHECK_CUDA(((int (*)(void *))test_driver_function("cuStreamDestroy_v2"))(blocking_stream));
    blocking_stream = NULL;
}

/* Where CUDA orders the two by itself, the library must need no help. */
static void order_unless_implicit(int later, int earlier) {
    bool is_implicit =
        (later == LEGACY || earlier == LEGACY) && later != NON_BLOCKING && earlier != NON_BLOCKING;
    if (!is_implicit) {
        CHECK_OK(cushare_stream_order(me.context, stream_of(later), stream_of(earlier)));
    }
}

static void publish_follows_the_work(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    /* Each stream is seen idle first, so that the shortcut is in play. */
    for (int pair = 0; pair < KINDS * KINDS; pair++) {
        int work = pair / KINDS;
        int end = pair % KINDS;
        for (int i = 0; i < 17; i++) {
            cushare_frame *empty = NULL;
            CHECK_OK(cushare_writer_acquire(me.writer, 0, stream_of(end), PATIENT_MS, &empty));
            test_synchronize(me.end, stream_of(end));
            CHECK_OK(cushare_frame_release(empty, stream_of(end)));
        }
        test_gate_close(stream_of(work));
        cushare_frame *frame = fill_frame(FRAME_BYTES, pair + 1, stream_of(work));
        order_unless_implicit(end, work);
        CHECK_OK(cushare_frame_publish(frame, stream_of(end)));
        ASK(reader, expect_receive, CUSHARE_TIMEOUT);
        test_gate_open();
        ASK(reader, get, 1);
    }
    destroy_blocking_stream();
    DISMISS(reader);
}

static void release_follows_the_work(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    for (int pair = 0; pair < KINDS * KINDS; pair++) {
        int work = pair / KINDS;
        int end = pair % KINDS;
        begin(writer, put, 18);
        for (int i = 0; i < 17; i++) {
            cushare_frame *seen = receive();
            test_synchronize(me.end, stream_of(end));
            CHECK_OK(cushare_frame_release(seen, stream_of(end)));
        }
        cushare_frame *frame = receive();
        COMPLETE(writer);
        test_gate_close(stream_of(work));
        order_unless_implicit(end, work);
        CHECK_OK(cushare_frame_release(frame, stream_of(end)));
        ASK(writer, expect_drain, CUSHARE_TIMEOUT);
        test_gate_open();
        ASK(writer, expect_drain, CUSHARE_OK);
    }
    destroy_blocking_stream();
    DISMISS(writer);
}

const test_case stream_pair_cases[] = {
    {"ordering/publish-pairs", publish_follows_the_work, ON_VMM | ON_STAGED | ON_NO_STREAM_WRITES},
    {"ordering/release-pairs", release_follows_the_work, ON_VMM | ON_NO_STREAM_WRITES},
    {NULL},
};
