/* Users who share a directory. This process is root, and starts a peer for each act of a user. */
#include "rig.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ANN 54321
#define BOB 54322
#define EVE 54323 /* whom nobody allows, and who is not in the team */
#define TEAM 54320
#define FRIENDS "0," TEST_QUOTE(ANN) "," TEST_QUOTE(BOB)

/* A peer's argument is its user, with these. */
enum { USER = 0xffff, ALLOWS_FRIENDS = 1 << 16, ALLOWS_ALL = 1 << 17 };

static void set_directory(uid_t user, gid_t group, mode_t mode) {
    if (geteuid() != 0 || chown(test_directory(), user, group) != 0) {
        test_skip("only root can act as another user");
    }
    CHECK_EQUAL(chmod(test_directory(), mode), 0);
}

static void need_access_lists(void) {
    struct posix_acl_xattr_header none = {POSIX_ACL_XATTR_VERSION};
    if (setxattr(test_directory(), "system.posix_acl_access", &none, sizeof none, 0) != 0) {
        test_skip("this file system has no access lists");
    }
}

/* The umask is the narrowest that a service would have. */
static rig *become_user(void) {
    uid_t user = (uid_t)(test_argument() & USER);
    rig *self = rig_open(false);
    self->name_space.directory = test_directory();
    self->name_space.allowed_users = test_argument() & ALLOWS_ALL       ? "*"
                                     : test_argument() & ALLOWS_FRIENDS ? FRIENDS
                                                                        : NULL;
    self->label = "camera";
    umask(S_IRWXG | S_IRWXO);
    CHECK_EQUAL(setgroups(user == EVE ? 0 : 1, &(gid_t){TEAM}), 0);
    CHECK(setresgid(user, user, user) == 0 && setresuid(user, user, user) == 0);
    return self;
}

static void report(cushare_status status, const char *success) {
    char line[CS_MESSAGE_BYTES];
    cs_format(line, sizeof line, "%s %s", cushare_status_name(status),
              status == CUSHARE_OK ? success : cushare_last_error());
    test_tell(PARENT, line);
}

/* It ends when it is told anything. */
static void try_to_own(void) {
    rig *self = become_user();
    cushare_status status =
        cs_os_listen(&self->name_space, rig_address(), self->label, &self->listener);
    report(status, "");
    HEAR(PARENT);
    rig_close(self);
    _exit(0);
}

static test_peer *start_owner(int64_t who) {
    test_peer *peer = test_start_fresh(try_to_own, who, NULL);
    CHECK_TEXT(HEAR(peer), "CUSHARE_OK");
    return peer;
}

static void stop_owner(test_peer *peer) {
    test_tell(peer, "stop");
    CHECK_EQUAL(test_wait_exit(peer), 0);
}

static void try_to_connect(void) {
    rig *self = become_user();
    cushare_status status = cs_os_connect(&self->name_space, rig_address(), &self->client.link);
    char pid[24];
    cs_format(pid, sizeof pid, "%d", status ? 0 : (int)cs_os_link_peer_pid(self->client.link));
    report(status, pid);
}

static void sweep(void) {
    report(cs_os_namespace_check(&become_user()->name_space), "");
}

static void look(void) {
    cs_os_owner owner;
    char line[CS_MESSAGE_BYTES];
    cs_os_address_owner(&become_user()->name_space, rig_address(), &owner);
    cs_format(line, sizeof line, "%d %s %s [%s]", (int)owner.pid, owner.user,
              test_is_emulated() && strstr(owner.program, "qemu") ? "platform_tests"
                                                                  : owner.program,
              owner.label);
    test_tell(PARENT, line);
}

static void expect(test_body act, int64_t who, const char *words) {
    test_peer *peer = test_start_fresh(act, who, NULL);
    CHECK_TEXT(HEAR(peer), words);
    test_kill(peer);
}

static void expect_to_reach(int64_t who, const test_peer *owner) {
    char words[64];
    cs_format(words, sizeof words, "CUSHARE_OK %d", (int)test_pid(owner));
    expect(try_to_connect, who, words);
}

static const char *file_path(const char *suffix) {
    static char path[CS_PATH_BYTES];
    cs_format(path, sizeof path, "%s/cushare-%s%s", test_directory(), rig_address(), suffix);
    return path;
}

static void call_root(void) {
    rig *self = become_user();
    cushare_status status = cs_os_connect(&self->name_space, rig_address(), &self->client.link);
    if (status == CUSHARE_OK) {
        rig_start(self, &self->client);
        status = cs_os_link_send(self->client.link, "x", 1, NULL, 0);
    }
    if (status == CUSHARE_OK) {
        TURN_UNTIL(self, self->client.ended || self->client.messages > 0);
        status = self->client.ended;
    }
    report(status, "");
    _exit(0);
}

