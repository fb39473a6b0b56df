/* Versioned and coherent buffers. */
#include "suite.h"

static void check_id(int64_t id) {
    CHECK_EQUAL(buffer_info().id, id);
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), BUFFER_BYTES);
}

static void versions(void) {
    test_peer *holder = share_with_peer(0);
    ASK(holder, check_id, (int64_t)buffer_info().id);
    ASK(holder, check_transport, test_current_setup()->transport);
    CHECK_EQUAL(buffer_info().holders, 1);
    ASK(holder, read_version, 0);
    ASK(holder, expect_newer, CUSHARE_TIMEOUT);
    begin(holder, read_version, 1);
    write_versions(1);
    COMPLETE(holder);
    write_versions(3);
    ASK(holder, read_version, 4);
    ASK(holder, read_version, 4);
    read_version(4);
    close_buffer(0);
    ASK(holder, expect_newer, CUSHARE_END);
    ASK(holder, read_version, 4);
    DISMISS(holder);
}

/* A write that touches part of the buffer keeps the rest. */
static void writes_start_from_the_last_version(void) {
    test_peer *holder = share_with_peer(0);
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, PATIENT_MS));
    test_fill(me.end, cushare_buffer_data(me.buffer), 1000, 2, me.stream);
    end_access(0);
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, PATIENT_MS));
    test_fill(me.end, (char *)cushare_buffer_data(me.buffer) + 1000, BUFFER_BYTES - 1000, 1002,
              me.stream);
    end_access(0);
    ASK(holder, read_version, 2);
    DISMISS(holder);
}

static bool can_read(void) {
    cushare_status status = cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, 0);
    if (status == CUSHARE_OK) {
        end_access(0);
    }
    return status != CUSHARE_TIMEOUT;
}

static void expect_write_waits(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, BRIEF_MS),
                CUSHARE_TIMEOUT, "read");
}

static void writer_and_readers_exclude(void) {
    test_peer *other = start(GUEST);
    test_peer *creator = open_from_peer(0);
    ASK(other, open_name, 0);
    ASK(creator, write_versions, 1);
    ASK(other, begin_read, 1);
    read_version(1);
    ASK(creator, expect_write_waits, 0);
    read_version(1); /* a writer that gave up holds nobody off */

    begin(creator, begin_write, 0);
    EVENTUALLY(!can_read());
    ASK(other, peek, 1);
    ASK(other, end_access, 0);
    COMPLETE(creator);
    CHECK(!can_read());
    ASK(creator, end_access, 0);
    read_version(2);
    DISMISS(other);
    DISMISS(creator);
}

enum { LAST_VERSION = 60 };

static void read_until_the_last(int64_t unused) {
    for (uint64_t version = 0; version < LAST_VERSION;) {
        uint64_t previous = version;
        CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS));
        version = buffer_info().version;
        CHECK(version >= previous);
        peek((int64_t)version);
        end_access(unused);
    }
}

/* Readers that never pause neither see half a write nor starve the writer. */
static void never_torn(void) {
    test_peer *holders[] = {start(GUEST), share_with_peer(0)};
    ASK(holders[0], open_name, 0);
    begin(holders[0], read_until_the_last, 0);
    begin(holders[1], read_until_the_last, 0);
    write_versions(LAST_VERSION);
    for (size_t i = 0; i < CS_COUNT(holders); i++) {
        COMPLETE(holders[i]);
        DISMISS(holders[i]);
    }
}

static void check_second_handle(int64_t version) {
    cushare_buffer *first = me.buffer;
    open_name(0);
    CHECK(me.buffer != first && cushare_buffer_data(me.buffer) == cushare_buffer_data(first));
    CHECK_OK(cushare_buffer_acquire(first, CUSHARE_ACCESS_READ, version, me.stream, PATIENT_MS));
    read_version(version);
    CHECK_OK(cushare_buffer_release(first, me.stream));
    cushare_buffer_close(me.buffer);
    me.buffer = first;
    read_version(version);
}

