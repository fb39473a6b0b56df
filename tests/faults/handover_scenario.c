/* A buffer with CUSHARE_BUFFER_ANY_WRITER, of one copy or of several. Its creator and two holders
 * all write and read, and a holder's fate must not stop the others. */
#include "scenario.h"

enum { CREATOR, FIRST_HOLDER, SECOND_HOLDER };
enum { TURNS = 3 };

static uint64_t buffer_bytes(void) {
    return is_under_load() ? large_payload_bytes() : 8 * CS_KIB;
}

static cushare_buffer_info info_now(void) {
    cushare_buffer_info info = {sizeof info};
    CHECK_OK(cushare_buffer_get_info(my.buffer, &info));
    return info;
}

/* With one copy, a victim that was writing leaves half a version until the next write. */
static bool may_be_cut_short(void) {
    return info_now().max_copies < 2 &&
           (is_victim_failing() || (is_victim_killed() && cs_load64(&board->struck_at)));
}

/* A version's seed is its number. Each write must start from the last one, whoever made that. */
static bool write_version(uint64_t *version) {
    cushare_status status =
        CALL(cushare_buffer_acquire(my.buffer, CUSHARE_ACCESS_WRITE, 0, my.stream, PATIENT_MS));
    bool overwrites = status == CUSHARE_INCOMPLETE && may_be_cut_short();
    if (overwrites) {
        status = CALL(
            cushare_buffer_acquire(my.buffer, CUSHARE_ACCESS_OVERWRITE, 0, my.stream, PATIENT_MS));
    }
    NEED(WENT_WELL(status));
    uint64_t last = info_now().version;
    CHECK(last >= *version);
    void *data = cushare_buffer_data(my.buffer);
    NEED(last == 0 || overwrites || payload_check(my.context, data, buffer_bytes(), last));
    NEED(payload_fill(data, buffer_bytes(), last + 1));
    TRY(cushare_buffer_release(my.buffer, my.stream));
    cs_store32(&board->has_joined[my.role], 1);
    *version = last + 1;
    return true;
}

static bool read_version(uint64_t *version) {
    cushare_status status = CALL(
        cushare_buffer_acquire(my.buffer, CUSHARE_ACCESS_READ, *version, my.stream, PATIENT_MS));
    if (status == CUSHARE_INCOMPLETE && may_be_cut_short()) {
        return true;
    }
    NEED(WENT_WELL(status));
    CHECK(info_now().version >= *version);
    *version = info_now().version;
    NEED(payload_check(my.context, cushare_buffer_data(my.buffer), buffer_bytes(), *version));
    TRY(cushare_buffer_release(my.buffer, *version % 8 == 2 ? CUSHARE_STREAM_UNKNOWN : my.stream));
    return true;
}

static bool take_turns(void) {
    uint64_t version = 0;
    for (uint64_t turn = 1, has_more = true; has_more; turn++) {
        NEED(write_version(&version) && read_version(&version));
        has_more = !is_last(turn, TURNS);
    }
    return true;
}

static bool create(uint32_t max_copies) {
    cushare_buffer_options options = {sizeof options, CUSHARE_BUFFER_ANY_WRITER,
                                      .max_copies = max_copies};
    TRY(cushare_buffer_create(my.context, buffer_bytes(), &options, &my.buffer));
    TRY(cushare_buffer_share(my.buffer, test_name()));
    cs_store32(&board->is_served, 1);
    WAIT_UNTIL(has_joined_or_left(FIRST_HOLDER) || has_joined_or_left(SECOND_HOLDER));
    /* A creator's own reads may go through its listener, and would then wait out their time. */
    NEED((board->plan.victim == CREATOR && victim_may_not_accept()) || take_turns());
    WAIT_UNTIL(is_done(FIRST_HOLDER) && is_done(SECOND_HOLDER));
    TRY(cushare_buffer_wait_unshared(my.buffer, PATIENT_MS));
    return true;
}

static bool create_one_copy(void) {
    return create(0);
}

static bool create_several_copies(void) {
    return create(ROLES + 2);
}

static bool hold(void) {
    WAIT_UNTIL(cs_load32(&board->is_served) || is_done(CREATOR));
    cushare_status status;
    WAIT_UNTIL((status = CALL(cushare_buffer_open(my.context, test_name(), NULL, 0, &my.buffer))) !=
               CUSHARE_TIMEOUT);
    return WENT_WELL(status) && take_turns();
}

const scenario handover_scenario = {"handover",
                                    {{"creator", create_one_copy, 0},
                                     {"first holder", hold, 1 << CREATOR},
                                     {"second holder", hold, 1 << CREATOR}}};

const scenario handover_copies_scenario = {"handover of copies",
                                           {{"creator", create_several_copies, 0},
                                            {"first holder", hold, 1 << CREATOR},
                                            {"second holder", hold, 1 << CREATOR}}};