static bool has_exited(const test_peer *peer) {
    siginfo_t change = {0};
    waitid(P_PID, (id_t)test_pid(peer), &change, WEXITED | WNOHANG | WNOWAIT);
    return change.si_pid != 0;
}

static void check_call(const char *listener_allows, int64_t caller, const char *words) {
    rig *self = rig_open(true);
    rig_link *end = &self->accepted[0];
    self->name_space.allowed_users = listener_allows;
    rig_listen(self);
    test_peer *peer = test_start_fresh(call_root, caller, NULL);
    TURN_UNTIL(self, end->messages > 0 || has_exited(peer));
    if (end->messages > 0) {
        rig_send_numbers(end->link, 1);
    }
    CHECK_TEXT(HEAR(peer), words);
    CHECK_EQUAL(test_wait_exit(peer), 0);
    rig_close(self);
}

static void both_sides_must_consent(void) {
    const char *refused = "does not allow user 54321; add 54321 to the peer's CUSHARE_ALLOW_USERS";
    set_directory(0, 0, 01777);
    check_call(NULL, ANN | ALLOWS_FRIENDS, refused);
    check_call("12", ANN | ALLOWS_FRIENDS, refused);
    check_call("*", ANN, "CUSHARE_DENIED this process does not allow the peer's user root");
    check_call(NULL, ANN, "54321 to the peer's CUSHARE_ALLOW_USERS, and root to this process's");
    check_call("12, " TEST_QUOTE(ANN), ANN | ALLOWS_FRIENDS, "CUSHARE_OK");
}

static void check_restarts(int64_t allows) {
    test_peer *owner = start_owner(ANN | allows);
    for (int round = 0; round < 3; round++) {
        int64_t heir = (round % 2 ? ANN : BOB) | allows;
        expect(try_to_own, heir, "CUSHARE_NAME_IN_USE");
        expect(try_to_connect, heir, allows ? "CUSHARE_OK" : "CUSHARE_DENIED");
        test_kill(owner);
        expect(try_to_connect, heir, "CUSHARE_NOT_FOUND");
        owner = start_owner(heir);
        expect(sweep, ANN, "CUSHARE_OK");
        expect(sweep, BOB, "CUSHARE_OK");
        expect_to_reach(heir, owner);
        expect(look, heir, "[camera]");
    }
    test_kill(owner);
    stop_owner(start_owner(ANN | allows));
    stop_owner(start_owner(ANN | allows));
    expect(sweep, BOB, "CUSHARE_OK");
    expect(sweep, ANN, "CUSHARE_OK");
    CHECK_EQUAL(rig_count_files(test_directory()), 0);
}

/* The argument is the directory's mode. */
static void a_dead_owners_address_passes_to_another_user(void) {
    set_directory(0, TEAM, (mode_t)test_argument());
    check_restarts(0);
    check_restarts(ALLOWS_FRIENDS);
}

/* As after a program that was run once with sudo. */
static void a_user_follows_root_in_a_private_directory(void) {
    set_directory(ANN, ANN, S_IRWXU);
    need_access_lists();
    test_kill(start_owner(0));
    stop_owner(start_owner(ANN));
    CHECK_EQUAL(rig_count_files(test_directory()), 0);
}

static void a_former_owner_cannot_hide_its_successor(void) {
    set_directory(0, 0, 01777);
    test_kill(start_owner(EVE));
    test_peer *owner = start_owner(BOB | ALLOWS_FRIENDS);
    expect(try_to_own, EVE, "CUSHARE_NAME_IN_USE");
    expect(try_to_connect, EVE | ALLOWS_ALL, "CUSHARE_OK");

    /* The first socket and the lock file are that user's to remove or replace. */
    CHECK(unlink(file_path(".sock")) == 0 && unlink(file_path(".lock")) == 0);
    expect_to_reach(ANN | ALLOWS_FRIENDS, owner);
    expect(try_to_own, EVE, "CUSHARE_NAME_IN_USE");
    char aside[CS_PATH_BYTES];
    cs_format(aside, sizeof aside, "%s/aside", test_directory());
    CHECK_EQUAL(rename(file_path("-1.sock"), aside), 0);
    test_peer *rival = start_owner(EVE | ALLOWS_ALL);
    CHECK_EQUAL(rename(aside, file_path("-1.sock")), 0);
    expect_to_reach(ANN | ALLOWS_FRIENDS, owner);
    test_kill(rival);
    test_kill(owner);
}

