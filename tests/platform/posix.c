/* Forks, signals and descriptor limits. */
#include "rig.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static int count_descriptors(void) {
    int count = 0;
    for (int fd = 0; fd < 256; fd++) {
        count += fcntl(fd, F_GETFD) >= 0;
    }
    return count;
}

static void check_exit(pid_t child) {
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

static pid_t fork_into(test_body body) {
    pid_t child = fork();
    if (child == 0) {
        body();
        _exit(0);
    }
    return child;
}

static void talk_to_self(void) {
    rig *self = rig_open(true);
    cs_handle doorbell;
    CHECK_OK(cs_os_doorbell_create(&doorbell));
    rig_listen(self);
    rig_connect(self);
    CHECK_OK(cs_os_link_send(self->client.link, "x", 1, &doorbell, 1));
    while (self->accepted[0].messages == 0) {
        cs_os_loop_turn(self->loop, CS_NEVER);
    }
    CHECK(doorbell > STDERR_FILENO && self->accepted[0].handles[0] > STDERR_FILENO);
    CHECK_EQUAL(fcntl((int)self->accepted[0].handles[0], F_GETFD), FD_CLOEXEC);
    cs_os_handle_close(&doorbell);
    rig_close(self);
}

static uint32_t stop_churning;

static void churn(void *unused) {
    (void)unused;
    while (!cs_load32(&stop_churning)) {
        talk_to_self();
        cs_os_global_lock();
        cs_os_global_unlock();
    }
}

static void a_fork_at_any_moment_inherits_nothing(void) {
    talk_to_self();
    int most = count_descriptors();
    uint32_t epoch = cs_os_fork_epoch();
    uv_thread_t thread;
    CHECK_OK(cs_os_thread_start(&thread, churn, NULL));
    for (int i = 0; i < 200; i++) {
        pid_t child = fork();
        if (child == 0) {
            cs_os_global_lock();
            _exit(count_descriptors() > most || cs_os_fork_epoch() == epoch);
        }
        check_exit(child);
    }
    cs_store32(&stop_churning, 1);
    uv_thread_join(&thread);
    CHECK_EQUAL(cs_os_fork_epoch(), epoch);
    check_exit(fork_into(talk_to_self));
}

static void a_child_keeps_only_inherited_mappings(void) {
    if (test_is_emulated()) {
        test_skip("the emulator ignores madvise");
    }
    cs_handle memory;
    void *kept;
    void *dropped;
    CHECK_OK(cs_os_memory_create(1, 0, &memory));
    CHECK_OK(cs_os_memory_map(memory, 1, CS_MEMORY_INHERIT, &kept));
    CHECK_OK(cs_os_memory_map(memory, 1, 0, &dropped));
    pid_t child = fork();
    if (child == 0) {
        _exit(msync(kept, 1, MS_ASYNC) != 0 || msync(dropped, 1, MS_ASYNC) == 0);
    }
    check_exit(child);
    cs_os_memory_unmap(kept, 1);
    cs_os_memory_unmap(dropped, 1);
    cs_os_handle_close(&memory);
}

static void fork_again(void) {
    check_exit(fork_into(talk_to_self));
}

static void run_without_standard_streams(void) {
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        close(fd);
    }
    talk_to_self();
    check_exit(fork_into(fork_again));
    CHECK(fcntl(STDIN_FILENO, F_GETFD) < 0);
    _exit(0);
}

static void closed_standard_streams_stay_closed(void) {
    CHECK_EQUAL(test_wait_exit(test_start_fresh(run_without_standard_streams, 0, NULL)), 0);
}

/* Takes every descriptor that is left, and gives the first. */
static int exhaust_descriptors(void) {
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}), 0);
    int first = fcntl(STDIN_FILENO, F_DUPFD, 50);
    while (dup(STDIN_FILENO) >= 0) {
    }
    return first;
}

static void run_at_the_descriptor_limit(void) {
    int spare = exhaust_descriptors();
    cs_os_loop *loop;
    cs_handle doorbell;
    CHECK_FAILS(cs_os_doorbell_create(&doorbell), CUSHARE_LIMIT, "ulimit -n");
    while (spare < 52) {
        CHECK_FAILS(cs_os_loop_open(&loop), CUSHARE_LIMIT, "ulimit -n");
        close(spare++);
    }
    while (spare < 100) {
        close(spare++);
    }
    rig *self = rig_open(false);
    rig_listen(self);
    rig_connect(self);
    CHECK_OK(cs_os_doorbell_create(&doorbell));
    CHECK_OK(cs_os_link_send(self->client.link, "x", 1, &doorbell, 1));

    exhaust_descriptors();
    int turns = 0;
    for (uint64_t end = cs_deadline(100); cushare_now_ns() < end && !self->client.ended; turns++) {
        cs_os_loop_turn(self->loop, CS_NEVER);
    }
    CHECK(turns < 50 && self->accepted_count == 0);
    close(99);
    TURN_UNTIL(self, self->accepted[0].ended || self->client.ended);
    if (self->accepted_count == 0) {
        test_skip("this kernel drops a connection that it cannot accept");
    }
    CHECK_EQUAL(self->accepted[0].ended, CUSHARE_LIMIT);
    STEP(PARENT);
    _exit(0);
}

