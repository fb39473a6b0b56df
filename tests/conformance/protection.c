/* Protecting the others from one reader: read-only mappings, and evicting a buffer's holder. */
#include "suite.h"

#include "cuda_sim.h"

#include <signal.h>
#include <stdlib.h>

static void exit_on_fault(int number) {
    (void)number;
    _Exit(FAULTED);
}

typedef enum borrowing {
    FRAME,
    STRICT_FRAME,
    JOB,
    VERSION,
    VERSION_OF_COPIES,
    BORROWINGS
} borrowing;

static void lend(borrowing what) {
    if (what >= VERSION) {
        cushare_buffer_options options =
            SIZED(cushare_buffer_options, .max_copies = what == VERSION ? 0 : 2);
        CHECK_OK(cushare_buffer_create(me.context, BUFFER_BYTES, &options, &me.buffer));
        write_versions(1);
        share_name(0);
    } else if (what == JOB) {
        cushare_writer_options options =
            SIZED(cushare_writer_options, .queue = 1, .redeliveries = 1);
        CHECK_OK(cushare_writer_create(me.context, test_name(), &options, &me.writer));
    } else {
        create_writer(2);
        open_reader(READ_ALL);
    }
}

static void *borrow(borrowing what) {
    if (what >= VERSION) {
        open_name(0);
        STEP(PARENT);
        begin_read(1);
        return cushare_buffer_data(me.buffer);
    }
    open_reader(what == STRICT_FRAME ? READ_ONLY : READ_ALL);
    STEP(PARENT);
    return cushare_frame_data(receive());
}

/* The GPU's write is a copy from the host, which the driver refuses. A kernel's would end the
 * context. */
void write_and_exit(void *data) {
    static const char zeros[256];
    CHECK(signal(SIGSEGV, exit_on_fault) != SIG_ERR);
    if (GUEST == TEST_HOST) {
        *(volatile char *)data ^= 1;
    } else if (cushare_copy(me.context, data, zeros, sizeof zeros, me.stream) == CUSHARE_CUDA) {
        _Exit(FAULTED);
    }
    test_synchronize(me.end, me.stream);
    _Exit(0);
}

static void write_to_what_was_borrowed(void) {
    become(GUEST);
    write_and_exit(borrow((borrowing)test_argument()));
}

static void a_stray_write_reaches_nobody(void) {
    become(OWNER);
    for (borrowing what = FRAME; what < BORROWINGS; what++) {
        if (what == STRICT_FRAME && test_on(ON_MAPPED)) {
            continue;
        }
        lend(what);
        test_peer *careless = test_start_fresh(write_to_what_was_borrowed, what, NULL);
        AWAIT(careless);
        if (what < VERSION) {
            put(1);
        }
        int code = test_wait_exit(careless);
        /* A reader that has bytes of its own may write them. */
        bool may_have_own = what == VERSION_OF_COPIES || test_on(ON_STAGED | ON_HOST_TO_DEVICE);
        CHECK(code == FAULTED || (code == 0 && may_have_own));
        if (what >= VERSION) {
            cushare_buffer *made = me.buffer;
            open_name(0);
            read_version(1);
            close_buffer(0);
            cushare_buffer_close(made);
            continue;
        }
        if (what == JOB) {
            open_reader(READ_ALL);
        }
        get_number(1);
        close_reader(0);
        close_writer(0);
    }
}

static void fill_next_frame(int64_t pattern) {
    cushare_frame *frame = receive();
    test_fill(me.end, cushare_frame_data(frame), FRAME_BYTES, pattern, me.stream);
    test_synchronize(me.end, me.stream);
    CHECK_OK(cushare_frame_release(frame, me.stream));
}

static void a_writable_reader_changes_the_frame(void) {
    test_peer *reader = write_to_peer(2, READ_WRITABLE);
    open_reader(READ_ALL);
    put(1);
    ASK(reader, fill_next_frame, 77);
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
    CHECK_PATTERN(me.end, cushare_frame_data(frame), FRAME_BYTES, 77);
    CHECK_OK(cushare_frame_release(frame, me.stream));
    DISMISS(reader);
}

static void open_beside_a_default_handle(int64_t unused) {
    (void)unused;
    cushare_buffer *first = me.buffer;
    open_name(CUSHARE_BUFFER_WRITABLE);
    begin_read(1);
    poke(77);
    end_access(0);
    cushare_buffer_close(first);
}

static void a_writable_handle_changes_the_version(void) {
    test_peer *holder = share_with_peer(0);
    write_versions(1);
    ASK(holder, open_beside_a_default_handle, 0);
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 1, me.stream, PATIENT_MS));
    peek(77);
    end_access(0);
    DISMISS(holder);
}

static void join_and_put(int64_t count) {
    CHECK_OK(cushare_writer_open(me.context, test_name(), NULL, PATIENT_MS, &me.writer));
    put(count);
}

static void the_only_reader_may_write(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    CHECK_OK(cushare_reader_create(me.context, test_name(), NULL, &me.reader));
    ASK(writer, join_and_put, 1);
    fill_next_frame(77);
    DISMISS(writer);
}

static void refuse_next_registration(int64_t unused) {
    enum { NOT_SUPPORTED = 801 };
    (void)unused;
    /* The first is that of the reader's own fences. */
    ((cuda_sim_fail_fn)test_driver_function("cuda_sim_fail"))("cuMemHostRegister", NOT_SUPPORTED, 1,
                                                              1);
}

static void a_refused_protection_keeps_the_transport(void) {
    test_peer *reader = start_breakable(GUEST);
    become(OWNER);
    create_writer(2);
    ASK(reader, refuse_next_registration, 0);
    ASK(reader, open_reader, READ_ALL);
    ASK(reader, check_transport, CUSHARE_TRANSPORT_MAPPED);
    put(1);
    ASK(reader, fill_next_frame, 77);
    DISMISS(reader);
}

