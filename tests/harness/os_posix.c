#include "internal.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

const char test_os_simulated_driver[] = "../tests/libcuda_sim.so";

void test_os_die_with_parent(int64_t parent_pid) {
    CHECK_EQUAL(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    CHECK_EQUAL(getppid(), parent_pid);
}

void test_os_allow_many_handles(void) {
    struct rlimit limit;
    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = cs_max(limit.rlim_cur, cs_min(limit.rlim_max, 8192));
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

void test_os_freeze(int64_t pid, bool frozen) {
    siginfo_t change;
    CHECK_EQUAL(kill((pid_t)pid, frozen ? SIGSTOP : SIGCONT), 0);
    CHECK(!frozen || waitid(P_PID, (id_t)pid, &change, WSTOPPED) == 0);
}

static int64_t count_entries(const char *path) {
    DIR *folder = opendir(path);
    CHECK(folder);
    int64_t count = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        count += entry->d_name[0] != '.';
    }
    (void)closedir(folder);
    return count;
}

static int64_t count_lines(const char *path) {
    FILE *file = fopen(path, "re");
    CHECK(file);
    int64_t count = 0;
    for (int c = getc(file); c != EOF; c = getc(file)) {
        count += c == '\n';
    }
    (void)fclose(file);
    return count;
}

test_resources test_count_resources(void) {
    size_t resident = 0;
    CHECK_EQUAL(uv_resident_set_memory(&resident), 0);
    return (test_resources){count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                            count_lines("/proc/self/maps"), (int64_t)resident};
}

bool test_poll(intptr_t pollable, int timeout_ms) {
    struct pollfd request = {.fd = (int)pollable, .events = POLLIN};
    return poll(&request, 1, timeout_ms) == 1 && (request.revents & POLLIN);
}
