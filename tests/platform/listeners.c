/* Who owns an address, and what is left when the owner goes. */
#include "rig.h"
#include "runtime/context.h"

#include <stdio.h>

static void count_ours(void *count, const char *address) {
    *(size_t *)count += strcmp(address, rig_address()) == 0;
}

static size_t times_listed(const cs_os_namespace *name_space) {
    size_t count = 0;
    CHECK_OK(cs_os_namespace_list(name_space, count_ours, &count));
    return count;
}

static void listen_until_killed(void) {
    rig_listen(rig_open(test_argument()));
    YIELD(PARENT);
}

static void check_ownership(bool in_directory) {
    rig *self = rig_open(in_directory);
    cs_os_link *link;
    CHECK_FAILS(cs_os_connect(&self->name_space, rig_address(), &link), CUSHARE_NOT_FOUND, "");
    test_peer *owner = test_start_fresh(listen_until_killed, in_directory, NULL);
    AWAIT(owner);
    cs_os_listener *second;
    CHECK_FAILS(cs_os_listen(&self->name_space, rig_address(), NULL, &second), CUSHARE_NAME_IN_USE,
                "");
    rig_connect(self);
    CHECK_EQUAL(times_listed(&self->name_space), 1);

    test_kill(owner);
    CHECK_FAILS(cs_os_connect(&self->name_space, rig_address(), &link), CUSHARE_NOT_FOUND, "");
    TURN_UNTIL(self, self->client.ended == CUSHARE_PEER_LOST);
    rig_drop(&self->client);
    for (int i = 0; i < 3; i++) {
        rig_listen(self);
        cs_os_listener_close(self->listener);
        self->listener = NULL;
    }
    rig_listen(self);
    CHECK_FAILS(cs_os_listen(&self->name_space, rig_address(), NULL, &second), CUSHARE_NAME_IN_USE,
                "");
    rig_close(self);
    CHECK_EQUAL(rig_count_files(test_directory()), 0);
}

static void an_address_has_one_owner(void) {
    check_ownership(false);
}

static void an_address_in_a_directory_has_one_owner(void) {
    check_ownership(true);
}

/* As long as a label can be, and with what a table in /proc would mangle. */
static const char *awkward_label(void) {
    static char label[CUSHARE_MAX_NAME_BYTES + 1];
    cs_format(label, sizeof label, "a/b \xc3\xa9\n\\012 (deleted)%0300d", 7);
    return label;
}

static void listen_with_a_label(void) {
    rig *self = rig_open(test_argument());
    self->label = awkward_label();
    rig_listen(self);
    YIELD(PARENT);
}

/* The owner never turns its loop, so it helps no more than a stopped one. */
static void an_owner_is_known_without_its_help(void) {
    rig *self = rig_open(test_argument());
    cs_os_owner owner;
    test_peer *peer = test_start_fresh(listen_with_a_label, test_argument(), NULL);
    AWAIT(peer);
    cs_os_address_owner(&self->name_space, rig_address(), &owner);
    CHECK_EQUAL(owner.pid, test_pid(peer));
    CHECK(strcmp(owner.label, awkward_label()) == 0);
    CHECK_TEXT(owner.program, test_is_emulated() ? "platform_tests|qemu" : "platform_tests");
    CHECK(owner.user[0]);

    test_kill(peer);
    cs_os_address_owner(&self->name_space, rig_address(), &owner);
    CHECK(owner.pid == 0 && !owner.label[0] && !owner.program[0] && !owner.user[0]);

    static const char *const labels[] = {"camera", NULL};
    for (size_t i = 0; i < CS_COUNT(labels); i++) {
        CHECK_OK(cs_os_listen(&self->name_space, rig_address(), labels[i], &self->listener));
        cs_os_address_owner(&self->name_space, rig_address(), &owner);
        CHECK_EQUAL(owner.pid, uv_os_getpid());
        CHECK(strcmp(owner.label, labels[i] ? labels[i] : "") == 0);
        cs_os_listener_close(self->listener);
        self->listener = NULL;
        CHECK_EQUAL(rig_count_files(test_directory()), 0);
    }
    rig_close(self);
}