static void the_descriptor_limit_is_an_error(void) {
    test_peer *peer = test_start_fresh(run_at_the_descriptor_limit, 0, NULL);
    AWAIT(peer);
    CHECK_EQUAL(test_wait_exit(peer), 0);
}

static pid_t fork_without_handlers(void) {
    return (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

static void a_slow_child_does_not_keep_an_address(void) {
    cs_os_namespace name_space = {0};
    cs_os_listener *listener;
    cs_os_link *link;
    CHECK_OK(cs_os_listen(&name_space, rig_address(), NULL, &listener));
    pid_t child = fork_without_handlers();
    if (child == 0) {
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 20000000}, NULL);
        syscall(SYS_exit_group, 0);
    }
    cs_os_listener_close(listener);
    if (cs_os_connect(&name_space, rig_address(), &link) == CUSHARE_OK) {
        cs_os_link_close(link);
        test_skip("this kernel cannot shut a listener down");
    }
    CHECK_OK(cs_os_listen(&name_space, rig_address(), NULL, &listener));
    cs_os_listener_close(listener);
    check_exit(child);
}

static void leave_the_socket_to_a_child(void) {
    cs_os_link *link;
    CHECK_OK(cs_os_connect(&(cs_os_namespace){0}, rig_address(), &link));
    rig_send_numbers(link, 1);
    /* It lives until the test closes its input. */
    if (fork_without_handlers() == 0) {
        char byte;
        syscall(SYS_read, STDIN_FILENO, &byte, 1);
        syscall(SYS_exit_group, 0);
    }
    char pid[24];
    cs_format(pid, sizeof pid, "%d", getpid());
    test_tell(PARENT, pid);
    pause();
}

static void death_is_seen_though_a_child_has_the_socket(void) {
    int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (pidfd < 0) {
        test_skip("this kernel has no pidfds");
    }
    close(pidfd);
    for (int accept_first = 0; accept_first < 2; accept_first++) {
        rig *self = rig_open(false);
        rig_listen(self);
        test_peer *peer = test_start_fresh(leave_the_socket_to_a_child, 0, NULL);
        pid_t pid = (pid_t)strtol(HEAR(peer), NULL, 10);
        TURN_UNTIL(self, !accept_first || self->accepted_count == 1);
        CHECK_EQUAL(kill(pid, SIGKILL), 0);
        CHECK_EQUAL(waitpid(pid, NULL, 0), pid);
        TURN_UNTIL(self, self->accepted[0].ended == CUSHARE_PEER_LOST);
        CHECK_EQUAL(self->accepted[0].messages, 1);
        test_wait_exit(peer);
        rig_close(self);
    }
}

/* Closing such a file takes a dying process a while, as closing the GPU's does. */
static void open_a_large_file(void) {
    CHECK_EQUAL(posix_fallocate(memfd_create("large", 0), 0, 128 * CS_MIB), 0);
}

static void connect_and_die_slowly(void) {
    cs_os_link *link;
    open_a_large_file();
    EVENTUALLY(cs_os_connect(&(cs_os_namespace){0}, rig_address(), &link) == CUSHARE_OK);
    open_a_large_file();
    rig *self = rig_open(false);
    self->client.link = link;
    rig_start(self, &self->client);
    TURN_UNTIL(self, self->client.messages == 1);
    kill(getpid(), SIGKILL);
}

enum { CANNOT_WATCH = 77 };

static int dying_pidfd;

static void check_end_comes_after_exit(void) {
    rig *self = rig_open(false);
    rig_listen(self);
    TURN_UNTIL(self, self->accepted[0].link);
    rig_send_numbers(self->accepted[0].link, 1);
    while (!self->accepted[0].ended) {
        cs_os_loop_turn(self->loop, CS_NEVER);
    }
    CHECK(test_poll(dying_pidfd, 0));
    CHECK_EQUAL(self->accepted[0].ended, CUSHARE_PEER_LOST);
    rig_close(self);
}

