/* Handles between processes, in each direction, when either side is out of the other's reach. */
#include "cases.h"

#include <sddl.h>

enum { CLIENT_SENDS = 1, CLIENT_ELEVATED = 2, SERVER_ELEVATED = 4, ARRANGEMENTS = 6 };

/* What elevation does to an ordinary process of the same user: it can watch this one, and no more.
 * An access list can do that without a prompt. */
static void act_elevated(void) {
    char text[64];
    PSECURITY_DESCRIPTOR descriptor = NULL;
    cs_format(text, sizeof text, "D:P(A;;0x%lx;;;WD)",
              (DWORD)(SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_TERMINATE));
    CHECK(ConvertStringSecurityDescriptorToSecurityDescriptorA(text, SDDL_REVISION_1, &descriptor,
                                                               NULL));
    CHECK(SetKernelObjectSecurity(GetCurrentProcess(), DACL_SECURITY_INFORMATION, descriptor));
    LocalFree(descriptor);
}

static void check_reach(const rig_link *end, bool peer_elevated) {
    HANDLE peer = OpenProcess(PROCESS_DUP_HANDLE, FALSE, (DWORD)cs_os_link_peer_pid(end->link));
    if (peer && peer_elevated) {
        test_skip("this account's debug privilege overrides a process's access list");
    }
    CHECK(peer || peer_elevated);
    cs_win_close(&peer);
}

/* The tracer is a named event, and the name lasts as long as any process has a handle. */
static bool tracer_exists(void) {
    HANDLE event = OpenEventA(SYNCHRONIZE, FALSE, rig_address());
    bool exists = event != NULL;
    cs_win_close(&event);
    return exists;
}

static cushare_status send_tracer(cs_os_link *link) {
    cs_handle tracer = (cs_handle)CreateEventA(NULL, TRUE, TRUE, rig_address());
    CHECK(tracer);
    cushare_status status = cs_os_link_send(link, "x", 1, &tracer, 1);
    cs_os_handle_close(&tracer);
    return status;
}

/* Joins the two sides, in the order that start_pair sets. */
static rig_link *meet(rig *self, bool is_client) {
    int64_t how = test_argument();
    rig_link *end = is_client ? &self->client : &self->accepted[0];
    if (how & (is_client ? CLIENT_ELEVATED : SERVER_ELEVATED)) {
        act_elevated();
    }
    if (is_client) {
        rig_connect(self);
    } else {
        rig_listen(self);
        STEP(PARENT);
        TURN_UNTIL(self, end->link);
    }
    check_reach(end, how & (is_client ? SERVER_ELEVATED : CLIENT_ELEVATED));
    STEP(PARENT);
    return end;
}

/* Obeys one-letter commands until told to quit. Its loop turns only when it is told to read. */
static void act(bool is_client) {
    rig *self = rig_open(false);
    rig_link *end = meet(self, is_client);
    for (char command; (command = HEAR(PARENT)[0]) != 'q'; STEP(PARENT)) {
        if (command == 's') {
            CHECK_OK(send_tracer(end->link));
        } else if (command == 'f') {
            CHECK_FAILS(send_tracer(end->link), CUSHARE_PEER_LOST, "closed");
        } else if (command == 'r') {
            TURN_UNTIL(self, end->messages == 1);
            CHECK(end->handle_count == 1 && test_poll(end->handles[0], 0));
        } else if (command == 'e') {
            TURN_UNTIL(self, end->ended == CUSHARE_PEER_LOST);
            CHECK_EQUAL(end->messages, 0);
        } else {
            rig_drop(end);
        }
    }
    rig_close(self);
}

static void act_as_client(void) {
    act(true);
}

static void act_as_server(void) {
    act(false);
}

typedef struct pair {
    test_peer *sender;
    test_peer *receiver;
    bool receiver_elevated;
} pair;

static pair start_pair(int how) {
    test_peer *server = test_start_fresh(act_as_server, how, NULL);
    AWAIT(server);
    test_peer *client = test_start_fresh(act_as_client, how, NULL);
    AWAIT(client);
    AWAIT(server);
    return how & CLIENT_SENDS ? (pair){client, server, (how & SERVER_ELEVATED) != 0}
                              : (pair){server, client, (how & CLIENT_ELEVATED) != 0};
}

static void order(test_peer *peer, const char *command) {
    test_tell(peer, command);
    AWAIT(peer);
}

static void dismiss(test_peer *peer) {
    test_tell(peer, "quit");
    FINISH(peer);
}