static void a_dead_owner_is_swept_away(void) {
    cs_os_namespace name_space = {.directory = test_directory()};
    char path[CS_PATH_BYTES];
    cs_format(path, sizeof path, "%s/notes.lock", name_space.directory);
    FILE *bystander = fopen(path, "w");
    CHECK(bystander && fclose(bystander) == 0);
    test_peer *owner = test_start_fresh(listen_until_killed, true, NULL);
    AWAIT(owner);
    CHECK_OK(cs_os_namespace_check(&name_space));
    CHECK_EQUAL(times_listed(&name_space), 1);
    test_kill(owner);
    CHECK_EQUAL(times_listed(&name_space), 0);
    CHECK_EQUAL(rig_count_files(name_space.directory), 1);
}

static void namespaces_are_separate(void) {
    char deep[CS_PATH_BYTES];
    cs_format(deep, sizeof deep, "%s/%060d/a b \xc3\xa9/%060d", test_directory(), 1, 2);
    rig *rigs[] = {rig_open(false), rig_open(true), rig_open(false)};
    rigs[2]->name_space.directory = deep;
    CHECK_OK(cs_os_namespace_check(&rigs[2]->name_space));
    for (size_t i = 0; i < CS_COUNT(rigs); i++) {
        CHECK_EQUAL(times_listed(&rigs[i]->name_space), 0);
        rig_listen(rigs[i]);
        rig_connect(rigs[i]);
        TURN_UNTIL(rigs[i], rigs[i]->accepted_count == 1);
        CHECK_EQUAL(times_listed(&rigs[i]->name_space), 1);
    }
    for (size_t i = 0; i < CS_COUNT(rigs); i++) {
        rig_close(rigs[i]);
    }
}

static void a_list_leaves_other_listeners_alone(void) {
    rig *self = rig_open(true);
    rig_listen(self);
    cushare_context_options options = {.struct_size = sizeof options,
                                       .location = CUSHARE_LOCATION_HOST,
                                       .directory = test_directory()};
    cushare_context *context;
    char *json;
    CHECK_OK(cushare_context_create(&options, &context));
    CHECK_OK(cushare_list(context, 0, &json));
    cushare_free(json);
    cushare_context_close(context);

    rig_connect(self);
    CHECK_OK(cs_os_link_send(self->client.link, "x", 1, NULL, 0));
    TURN_UNTIL(self, self->accepted[0].messages == 1);
    CHECK_EQUAL(self->accepted[0].last_length, 1);
    rig_close(self);
}

static void bad_namespaces_are_refused(void) {
    static const char *const bad_lists[] = {"somebody", "1000,", ",", "*,1000", "-1"};
    for (size_t i = 0; i < CS_COUNT(bad_lists); i++) {
        cs_os_namespace name_space = {test_directory(), bad_lists[i]};
        CHECK_FAILS(cs_os_namespace_check(&name_space), CUSHARE_INVALID_ARGUMENT, "");
    }
    CHECK_OK(cs_os_namespace_check(&(cs_os_namespace){test_directory(), "*"}));
    CHECK(cs_os_namespace_check(&(cs_os_namespace){own_program(), NULL}) != CUSHARE_OK);
}

static cushare_status open_context(const char *allowed_users, cushare_context **context) {
    cushare_context_options options = {.struct_size = sizeof options,
                                       .location = CUSHARE_LOCATION_HOST,
                                       .directory = test_directory(),
                                       .allowed_users = allowed_users};
    return cushare_context_create(&options, context);
}

static void users_are_given_by_name(void) {
    rig *self = rig_open(true);
    cs_os_owner owner;
    rig_listen(self);
    cs_os_address_owner(&self->name_space, rig_address(), &owner);
    rig_close(self);

    char id[CS_USER_ID_BYTES];
    char list[2 * CS_USER_ID_BYTES];
    cushare_context *context;
    CHECK_OK(cs_os_user_find(owner.user, id));
    CHECK_OK(cs_os_namespace_check(&(cs_os_namespace){test_directory(), id}));
    cs_format(list, sizeof list, " %s , %s", owner.user, id);
    CHECK_OK(open_context(list, &context));
    cs_format(list, sizeof list, "%s,%s", id, id);
    CHECK(strcmp(context->settings.name_space.allowed_users, list) == 0);
    cushare_context_close(context);

    cs_format(list, sizeof list, "%s,no such user", id);
    CHECK_FAILS(open_context(list, &context), CUSHARE_INVALID_ARGUMENT,
                "no user here is named \"no such user\"");
    static const char *const tails[] = {",", ", ,x", ",*"};
    for (size_t i = 0; i < CS_COUNT(tails); i++) {
        cs_format(list, sizeof list, "%s%s", id, tails[i]);
        CHECK_FAILS(open_context(list, &context), CUSHARE_INVALID_ARGUMENT, "with commas");
    }
}