static bool can_watch_other_namespaces(void) {
    enum { PEER_PIDFD = 77, PROCESS_MRELEASE = 448 };
    int pair[2];
    int pidfd = -1;
    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    return getsockopt(pair[0], SOL_SOCKET, PEER_PIDFD, &pidfd, &(socklen_t){sizeof pidfd}) == 0 &&
           syscall(PROCESS_MRELEASE, pidfd, 0) < 0 && errno == EINVAL;
}

static void watch_from_another_namespace(void) {
    if (!can_watch_other_namespaces() || unshare(CLONE_NEWPID) != 0) {
        _exit(CANNOT_WATCH);
    }
    check_exit(fork_into(check_end_comes_after_exit));
}

/* A dead process's kernels can run until it has gone, so its memory must not be reused before. */
static void death_is_reported_once_the_process_has_gone(void) {
    test_peer *peer = test_start_fresh(connect_and_die_slowly, 0, NULL);
    dying_pidfd = (int)syscall(SYS_pidfd_open, (pid_t)test_pid(peer), 0);
    if (dying_pidfd < 0) {
        test_skip("this kernel has no pidfds");
    }
    int status = 0;
    if (test_argument()) {
        waitpid(fork_into(watch_from_another_namespace), &status, 0);
    } else {
        check_end_comes_after_exit();
    }
    close(dying_pidfd);
    if (WEXITSTATUS(status) == CANNOT_WATCH) {
        test_skip("this needs a PID namespace, and Linux 6.5");
    }
    CHECK_EQUAL(status, 0);
    CHECK(test_wait_exit(peer) < 0);
}

static void bad_framing_ends_the_link(void) {
    static const uint32_t packets[][3] = {{5, 0, 0}, {3, 0, 0}, {4, 9, 0}, {UINT32_MAX, 0, 0}};
    rig *self = rig_open(false);
    rig_listen(self);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    cs_format(name.sun_path + 1, sizeof name.sun_path - 1, "cushare-%u-%s", geteuid(),
              rig_address());
    size_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name.sun_path + 1);
    for (size_t i = 0; i < CS_COUNT(packets); i++) {
        int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
        CHECK_EQUAL(connect(fd, (const struct sockaddr *)&name, (socklen_t)length), 0);
        CHECK_EQUAL(send(fd, packets[i], sizeof packets[i], 0), sizeof packets[i]);
        TURN_UNTIL(self, self->accepted[i].ended);
        CHECK_EQUAL(self->accepted[i].ended, CUSHARE_PROTOCOL);
        close(fd);
    }
    rig_close(self);
}

static void memory_that_can_shrink_is_refused(void) {
    int fd = memfd_create("unsealed", MFD_CLOEXEC);
    int ends[2];
    void *address;
    CHECK_EQUAL(ftruncate(fd, 4096), 0);
    CHECK_FAILS(cs_os_memory_map(fd, 4096, 0, &address), CUSHARE_PROTOCOL, "sealed");
    CHECK_EQUAL(pipe2(ends, O_NONBLOCK), 0);
    CHECK_FAILS(cs_os_doorbell_check(ends[1]), CUSHARE_PROTOCOL, "eventfd");
    close(fd);
    close(ends[0]);
    close(ends[1]);
}

static void children_work_while_sigchld_is_ignored(void) {
    const char *argv[] = {"sh", "-c", "test ! -e /proc/self/fd/$0 && echo y", "77", NULL};
    CHECK_EQUAL(dup2(STDERR_FILENO, 77), 77);
    CHECK(signal(SIGCHLD, SIG_IGN) == SIG_DFL);
    cs_os_process *child;
    char answer = 0;
    size_t length;
    int code;
    CHECK_OK(cs_os_process_start(argv, NULL, false, &child));
    CHECK_OK(cs_os_process_read(child, &answer, 1, CS_NEVER, &length));
    CHECK_EQUAL(answer, 'y');
    CHECK_OK(cs_os_process_wait(child, cs_deadline(PATIENT_MS), &code));
    cs_os_process_close(child);
    CHECK_OK(cs_os_process_launch(argv));
    CHECK(signal(SIGCHLD, SIG_DFL) == SIG_IGN);
    close(77);
}

static void check_signals_are_blocked(void *unused) {
    (void)unused;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    CHECK(sigismember(&blocked, SIGINT) && !sigismember(&blocked, SIGSEGV));
}

