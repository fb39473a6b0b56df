/* Work queues: each frame goes to one reader. */
#include "suite.h"

enum { SLOTS = 4 };

static void create_queue(int64_t redeliveries) {
    cushare_writer_options options =
        SIZED(cushare_writer_options, .frame_bytes = FRAME_BYTES, .slots = SLOTS, .queue = 1,
              .redeliveries = (uint32_t)redeliveries);
    CHECK_OK(cushare_writer_create(me.context, test_name(), &options, &me.writer));
}

static test_peer *start_worker(void) {
    test_peer *worker = start(GUEST);
    ASK(worker, open_reader, READ_ALL);
    return worker;
}

static void open_acknowledging(int64_t unused) {
    (void)unused;
    cushare_reader_options options = SIZED(cushare_reader_options, .acknowledges = 1);
    CHECK_OK(cushare_reader_open(me.context, test_name(), &options, PATIENT_MS, &me.reader));
}

static void hold_number(int64_t sequence) {
    me.held[0] = receive();
    CHECK_EQUAL(me.received, sequence);
}

static void check_redeliveries(int64_t count) {
    CHECK_EQUAL(frame_info(me.held[0]).redeliveries, count);
}

static void check_nothing_lost(void) {
    CHECK_OK(cushare_writer_drain(me.writer, PATIENT_MS));
    CHECK_FAILS(cushare_writer_take_lost(me.writer, &EMPTY(cushare_frame_info)), CUSHARE_NOT_FOUND,
                "");
}

static void frames_wait_for_a_reader(void) {
    become(OWNER);
    create_queue(0);
    fill_ring();
    CHECK_FAILS(cushare_writer_flush(me.writer, BRIEF_MS), CUSHARE_TIMEOUT, "handed out");
    test_peer *worker = start_worker();
    ASK(worker, get, SLOTS);
    check_nothing_lost();
    close_writer(0);
    ASK(worker, expect_receive, CUSHARE_END);
    DISMISS(worker);
}

static void demand_shows_a_reader_that_asks(void) {
    become(OWNER);
    create_queue(0);
    cushare_waitable *demand = cushare_writer_demand_waitable(me.writer);
    test_peer *worker = start_worker();
    CHECK(!is_ready(demand, BRIEF_MS));
    begin(worker, hold_number, 1);
    CHECK(is_ready(demand, PATIENT_MS));
    put(1);
    CHECK(!is_ready(demand, 0));
    COMPLETE(worker);
    ASK(worker, let_go, 0);
    CHECK(!is_ready(demand, BRIEF_MS));
    ASK(worker, expect_receive, CUSHARE_TIMEOUT);
    CHECK(is_ready(demand, 0));
    ASK(worker, close_reader, 0);
    CHECK(!is_ready(demand, 0));
    DISMISS(worker);
}

static void a_job_counts_on_from_its_origin(void) {
    become(OWNER);
    create_queue(1);
    test_peer *worker = start_worker();
    cushare_frame *frame = fill_frame(FRAME_BYTES, 40, me.stream);
    CHECK_OK(cushare_frame_set_origin(
        frame, &SIZED(cushare_frame_info, .sequence = 40, .redeliveries = 2)));
    CHECK_OK(cushare_frame_publish(frame, me.stream));
    ASK(worker, hold_number, 40);
    ASK(worker, check_redeliveries, 2);
    test_kill(worker);
    CHECK_FAILS(cushare_writer_drain(me.writer, PATIENT_MS), CUSHARE_PEER_LOST, "frame 1");
}

static void requeue_twice_and_fail(int64_t unused) {
    (void)unused;
    for (int turn = 0; turn < 3; turn++) {
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &me.held[0]));
        CHECK_EQUAL(frame_info(me.held[0]).sequence, 1);
        check_redeliveries(0);
        CHECK_OK(turn < 2 ? cushare_frame_requeue(me.held[0]) : CUSHARE_OK);
        let_go(0);
    }
}

static void a_job_that_was_not_begun_goes_back(void) {
    become(OWNER);
    create_queue(0);
    test_peer *worker = start(GUEST);
    ASK(worker, open_reader, READ_PASS_ON);
    put(1);
    ASK(worker, requeue_twice_and_fail, 0);
    CHECK_FAILS(cushare_writer_drain(me.writer, PATIENT_MS), CUSHARE_PEER_LOST, "frame 1");
    DISMISS(worker);
}

static void a_busy_reader_is_passed_over(void) {
    become(OWNER);
    create_queue(0);
    test_peer *busy = start_worker();
    test_peer *idle = start_worker();
    test_peer *free_one = start_worker();
    test_stop(idle);
    put(1);
    ASK(busy, hold_number, 1);
    for (int64_t sequence = 2; sequence < 20; sequence++) {
        put(1);
        ASK(free_one, get_number, sequence);
    }
    CHECK_FAILS(cushare_writer_drain(me.writer, BRIEF_MS), CUSHARE_TIMEOUT, "");
    ASK(busy, let_go, 0);
    check_nothing_lost();
    test_resume(idle);
    DISMISS(idle);
    DISMISS(busy);
    DISMISS(free_one);
}