static void write_until_told(void) {
    cushare_context *context;
    cushare_writer *writer;
    CHECK_OK(open_context(NULL, &context));
    CHECK_OK(cushare_writer_create(context, "theirs", NULL, &writer));
    YIELD(PARENT);
}

static void a_name_in_use_says_who_has_it(void) {
    cushare_context *context;
    cushare_writer *first;
    cushare_writer *second;
    CHECK_OK(open_context(NULL, &context));
    CHECK_OK(cushare_writer_create(context, "ours", NULL, &first));
    CHECK_FAILS(cushare_writer_create(context, "ours", NULL, &second), CUSHARE_NAME_IN_USE,
                "\"ours\" is in use by this very process");

    char words[64];
    test_peer *peer = test_start_fresh(write_until_told, 0, NULL);
    AWAIT(peer);
    cs_format(words, sizeof words, "a live process (pid %d, program platform_tests",
              (int)test_pid(peer));
    CHECK_FAILS(cushare_writer_create(context, "theirs", NULL, &second), CUSHARE_NAME_IN_USE,
                words);
    CHECK_TEXT(cushare_last_error(), ", user ");
    test_kill(peer);
    CHECK_OK(cushare_writer_close(first));
    cushare_context_close(context);
}

static uint32_t owners;
static uint32_t turns;
static const char *contested;

static void compete(void *name_space) {
    while (cs_load32(&turns) < 200) {
        cs_os_listener *listener;
        cushare_status status = cs_os_listen(name_space, contested, NULL, &listener);
        if (status == CUSHARE_OK) {
            CHECK_EQUAL(cs_add32(&owners, 1), 1);
            cs_os_thread_yield();
            cs_add32(&owners, -1);
            cs_add32(&turns, 1);
            cs_os_listener_close(listener);
        } else {
            CHECK_FAILS(status, CUSHARE_NAME_IN_USE, "");
            CHECK_OK(cs_os_namespace_check(name_space));
        }
    }
}

static void rivals_never_share_an_address(void) {
    cs_os_namespace name_space = {.directory = test_directory()};
    contested = rig_address();
    uv_thread_t threads[3];
    for (size_t i = 0; i < CS_COUNT(threads); i++) {
        CHECK_OK(cs_os_thread_start(&threads[i], compete, &name_space));
    }
    for (size_t i = 0; i < CS_COUNT(threads); i++) {
        uv_thread_join(&threads[i]);
    }
    CHECK_EQUAL(rig_count_files(name_space.directory), 0);
}

const test_case listener_cases[] = {
    {"listener/one-owner", an_address_has_one_owner, ON_HOST},
    {"listener/one-owner-in-a-directory", an_address_in_a_directory_has_one_owner, ON_HOST},
    {"listener/who-owns", an_owner_is_known_without_its_help, ON_HOST},
    {"listener/who-owns-in-a-directory", an_owner_is_known_without_its_help, ON_HOST, 0, 1},
    {"listener/sweep", a_dead_owner_is_swept_away, ON_HOST},
    {"listener/namespaces", namespaces_are_separate, ON_HOST},
    {"listener/not-listed", a_list_leaves_other_listeners_alone, ON_HOST},
    {"listener/bad-namespaces", bad_namespaces_are_refused, ON_HOST},
    {"listener/user-names", users_are_given_by_name, ON_HOST},
    {"listener/in-use", a_name_in_use_says_who_has_it, ON_HOST},
    {"listener/rivals", rivals_never_share_an_address, ON_HOST},
    {NULL}};
