#include "actor.h"

void create_buffer(int64_t flags) {
    cushare_buffer_options options =
        SIZED(cushare_buffer_options, .flags = (uint32_t)flags, .transports = me.transports);
    CHECK_OK(cushare_buffer_create(me.context, BUFFER_BYTES, &options, &me.buffer));
}

void close_buffer(int64_t unused) {
    (void)unused;
    cushare_buffer_close(me.buffer);
    me.buffer = NULL;
}

cushare_buffer_info buffer_info(void) {
    cushare_buffer_info info = EMPTY(cushare_buffer_info);
    CHECK_OK(cushare_buffer_get_info(me.buffer, &info));
    return info;
}

void share_name(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_buffer_share(me.buffer, test_name()));
}

void share_ticket(int64_t ticket_flags) {
    cushare_ticket_options options = SIZED(cushare_ticket_options, .flags = (uint32_t)ticket_flags);
    CHECK_OK(cushare_buffer_share_ticket(me.buffer, &options, PATIENT_MS, me.ticket));
}

static cushare_open_options open_options(int64_t flags) {
    return SIZED(cushare_open_options, .flags = (uint32_t)flags, .transports = me.transports);
}

void open_name(int64_t flags) {
    cushare_open_options options = open_options(flags);
    CHECK_OK(cushare_buffer_open(me.context, test_name(), &options, PATIENT_MS, &me.buffer));
}

void open_ticket(int64_t flags) {
    cushare_open_options options = open_options(flags);
    CHECK_OK(cushare_buffer_open_ticket(me.context, me.ticket, &options, PATIENT_MS, &me.buffer));
}

void expect_open_ticket(int64_t status) {
    static const char *const causes[CUSHARE_SYSTEM + 1] = {[CUSHARE_TICKET_EXPIRED] = "expired",
                                                           [CUSHARE_TICKET_USED] = "used|opened",
                                                           [CUSHARE_TICKET_REVOKED] = "revoked",
                                                           [CUSHARE_TICKET_INVALID] = "ticket",
                                                           [CUSHARE_PEER_LOST] = "durable"};
    cushare_open_options options = open_options(0);
    cushare_buffer *buffer = NULL;
    CHECK_FAILS(cushare_buffer_open_ticket(me.context, me.ticket, &options, PATIENT_MS, &buffer),
                (cushare_status)status, causes[status] ? causes[status] : "");
    CHECK(!buffer);
}

static void fill(uint64_t pattern) {
    test_fill(me.end, cushare_buffer_data(me.buffer), cushare_buffer_bytes(me.buffer),
              pattern + buffer_info().offset, me.stream);
}

void poke(int64_t pattern) {
    fill(pattern);
    test_synchronize(me.end, me.stream);
}

void peek(int64_t pattern) {
    CHECK_PATTERN(me.end, cushare_buffer_data(me.buffer), cushare_buffer_bytes(me.buffer),
                  pattern == 0 ? TEST_ZEROS : pattern + buffer_info().offset);
}

void begin_write(int64_t unused) {
    (void)unused;
    uint64_t next = buffer_info().version + 1;
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, PATIENT_MS));
    fill(next);
}

void begin_read(int64_t version) {
    CHECK_OK(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, version, me.stream, PATIENT_MS));
    CHECK_EQUAL(buffer_info().version, version);
    peek(version);
}

void end_access(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_buffer_release(me.buffer, me.stream));
}

void discard_write(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, PATIENT_MS));
    fill(999);
    CHECK_OK(cushare_buffer_discard(me.buffer, me.stream));
}

void write_versions(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        begin_write(0);
        end_access(0);
    }
}

void read_version(int64_t version) {
    begin_read(version);
    end_access(0);
}

void open_read_close(int64_t version) {
    open_ticket(0);
    read_version(version);
    close_buffer(0);
}

void expect_newer(int64_t status) {
    CHECK_FAILS(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 999, me.stream, time_for(status)),
        (cushare_status)status, "");
}

test_peer *share_with_peer(int64_t flags) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    create_buffer(flags);
    share_name(0);
    ASK(holder, open_name, 0);
    return holder;
}

test_peer *open_from_peer(int64_t flags) {
    test_peer *creator = start(OWNER);
    become(GUEST);
    ASK(creator, create_buffer, flags);
    ASK(creator, share_name, 0);
    open_name(0);
    return creator;
}
