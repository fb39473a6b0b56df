/* Guards that only a broken connection or an unlucky order reaches. To bring those about, these
 * cases go behind the public API. */
#include "suite.h"

#include "pattern/picker.h"
#include "pattern/writer.h"
#include "ring/state.h"
#include "runtime/completer.h"
#include "session/handshake_client.h"
#include "wire/ticket.h"

static void talk_nonsense(const cs_consumer *consumer) {
    cs_message message;
    cs_message_begin(&message, "retired");
    cs_message_put_text(&message, "segment", "-1");
    CHECK_OK(cs_link_send(cs_peer_link(cs_peer_of_consumer(consumer)), &message));
}

static cs_consumer *attach_by_hand(cs_monitor *monitor) {
    cs_attach_options options = {
        .policy = {CS_ALL_TRANSPORTS, 0}, .max_held = 1, .is_lossless = true};
    char address[CS_ADDRESS_BYTES];
    cs_link *link = NULL;
    cs_consumer *consumer = NULL;
    cs_address_of_name(test_name(), address);
    CHECK_OK(cs_link_connect(me.context, address, cs_deadline(PATIENT_MS), &link));
    CHECK_OK(cs_handshake_attach(me.context, monitor, link, test_name(), &options, &consumer));
    CHECK_OK(cs_handshake_await(consumer, cs_deadline(PATIENT_MS)));
    return consumer;
}

/* A reader that was cut off is alive, and still reads what it holds. */
static void a_cut_reader_keeps_its_frame(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_writer, 1);
    cs_monitor *monitor = NULL;
    cs_waiter waiter = {0};
    cs_loan loan;
    CHECK_OK(cs_monitor_create(&monitor));
    cs_monitor_lock(monitor);
    cs_picker picker = {attach_by_hand(monitor)};
    ASK(writer, put_bytes, 100);
    CHECK_EQUAL(cs_picker_pick(&picker, &waiter, &loan), CS_READY);
    talk_nonsense(picker.consumer);
    ASK(writer, put_bytes, 100);
    CHECK_PATTERN(me.end, cs_mapping_slot(loan.mapping, loan.entry.slot), 100, 1 + 100);
    cs_consumer_abandon(&loan);
    cs_picker_close(&picker);
    cs_monitor_unlock(monitor);
    cs_monitor_unref(monitor);
    DISMISS(writer);
}

static cs_link_state link_state(const cs_consumer *consumer) {
    cs_monitor_lock(consumer->monitor);
    cs_link_state state = cs_consumer_link(consumer);
    cs_monitor_unlock(consumer->monitor);
    return state;
}

static void a_cut_loan_is_distrusted(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    cushare_frame *frame = NULL;
    ASK(writer, put, 1);
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
    const cs_consumer *consumer = frame->loan.consumer;
    cs_link_close(cs_peer_link(cs_peer_of_consumer(consumer)),
                  cs_fail(CUSHARE_LIMIT, "no descriptors"));
    EVENTUALLY(link_state(consumer) == CS_LINK_CUT);
    CHECK_FAILS(cushare_frame_release(frame, me.stream), CUSHARE_LIMIT, "distrust");
    DISMISS(writer);
}

static void expect_write(int64_t status) {
    CHECK_FAILS(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, time_for(status)),
        (cushare_status)status, "");
}

/* The second release's fence must not stand for the first, which is still behind its read. */
static void releases_land_in_order(void) {
    test_peer *creator = open_from_peer(0);
    cushare_stream fast = test_stream(me.end);
    ASK(creator, write_versions, 1);
    begin_read(1);
    gate(1);
    end_access(0);
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 1, fast, PATIENT_MS));
    CHECK_OK(cushare_buffer_release(me.buffer, fast));
    test_synchronize(me.end, fast);
    ASK(creator, expect_write, CUSHARE_TIMEOUT);
    gate(0);
    ASK(creator, write_versions, 1);
    DISMISS(creator);
}

