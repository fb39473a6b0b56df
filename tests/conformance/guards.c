/* Guards that only a broken connection or an unlucky order reaches. To bring those about, these
 * cases go behind the public API. */
#include "suite.h"

#include "api/buffer.h"
#include "pattern/lossless.h"
#include "runtime/completer.h"

static void talk_nonsense(const cs_consumer *consumer) {
    cs_message message;
    cs_message_begin(&message, "retired");
    cs_message_put_text(&message, "generation", "-1");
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
    cs_picker *picker = NULL;
    cs_waiter waiter = {0};
    cs_loan loan;
    CHECK_OK(cs_monitor_create(&monitor));
    cs_monitor_lock(monitor);
    cs_consumer *consumer = attach_by_hand(monitor);
    CHECK_OK(cs_lossless_create(consumer, &picker));
    ASK(writer, put_bytes, 100);
    CHECK_EQUAL(picker->pick(picker, &waiter, &loan), CS_READY);
    talk_nonsense(consumer);
    ASK(writer, put_bytes, 100);
    CHECK_PATTERN(me.end, cs_mapping_slot(loan.mapping, loan.entry.slot), 100, 1 + 100);
    cs_consumer_abandon(consumer, &loan);
    picker->destroy(picker);
    cs_consumer_close(consumer);
    cs_monitor_unlock(monitor);
    cs_monitor_unref(monitor);
    DISMISS(writer);
}

static cs_link_state link_state(void) {
    cs_monitor_lock(me.buffer->allocation->monitor);
    cs_link_state state = cs_consumer_link(me.buffer->allocation->consumer);
    cs_monitor_unlock(me.buffer->allocation->monitor);
    return state;
}

static void a_cut_loan_is_distrusted(void) {
    test_peer *creator = open_from_peer(0);
    ASK(creator, write_versions, 1);
    begin_read(1);
    cs_link_close(cs_peer_link(cs_peer_of_consumer(me.buffer->allocation->consumer)),
                  cs_fail(CUSHARE_LIMIT, "no descriptors"));
    EVENTUALLY(link_state() == CS_LINK_CUT);
    CHECK_FAILS(cushare_buffer_release(me.buffer, me.stream), CUSHARE_LIMIT, "distrust");
    DISMISS(creator);
}

static void a_dropped_holder_learns_of_the_write(void) {
    test_peer *creator = open_from_peer(0);
    ASK(creator, write_versions, 1);
    begin_read(1);
    talk_nonsense(me.buffer->allocation->consumer);
    ASK(creator, write_versions, 1);
    CHECK_FAILS(cushare_buffer_release(me.buffer, me.stream), CUSHARE_INCOMPLETE,
                "during the read");
    DISMISS(creator);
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

const test_case guard_cases[] = {
    {"guard/cut-reader-keeps-its-frame", a_cut_reader_keeps_its_frame, ON_HOST},
    {"guard/cut-loan-is-distrusted", a_cut_loan_is_distrusted, ON_HOST | ON_VMM},
    {"guard/dropped-holder-learns", a_dropped_holder_learns_of_the_write, ON_HOST | ON_VMM},
    {"guard/releases-land-in-order", releases_land_in_order, ON_VMM | ON_IPC},
    {"guard/events-land-in-order", events_land_in_order, ON_VMM},
    {"guard/creator-frees-behind-kernels", a_creator_frees_behind_its_kernels, ON_VMM},
    {NULL},
};
