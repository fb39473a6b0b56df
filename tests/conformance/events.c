/* What an event loop can wait for besides frames, and how long calls take with stuck peers. */
#include "suite.h"

#include "platform.h"

static intptr_t pollable_of(cushare_waitable *waitable) {
    intptr_t pollable = -1;
    CHECK_OK(cushare_waitable_get_pollable(waitable, &pollable));
    return pollable;
}

static void readers_and_drains_can_be_polled(void) {
    test_peer *reader = start(GUEST);
    become(OWNER);
    create_writer(2);
    intptr_t arrived = pollable_of(cushare_writer_readers_waitable(me.writer));
    intptr_t drained = pollable_of(cushare_writer_drain_waitable(me.writer));
    CHECK(!test_poll(arrived, BRIEF_MS));
    ASK(reader, open_reader, READ_ALL);
    CHECK(test_poll(arrived, PATIENT_MS));
    CHECK_FAILS(cushare_writer_wait_readers(me.writer, 2, 0), CUSHARE_TIMEOUT, "");
    CHECK(!test_poll(arrived, BRIEF_MS));

    put(1);
    CHECK(!test_poll(drained, BRIEF_MS));
    ASK(reader, get, 1);
    CHECK(test_poll(drained, PATIENT_MS));
    CHECK_OK(cushare_writer_drain(me.writer, 0));
    DISMISS(reader);
}

static void an_open_can_be_polled(void) {
    test_peer *writer = start(OWNER);
    become(GUEST);
    CHECK_OK(cushare_reader_open(me.context, test_name(),
                                 &SIZED(cushare_reader_options, .background = 1), PATIENT_MS,
                                 &me.reader));
    intptr_t opened = pollable_of(cushare_reader_open_waitable(me.reader));
    CHECK(!test_poll(opened, BRIEF_MS));
    check_transport(CUSHARE_TRANSPORT_NONE);
    ASK(writer, create_writer, 2);
    CHECK(test_poll(opened, PATIENT_MS));
    check_transport(test_current_setup()->transport);
    ASK(writer, put, 1);
    get(1);
    ASK(writer, close_writer, 0);
    expect_receive(CUSHARE_END);
    DISMISS(writer);
}

static int interrupt_at_third_call(void *calls) {
    return ++*(int *)calls == 3;
}

static void a_check_interrupts_within_the_minimum(void) {
    test_peer *owner = start(OWNER);
    ASK(owner, create_buffer, 0);
    ASK(owner, share_ticket, 0);
    become(GUEST);
    test_stop(owner);
    int calls = 0;
    cushare_set_interrupt_check(interrupt_at_third_call, &calls);
    CHECK_FAILS(
        cushare_buffer_open_ticket(me.context, me.ticket, NULL, CUSHARE_FOREVER, &me.buffer),
        CUSHARE_INTERRUPTED, "");
    cushare_set_interrupt_check(NULL, NULL);
    CHECK_EQUAL(calls, 3);
    test_resume(owner);
    /* The first attempt's reservation ends with its connection. */
    EVENTUALLY(cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &me.buffer) ==
               CUSHARE_OK);
    DISMISS(owner);
}

enum { NAMES = 70 };

static void share_many_names(int64_t unused) {
    (void)unused;
    for (int i = 0; i < NAMES; i++) {
        char name[16];
        cs_format(name, sizeof name, "%d", i);
        CHECK_OK(cushare_buffer_share(me.buffer, name));
    }
}

static int count_call(void *calls) {
    ++*(int *)calls;
    return 0;
}

static void stuck_names_share_one_timeout(void) {
    test_peer *owner = start(NOWHERE);
    ASK(owner, become_in_directory, TEST_HOST);
    ASK(owner, create_buffer, 0);
    ASK(owner, share_many_names, 0);
    become_in_directory(TEST_HOST);
    test_stop(owner);
    char *json = NULL;
    /* The check is asked once in 50 ms of waiting at most, and less often on a slow machine. */
    int calls = 0;
    cushare_set_interrupt_check(count_call, &calls);
    CHECK_OK(cushare_list(me.context, 1000, &json));
    cushare_set_interrupt_check(NULL, NULL);
    CHECK(calls <= 26);
    CHECK_TEXT(json, "\"unanswered\":70");
    cushare_free(json);
    test_resume(owner);
    DISMISS(owner);
}

const test_case event_cases[] = {
    {"waiting/readers-and-drain", readers_and_drains_can_be_polled, ON_HOST | ON_VMM},
    {"waiting/background-open", an_open_can_be_polled, ON_HOST | ON_STAGED},
    {"waiting/interrupt-check", a_check_interrupts_within_the_minimum, ON_HOST},
    {"waiting/stuck-names", stuck_names_share_one_timeout, ON_HOST},
    {NULL},
};
