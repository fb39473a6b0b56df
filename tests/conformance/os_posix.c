/* Forks, signals and containers. */
#include "suite.h"

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t fork_to(test_body body) {
#ifdef __SANITIZE_THREAD__
    test_skip("ThreadSanitizer does not allow threads after a fork");
#endif
    if (test_is_emulated()) {
        test_skip("qemu-user does not survive threads after a fork");
    }
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        body();
        _exit(0);
    }
    return child;
}

static void join(pid_t child) {
    int status = 0;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

static void use_inherited_handles(void) {
    cushare_frame *frame = NULL;
    cushare_context *context = NULL;
    CHECK_FAILS(cushare_writer_acquire(me.writer, 1, NULL, 0, &frame), CUSHARE_FORKED, "fork");
    CHECK_FAILS(cushare_reader_receive(me.reader, NULL, 0, &frame), CUSHARE_FORKED, "fork");
    CHECK_FAILS(cushare_frame_release(me.held[0], NULL), CUSHARE_FORKED, "fork");
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, NULL, 0), CUSHARE_FORKED,
                "fork");
    CHECK_FAILS(cushare_ticket_revoke(me.context, me.ticket, 0), CUSHARE_FORKED, "fork");
    if (OWNER != TEST_HOST) {
        CHECK_FAILS(
            cushare_context_create(
                &SIZED(cushare_context_options, .location = CUSHARE_LOCATION_DEVICE), &context),
            CUSHARE_FORKED, "spawn");
    }
    me.held[0] = NULL;
    cushare_interrupt(me.context);
    leave(0); /* none of this may reach the parent */

    become(TEST_HOST);
    open_ticket(0);
    read_version(1);
    open_reader(READ_LATEST);
    get(1);
    leave(0);
}

static void forked_child(void) {
#ifdef __SANITIZE_ADDRESS__
    test_skip("a child can inherit AddressSanitizer's heap locked, and then hangs in malloc");
#endif
    become(OWNER);
    create_writer(4);
    open_reader(READ_ALL);
    create_buffer(0);
    write_versions(1);
    share_ticket(0);
    put(1);
    hold(0);
    join(fork_to(use_inherited_handles));
    let_go(0);
    put(1);
    get(1);
}

static void linger(void) {
    (void)alarm(60);
    (void)pause();
}

static void fork_and_tell(int64_t unused) {
    (void)unused;
    cs_format(me.ticket, sizeof me.ticket, "%d", (int)fork_to(linger));
}

static void child_does_not_hide_a_death(void) {
    test_peer *writer = read_from_peer(2, READ_ALL);
    ASK(writer, fork_and_tell, 0);
    pid_t orphan = (pid_t)strtol(me.ticket, NULL, 10);
    CHECK(orphan > 1);
    test_kill(writer);
    expect_receive(CUSHARE_PEER_LOST);
    create_writer(2);
    CHECK_EQUAL(kill(orphan, SIGKILL), 0);
}

static void on_alarm(int number) {
    (void)number;
    cushare_interrupt(me.context); /* NOLINT(bugprone-signal-handler): the header allows it */
}

static void interrupt_from_a_signal(void) {
    become(OWNER);
    create_writer(2);
    struct sigaction action = {.sa_handler = on_alarm, .sa_flags = SA_RESTART};
    struct sigaction previous;
    struct itimerval soon = {.it_value = {.tv_usec = 20000}};
    CHECK(sigaction(SIGALRM, &action, &previous) == 0 && setitimer(ITIMER_REAL, &soon, NULL) == 0);
    CHECK_FAILS(cushare_writer_wait_readers(me.writer, 1, PATIENT_MS), CUSHARE_INTERRUPTED,
                "interrupt");
    CHECK_EQUAL(sigaction(SIGALRM, &previous, NULL), 0);
}

static void check_signals_and_silence(void) {
    struct sigaction before[SIGSYS] = {0};
    for (int number = 1; number < SIGSYS; number++) {
        (void)sigaction(number, NULL, &before[number]);
    }
    FILE *output = tmpfile();
    int errors = dup(STDERR_FILENO);
    CHECK(output && errors >= 0 && dup2(fileno(output), STDERR_FILENO) >= 0);
    become(OWNER);
    create_writer(2);
    open_reader(READ_ALL);
    put(1);
    get(1);
    leave(0);
    CHECK(dup2(errors, STDERR_FILENO) >= 0 && close(errors) == 0);
    CHECK_EQUAL(lseek(fileno(output), 0, SEEK_END), 0);
    (void)fclose(output);
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction after = {0};
        (void)sigaction(number, NULL, &after);
        CHECK(after.sa_handler == before[number].sa_handler);
    }
}

