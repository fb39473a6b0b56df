/* A queue with one redelivery, and two workers. The board counts who began and ended each job. */
#include "scenario.h"

enum { DISPATCHER, FIRST_WORKER, SECOND_WORKER };
enum { SLOTS = 3, JOBS = 6 };

static uint64_t bytes_of(uint64_t job) {
    return job % 5 == 4 ? 20000 : 1000 + job % 100 * 8;
}

/* Each job was done once. Only one that the victim had may have come twice, and then marked. */
static void check_jobs(uint64_t count) {
    for (uint64_t job = 1; job <= count; job++) {
        uint32_t by_victim = 0;
        uint32_t by_others = 0;
        uint32_t marked = 0;
        for (uint32_t worker = FIRST_WORKER; worker <= SECOND_WORKER; worker++) {
            job_record seen = board->jobs[job % MAX_JOBS][worker];
            *(worker == board->plan.victim ? &by_victim : &by_others) += seen.times;
            marked += seen.redeliveries;
        }
        CHECK(by_victim <= 1 && by_others <= 1 && by_victim + by_others >= 1);
        CHECK(by_victim + by_others == 1 || marked == 1);
        CHECK(marked == 0 || cs_load64(&board->struck_at));
    }
}

static bool has_no_workers(void) {
    bool has_none = is_done(FIRST_WORKER) && is_done(SECOND_WORKER);
    CHECK(!has_none || (is_victim_failing() && board->plan.victim == DISPATCHER));
    return has_none;
}

static bool send_jobs(void) {
    cushare_writer_options options = {sizeof options, .frame_bytes = 2048, .slots = SLOTS,
                                      .queue = 1, .redeliveries = 1};
    TRY(cushare_writer_create(my.context, test_name(), &options, &my.writer));
    cs_store32(&board->is_served, 1);
    WAIT_UNTIL(has_joined_or_left(FIRST_WORKER) && has_joined_or_left(SECOND_WORKER));
    cs_store32(&board->has_joined[DISPATCHER], 1);
    uint64_t job = 0;
    cushare_status status;
    do {
        job++;
        /* A queue waits for workers that may yet come, but here none will. */
        WAIT_UNTIL((status = CALL(cushare_writer_acquire(my.writer, bytes_of(job), my.stream,
                                                         BRIEF_MS, &my.frame))) !=
                       CUSHARE_TIMEOUT ||
                   has_no_workers());
        NEED(status != CUSHARE_TIMEOUT && WENT_WELL(status));
        NEED(payload_fill(cushare_frame_data(my.frame), bytes_of(job), job));
        TRY(cushare_frame_publish(my.frame, my.stream));
        my.frame = NULL;
    } while (!is_last(job, JOBS) && job < MAX_JOBS);
    WAIT_UNTIL((status = CALL(cushare_writer_drain(my.writer, BRIEF_MS))) != CUSHARE_TIMEOUT ||
               has_no_workers());
    NEED(status != CUSHARE_TIMEOUT && WENT_WELL(status));
    /* A worker that meets an error gives its frame back as if it had done the job. */
    if (!is_victim_failing()) {
        check_jobs(job);
    }
    WAIT_UNTIL(!is_under_load() || cs_load32(&board->is_over));
    return true;
}

/* A close would wait for workers to take what is left. */
static bool dispatch(void) {
    if (send_jobs()) {
        return true;
    }
    cs_store32(&board->has_failed[DISPATCHER], 1);
    cushare_writer *writer = my.writer;
    my.writer = NULL;
    (void)CALL(cushare_writer_abort(writer));
    return false;
}

static bool do_job(void) {
    cushare_frame_info info = {sizeof info};
    CHECK_OK(cushare_frame_get_info(my.frame, &info));
    job_record *record = &board->jobs[info.sequence % MAX_JOBS][my.role];
    CHECK(record->times++ == 0 && info.redeliveries <= 1);
    record->redeliveries = (uint8_t)info.redeliveries;
    return payload_check(my.context, cushare_frame_data(my.frame), bytes_of(info.sequence),
                         info.sequence) &&
           release_frame();
}

static bool work(void) {
    cushare_status status;
    WAIT_UNTIL(cs_load32(&board->is_served) || is_done(DISPATCHER));
    WAIT_UNTIL(
        has_opened(status = CALL(cushare_reader_open(my.context, test_name(), NULL, 0, &my.reader)),
                   DISPATCHER));
    NEED(WENT_WELL(status));
    cs_store32(&board->has_joined[my.role], 1);
    for (uint64_t deadline = cs_deadline(PATIENT_MS);;) {
        status = CALL(cushare_reader_receive(my.reader, my.stream, 2, &my.frame));
        if (status == CUSHARE_TIMEOUT) {
            NEED(keep_waiting(TEST_HERE, "a job or the end", deadline));
        } else if (status == CUSHARE_END) {
            return true;
        } else {
            NEED(WENT_WELL(status) && do_job());
        }
    }
}

const scenario queue_scenario = {"queue",
                                 {{"dispatcher", dispatch, 0},
                                  {"first worker", work, 1 << DISPATCHER},
                                  {"second worker", work, 1 << DISPATCHER}}};