enum { SHARED_FRAMES = CUSHARE_TICKET_BYTES - 1 };

/* Leaves a mark for each frame in me.ticket, which goes back to the parent. */
static void work_to_the_end(int64_t unused) {
    (void)unused;
    memset(me.ticket, '0', SHARED_FRAMES);
    me.ticket[SHARED_FRAMES] = '\0';
    cushare_frame *frame = NULL;
    cushare_status status;
    while ((status = cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame)) ==
           CUSHARE_OK) {
        me.ticket[frame_info(frame).sequence - 1]++;
        me.held[0] = frame;
        let_go(0);
    }
    CHECK_EQUAL(status, CUSHARE_END);
}

static void each_frame_goes_to_one_reader(void) {
    become(OWNER);
    create_queue(0);
    test_peer *workers[] = {start_worker(), start_worker(), start_worker()};
    for (size_t i = 0; i < CS_COUNT(workers); i++) {
        begin(workers[i], work_to_the_end, 0);
    }
    for (int i = 0; i < SHARED_FRAMES; i++) {
        put_bytes(100 + (int64_t)i * 1000);
    }
    check_nothing_lost();
    close_writer(0);
    int times[SHARED_FRAMES] = {0};
    for (size_t i = 0; i < CS_COUNT(workers); i++) {
        COMPLETE(workers[i]);
        for (int frame = 0; frame < SHARED_FRAMES; frame++) {
            times[frame] += me.ticket[frame] - '0';
        }
        DISMISS(workers[i]);
    }
    for (int frame = 0; frame < SHARED_FRAMES; frame++) {
        CHECK_EQUAL(times[frame], 1);
    }
}

static void kill_holders(int64_t redeliveries) {
    become(OWNER);
    create_queue(redeliveries);
    put(1);
    int64_t pid = 0;
    for (int64_t i = 0; i <= redeliveries; i++) {
        test_peer *victim = start_worker();
        ASK(victim, hold_number, 1);
        ASK(victim, check_redeliveries, i);
        pid = test_pid(victim);
        test_kill(victim);
    }
    CHECK_FAILS(cushare_writer_drain(me.writer, PATIENT_MS), CUSHARE_PEER_LOST, "frame 1");
    cushare_frame_info lost = EMPTY(cushare_frame_info);
    CHECK_OK(cushare_writer_take_lost(me.writer, &lost));
    CHECK(lost.sequence == 1 && lost.peer_pid == pid && lost.redeliveries == redeliveries);
    test_peer *worker = start_worker();
    put(1);
    ASK(worker, get_number, 2);
    check_nothing_lost();
    DISMISS(worker);
}

static void a_dead_holders_frame_is_named(void) {
    kill_holders(0);
}

static void redelivery_is_marked_and_bounded(void) {
    kill_holders(2);
}

static void a_frame_that_was_only_asked_for_is_not_lost(void) {
    become(OWNER);
    create_queue(0);
    test_peer *victim = start_worker();
    test_peer *worker = start_worker();
    ASK(victim, expect_receive, CUSHARE_TIMEOUT);
    put(1);
    test_kill(victim);
    ASK(worker, hold_number, 1);
    ASK(worker, check_redeliveries, 0);
    ASK(worker, let_go, 0);
    check_nothing_lost();
    DISMISS(worker);
}

static void a_reader_that_gave_up_keeps_no_frame_waiting(void) {
    become(OWNER);
    create_queue(0);
    test_peer *absent = start_worker();
    test_peer *worker = start_worker();
    ASK(absent, expect_receive, CUSHARE_TIMEOUT);
    put(1);
    ASK(worker, get_number, 1);
    ASK(absent, expect_receive, CUSHARE_TIMEOUT);
    check_nothing_lost();
    DISMISS(absent);
    DISMISS(worker);
}

static void an_evicted_readers_frame_goes_to_another(void) {
    become(OWNER);
    create_queue(1);
    test_peer *stuck = start_worker();
    put(1);
    ASK(stuck, hold_number, 1);
    CHECK_OK(cushare_writer_evict(me.writer, writer_connection(0).id));
    test_peer *worker = start_worker();
    ASK(worker, hold_number, 1);
    ASK(worker, check_redeliveries, 1);
    ASK(worker, let_go, 0);
    check_nothing_lost();
    DISMISS(stuck);
    DISMISS(worker);
}

static void a_job_can_need_an_acknowledgement(void) {
    become(OWNER);
    create_queue(1);
    open_acknowledging(0);
    put(1);
    hold_number(1);
    let_go(0);
    CHECK_FAILS(cushare_writer_drain(me.writer, BRIEF_MS), CUSHARE_TIMEOUT, "");
    hold_number(1);
    check_redeliveries(1);
    CHECK_OK(cushare_frame_acknowledge(me.held[0]));
    check_nothing_lost();
    /* Its slot is still the reader's. */
    for (int i = 0; i < 2 * SLOTS; i++) {
        put(1);
        me.held[1] = receive();
        CHECK_OK(cushare_frame_acknowledge(me.held[1]));
        let_go(1);
    }
    let_go(0);
    check_nothing_lost();
}