static void opened_twice(void) {
    test_peer *holder = share_with_peer(0);
    write_versions(1);
    ASK(holder, check_second_handle, 1);
    check_second_handle(1);
    CHECK_EQUAL(buffer_info().holders, 1);
    DISMISS(holder);
}

static void two_contexts_in_one_process(void) {
    become(OWNER);
    create_buffer(0);
    write_versions(1);
    share_name(0);
    const test_end *guest = test_guest();
    cushare_buffer *opened = NULL;
    CHECK_OK(cushare_buffer_open(guest->context, test_name(), NULL, PATIENT_MS, &opened));
    leave(0);
    CHECK_OK(cushare_buffer_acquire(opened, CUSHARE_ACCESS_READ, 1, guest->stream, PATIENT_MS));
    CHECK_PATTERN(guest, cushare_buffer_data(opened), BUFFER_BYTES, 1);
    cushare_buffer_close(opened);
}

static void names_end_with_their_handle(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    cushare_buffer *none = NULL;
    begin(holder, open_name, 0);
    create_buffer(0);
    CHECK_FAILS(cushare_buffer_open(me.context, test_name(), NULL, BRIEF_MS, &none),
                CUSHARE_NOT_FOUND, test_name());
    share_name(0);
    COMPLETE(holder);
    CHECK_FAILS(cushare_buffer_share(me.buffer, test_name()), CUSHARE_NAME_IN_USE, test_name());
    CHECK_FAILS(cushare_buffer_wait_unshared(me.buffer, BRIEF_MS), CUSHARE_TIMEOUT, "hold|held");
    close_buffer(0);
    CHECK_FAILS(cushare_buffer_open(me.context, test_name(), NULL, 0, &none), CUSHARE_NOT_FOUND,
                test_name());
    ASK(holder, share_name, 0);
    open_name(0);
    read_version(0);
    DISMISS(holder);
}

static void check_description(int64_t whole) {
    cushare_description got = EMPTY(cushare_description);
    CHECK_OK(cushare_buffer_get_description(me.buffer, &got));
    if (whole) {
        check_sample_description(&got);
    } else {
        CHECK(got.tensor_count == 0 && got.metadata_bytes == 0);
    }
}

static void description(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    CHECK_OK(cushare_buffer_create(
        me.context, BUFFER_BYTES,
        &SIZED(cushare_buffer_options, .description = sample_description()), &me.buffer));
    check_description(1);
    for (int whole = 0; whole < 2; whole++) {
        CHECK_OK(cushare_buffer_share_ticket(
            me.buffer, &SIZED(cushare_ticket_options, .offset = !whole), 0, me.ticket));
        ASK(holder, open_ticket, 0);
        ASK(holder, check_description, whole);
        ASK(holder, close_buffer, 0);
    }
    DISMISS(holder);
}

static void empty(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    CHECK_OK(cushare_buffer_create(me.context, 0, NULL, &me.buffer));
    write_versions(1);
    share_ticket(0);
    ASK(holder, open_ticket, 0);
    ASK(holder, read_version, 1);
    DISMISS(holder);
}

/* As when several workers train one model. */
static void coherent(void) {
    bool mapped = !test_on(ON_VMM | ON_IPC | ON_HOST | ON_TCC);
    test_peer *holders[] = {
        start(GUEST),
        share_with_peer(CUSHARE_BUFFER_COHERENT |
                        (mapped && !test_on(ON_JETSON) ? CUSHARE_BUFFER_ALLOW_MAPPED : 0))};
    ASK(holders[0], open_name, 0);
    ASK(holders[0], check_transport,
        mapped ? CUSHARE_TRANSPORT_MAPPED : test_current_setup()->transport);
    CHECK_EQUAL(buffer_info().flags, CUSHARE_BUFFER_COHERENT);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, 0),
                CUSHARE_INVALID_STATE, "coherent");
    ASK(holders[0], peek, 0);
    poke(1);
    ASK(holders[0], peek, 1);
    ASK(holders[0], poke, 2);
    peek(2);
    leave(0);
    ASK(holders[1], poke, 3);
    ASK(holders[0], peek, 3);
    DISMISS(holders[0]);
    DISMISS(holders[1]);
}

