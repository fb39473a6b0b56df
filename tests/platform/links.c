/* Messages and handles between two processes. */
#include "rig.h"

#define BACKLOG 80

static char largest[CS_MAX_MESSAGE_BYTES];

static void fill_largest(void) {
    for (size_t i = 0; i < sizeof largest; i++) {
        largest[i] = (char)(i % 251);
    }
}

static void echo_twice(void) {
    rig *self = rig_open(test_argument());
    rig_connect(self);
    rig_link *end = &self->client;
    for (size_t round = 1; round <= 2; round++) {
        TURN_UNTIL(self, end->messages == round);
        CHECK_OK(cs_os_link_send(end->link, end->last, end->last_length, NULL, 0));
    }
    TURN_UNTIL(self, end->ended == CUSHARE_PEER_LOST);
    rig_close(self);
}

static void messages_of_every_size_arrive_whole(void) {
    fill_largest();
    for (int in_directory = 0; in_directory < 2; in_directory++) {
        rig *self = rig_open(in_directory);
        rig_link *end = &self->accepted[0];
        rig_listen(self);
        test_peer *peer = test_start(echo_twice, in_directory);
        TURN_UNTIL(self, end->link);
        CHECK_OK(cs_os_link_send(end->link, largest, sizeof largest, NULL, 0));
        TURN_UNTIL(self, end->messages == 1);
        CHECK(end->last_length == sizeof largest && !memcmp(end->last, largest, sizeof largest));
        CHECK_OK(cs_os_link_send(end->link, "", 0, NULL, 0));
        TURN_UNTIL(self, end->messages == 2);
        CHECK_EQUAL(end->last_length, 0);
        CHECK_EQUAL(cs_os_link_peer_pid(end->link), test_pid(peer));
        rig_close(self);
        FINISH(peer);
    }
}

static void write_through_handles(void) {
    rig *self = rig_open(false);
    rig_connect(self);
    rig_link *end = &self->client;
    TURN_UNTIL(self, end->messages == 1);
    CHECK_EQUAL(end->handle_count, CS_MAX_MESSAGE_HANDLES);
    for (uint32_t i = 1; i < CS_MAX_MESSAGE_HANDLES; i++) {
        void *page;
        CHECK_OK(cs_os_memory_map(end->handles[i], sizeof i, 0, &page));
        cs_store32((uint32_t *)page, i);
        cs_os_memory_unmap(page, sizeof i);
    }
    CHECK_OK(cs_os_doorbell_check(end->handles[0]));
    cs_os_doorbell_ring(end->handles[0]);
    rig_close(self);
}

static void handles_arrive_in_order(void) {
    rig *self = rig_open(false);
    rig_listen(self);
    test_peer *peer = test_start(write_through_handles, 0);
    cs_handle doorbell;
    cs_handle handles[CS_MAX_MESSAGE_HANDLES];
    void *pages[CS_MAX_MESSAGE_HANDLES];
    CHECK_OK(cs_os_doorbell_create(&doorbell));
    CHECK_OK(cs_os_handle_duplicate(doorbell, &handles[0]));
    for (size_t i = 1; i < CS_COUNT(handles); i++) {
        CHECK_OK(cs_os_memory_create(sizeof(uint32_t), 0, &handles[i]));
        CHECK_OK(cs_os_memory_map(handles[i], sizeof(uint32_t), 0, &pages[i]));
    }
    TURN_UNTIL(self, self->accepted[0].link);
    CHECK_OK(cs_os_link_send(self->accepted[0].link, "x", 1, handles, CS_COUNT(handles)));
    for (size_t i = 0; i < CS_COUNT(handles); i++) {
        cs_os_handle_close(&handles[i]);
    }
    TURN_UNTIL(self, test_poll(doorbell, 0));
    for (size_t i = 1; i < CS_COUNT(handles); i++) {
        CHECK_EQUAL(cs_load32((uint32_t *)pages[i]), i);
        cs_os_memory_unmap(pages[i], sizeof(uint32_t));
    }
    cs_os_handle_close(&doorbell);
    rig_close(self);
    FINISH(peer);
}

static void send_backlog_and_wait(void) {
    cs_os_namespace name_space = {0};
    cs_os_link *link;
    CHECK_OK(cs_os_connect(&name_space, rig_address(), &link));
    AWAIT(PARENT);
    rig_send_numbers(link, BACKLOG);
    YIELD(PARENT);
    cs_os_link_close(link);
}