static void events_land_in_order(void) {
    become(OWNER);
    cushare_stream fast = test_stream(me.end);
    cs_completer *completer = NULL;
    uint32_t word = 0;
    uint32_t outstanding = 0;
    CHECK_OK(cs_completer_get(me.context, &completer));
    gate(1);
    CHECK_OK(cs_completer_submit(completer, me.stream, &word, 1, &outstanding));
    CHECK_OK(cs_completer_submit(completer, fast, &word, 2, &outstanding));
    uv_sleep(BRIEF_MS);
    CHECK_EQUAL(cs_load32(&word), 0);
    gate(0);
    EVENTUALLY(cs_load32(&outstanding) == 0);
    CHECK_EQUAL(cs_load32(&word), 2);
}

/* Unmapping waits for nothing, and no fence tells when kernels are done with a coherent buffer. */
static void a_creator_frees_behind_its_kernels(void) {
    become(OWNER);
    create_buffer(CUSHARE_BUFFER_COHERENT);
    poke(5);
    void *copy = test_allocate(me.end, FRAME_BYTES);
    gate(1);
    test_copy(me.end, copy, cushare_buffer_data(me.buffer), FRAME_BYTES, me.stream);
    close_buffer(0);
    cs_worker_settle(me.context->reaper, cs_deadline(10 * BRIEF_MS));
    gate(0);
    CHECK_PATTERN(me.end, copy, FRAME_BYTES, 5);
}

/* With no fence, the slot comes back only behind a wait for every stream. */
static void a_discarded_slot_waits_for_its_kernels(void) {
    become(OWNER);
    create_writer(1);
    gate(1);
    CHECK_OK(cushare_frame_release(fill_frame(FRAME_BYTES, 1, me.stream), CUSHARE_STREAM_UNKNOWN));
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_writer_acquire(me.writer, 1, test_stream(me.end), 4 * BRIEF_MS, &frame),
                CUSHARE_TIMEOUT, "");
    gate(0);
    put(1);
}

static void stretch_the_frame(int64_t unused) {
    (void)unused;
    cs_ring *ring = cs_writer_producer(me.writer)->ring;
    cs_store64(&ring->page->entries[ring->head % CUSHARE_MAX_SLOTS].bytes, CUSHARE_MAX_BYTES);
}

static void an_entry_must_fit_its_slot(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    cushare_frame *frame = NULL;
    ASK(writer, put, 1);
    ASK(writer, stretch_the_frame, 0);
    CHECK_FAILS(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame), CUSHARE_PROTOCOL,
                "outside");
    DISMISS(writer);
}

static void handles_share_a_claim(void) {
    test_peer *creator = open_from_peer(0);
    cushare_buffer *second = NULL;
    CHECK_OK(cushare_buffer_open(me.context, test_name(), NULL, PATIENT_MS, &second));
    ASK(creator, write_versions, 1);
    CHECK_OK(cushare_buffer_acquire(second, CUSHARE_ACCESS_READ, 1, me.stream, PATIENT_MS));
    read_version(1);
    ASK(creator, expect_write, CUSHARE_TIMEOUT);
    CHECK_OK(cushare_buffer_release(second, me.stream));
    ASK(creator, write_versions, 1);
    cushare_buffer_close(second);
    DISMISS(creator);
}

static test_peer *take_ticket_from_peer(void) {
    test_peer *creator = start(OWNER);
    become(GUEST);
    ASK(creator, create_buffer, 0);
    ASK(creator, share_ticket, 0);
    return creator;
}

static void an_altered_ticket_is_refused(void) {
    test_peer *creator = take_ticket_from_peer();
    cs_ticket ticket;
    CHECK_OK(cs_ticket_parse(me.ticket, &ticket));
    ticket.flags |= CUSHARE_TICKET_MULTIPLE_USE;
    cs_ticket_print(&ticket, me.ticket);
    expect_open_ticket(CUSHARE_TICKET_INVALID);
    DISMISS(creator);
}

static void a_closed_writer_publishes_nothing(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    cushare_frame *frame = fill_frame(FRAME_BYTES, 1, me.stream);
    close_writer(0);
    CHECK_FAILS(cushare_frame_publish(frame, me.stream), CUSHARE_CLOSED, "closed");
    cushare_frame_release(frame, me.stream);
    ASK(reader, expect_receive, CUSHARE_END);
    DISMISS(reader);
}