static void good_guest(void) {
    const char *const quiet[] = {"CUSHARE_LOG=", NULL};
    FINISH(test_start_fresh(check_signals_and_silence, 0, quiet));
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void map_own_id(const char *path, unsigned id) {
    char line[64];
    cs_format(line, sizeof line, "%u %u 1", id, id);
    write_file(path, line);
}

static void obey_as_first_process(void) {
    CHECK_EQUAL(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    CHECK_EQUAL(getpid(), 1);
    /* Where this is refused, the outer /proc serves. */
    (void)mount("proc", "/proc", "proc", 0, NULL);
    obey();
    leave(0);
}

/* With a /dev/shm too small for any frame. */
static void obey_in_a_container(void) {
    int spaces = CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWNET;
    uid_t user = geteuid();
    gid_t group = getegid();
    if (unshare(spaces) != 0) {
        if (unshare(spaces | CLONE_NEWUSER) != 0) {
            test_skip("this user may not make namespaces: %s", strerror(errno));
        }
        write_file("/proc/self/setgroups", "deny");
        map_own_id("/proc/self/uid_map", user);
        map_own_id("/proc/self/gid_map", group);
    }
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64k") != 0) {
        test_skip("this user may not mount in a namespace: %s", strerror(errno));
    }
    join(fork_to(obey_as_first_process));
    _exit(0); /* with its first process gone, the namespace takes no more, not even a checker's */
}

static void check_peer_is_hidden(int64_t unused) {
    (void)unused;
    CHECK_EQUAL(connection().peer_pid, 0);
}

/* Killing a container returns before its processes have closed everything. */
static void take_over_the_name(int64_t unused) {
    (void)unused;
    EVENTUALLY(cushare_writer_create(me.context, test_name(), NULL, &me.writer) == CUSHARE_OK);
}

static void containers(void) {
    char variable[4096];
    cs_format(variable, sizeof variable, "CUSHARE_DIR=%s", test_directory());
    const char *const environment[] = {variable, NULL};
    test_peer *writer = test_start_fresh(obey_in_a_container, OWNER, environment);
    test_peer *reader = test_start_fresh(obey_in_a_container, GUEST, environment);
    ASK(writer, create_writer, 2);
    ASK(reader, open_reader, READ_ALL);
    ASK(reader, check_transport, test_current_setup()->transport);
    ASK(reader, check_peer_is_hidden, 0);
    ASK(writer, put_bytes, CS_MIB);
    ASK(reader, get, 1);
    ASK(writer, create_buffer, 0);
    ASK(writer, write_versions, 1);
    ASK(writer, share_ticket, 0);
    ASK(reader, open_ticket, 0);
    ASK(reader, read_version, 1);
    test_kill(writer);
    ASK(reader, expect_receive, CUSHARE_PEER_LOST);
    ASK(reader, take_over_the_name, 0);
    test_tell(reader, "");
    CHECK_EQUAL(test_wait_exit(reader), 0);
}

#define OTHER_USER 65534

static void become_other_user(int64_t unused) {
    (void)unused;
    if (setuid(OTHER_USER) != 0) {
        test_skip("this user may not become another: %s", strerror(errno));
    }
}

static void meet(int64_t trusting) {
    leave(0);
    become_with(TEST_HOST, &SIZED(cushare_context_options, .directory = test_directory(),
                                  .allowed_users = trusting ? "0," TEST_QUOTE(OTHER_USER) : NULL));
}

static void expect_denied(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), NULL, PATIENT_MS, &me.reader),
                CUSHARE_DENIED, "user");
}

static void other_users(void) {
    if (geteuid() != 0) {
        test_skip("only root can run a peer as another user");
    }
    CHECK_EQUAL(chmod(test_directory(), S_ISVTX | ACCESSPERMS), 0);
    test_peer *reader = test_start_fresh(obey, NOWHERE, NULL);
    ASK(reader, become_other_user, 0);
    /* Both sides must agree. */
    for (int trust = 1; trust <= 3; trust++) {
        meet(trust & 1);
        create_writer(2);
        ASK(reader, meet, trust & 2);
        ASK(reader, trust == 3 ? open_reader : expect_denied, READ_ALL);
    }
    put(1);
    ASK(reader, get, 1);
    test_kill(reader);
}

static void check_maps_no_named_memory(int64_t unused) {
    (void)unused;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    for (char line[4096]; fgets(line, sizeof line, maps);) {
        CHECK(!strstr(line, "/dev/shm") && !strstr(line, "/SYSV"));
    }
    (void)fclose(maps);
}

static int count_files(const char *path) {
    DIR *folder = opendir(path);
    CHECK(folder);
    int count = -2;
    while (readdir(folder)) {
        count++;
    }
    (void)closedir(folder);
    return count;
}

static void crash_leaves_nothing(void) {
    test_peer *writer = test_start_fresh(obey, NOWHERE, NULL);
    ASK(writer, become_in_directory, OWNER);
    become_in_directory(GUEST);
    ASK(writer, create_writer, 2);
    open_reader(READ_ALL);
    ASK(writer, check_maps_no_named_memory, 0);
    test_kill(writer);
    create_writer(2);
    leave(0);
    CHECK_EQUAL(count_files(test_directory()), 0);
}

const test_case os_cases[] = {
    {"os/forked-child", forked_child, ON_HOST | ON_LINUX | ON_STAGED},
    {"os/child-does-not-hide-a-death", child_does_not_hide_a_death, ON_HOST | ON_VMM},
    {"os/interrupt-from-a-signal", interrupt_from_a_signal, ON_HOST},
    {"os/good-guest", good_guest, ON_HOST | ON_ERROR_801},
    {"os/containers", containers, ON_HOST | ON_LINUX | ON_STAGED},
    {"os/other-users", other_users, ON_HOST},
    {"os/crash-leaves-nothing", crash_leaves_nothing, ON_HOST},
    {NULL},
};
