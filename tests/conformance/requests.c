/* Requests and replies. A request's pattern is its number, and a reply's is its request's plus 1.
 */
#include "suite.h"

#include <uv.h>

#define CLIENT OWNER
#define SERVER GUEST

static void create_server(int64_t unused) {
    (void)unused;
    cushare_reader_options options = SIZED(cushare_reader_options, .serves_requests = 1);
    CHECK_OK(cushare_reader_create(me.context, test_name(), &options, &me.reader));
}

static void create_replica(int64_t unused) {
    (void)unused;
    cushare_reader_options options =
        SIZED(cushare_reader_options, .serves_requests = 1, .shared = 1);
    CHECK_OK(cushare_reader_create(me.context, test_name(), &options, &me.reader));
}

static void open_client_with(cushare_client_options options) {
    CHECK_OK(cushare_client_open(me.context, test_name(), &options, PATIENT_MS, &me.client));
}

static void open_client(int64_t max_held) {
    open_client_with(SIZED(cushare_client_options, .max_held = (uint32_t)max_held));
}

static void send_requests(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        cushare_frame *frame = NULL;
        CHECK_OK(
            cushare_client_acquire(me.client, FRAME_BYTES, NULL, me.stream, PATIENT_MS, &frame));
        test_fill(me.end, cushare_frame_data(frame), FRAME_BYTES, frame_info(frame).request,
                  me.stream);
        CHECK_OK(cushare_frame_publish(frame, me.stream));
    }
}

static void take_request(int64_t index) {
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &me.held[index]));
    CHECK_PATTERN(me.end, cushare_frame_data(me.held[index]), FRAME_BYTES,
                  frame_info(me.held[index]).request);
}

static void drop_request(int64_t index) {
    CHECK_OK(cushare_frame_release(me.held[index], me.stream));
    me.held[index] = NULL;
}

/* Replies get longer, so that their ring grows. */
static uint64_t reply_bytes(uint64_t request) {
    return 1000 + request % 32 * 9001;
}

static void answer(int64_t index) {
    uint64_t request = frame_info(me.held[index]).request;
    cushare_frame *reply = NULL;
    CHECK_OK(
        cushare_frame_acquire_reply(me.held[index], reply_bytes(request), NULL, me.stream, &reply));
    test_fill(me.end, cushare_frame_data(reply), reply_bytes(request), request + 1, me.stream);
    CHECK_OK(cushare_frame_publish(reply, me.stream));
    drop_request(index);
}

static void serve(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        take_request(0);
        answer(0);
    }
}

/* 0 is any. Gives the request's number. */
static uint64_t take_reply(uint64_t request) {
    cushare_frame *reply = NULL;
    CHECK_OK(cushare_client_receive(me.client, &request, me.stream, PATIENT_MS, &reply));
    CHECK_EQUAL(frame_info(reply).request, request);
    CHECK_EQUAL(cushare_frame_bytes(reply), reply_bytes(request));
    CHECK_PATTERN(me.end, cushare_frame_data(reply), reply_bytes(request), request + 1);
    CHECK_OK(cushare_frame_release(reply, me.stream));
    return request;
}

static void take_replies(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        take_reply(0);
    }
}

static void call(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        send_requests(1);
        take_reply(0);
    }
}

static void expect_end(uint64_t request, cushare_status status, const char *words) {
    cushare_frame *reply = NULL;
    CHECK_FAILS(cushare_client_receive(me.client, &request, me.stream, time_for(status), &reply),
                status, words);
    CHECK(!reply);
}

static test_peer *call_peer(int64_t max_held) {
    test_peer *server = start(SERVER);
    become(CLIENT);
    ASK(server, create_server, 0);
    open_client(max_held);
    return server;
}

static test_peer *start_client(void) {
    test_peer *client = start(CLIENT);
    ASK(client, open_client, 0);
    return client;
}