static void the_calling_thread_is_left_as_it_was(void) {
    int slack = prctl(PR_GET_TIMERSLACK, 0L, 0L, 0L, 0L);
    cs_os_doorbell_wait(NULL, 0, 50 * CS_MICROSECOND, NULL);
    CHECK_EQUAL(prctl(PR_GET_TIMERSLACK, 0L, 0L, 0L, 0L), slack);
    uv_thread_t thread;
    CHECK_OK(cs_os_thread_start(&thread, check_signals_are_blocked, NULL));
    uv_thread_join(&thread);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    CHECK(!sigismember(&blocked, SIGINT) && !sigismember(&blocked, SIGPIPE));
}

static void remove_address_file(const char *suffix) {
    char path[CS_PATH_BYTES];
    cs_format(path, sizeof path, "%s/cushare-%s.%s", test_directory(), rig_address(), suffix);
    CHECK_EQUAL(unlink(path), 0);
}

static void check_comes_back(rig *self) {
    TURN_UNTIL(self, rig_count_files(test_directory()) == 2);
    self->accepted_count = 0;
    rig_connect(self);
    TURN_UNTIL(self, self->accepted_count == 1);
    rig_drop(&self->client);
    rig_drop(&self->accepted[0]);
}

static void removed_files_come_back(void) {
    rig *self = rig_open(true);
    rig_listen(self);
    remove_address_file("lock");
    check_comes_back(self);
    remove_address_file("sock");
    check_comes_back(self);

    remove_address_file("lock");
    remove_address_file("sock");
    const char *directory = test_directory();
    CHECK_EQUAL(rmdir(directory), 0);
    for (int turn = 0; turn < 4; turn++) {
        cs_os_loop_turn(self->loop, CS_NEVER);
    }
    CHECK_EQUAL(mkdir(directory, S_IRWXU), 0);
    check_comes_back(self);
    rig_close(self);
    CHECK_EQUAL(rig_count_files(test_directory()), 0);
}

static void a_removed_label_comes_back(void) {
    rig *self = rig_open(true);
    cs_os_owner owner;
    self->label = "camera";
    rig_listen(self);
    remove_address_file("name");
    TURN_UNTIL(self, rig_count_files(test_directory()) == 3);
    cs_os_address_owner(&self->name_space, rig_address(), &owner);
    CHECK_TEXT(owner.label, "camera");
    rig_close(self);
}

static bool maps_a_label(void) {
    char line[CS_PATH_BYTES];
    bool is_found = false;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        is_found |= strstr(line, "memfd:label-cushare") != NULL;
    }
    CHECK_EQUAL(fclose(maps), 0);
    return is_found;
}

static void check_no_label(void) {
    CHECK(!maps_a_label());
}

static void a_label_is_only_its_listeners(void) {
    if (test_is_emulated()) {
        test_skip("the emulator ignores madvise");
    }
    rig *self = rig_open(false);
    rig_listen(self);
    int unlabelled = count_descriptors();
    rig_close(self);

    self = rig_open(false);
    self->label = "camera";
    rig_listen(self);
    CHECK(maps_a_label());
    CHECK_EQUAL(count_descriptors(), unlabelled);
    check_exit(fork_into(check_no_label));
    rig_close(self);
    check_no_label();
}

static void a_spoilt_label_is_bounded(void) {
    rig *self = rig_open(true);
    char path[CS_PATH_BYTES];
    self->label = "camera";
    rig_listen(self);
    cs_format(path, sizeof path, "%s/cushare-%s.name", test_directory(), rig_address());
    for (int is_text = 0; is_text < 2; is_text++) {
        char bytes[5000];
        memset(bytes, is_text ? 'x' : 0xff, sizeof bytes);
        bytes[0] = bytes[100] = '\0';
        int fd = open(path, O_WRONLY | O_CLOEXEC);
        CHECK(write(fd, bytes, sizeof bytes) == sizeof bytes && close(fd) == 0);
        cs_os_owner owner;
        cs_os_address_owner(&self->name_space, rig_address(), &owner);
        CHECK_EQUAL(strlen(owner.label), is_text ? CUSHARE_MAX_NAME_BYTES : 0);
        CHECK(cs_text_is_utf8(owner.program) && owner.pid == getpid());
    }
    rig_close(self);
}

/* Each look at a stopped owner leaves a connection in its queue, until that is full. */
static void an_owner_with_no_room_is_still_known(void) {
    rig *self = rig_open(test_argument());
    cushare_status status = CUSHARE_OK;
    self->label = "camera";
    rig_listen(self);
    while (status == CUSHARE_OK) {
        cs_os_link *link;
        status = cs_os_connect(&self->name_space, rig_address(), &link);
        cs_os_link_close(link);
    }
    CHECK_EQUAL(status, CUSHARE_TIMEOUT);
    cs_os_owner owner;
    cs_os_address_owner(&self->name_space, rig_address(), &owner);
    CHECK_TEXT(owner.label, "camera");
    CHECK(owner.pid == getpid() || (test_argument() && access("/proc/locks", R_OK) != 0));
    rig_close(self);
}