static void check_released(pair both) {
    EVENTUALLY(!tracer_exists());
    if (both.sender) {
        dismiss(both.sender);
    }
    if (both.receiver) {
        dismiss(both.receiver);
    }
}

static void handle_outlives_the_senders_close(void) {
    for (int how = 0; how < ARRANGEMENTS; how++) {
        pair both = start_pair(how);
        order(both.sender, "send");
        order(both.sender, "close");
        order(both.receiver, "read");
        CHECK(tracer_exists());
        order(both.receiver, "close");
        check_released(both);
    }
}

static void pushed_handle_outlives_the_senders_death(void) {
    for (int how = 0; how < ARRANGEMENTS; how++) {
        pair both = start_pair(how);
        order(both.sender, "send");
        test_kill(both.sender);
        both.sender = NULL;
        order(both.receiver, both.receiver_elevated ? "end" : "read");
        order(both.receiver, "close");
        check_released(both);
    }
}

static void abandoned_handle_is_closed(void) {
    for (int how = 0; how < 2 * ARRANGEMENTS; how++) {
        pair both = start_pair(how / 2);
        order(both.sender, "send");
        CHECK(tracer_exists());
        if (how % 2) {
            order(both.sender, "close");
            order(both.receiver, "close");
        } else {
            order(both.receiver, "close");
            order(both.sender, "fail");
            order(both.sender, "close");
        }
        check_released(both);
    }
}

static void receivers_death_frees_the_handle(void) {
    for (int how = 0; how < ARRANGEMENTS; how++) {
        pair both = start_pair(how);
        order(both.sender, "send");
        order(both.sender, "close");
        test_kill(both.receiver);
        both.receiver = NULL;
        check_released(both);
    }
}

static void connect_send_and_wait(void) {
    cs_os_namespace name_space = {0};
    cs_os_link *link = NULL;
    CHECK_OK(cs_os_connect(&name_space, rig_address(), &link));
    CHECK_OK(send_tracer(link));
    YIELD(PARENT);
}

static void client_dies_before_it_is_accepted(void) {
    for (int accepts = 0; accepts < 2; accepts++) {
        rig *self = rig_open(false);
        rig_listen(self);
        test_peer *client = test_start_fresh(connect_send_and_wait, 0, NULL);
        AWAIT(client);
        test_kill(client);
        CHECK(tracer_exists());
        if (accepts) {
            TURN_UNTIL(self, self->accepted[0].ended == CUSHARE_PEER_LOST);
            CHECK_EQUAL(self->accepted[0].handle_count, 1);
        }
        rig_close(self);
        CHECK(!tracer_exists());
    }
}

static void connect_out_of_reach(void) {
    act_elevated();
    rig *self = rig_open(false);
    CHECK_OK(cs_os_connect(&self->name_space, rig_address(), &self->client.link));
    check_reach(&self->client, true);
    EVENTUALLY(cs_os_link_send(self->client.link, "", 0, NULL, 0) == CUSHARE_DENIED);
    rig_start(self, &self->client);
    TURN_UNTIL(self, self->client.ended);
    CHECK_FAILS(self->client.ended, CUSHARE_DENIED, "neither process");
    rig_close(self);
}

static void listen_out_of_reach(void) {
    act_elevated();
    rig *self = rig_open(false);
    rig_listen(self);
    cs_handle done = (cs_handle)CreateEventA(NULL, TRUE, FALSE, rig_address());
    STEP(PARENT);
    TURN_UNTIL(self, test_poll(done, 0));
    CHECK_EQUAL(self->accepted_count, 0);
    cs_os_handle_close(&done);
    rig_close(self);
}

static void neither_side_can_reach_the_other(void) {
    HANDLE done = CreateEventA(NULL, TRUE, FALSE, rig_address());
    test_peer *server = test_start_fresh(listen_out_of_reach, 0, NULL);
    AWAIT(server);
    FINISH(test_start_fresh(connect_out_of_reach, 0, NULL));
    CHECK(SetEvent(done));
    FINISH(server);
    CloseHandle(done);
}

const test_case handle_cases[] = {
    {"handles/after-close", handle_outlives_the_senders_close, ON_HOST},
    {"handles/after-death", pushed_handle_outlives_the_senders_death, ON_HOST},
    {"handles/abandoned", abandoned_handle_is_closed, ON_HOST},
    {"handles/receiver-dies", receivers_death_frees_the_handle, ON_HOST},
    {"handles/before-accept", client_dies_before_it_is_accepted, ON_HOST},
    {"handles/out-of-reach", neither_side_can_reach_the_other, ON_HOST},
    {NULL}};
