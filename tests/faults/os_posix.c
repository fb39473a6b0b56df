#include "scenario.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

const test_resources os_spare_resources = {0};

void *os_map_file(const char *path, size_t bytes) {
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0);
    void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(address != MAP_FAILED && close(fd) == 0);
    return address;
}

static void check_nothing_inherited(bool keeps_mappings) {
    char text[CS_PATH_BYTES];
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder);
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        ssize_t length = readlinkat(dirfd(folder), entry->d_name, text, sizeof text - 1);
        text[length > 0 ? length : 0] = '\0';
        bool is_stream = !entry->d_name[1] && entry->d_name[0] <= '2';
        if (!is_stream && (strstr(text, "memfd:cushare") || strstr(text, "socket:") ||
                           strstr(text, "eventfd") || strstr(text, ".lock"))) {
            test_fail(TEST_HERE, "a forked child has %s", text);
        }
    }
    (void)closedir(folder);
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    while (fgets(text, sizeof text, maps)) {
        CHECK(keeps_mappings || !strstr(text, "memfd:cushare"));
    }
    (void)fclose(maps);
}

static void use_a_new_context(void) {
    cushare_context_options options = {sizeof options, CUSHARE_LOCATION_HOST};
    cushare_context *context = NULL;
    cushare_buffer *buffer = NULL;
    char ticket[CUSHARE_TICKET_BYTES];
    CHECK_EQUAL(uv_os_unsetenv("CUSHARE_TRANSPORT"), 0);
    CHECK_OK(cushare_context_create(&options, &context));
    CHECK_OK(cushare_buffer_create(context, 8, NULL, &buffer));
    CHECK_OK(cushare_buffer_share_ticket(buffer, NULL, PATIENT_MS, ticket));
    CHECK_OK(cushare_ticket_revoke(context, ticket, PATIENT_MS));
    cushare_buffer_close(buffer);
    cushare_context_close(context);
}

void os_fork_and_check(bool keeps_mappings) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(PATIENT_MS / 1000);
        check_nothing_inherited(keeps_mappings);
        use_a_new_context();
        _exit(0);
    }
    int status = 0;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

void os_die(void) {
    kill(getpid(), SIGKILL);
}

void os_limit_descriptors(uint64_t spare) {
    struct rlimit limit;
    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    /* The count includes the descriptor that it is taken through. */
    limit.rlim_cur = (rlim_t)test_count_resources().handles - 1 + spare;
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0) {
        test_skip("this needs %d descriptors; raise ulimit -Hn", (int)limit.rlim_cur);
    }
}