static void contradictions_are_refused(void) {
    become(GUEST);
    cushare_reader_options both = SIZED(cushare_reader_options, .read_only = 1, .writable = 1);
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), &both, 0, &me.reader),
                CUSHARE_INVALID_ARGUMENT, "writable");
    cushare_open_options flags =
        SIZED(cushare_open_options, .flags = CUSHARE_BUFFER_READ_ONLY | CUSHARE_BUFFER_WRITABLE);
    CHECK_FAILS(cushare_buffer_open(me.context, test_name(), &flags, 0, &me.buffer),
                CUSHARE_INVALID_ARGUMENT, "WRITABLE");
}

static void try_to_overwrite(int64_t unused) {
    (void)unused;
    cushare_frame *frame = receive();
    cushare_status status = cushare_copy(me.context, cushare_frame_data(frame),
                                         test_allocate(me.end, 256), 256, me.stream);
    test_synchronize(me.end, me.stream);
    CHECK_EQUAL(status,
                connection().transport == CUSHARE_TRANSPORT_VMM ? CUSHARE_CUDA : CUSHARE_OK);
    CHECK_OK(cushare_frame_release(frame, me.stream));
}

static void check_passed_over_as_writable(int64_t rank) {
    CHECK_TEXT(connection().passed_over[rank].text, "read-only");
}

static void device_readers_cannot_reach_the_frame(void) {
    if (test_on_real_gpu()) {
        test_skip("a real GPU's write to read-only memory ends its context");
    }
    test_peer *reader = start(GUEST);
    become(OWNER);
    create_writer(2);
    open_reader(READ_ALL);
    ASK(reader, open_reader, READ_ONLY);
    ASK(reader, check_transport,
        test_on(ON_LINUX) ? CUSHARE_TRANSPORT_VMM : CUSHARE_TRANSPORT_STAGED);
    if (!test_on(ON_LINUX)) {
        ASK(reader, check_passed_over_as_writable, test_on(ON_TCC) ? 1 : 2);
    }
    put(1);
    ASK(reader, try_to_overwrite, 0);
    get(1);
    DISMISS(reader);
}

static void a_read_only_handle_has_its_own_mapping(void) {
    become(OWNER);
    create_buffer(0);
    share_name(0);
    write_versions(1);
    cushare_buffer *made = me.buffer;
    open_name(CUSHARE_BUFFER_READ_ONLY);
    CHECK(cushare_buffer_data(me.buffer) != cushare_buffer_data(made));
    CHECK_EQUAL(buffer_info().flags, CUSHARE_BUFFER_READ_ONLY);
    read_version(1);
    cushare_buffer_close(made);
}

static void learn_of_eviction(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_buffer_release(me.buffer, me.stream), CUSHARE_INCOMPLETE,
                "during the read");
    EVENTUALLY(connection().peer_status == CUSHARE_EVICTED);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, 0),
                CUSHARE_EVICTED, "evicted");
    close_buffer(0);
    open_name(0);
    read_version(2);
}

static void a_stopped_holder_can_be_evicted(void) {
    test_peer *reader = share_with_peer(0);
    write_versions(1);
    read_version(1);
    ASK(reader, begin_read, 1);
    test_stop(reader);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, BRIEF_MS),
                CUSHARE_TIMEOUT, "evict");
    cushare_connection holder = EMPTY(cushare_connection);
    CHECK_FAILS(cushare_buffer_get_holder(me.buffer, 1, &holder), CUSHARE_NOT_FOUND, "");
    CHECK_OK(cushare_buffer_get_holder(me.buffer, 0, &holder));
    CHECK_EQUAL(holder.held, 1);
    CHECK_OK(cushare_buffer_evict(me.buffer, holder.id));
    CHECK_FAILS(cushare_buffer_evict(me.buffer, holder.id), CUSHARE_NOT_FOUND, "get_holder");
    write_versions(1);
    test_resume(reader);
    ASK(reader, learn_of_eviction, 0);
    DISMISS(reader);
}

static void device_means_device_memory_or_failure(void) {
    uint32_t transports = 0;
    CHECK_OK(cushare_transports_parse("AUTO", &transports));
    CHECK_EQUAL(transports, 31);
    CHECK_OK(cushare_transports_parse("device", &transports));
    become(OWNER);
    cushare_status status =
        cushare_writer_create(me.context, test_name(),
                              &SIZED(cushare_writer_options, .transports = transports), &me.writer);
    CHECK_EQUAL(status, test_on(ON_TCC) ? CUSHARE_OK : CUSHARE_NO_TRANSPORT);
}

const test_case protection_cases[] = {
    {"protection/stray-write", a_stray_write_reaches_nobody, ON_PAIRS & ~ON_IPC},
    {"protection/writable-reader", a_writable_reader_changes_the_frame, ON_ZERO_COPY},
    {"protection/writable-handle", a_writable_handle_changes_the_version, ON_ZERO_COPY},
    {"protection/only-reader", the_only_reader_may_write, ON_PAIRS},
    {"protection/refused", a_refused_protection_keeps_the_transport, ON_MAPPED},
    {"protection/options", contradictions_are_refused, ON_HOST},
    {"protection/device-readers", device_readers_cannot_reach_the_frame,
     ON_LINUX | ON_TCC | ON_JETSON},
    {"protection/buffer", a_read_only_handle_has_its_own_mapping, ON_VMM | ON_HOST},
    {"protection/evict-holder", a_stopped_holder_can_be_evicted, ON_TRANSPORTS},
    {"protection/device-or-fail", device_means_device_memory_or_failure,
     ON_TCC | ON_ERROR_801 | ON_JETSON},
    {NULL},
};