static void each_client_gets_its_own_replies(void) {
    become(SERVER);
    create_server(0);
    test_peer *clients[] = {start_client(), start_client(), start_client()};
    for (int i = 0; i < 3; i++) {
        begin(clients[i], call, 10 + 10 * (int64_t)i);
    }
    serve(60);
    for (int i = 0; i < 3; i++) {
        COMPLETE(clients[i]);
        DISMISS(clients[i]);
    }
    expect_receive(CUSHARE_TIMEOUT);
}

static void replies_come_in_any_order(void) {
    test_peer *server = call_peer(3);
    send_requests(3);
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_client_acquire(me.client, 1, NULL, me.stream, 0, &frame), CUSHARE_LIMIT,
                "max_held");
    for (int i = 0; i < 3; i++) {
        ASK(server, take_request, i);
    }
    CHECK(!is_ready(cushare_client_waitable(me.client), BRIEF_MS));
    ASK(server, answer, 2);
    CHECK(is_ready(cushare_client_waitable(me.client), PATIENT_MS));
    expect_end(1, CUSHARE_TIMEOUT, "cancel");
    ASK(server, answer, 0);
    take_reply(1);
    CHECK_EQUAL(take_reply(0), 3);
    expect_end(3, CUSHARE_INVALID_STATE, "not out");
    ASK(server, answer, 1);
    take_reply(2);
    DISMISS(server);
}

static void echo(int64_t unused) {
    (void)unused;
    take_request(0);
    cushare_description description = EMPTY(cushare_description);
    CHECK_OK(cushare_frame_get_description(me.held[0], &description));
    CHECK_OK(cushare_frame_reply(me.held[0], cushare_frame_data(me.held[0]), FRAME_BYTES,
                                 &description, me.stream));
    CHECK_FAILS(cushare_frame_reject(me.held[0], "twice"), CUSHARE_INVALID_STATE, "already");
    drop_request(0);
}

static void copies_keep_their_descriptions(void) {
    test_peer *server = call_peer(0);
    void *data = test_allocate(me.end, FRAME_BYTES);
    uint64_t request = 0;
    test_fill(me.end, data, FRAME_BYTES, 1, me.stream);
    CHECK_OK(cushare_client_send(me.client, data, FRAME_BYTES, sample_description(), me.stream,
                                 PATIENT_MS, &request));
    ASK(server, echo, 0);
    CHECK_OK(cushare_client_receive(me.client, &request, me.stream, PATIENT_MS, &me.held[0]));
    cushare_description description = EMPTY(cushare_description);
    CHECK_OK(cushare_frame_get_description(me.held[0], &description));
    check_sample_description(&description);
    CHECK_PATTERN(me.end, cushare_frame_data(me.held[0]), FRAME_BYTES, 1);
    DISMISS(server);
}

static void refuse_three_ways(int64_t unused) {
    (void)unused;
    cushare_frame *reply = NULL;
    take_request(0);
    CHECK_OK(cushare_frame_reject(me.held[0], "100%s wrong\x1b[2J"));
    drop_request(0);
    take_request(0);
    drop_request(0);
    take_request(0);
    CHECK_OK(cushare_frame_acquire_reply(me.held[0], 8, NULL, me.stream, &reply));
    drop_request(0);
    CHECK_OK(cushare_frame_release(reply, me.stream));
}

static void a_request_without_a_reply_is_rejected(void) {
    test_peer *server = call_peer(0);
    send_requests(3);
    ASK(server, refuse_three_ways, 0);
    expect_end(1, CUSHARE_REJECTED, "100%s wrong");
    CHECK(!strchr(cushare_last_error(), '\x1b'));
    expect_end(2, CUSHARE_REJECTED, "without an answer");
    expect_end(3, CUSHARE_REJECTED, "discarded");
    DISMISS(server);
}