static void coherent_is_never_a_private_copy(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    if (test_on(ON_ERROR_801 | ON_STAGED)) {
        CHECK_FAILS(
            cushare_buffer_create(me.context, 1,
                                  &SIZED(cushare_buffer_options, .flags = CUSHARE_BUFFER_COHERENT),
                                  &me.buffer),
            CUSHARE_NO_TRANSPORT, "coherent|ALLOW_MAPPED");
    } else {
        create_buffer(CUSHARE_BUFFER_COHERENT);
        share_ticket(0);
        ASK(holder, expect_open_ticket, CUSHARE_NO_TRANSPORT);
    }
    if (test_on(ON_HOST_TO_DEVICE)) {
        ASK(holder, open_ticket, CUSHARE_BUFFER_ALLOW_MAPPED);
        ASK(holder, poke, 4);
        peek(4);
    }
    DISMISS(holder);
}

static void expect_discarded(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS),
                CUSHARE_INCOMPLETE, "gave up");
}

static void expect_nothing_to_read(int64_t unused) {
    expect_discarded(unused);
    expect_newer(CUSHARE_TIMEOUT);
    CHECK(!is_ready(cushare_buffer_waitable(me.buffer), 0));
}

static void a_discarded_write_is_never_read(void) {
    test_peer *holder = share_with_peer(0);
    write_versions(1);
    begin_write(0);
    begin(holder, expect_nothing_to_read, 0);
    CHECK_OK(cushare_buffer_discard(me.buffer, me.stream));
    COMPLETE(holder);
    CHECK_FAILS(cushare_buffer_discard(me.buffer, me.stream), CUSHARE_INVALID_STATE, "written");
    expect_discarded(0);
    discard_write(0);
    write_versions(1);
    ASK(holder, read_version, 2);
    discard_write(0);
    close_buffer(0);
    ASK(holder, expect_newer, CUSHARE_INCOMPLETE);
    DISMISS(holder);
}

static void the_next_write_waits_for_a_discarded_one(void) {
    test_peer *holder = share_with_peer(0);
    const cushare_stream streams[] = {me.stream, CUSHARE_STREAM_UNKNOWN};
    for (int64_t i = 0; i < 2; i++) {
        begin_write(0);
        gate(1);
        CHECK_OK(cushare_buffer_discard(me.buffer, streams[i]));
        CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, 0),
                    CUSHARE_TIMEOUT, "own GPU work");
        ASK(holder, expect_discarded, 0);
        gate(0);
        write_versions(1);
        ASK(holder, read_version, i + 1);
    }
    DISMISS(holder);
}

const test_case buffer_cases[] = {
    {"buffer/discard", a_discarded_write_is_never_read, ON_PAIRS},
    {"buffer/discard-order", the_next_write_waits_for_a_discarded_one, ON_DEVICES},
    {"buffer/versions", versions, ON_ALL},
    {"buffer/partial-writes", writes_start_from_the_last_version, ON_PAIRS},
    {"buffer/writer-and-readers-exclude", writer_and_readers_exclude, ON_FENCES},
    {"buffer/never-torn", never_torn, ON_FENCES},
    {"buffer/opened-twice", opened_twice, ON_PAIRS},
    {"buffer/two-contexts", two_contexts_in_one_process, ON_PAIRS},
    {"buffer/names", names_end_with_their_handle, ON_HOST | ON_VMM},
    {"buffer/description", description, ON_HOST | ON_STAGED},
    {"buffer/empty", empty, ON_TRANSPORTS},
    {"buffer/coherent", coherent,
     ON_ZERO_COPY | ON_HOST_TO_DEVICE | ON_ERROR_71 | ON_ERROR_801 | ON_EXPORT_ZEROES | ON_JETSON |
         ON_TCC},
    {"buffer/coherent-is-never-copied", coherent_is_never_a_private_copy,
     ON_STAGED | ON_HOST_TO_DEVICE | ON_DEVICE_TO_HOST | ON_ERROR_801 | ON_IMPORT_FAILS |
         ON_SILENT_ZEROS | ON_TWO_GPUS},
    {NULL},
};