/* The peer leaves a message unread, which on Linux turns its close into a reset. */
static void check_backlog_then_end(bool killed) {
    rig *self = rig_open(false);
    rig_link *end = &self->accepted[0];
    end->numbered = true;
    rig_listen(self);
    test_peer *peer = test_start_fresh(send_backlog_and_wait, 0, NULL);
    TURN_UNTIL(self, end->link);
    rig_send_numbers(end->link, 1);
    YIELD(peer);
    if (killed) {
        test_kill(peer);
    } else {
        STEP(peer);
        FINISH(peer);
    }
    TURN_UNTIL(self, end->ended);
    CHECK_EQUAL(end->ended, CUSHARE_PEER_LOST);
    CHECK_EQUAL(end->messages, BACKLOG);
    CHECK_FAILS(cs_os_link_send(end->link, "x", 1, NULL, 0), CUSHARE_PEER_LOST, "");
    rig_close(self);
}

static void backlog_outlives_a_close(void) {
    check_backlog_then_end(false);
}

static void backlog_outlives_a_kill(void) {
    check_backlog_then_end(true);
}

static void no_event_follows_a_close_in_the_callback(void) {
    rig *self = rig_open(false);
    self->accepted[0].close_after = 2;
    rig_listen(self);
    rig_connect(self);
    rig_send_numbers(self->client.link, 5);
    TURN_UNTIL(self, self->client.ended == CUSHARE_PEER_LOST);
    CHECK_EQUAL(self->accepted[0].messages, 2);
    rig_close(self);
}

static void unread_messages_have_a_limit(void) {
    rig *self = rig_open(false);
    rig_link *end = &self->accepted[0];
    end->numbered = true;
    rig_listen(self);
    rig_connect(self);
    size_t sent = 0;
    cushare_status status;
    while ((status = cs_os_link_send(self->client.link, (const char *)&sent, sizeof sent, NULL,
                                     0)) == CUSHARE_OK) {
        CHECK(++sent < 1000000);
    }
    CHECK_FAILS(status, CUSHARE_LIMIT, "unread");
    CHECK(sent >= 100);
    while (end->messages < sent) {
        cs_os_loop_turn(self->loop, CS_NEVER);
    }
    rig_close(self);
}

static void send_from_a_thread(void *link) {
    for (int i = 0; i < BACKLOG / 4; i++) {
        CHECK_OK(cs_os_link_send(link, largest, 100, NULL, 0));
    }
}

static void threads_send_at_once(void) {
    rig *self = rig_open(false);
    rig_listen(self);
    rig_connect(self);
    uv_thread_t threads[4];
    for (size_t i = 0; i < CS_COUNT(threads); i++) {
        CHECK_OK(cs_os_thread_start(&threads[i], send_from_a_thread, self->client.link));
    }
    TURN_UNTIL(self, self->accepted[0].messages == BACKLOG);
    for (size_t i = 0; i < CS_COUNT(threads); i++) {
        uv_thread_join(&threads[i]);
    }
    CHECK_EQUAL(self->accepted[0].last_length, 100);
    rig_close(self);
}

static void abandon_a_handle(cs_handle handle) {
    rig *self = rig_open(false);
    rig_listen(self);
    rig_connect(self);
    TURN_UNTIL(self, self->accepted[0].link);
    CHECK_OK(cs_os_link_send(self->client.link, "x", 1, &handle, 1));
    rig_close(self);
}

static void unread_handles_do_not_leak(void) {
    cs_handle doorbell;
    CHECK_OK(cs_os_doorbell_create(&doorbell));
    abandon_a_handle(doorbell);
    test_resources before = test_count_resources();
    for (int i = 0; i < 20; i++) {
        abandon_a_handle(doorbell);
    }
    CHECK_FLAT(before);
    cs_os_handle_close(&doorbell);
}

const test_case link_cases[] = {
    {"link/sizes", messages_of_every_size_arrive_whole, ON_HOST},
    {"link/handles", handles_arrive_in_order, ON_HOST},
    {"link/backlog-after-close", backlog_outlives_a_close, ON_HOST},
    {"link/backlog-after-kill", backlog_outlives_a_kill, ON_HOST},
    {"link/close-in-callback", no_event_follows_a_close_in_the_callback, ON_HOST},
    {"link/unread-limit", unread_messages_have_a_limit, ON_HOST},
    {"link/threads", threads_send_at_once, ON_HOST},
    {"link/unread-handles", unread_handles_do_not_leak, ON_HOST},
    {NULL}};