static void lose_server(bool is_killed) {
    test_peer *server = call_peer(0);
    send_requests(3);
    ASK(server, serve, 1);
    ASK(server, take_request, 0);
    take_reply(1);
    if (is_killed) {
        test_kill(server);
    } else {
        ASK(server, close_reader, 0);
    }
    expect_end(3, CUSHARE_NOT_TAKEN, "safe to send again");
    expect_end(2, CUSHARE_PEER_LOST, "was taken");
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_client_acquire(me.client, 1, NULL, me.stream, 0, &frame), CUSHARE_NOT_TAKEN,
                "open another");
    if (!is_killed) {
        DISMISS(server);
    }
}

static void a_killed_server_says_what_it_took(void) {
    lose_server(true);
}

static void a_closed_server_says_what_it_took(void) {
    lose_server(false);
}

static void a_reply_outlives_a_server_that_closes(void) {
    test_peer *server = call_peer(0);
    send_requests(1);
    ASK(server, serve, 1);
    DISMISS(server);
    take_reply(1);
}

static void cancelling_says_whether_it_was_taken(void) {
    test_peer *server = call_peer(2);
    int may_be_taken = -1;
    send_requests(2);
    ASK(server, take_request, 0);
    CHECK_OK(cushare_client_cancel(me.client, 1, &may_be_taken));
    CHECK_EQUAL(may_be_taken, 1);
    CHECK_OK(cushare_client_cancel(me.client, 2, &may_be_taken));
    CHECK_EQUAL(may_be_taken, 0);
    CHECK_FAILS(cushare_client_cancel(me.client, 2, NULL), CUSHARE_INVALID_STATE, "not out");
    ASK(server, answer, 0);
    begin(server, serve, 10);
    for (uint64_t request = 3; request < 13; request++) {
        send_requests(1);
        CHECK_EQUAL(take_reply(0), request);
    }
    COMPLETE(server);
    DISMISS(server);
}

static void a_stopped_or_dead_client_delays_nobody(void) {
    become(SERVER);
    create_server(0);
    test_peer *stopped = start_client();
    test_peer *dead = start_client();
    test_peer *other = start_client();
    ASK(dead, send_requests, 1);
    take_request(1);
    ASK(stopped, send_requests, 4);
    for (int i = 2; i < 6; i++) {
        take_request(i);
    }
    test_stop(stopped);
    test_kill(dead);
    for (int i = 1; i < 6; i++) {
        answer(i);
    }
    begin(other, call, 10);
    serve(10);
    COMPLETE(other);
    test_resume(stopped);
    ASK(stopped, take_replies, 4);
    DISMISS(stopped);
    DISMISS(other);
}

static void clients_that_come_and_go_leave_nothing(void) {
    become(SERVER);
    create_server(0);
    test_peer *client = start(CLIENT);
    test_resources before = {0};
    for (int i = 0; i < 12; i++) {
        ASK(client, open_client, 0);
        begin(client, call, 1);
        serve(1);
        COMPLETE(client);
        ASK(client, close_client, 0);
        expect_receive(CUSHARE_TIMEOUT);
        before = i == 1 ? test_count_resources() : before;
    }
    CHECK_FLAT(before);
    DISMISS(client);
}

/* The later replies are in a segment that the client has had no chance to ask about. */
static void a_stopped_client_gets_the_replies_of_a_closed_server(void) {
    become(SERVER);
    create_server(0);
    test_peer *client = start_client();
    ASK(client, send_requests, MAX_HELD);
    for (int i = 0; i < MAX_HELD; i++) {
        take_request(i);
    }
    test_stop(client);
    for (int i = 0; i < MAX_HELD; i++) {
        answer(i);
    }
    close_reader(0);
    test_resume(client);
    ASK(client, take_replies, MAX_HELD);
    DISMISS(client);
}

static void the_default_window_is_the_largest(void) {
    test_peer *server = call_peer(0);
    send_requests(128);
    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_client_acquire(me.client, 1, NULL, me.stream, CUSHARE_FOREVER, &frame),
                CUSHARE_LIMIT, "max_held");
    ASK(server, serve, 128);
    take_replies(128);
    DISMISS(server);
}