static void an_owner_leaves_its_successor_alone(void) {
    rig *first = rig_open(true);
    rig *second = rig_open(true);
    rig_listen(first);
    remove_address_file("lock");
    remove_address_file("sock");
    rig_listen(second);
    for (int turn = 0; turn < 3; turn++) {
        cs_os_loop_turn(first->loop, CS_NEVER);
    }
    rig_close(first);
    CHECK_EQUAL(rig_count_files(test_directory()), 2);
    check_comes_back(second);
    rig_close(second);
}

/* A daemon's start: its own files take the numbers that the library has used. */
static void become_a_daemon(void) {
    char path[CS_PATH_BYTES];
    cs_format(path, sizeof path, "%s/output", test_directory());
    int before = count_descriptors();
    cushare_context *context;
    cushare_context_options options = {.struct_size = sizeof options,
                                       .location = CUSHARE_LOCATION_HOST};
    CHECK_OK(cushare_context_create(&options, &context));
    cushare_context_close(context);
    EVENTUALLY(count_descriptors() == before);
    enum { FILES = 16 };
    pid_t child = fork();
    if (child == 0) {
        for (int fd = STDERR_FILENO + 1; fd < 256; fd++) {
            close(fd);
        }
        for (int i = 0; i < FILES; i++) {
            CHECK_EQUAL(fputc('x', fopen(path, "a")), 'x');
        }
        exit(0);
    }
    check_exit(child);
    struct stat file;
    CHECK(stat(path, &file) == 0 && file.st_size == FILES);
}

static void a_daemon_keeps_its_output(void) {
    FINISH(test_start_fresh(become_a_daemon, 0, NULL));
}

/* The flag belongs to the open file, which a peer shares. */
static void a_blocking_doorbell_blocks_nobody(void) {
    cs_handle doorbell;
    CHECK_OK(cs_os_doorbell_create(&doorbell));
    CHECK_EQUAL(fcntl((int)doorbell, F_SETFL, 0), 0);
    cs_os_doorbell_clear(doorbell);
    const uint64_t full = UINT64_MAX - 1;
    CHECK_EQUAL(write((int)doorbell, &full, sizeof full), sizeof full);
    cs_os_doorbell_ring(doorbell);
    CHECK(test_poll(doorbell, 0));
    cs_os_doorbell_clear(doorbell);
    CHECK(!test_poll(doorbell, 0));
    cs_os_handle_close(&doorbell);
}

const test_case os_cases[] = {
    {"posix/cleaned-directory", removed_files_come_back, ON_HOST},
    {"posix/cleaned-successor", an_owner_leaves_its_successor_alone, ON_HOST},
    {"posix/cleaned-label", a_removed_label_comes_back, ON_HOST},
    {"posix/mapped-label", a_label_is_only_its_listeners, ON_HOST},
    {"posix/spoilt-label", a_spoilt_label_is_bounded, ON_HOST},
    {"posix/full-queue", an_owner_with_no_room_is_still_known, ON_HOST},
    {"posix/full-queue-in-a-directory", an_owner_with_no_room_is_still_known, ON_HOST, 0, 1},
    {"posix/daemon", a_daemon_keeps_its_output, ON_HOST},
    {"posix/blocking-doorbell", a_blocking_doorbell_blocks_nobody, ON_HOST},
    {"posix/fork", a_fork_at_any_moment_inherits_nothing, ON_HOST},
    {"posix/fork-mappings", a_child_keeps_only_inherited_mappings, ON_HOST},
    {"posix/closed-streams", closed_standard_streams_stay_closed, ON_HOST},
    {"posix/descriptor-limit", the_descriptor_limit_is_an_error, ON_HOST},
    {"posix/inherited-listener", a_slow_child_does_not_keep_an_address, ON_HOST},
    {"posix/inherited-socket", death_is_seen_though_a_child_has_the_socket, ON_HOST},
    {"posix/slow-exit", death_is_reported_once_the_process_has_gone, ON_HOST},
    {"posix/slow-exit-elsewhere", death_is_reported_once_the_process_has_gone, ON_HOST, 0, 1},
    {"posix/bad-framing", bad_framing_ends_the_link, ON_HOST},
    {"posix/bad-handles", memory_that_can_shrink_is_refused, ON_HOST},
    {"posix/sigchld-ignored", children_work_while_sigchld_is_ignored, ON_HOST},
    {"posix/calling-thread", the_calling_thread_is_left_as_it_was, ON_HOST},
    {NULL}};