static void an_evicted_reader_keeps_its_segment(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    put(1);
    ASK(reader, hold, 0);
    CHECK_OK(cushare_writer_evict(me.writer, writer_connection(0).id));
    put(8);
    uv_sleep(BRIEF_MS);
    ASK(reader, expect_receive, CUSHARE_EVICTED);
    ASK(reader, let_go, 0);
    DISMISS(reader);
}

static void the_newest_frame_survives_growth(void) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    create_writer(2);
    put(1);
    CHECK_OK(cushare_frame_release(fill_frame(4 * FRAME_BYTES, 2, me.stream), me.stream));
    ASK(reader, open_reader, READ_LATEST);
    ASK(reader, get_number, 1);
    DISMISS(reader);
}

static void reservations_must_fit_the_ring(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    ASK(writer, create_writer, 2);
    cushare_reader_options options =
        SIZED(cushare_reader_options, .delivery = CUSHARE_DELIVERY_LATEST,
              .max_held = CUSHARE_MAX_SLOTS / 2);
    cushare_reader *second = NULL;
    CHECK_OK(cushare_reader_open(me.context, test_name(), &options, PATIENT_MS, &me.reader));
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), &options, PATIENT_MS, &second),
                CUSHARE_LIMIT, "max_held");
    DISMISS(writer);
}

static void dying_with_the_last_frame_is_a_loss(void) {
    test_peer *reader = write_to_peer(2, READ_ALL);
    put(1);
    ASK(reader, hold, 0);
    test_kill(reader);
    CHECK_FAILS(cushare_writer_drain(me.writer, PATIENT_MS), CUSHARE_PEER_LOST, "frame 1");
}

/* A released frame that the GPU still reads counts against a `latest` reader's reservation. */
static void draining_frames_count_as_held(void) {
    test_peer *writer = read_from_peer(2, READ_LATEST);
    cushare_frame *frame = NULL;
    gate(1);
    for (int i = 0; i < 2; i++) {
        ASK(writer, put, 1);
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &frame));
        CHECK_OK(cushare_frame_release(frame, me.stream));
    }
    ASK(writer, put, 1);
    ASK(writer, flush, 0);
    expect_receive(CUSHARE_TIMEOUT);
    gate(0);
    get_number(3);
    DISMISS(writer);
}

const test_case guard_cases[] = {
    {"guard/discard-waits-for-kernels", a_discarded_slot_waits_for_its_kernels, ON_VMM},
    {"guard/entry-fits-its-slot", an_entry_must_fit_its_slot, ON_HOST},
    {"guard/handles-share-a-claim", handles_share_a_claim, ON_HOST},
    {"guard/altered-ticket", an_altered_ticket_is_refused, ON_HOST},
    {"guard/closed-writer-publishes-nothing", a_closed_writer_publishes_nothing, ON_HOST},
    {"guard/evicted-reader-keeps-segment", an_evicted_reader_keeps_its_segment, ON_HOST | ON_IPC},
    {"guard/newest-frame-survives-growth", the_newest_frame_survives_growth, ON_HOST},
    {"guard/reservations-fit-the-ring", reservations_must_fit_the_ring, ON_HOST},
    {"guard/dying-with-last-frame", dying_with_the_last_frame_is_a_loss, ON_HOST},
    {"guard/draining-counts-as-held", draining_frames_count_as_held, ON_VMM},
    {"guard/cut-reader-keeps-its-frame", a_cut_reader_keeps_its_frame, ON_HOST},
    {"guard/cut-loan-is-distrusted", a_cut_loan_is_distrusted, ON_HOST | ON_VMM},
    {"guard/releases-land-in-order", releases_land_in_order, ON_VMM | ON_IPC},
    {"guard/events-land-in-order", events_land_in_order, ON_VMM},
    {"guard/creator-frees-behind-kernels", a_creator_frees_behind_its_kernels, ON_VMM},
    {NULL},
};