enum { CALLERS = 6, CALLS_EACH = 40 };

static void call_from_thread(void *unused) {
    (void)unused;
    for (int i = 0; i < CALLS_EACH; i++) {
        uint64_t request = 0;
        cushare_frame *reply = NULL;
        CHECK_OK(cushare_client_send(me.client, NULL, 0, NULL, NULL, PATIENT_MS, &request));
        CHECK_FAILS(cushare_client_receive(me.client, &request, NULL, PATIENT_MS, &reply),
                    CUSHARE_REJECTED, "without an answer");
    }
}

static void drop_requests(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &me.held[0]));
        drop_request(0);
    }
}

static void threads_wait_for_room(void) {
    test_peer *server = call_peer(1);
    uv_thread_t threads[CALLERS];
    begin(server, drop_requests, (int64_t)CALLERS * CALLS_EACH);
    for (int i = 0; i < CALLERS; i++) {
        CHECK(uv_thread_create(&threads[i], call_from_thread, NULL) == 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        uv_thread_join(&threads[i]);
    }
    COMPLETE(server);
    DISMISS(server);
}

/* == Restarts and replicas == */

static void a_follower_sends_again_what_was_not_taken(void) {
    test_peer *first = start(SERVER);
    test_peer *second = start(SERVER);
    become(CLIENT);
    ASK(first, create_server, 0);
    open_client_with(SIZED(cushare_client_options, .follow = 1));
    send_requests(3);
    ASK(first, take_request, 0);
    test_kill(first);
    expect_end(1, CUSHARE_PEER_LOST, "was taken");
    expect_end(2, CUSHARE_TIMEOUT, "no server now");
    ASK(second, create_server, 0);
    ASK(second, serve, 2);
    CHECK_EQUAL(take_reply(0), 2);
    CHECK_EQUAL(take_reply(0), 3);
    ASK(second, expect_receive, CUSHARE_TIMEOUT);
    DISMISS(second);
}

static void close_and_keep_requests(int64_t unused) {
    (void)unused;
    cushare_reader_close(me.reader);
    me.reader = NULL;
}

static void a_replica_that_closes_finishes_what_it_took(void) {
    test_peer *first = start(SERVER);
    test_peer *second = start(SERVER);
    become(CLIENT);
    ASK(first, create_replica, 0);
    open_client(0);
    send_requests(2);
    ASK(first, take_request, 0);
    ASK(second, create_replica, 0);
    ASK(first, close_and_keep_requests, 0);
    ASK(second, serve, 1);
    take_reply(2);
    ASK(first, answer, 0);
    DISMISS(first);
    take_reply(1);
    begin(second, serve, 5);
    call(5);
    COMPLETE(second);
    DISMISS(second);
}

/* == Streams. A part's pattern is its count. == */

enum { PART_BYTES = 3001, MANY_PARTS = 100 };

static void send_parts(int64_t count) {
    void *data = test_allocate(me.end, PART_BYTES);
    for (int64_t i = 1; i <= count; i++) {
        test_fill(me.end, data, PART_BYTES, (uint64_t)i, me.stream);
        CHECK_OK(cushare_frame_send_part(me.held[0], data, PART_BYTES, NULL, me.stream, 0));
    }
}

static void take_parts(uint64_t request, uint64_t count) {
    for (uint64_t i = 1; i <= count; i++) {
        cushare_frame *part = NULL;
        CHECK_OK(cushare_client_receive(me.client, &request, me.stream, PATIENT_MS, &part));
        CHECK(frame_info(part).is_part);
        CHECK_PATTERN(me.end, cushare_frame_data(part), PART_BYTES, i);
        if (i == 1) {
            expect_end(request, CUSHARE_LIMIT, "release it first");
        }
        CHECK_OK(cushare_frame_release(part, me.stream));
    }
}

static test_peer *stream_from_peer(uint32_t takes_parts) {
    test_peer *server = start(SERVER);
    become(CLIENT);
    ASK(server, create_server, 0);
    open_client_with(SIZED(cushare_client_options, .takes_parts = takes_parts));
    send_requests(1);
    ASK(server, take_request, 0);
    return server;
}

static void an_unread_stream_waits_whole_and_delays_no_other(void) {
    test_peer *server = stream_from_peer(1);
    ASK(server, send_parts, MANY_PARTS);
    ASK(server, answer, 0);
    begin(server, serve, 1);
    send_requests(1);
    take_reply(2);
    COMPLETE(server);
    uint64_t ready = 0;
    CHECK_OK(cushare_client_next_ready(me.client, &ready));
    CHECK_EQUAL(ready, 1);
    CHECK_FAILS(cushare_client_next_ready(me.client, &ready), CUSHARE_NOT_FOUND, "no further");
    CHECK(!is_ready(cushare_client_waitable(me.client), 0));
    begin(server, close_reader, 0);
    take_parts(1, MANY_PARTS);
    take_reply(1);
    COMPLETE(server);
    DISMISS(server);
}

static void other_clients_get_only_the_reply(void) {
    test_peer *server = stream_from_peer(0);
    ASK(server, send_parts, MANY_PARTS);
    ASK(server, answer, 0);
    take_reply(1);
    DISMISS(server);
}

static void expect_cancelled(int64_t unused) {
    (void)unused;
    CHECK(frame_info(me.held[0]).is_cancelled);
    CHECK_FAILS(cushare_frame_send_part(me.held[0], NULL, 0, NULL, me.stream, 0), CUSHARE_PEER_LOST,
                "cancelled");
    answer(0);
}

static void the_server_hears_of_a_cancelled_stream(void) {
    test_peer *server = stream_from_peer(1);
    ASK(server, send_parts, MANY_PARTS);
    take_parts(1, 2);
    CHECK_OK(cushare_client_cancel(me.client, 1, NULL));
    ASK(server, expect_cancelled, 0);
    begin(server, serve, 3);
    call(3);
    COMPLETE(server);
    DISMISS(server);
}

const test_case request_cases[] = {
    {"request/own-replies", each_client_gets_its_own_replies,
     ON_PAIRS | ON_ERROR_71 | ON_IMPORT_FAILS},
    {"request/any-order", replies_come_in_any_order, ON_PAIRS},
    {"request/copies", copies_keep_their_descriptions, ON_PAIRS},
    {"request/rejected", a_request_without_a_reply_is_rejected, ON_PAIRS},
    {"request/server-killed", a_killed_server_says_what_it_took, ON_TRANSPORTS},
    {"request/server-closed", a_closed_server_says_what_it_took, ON_TRANSPORTS},
    {"request/last-reply", a_reply_outlives_a_server_that_closes, ON_PAIRS},
    {"request/cancel", cancelling_says_whether_it_was_taken, ON_PAIRS},
    {"request/stuck-clients", a_stopped_or_dead_client_delays_nobody, ON_PAIRS},
    {"request/flat", clients_that_come_and_go_leave_nothing, ON_TRANSPORTS},
    {"request/closed-while-stopped", a_stopped_client_gets_the_replies_of_a_closed_server,
     ON_VMM | ON_STAGED | ON_HOST | ON_ERROR_71 | ON_IMPORT_FAILS},
    {"request/window", the_default_window_is_the_largest, ON_VMM | ON_HOST},
    {"request/threads", threads_wait_for_room, ON_HOST},
    {"request/follow", a_follower_sends_again_what_was_not_taken, ON_PAIRS},
    {"request/replicas", a_replica_that_closes_finishes_what_it_took, ON_VMM | ON_STAGED | ON_HOST},
    {"request/parts", an_unread_stream_waits_whole_and_delays_no_other, ON_PAIRS},
    {"request/parts-unasked", other_clients_get_only_the_reply, ON_HOST},
    {"request/parts-cancelled", the_server_hears_of_a_cancelled_stream, ON_STAGED | ON_HOST},
    {NULL},
};
