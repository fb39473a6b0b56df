/* Protecting the others from one reader: read-only mappings, and evicting a buffer's holder. */
#include "suite.h"

#include <signal.h>
#include <stdlib.h>

enum { FAULTED = 77 };

static void exit_on_fault(int number) {
    (void)number;
    _Exit(FAULTED);
}

static void write_to_frame_and_crash(void) {
    become(TEST_HOST);
    open_reader(READ_ONLY);
    STEP(PARENT);
    volatile char *data = cushare_frame_data(receive());
    CHECK(signal(SIGSEGV, exit_on_fault) != SIG_ERR);
    *data = 1;
}

static void a_stray_write_faults(void) {
    become(OWNER);
    create_writer(2);
    open_reader(READ_ALL);
    test_peer *careless = test_start_fresh(write_to_frame_and_crash, 0, NULL);
    AWAIT(careless);
    put(1);
    CHECK_EQUAL(test_wait_exit(careless), FAULTED);
    get(1);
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
    {"protection/host-write-faults", a_stray_write_faults, ON_HOST},
    {"protection/device-readers", device_readers_cannot_reach_the_frame,
     ON_LINUX | ON_TCC | ON_JETSON},
    {"protection/buffer", a_read_only_handle_has_its_own_mapping, ON_VMM | ON_HOST},
    {"protection/evict-holder", a_stopped_holder_can_be_evicted, ON_TRANSPORTS},
    {"protection/device-or-fail", device_means_device_memory_or_failure,
     ON_TCC | ON_ERROR_801 | ON_JETSON},
    {NULL},
};