static void try_to_open_the_lock(void) {
    const char *path = file_path(".lock");
    become_user();
    test_tell(PARENT, open(path, O_RDONLY | O_CLOEXEC) < 0 ? "closed" : "open");
}

static void who_cannot_write_cannot_hold_a_lock(void) {
    set_directory(0, TEAM, 02775);
    test_kill(start_owner(ANN | ALLOWS_ALL));
    expect(try_to_open_the_lock, BOB, "open");
    expect(try_to_open_the_lock, EVE, "closed");
    expect(try_to_own, EVE,
           "user 54323 may not write to the directory, which belongs to user root");
    set_directory(ANN, TEAM, 0700);
    expect(sweep, BOB, "belongs to user 54321 and has the permissions 700");
}

/* A cleaner of old files has been here, and the owner is too busy to put its lock file back. */
static void an_owner_without_its_lock_file_is_not_robbed(void) {
    set_directory(0, 0, 0777);
    test_peer *owner = start_owner(ANN);
    CHECK_EQUAL(unlink(file_path(".lock")), 0);
    expect(try_to_own, BOB, "user 54321 has left files of this name, and this user cannot tell");
    expect_to_reach(ANN, owner);
    stop_owner(owner);
    CHECK_EQUAL(rig_count_files(test_directory()), 0);
}

static void too_many_dead_users_are_named(void) {
    set_directory(0, 0, 01777);
    for (int64_t user = EVE + 1; user <= EVE + 4; user++) {
        test_kill(start_owner(user));
    }
    expect(try_to_own, ANN, "user 54324 has left files of this name, and the directory is sticky");
    expect(sweep, 0, "CUSHARE_OK");
    stop_owner(start_owner(ANN));
}

static void only_the_allowed_learn_a_label(void) {
    char words[64];
    set_directory(0, 0, 01777);
    need_access_lists();
    for (int64_t allows = 0; allows <= ALLOWS_ALL; allows += ALLOWS_FRIENDS) {
        test_peer *owner = start_owner(ANN | allows);
        test_stop(owner);
        cs_format(words, sizeof words, "%d 54321 platform_tests [", (int)test_pid(owner));
        expect(look, EVE, words);
        expect(look, 0, "[camera]");
        expect(look, BOB, allows ? "[camera]" : "[]");
        expect(look, EVE, allows == ALLOWS_ALL ? "[camera]" : "[]");
        test_kill(owner);
        expect(look, BOB, "0   []");
    }
}

static void own_in_a_new_directory(void) {
    char path[CS_PATH_BYTES];
    rig *self = become_user();
    cs_format(path, sizeof path, "%s/made/by/us/", self->name_space.directory);
    self->name_space.directory = path;
    CHECK_OK(cs_os_namespace_check(&self->name_space));
    report(cs_os_listen(&self->name_space, rig_address(), NULL, &self->listener), "");
    pause();
}

static void a_new_directory_serves_every_user(void) {
    char path[CS_PATH_BYTES];
    struct stat made;
    set_directory(0, 0, 01777);
    expect(own_in_a_new_directory, ANN | ALLOWS_FRIENDS, "CUSHARE_OK");
    expect(own_in_a_new_directory, BOB | ALLOWS_FRIENDS, "CUSHARE_OK");
    cs_format(path, sizeof path, "%s/made/by/us", test_directory());
    CHECK(stat(path, &made) == 0 && (made.st_mode & ALLPERMS) == 01777);
    CHECK_EQUAL(rig_count_files(test_directory()), 1);
}

const test_case user_cases[] = {
    {"users/consent", both_sides_must_consent, ON_HOST},
    {"users/restart-open", a_dead_owners_address_passes_to_another_user, ON_HOST, 0, 0777},
    {"users/restart-sticky", a_dead_owners_address_passes_to_another_user, ON_HOST, 0, 01777},
    {"users/restart-group", a_dead_owners_address_passes_to_another_user, ON_HOST, 0, 0770},
    {"users/restart-sticky-group", a_dead_owners_address_passes_to_another_user, ON_HOST, 0, 03770},
    {"users/after-root", a_user_follows_root_in_a_private_directory, ON_HOST},
    {"users/former-owner", a_former_owner_cannot_hide_its_successor, ON_HOST},
    {"users/read-only", who_cannot_write_cannot_hold_a_lock, ON_HOST},
    {"users/cleaned-lock", an_owner_without_its_lock_file_is_not_robbed, ON_HOST},
    {"users/no-alternate", too_many_dead_users_are_named, ON_HOST},
    {"users/label", only_the_allowed_learn_a_label, ON_HOST},
    {"users/new-directory", a_new_directory_serves_every_user, ON_HOST},
    {NULL}};
