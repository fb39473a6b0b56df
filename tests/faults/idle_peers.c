/* Idle peers must cost nothing. These cases count looks and rings, so none depends on speed. */
#include "bystanders.h"
#include "scenario.h"
#include "suite.h"

#include "pattern/picker.h"

enum { PEERS = 40 };

static CS_THREAD_LOCAL uint32_t looks, rings;

cs_progress __real_cs_picker_pick(cs_picker *, cs_waiter *, cs_loan *);
cs_progress __wrap_cs_picker_pick(cs_picker *picker, cs_waiter *waiter, cs_loan *loan);
cs_progress __wrap_cs_picker_pick(cs_picker *picker, cs_waiter *waiter, cs_loan *loan) {
    looks++;
    return __real_cs_picker_pick(picker, waiter, loan);
}

static uint64_t activity_to_clear;

void __real_cs_os_doorbell_ring(cs_handle);
void __wrap_cs_os_doorbell_ring(cs_handle doorbell);
void __wrap_cs_os_doorbell_ring(cs_handle doorbell) {
    cs_activity_page *page = (void *)cs_device_pointer(cs_load64(&activity_to_clear));
    for (size_t i = 0; page && i < CS_COUNT(page->groups); i++) {
        cs_store32(&page->groups[i], 0);
    }
    rings++;
    __real_cs_os_doorbell_ring(doorbell);
}

static void expect_nothing(cushare_reader *reader, int64_t timeout_ms) {
    CHECK_FAILS(cushare_reader_receive(reader, NULL, timeout_ms, &(cushare_frame *){NULL}),
                CUSHARE_TIMEOUT, "");
}

static void a_job_wakes_one_worker(void) {
    test_end *end = test_owner();
    cushare_writer_options options = {sizeof options, .queue = 1};
    cushare_writer *writer = NULL;
    cushare_reader *workers[PEERS];
    CHECK_OK(cushare_writer_create(end->context, test_name(), &options, &writer));
    for (int i = 0; i < PEERS; i++) {
        CHECK_OK(cushare_reader_open(end->context, test_name(), NULL, PATIENT_MS, &workers[i]));
        expect_nothing(workers[i], 0);
        /* To the writer, this worker has now asked for a job and gone to sleep. */
        cs_store32(&((cs_reader_page *)seam_last_reader_page())->signals.armed, UINT32_MAX);
    }
    rings = 0;
    CHECK_OK(send_pattern(end, writer, 1, PATIENT_MS));
    /* The second may be for the writer's own dispatcher. */
    CHECK(rings == 1 || rings == 2);
    cushare_writer_abort(writer);
    for (int i = 0; i < PEERS; i++) {
        cushare_reader_close(workers[i]);
    }
}

/* To the writer these are stopped. If each cost a second, the job would outlast any patience. */
static void a_job_soon_passes_workers_that_never_take_it(void) {
    test_end *end = test_owner();
    cushare_writer_options options = {sizeof options, .queue = 1};
    cushare_writer *writer = NULL;
    cushare_reader *workers[2 * PEERS];
    CHECK_OK(cushare_writer_create(end->context, test_name(), &options, &writer));
    for (size_t i = 0; i < CS_COUNT(workers); i++) {
        CHECK_OK(cushare_reader_open(end->context, test_name(), NULL, PATIENT_MS, &workers[i]));
        expect_nothing(workers[i], 0);
    }
    CHECK_OK(send_pattern(end, writer, 1, PATIENT_MS));
    receive_pattern(end, workers[CS_COUNT(workers) - 1], 1);
    CHECK_OK(cushare_writer_close(writer));
    for (size_t i = 0; i < CS_COUNT(workers); i++) {
        cushare_reader_close(workers[i]);
    }
}

typedef struct crowd {
    test_end *end;
    cushare_reader *reader;
    cushare_writer *writers[PEERS];
} crowd;

static void wait_until_parked(const crowd *self) {
    EVENTUALLY((looks = 0, expect_nothing(self->reader, 0), looks == 0));
}

static void open_crowd(crowd *self) {
    self->end = test_owner();
    CHECK_OK(cushare_reader_create(self->end->context, test_name(), NULL, &self->reader));
    for (uint64_t i = 0; i < PEERS; i++) {
        CHECK_OK(cushare_writer_open(self->end->context, test_name(), NULL, PATIENT_MS,
                                     &self->writers[i]));
        CHECK_OK(send_pattern(self->end, self->writers[i], i, PATIENT_MS));
        receive_pattern(self->end, self->reader, i);
    }
    wait_until_parked(self);
}

static void close_crowd(const crowd *self) {
    for (int i = 0; i < PEERS; i++) {
        CHECK_OK(cushare_writer_close(self->writers[i]));
    }
    cushare_reader_close(self->reader);
}

static void a_receive_looks_only_at_the_writer_that_sent(void) {
    crowd self;
    open_crowd(&self);
    for (uint64_t i = 0; i < PEERS; i++) {
        cushare_frame *frame = NULL;
        CHECK_OK(send_pattern(self.end, self.writers[i], i, PATIENT_MS));
        looks = 0;
        CHECK_OK(cushare_reader_receive(self.reader, NULL, 0, &frame));
        CHECK_EQUAL(looks, 1);
        CHECK_PATTERN(self.end, cushare_frame_data(frame), BYSTANDER_BYTES, i);
        CHECK_OK(cushare_frame_release(frame, NULL));
        wait_until_parked(&self);
    }
    close_crowd(&self);
}

/* The wrapper above clears the flag before each ring, as another writer's stray write might. */
static void a_cleared_flag_loses_no_frame(void) {
    crowd self;
    open_crowd(&self);
    cushare_frame *frame = NULL;
    intptr_t pollable = 0;
    CHECK_OK(cushare_waitable_get_pollable(cushare_reader_waitable(self.reader), &pollable));
    cs_store64(&activity_to_clear, cs_device_address(seam_last_activity_page()));
    CHECK_OK(send_pattern(self.end, self.writers[0], 7, PATIENT_MS));
    CHECK(test_poll(pollable, PATIENT_MS));
    CHECK_OK(cushare_reader_receive(self.reader, NULL, 0, &frame));
    CHECK_PATTERN(self.end, cushare_frame_data(frame), BYSTANDER_BYTES, 7);
    CHECK_OK(cushare_frame_release(frame, NULL));
    cs_store64(&activity_to_clear, 0);
    close_crowd(&self);
}

const test_case idle_peer_cases[] = {
    {"idle/one-worker-wakes", a_job_wakes_one_worker, ON_HOST},
    {"idle/stopped-workers", a_job_soon_passes_workers_that_never_take_it, ON_HOST},
    {"idle/one-look", a_receive_looks_only_at_the_writer_that_sent, ON_HOST},
    {"idle/cleared-flag", a_cleared_flag_loses_no_frame, ON_HOST},
    {NULL},
};