/* The writer makes no call after its publish. */
static void a_failed_job_comes_back_by_itself(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_queue, 3);
    open_acknowledging(0);
    ASK(writer, put, 1);
    hold_number(1);
    let_go(0);

    hold_number(1);
    check_redeliveries(1);
    if (GUEST != TEST_HOST) {
        /* The end of GPU work rings no doorbell. */
        gate(1);
        CHECK_OK(cushare_frame_release(me.held[0], me.stream));
        gate(0);
    } else {
        let_go(0);
    }

    hold_number(1);
    check_redeliveries(2);
    close_reader(0);
    let_go(0);

    open_acknowledging(0);
    hold_number(1);
    check_redeliveries(3);
    let_go(0);
    DISMISS(writer);
}

static void a_job_that_fails_for_good_is_named_at_once(void) {
    become(OWNER);
    create_queue(0);
    open_acknowledging(0);
    put(1);
    hold_number(1);
    let_go(0);
    cushare_frame_info lost = EMPTY(cushare_frame_info);
    EVENTUALLY(cushare_writer_take_lost(me.writer, &lost) == CUSHARE_OK);
    CHECK_EQUAL(lost.sequence, 1);
}

static void closing_finishes_no_job(void) {
    become(OWNER);
    create_queue(1);
    test_peer *quitter = start_worker();
    put(1);
    ASK(quitter, hold_number, 1);
    ASK(quitter, expect_receive, CUSHARE_TIMEOUT);
    ASK(quitter, close_reader, 0);
    CHECK_FAILS(cushare_writer_drain(me.writer, BRIEF_MS), CUSHARE_TIMEOUT, "");
    test_kill(quitter);
    open_reader(READ_ALL);
    hold_number(1);
    check_redeliveries(1);
    let_go(0);
    check_nothing_lost();
}

static void a_staged_retry_is_uploaded_again(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_queue, 1);
    open_acknowledging(0);
    ASK(writer, put, 1);
    hold_number(1);
    test_fill(me.end, cushare_frame_data(me.held[0]), FRAME_BYTES, 77, me.stream);
    CHECK_OK(cushare_frame_release(me.held[0], me.stream));
    hold_number(1);
    let_go(0);
    DISMISS(writer);
}

static void a_killed_writer_is_no_clean_end(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_queue, 0);
    open_reader(READ_ALL);
    ASK(writer, put, 1);
    get(1);
    test_kill(writer);
    expect_receive(CUSHARE_PEER_LOST);
}

static void wrong_options_are_refused(void) {
    become(OWNER);
    cushare_writer *writer = NULL;
    cushare_reader *reader = NULL;
    CHECK_FAILS(cushare_writer_create(me.context, test_name(),
                                      &SIZED(cushare_writer_options, .redeliveries = 1), &writer),
                CUSHARE_INVALID_ARGUMENT, "queue");
    create_queue(0);
    cushare_reader_options latest =
        SIZED(cushare_reader_options, .delivery = CUSHARE_DELIVERY_LATEST);
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), &latest, 0, &reader),
                CUSHARE_INVALID_ARGUMENT, "queue");
}

const test_case queue_cases[] = {
    {"queue/waits", frames_wait_for_a_reader, ON_PAIRS | ON_ERROR_71 | ON_IMPORT_FAILS},
    {"queue/busy", a_busy_reader_is_passed_over, ON_TRANSPORTS},
    {"queue/demand", demand_shows_a_reader_that_asks, ON_VMM | ON_HOST},
    {"queue/requeue", a_job_that_was_not_begun_goes_back, ON_TRANSPORTS},
    {"queue/origin", a_job_counts_on_from_its_origin, ON_VMM | ON_HOST},
    {"queue/once", each_frame_goes_to_one_reader, ON_PAIRS},
    {"queue/lost", a_dead_holders_frame_is_named, ON_TRANSPORTS},
    {"queue/redelivery", redelivery_is_marked_and_bounded, ON_TRANSPORTS},
    {"queue/only-asked", a_frame_that_was_only_asked_for_is_not_lost, ON_TRANSPORTS},
    {"queue/gave-up", a_reader_that_gave_up_keeps_no_frame_waiting, ON_TRANSPORTS},
    {"queue/evicted", an_evicted_readers_frame_goes_to_another, ON_TRANSPORTS},
    {"queue/acknowledged", a_job_can_need_an_acknowledgement, ON_TRANSPORTS},
    {"queue/failed", a_failed_job_comes_back_by_itself, ON_PAIRS | ON_NO_STREAM_WRITES},
    {"queue/failed-for-good", a_job_that_fails_for_good_is_named_at_once, ON_TRANSPORTS},
    {"queue/closed-with-job", closing_finishes_no_job, ON_TRANSPORTS},
    {"queue/staged-retry", a_staged_retry_is_uploaded_again, ON_STAGED | ON_HOST_TO_DEVICE},
    {"queue/writer-killed", a_killed_writer_is_no_clean_end, ON_TRANSPORTS},
    {"queue/options", wrong_options_are_refused, ON_HOST},
    {NULL},
};
