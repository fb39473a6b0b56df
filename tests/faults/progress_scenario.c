/* An owner of a channel and a buffer, and two readers of both. While a reader is stopped the ring
 * grows and shrinks, and the others must finish, with the ring's memory back at its first size.
 * The owner may evict only a reader that holds something. */
#include "scenario.h"

enum { OWNER, ALL_READER, LATEST_READER };
enum { SLOTS = 5, FIRST_BYTES = 2048, FIRST_FRAMES = 2, LATER_FRAMES = 8 };

static uint64_t bytes_of(uint64_t sequence) {
    return sequence > FIRST_FRAMES && sequence % 2 ? sequence * 8000 : FIRST_BYTES;
}

static bool is_stopped(uint32_t which) {
    return board->plan.victim == which && cs_load32(&board->is_stopped);
}

static const char *buffer_name(void) {
    static char name[CUSHARE_MAX_NAME_BYTES];
    cs_format(name, sizeof name, "%s-buffer", test_name());
    return name;
}

static bool has_victim(const cushare_connection *connection) {
    return connection->peer_pid == board->victim_pid && is_stopped(board->plan.victim);
}

/* Says whether the call is over, after evicting the victim if that is what is in its way. */
static bool ends_channel_wait(cushare_status status) {
    cushare_connection reader = {.struct_size = sizeof reader};
    for (uint32_t i = 0; status == CUSHARE_TIMEOUT && is_stopped(ALL_READER) &&
                         cushare_writer_get_connection(my.writer, i, &reader) == CUSHARE_OK;
         i++) {
        if (has_victim(&reader)) {
            CHECK_OK(cushare_writer_evict(my.writer, reader.id));
        }
    }
    CHECK(status == CUSHARE_OK || status == CUSHARE_TIMEOUT);
    return status == CUSHARE_OK;
}

static bool ends_buffer_wait(cushare_status status) {
    cushare_connection holder = {.struct_size = sizeof holder};
    for (uint32_t i = 0; status == CUSHARE_TIMEOUT &&
                         cushare_buffer_get_holder(my.buffer, i, &holder) == CUSHARE_OK;
         i++) {
        if (has_victim(&holder) && holder.held) {
            CHECK_OK(cushare_buffer_evict(my.buffer, holder.id));
        }
    }
    CHECK(status == CUSHARE_OK || status == CUSHARE_TIMEOUT);
    return status == CUSHARE_OK;
}

static bool write_next(uint64_t sequence) {
    WAIT_UNTIL(ends_channel_wait(CALL(
        cushare_writer_acquire(my.writer, bytes_of(sequence), my.stream, BRIEF_MS, &my.frame))));
    NEED(payload_fill(cushare_frame_data(my.frame), bytes_of(sequence), sequence));
    TRY(cushare_frame_publish(my.frame, my.stream));
    my.frame = NULL;
    WAIT_UNTIL(ends_buffer_wait(
        CALL(cushare_buffer_acquire(my.buffer, CUSHARE_ACCESS_WRITE, 0, my.stream, BRIEF_MS))));
    TRY(cushare_buffer_release(my.buffer, my.stream));
    TRY(cushare_writer_trim(my.writer));
    return true;
}

static uint64_t ring_bytes(void) {
    cushare_writer_info info = {sizeof info};
    CHECK_OK(cushare_writer_get_info(my.writer, &info));
    return info.memory_bytes;
}

static bool own(void) {
    cushare_writer_options options = {sizeof options, .frame_bytes = FIRST_BYTES, .slots = SLOTS};
    TRY(cushare_writer_create(my.context, test_name(), &options, &my.writer));
    TRY(cushare_buffer_create(my.context, FIRST_BYTES, NULL, &my.buffer));
    TRY(cushare_buffer_share(my.buffer, buffer_name()));
    cs_store32(&board->is_served, 1);
    for (uint32_t i = ALL_READER; i <= LATEST_READER; i++) {
        WAIT_UNTIL(has_joined_or_left(i) || is_stopped(i));
    }
    uint32_t victim = board->plan.victim;
    for (uint64_t sequence = 1; sequence <= FIRST_FRAMES + LATER_FRAMES; sequence++) {
        NEED(write_next(sequence));
        WAIT_UNTIL(sequence != FIRST_FRAMES || victim == OWNER || is_stopped(victim) ||
                   is_done(victim));
    }
    /* A stopped reader keeps the first segment, which it has mapped. A lossless one is also owed
     * the frames up to its eviction, and so the first segment that they needed. */
    uint64_t owed = victim == ALL_READER ? SLOTS * (bytes_of(FIRST_FRAMES + 1) + 256) : 0;
    WAIT_UNTIL(ring_bytes() <= (uint64_t)4 * SLOTS * FIRST_BYTES + owed);
    return true;
}

/* A victim that was stopped wakes to a world that has gone on without it. */
static bool has_gone_on(cushare_status status) {
    bool is_excused =
        is_stopped(my.role) && (status == CUSHARE_EVICTED || status == CUSHARE_NOT_FOUND ||
                                status == CUSHARE_PEER_LOST || status == CUSHARE_INCOMPLETE ||
                                status == CUSHARE_NO_TRANSPORT || status == CUSHARE_TIMEOUT);
    return is_excused || status == CUSHARE_END || !WENT_WELL(status);
}

static bool read_version(void) {
    cushare_status status =
        CALL(cushare_buffer_acquire(my.buffer, CUSHARE_ACCESS_READ, 0, my.stream, PATIENT_MS));
    return !has_gone_on(status) && !has_gone_on(CALL(cushare_buffer_release(my.buffer, my.stream)));
}

static bool read_frames(cushare_delivery delivery) {
    cushare_reader_options options = {sizeof options, delivery};
    WAIT_UNTIL(cs_load32(&board->is_served));
    /* With no time to search, a victim that wakes after the end does not wait for another owner. */
    int64_t timeout_ms = board->plan.victim == my.role ? 0 : PATIENT_MS;
    if (has_gone_on(
            CALL(cushare_reader_open(my.context, test_name(), &options, timeout_ms, &my.reader))) ||
        has_gone_on(
            CALL(cushare_buffer_open(my.context, buffer_name(), NULL, timeout_ms, &my.buffer)))) {
        return true;
    }
    cs_store32(&board->has_joined[my.role], 1);
    uint64_t last = board->plan.victim == my.role ? FIRST_FRAMES : FIRST_FRAMES + LATER_FRAMES;
    cushare_frame_info info = {sizeof info};
    while (
        info.sequence < last && read_version() &&
        !has_gone_on(CALL(cushare_reader_receive(my.reader, my.stream, PATIENT_MS, &my.frame)))) {
        CHECK_OK(cushare_frame_get_info(my.frame, &info));
        NEED(payload_check(my.context, cushare_frame_data(my.frame), bytes_of(info.sequence),
                           info.sequence));
        cushare_frame *frame = my.frame;
        my.frame = NULL;
        TRY(cushare_frame_release(frame, my.stream));
    }
    CHECK(info.sequence >= last || is_stopped(my.role));
    return true;
}

static bool read_all(void) {
    return read_frames(CUSHARE_DELIVERY_ALL);
}

static bool read_latest(void) {
    return read_frames(CUSHARE_DELIVERY_LATEST);
}

const scenario progress_scenario = {"progress",
                                    {{"owner", own, 0},
                                     {"reader of all", read_all, 1 << OWNER},
                                     {"reader of the latest", read_latest, 1 << OWNER}}};
