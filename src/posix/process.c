/* Child processes, without touching the application's signal handling. */
#include "posix.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#ifndef SYS_process_mrelease
#define SYS_process_mrelease 448
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

#define NULL_STREAM (-1)
#define LAUNCH_TIMEOUT_MS 10000
#define REAP_TIMEOUT_MS 2000

struct cs_os_process {
    pid_t pid;
    int input;
    int output;
    pthread_mutex_t lock; /* keeps a kill from following the reaping that frees the pid */
    bool ended;
    int exit_code;
};

int cs_pidfd_open(pid_t pid) {
    return CS_OPEN((int)syscall(SYS_pidfd_open, pid, 0));
}

bool cs_process_is_exiting(pid_t pid, int pidfd) {
    enum { PF_EXITING = 4, FIELDS_TO_FLAGS = 7 };
    /* This call refuses a live process, and does nothing to one whose memory has gone. It is not
     * used where /proc serves, because a seccomp filter may punish it. */
    if (pid == 0) {
        return syscall(SYS_process_mrelease, pidfd, 0) == 0 || errno == ESRCH;
    }
    char path[32];
    cs_format(path, sizeof path, "/proc/%d/stat", (int)pid);
    char *text = cs_file_read(path);
    const char *field = text ? strrchr(text, ')') : NULL;
    for (int i = 0; field && i < FIELDS_TO_FLAGS; i++) {
        field = strchr(field + 1, ' ');
    }
    bool is_exiting = field && (strtoul(field, NULL, 10) & PF_EXITING);
    free(text);
    return is_exiting;
}

bool cs_os_environment(const char *name, char *value, size_t size) {
    const char *text = secure_getenv(name);
    if (!text || !text[0] || strlen(text) >= size) {
        return false;
    }
    memcpy(value, text, strlen(text) + 1);
    return true;
}

void cs_os_program_path(char *path, size_t size) {
    ssize_t length = readlink("/proc/self/exe", path, size);
    path[length > 0 && (size_t)length < size ? length : 0] = '\0';
}

static bool is_program(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

static bool find_in(const char *folder, size_t length, const char *name, char *path, size_t size) {
    while (length > 0 && folder[length - 1] == '/') {
        length--;
    }
    cs_format(path, size, "%.*s/%s", (int)length, folder, name);
    return length + 1 + strlen(name) < size && is_program(path);
}

bool cs_os_program_find(const char *folder, const char *name, char *path, size_t size) {
    if (folder) {
        return find_in(folder, strlen(folder), name, path, size);
    }
    for (const char *entry = secure_getenv("PATH"); entry && *entry;) {
        size_t length = strcspn(entry, ":");
        if (entry[0] == '/' && find_in(entry, length, name, path, size)) {
            return true;
        }
        entry += length + (entry[length] == ':');
    }
    return false;
}

static size_t count_of(const char *const *list) {
    size_t count = 0;
    while (list && list[count]) {
        count++;
    }
    return count;
}

static bool is_set_in(const char *const *settings, const char *setting) {
    size_t length = strcspn(setting, "=") + 1;
    for (; settings && *settings; settings++) {
        if (strncmp(*settings, setting, length) == 0) {
            return true;
        }
    }
    return false;
}

static const char **merge_environment(const char *const *overlay) {
    const char *const *own = (const char *const *)environ;
    size_t own_count = count_of(own);
    size_t used = count_of(overlay);
    const char **merged = calloc(used + own_count + 1, sizeof *merged);
    if (!merged) {
        return NULL;
    }
    if (overlay) {
        memcpy(merged, overlay, used * sizeof *merged);
    }
    for (size_t i = 0; i < own_count; i++) {
        if (!is_set_in(overlay, own[i])) {
            merged[used++] = own[i];
        }
    }
    return merged;
}

static int start_in_root(posix_spawn_file_actions_t *actions) {
#if __GLIBC_PREREQ(2, 29)
    return posix_spawn_file_actions_addchdir_np(actions, "/");
#else
    /* Only a launcher detaches, and it exits next. */
    (void)actions;
    return chdir("/") == 0 ? 0 : errno;
#endif
}

#if __GLIBC_PREREQ(2, 34)
static int close_the_rest(posix_spawn_file_actions_t *actions) {
    return posix_spawn_file_actions_addclosefrom_np(actions, STDERR_FILENO + 1);
}
#else
static void close_one(void *actions, const char *name) {
    long fd = strtol(name, NULL, 10);
    if (fd > STDERR_FILENO) {
        posix_spawn_file_actions_addclose(actions, (int)fd);
    }
}

static int close_the_rest(posix_spawn_file_actions_t *actions) {
    int folder = CS_OPEN(open("/proc/self/fd", O_RDONLY | O_CLOEXEC));
    int error = folder >= 0 && cs_folder_list(folder, close_one, actions) ? 0 : errno;
    cs_fd_close(&folder);
    return error;
}
#endif

static int plan_descriptors(posix_spawn_file_actions_t *actions, const int streams[3]) {
    int error = 0;
    for (int fd = 0; fd <= STDERR_FILENO && error == 0; fd++) {
        if (streams[fd] == NULL_STREAM) {
            error = posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0);
        } else if (streams[fd] != fd) {
            error = posix_spawn_file_actions_adddup2(actions, streams[fd], fd);
        }
    }
    return error ? error : close_the_rest(actions);
}

/* A child would otherwise inherit the blocked and the ignored signals, SIGCHLD among them. */
static void plan_signals(posix_spawnattr_t *attributes, bool new_session) {
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    int flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
    posix_spawnattr_setflags(attributes, (short)(flags | (new_session ? POSIX_SPAWN_SETSID : 0)));
}

/* The path is absolute, since a detached child changes its folder before it starts. */
static cushare_status resolve_program(const char *name, char *path, size_t size) {
    char folder[PATH_MAX];
    bool found;
    if (!strchr(name, '/')) {
        found = cs_os_program_find(NULL, name, path, size);
    } else if (name[0] == '/') {
        found = cs_os_program_find("", name + 1, path, size);
    } else {
        found = getcwd(folder, sizeof folder) && cs_os_program_find(folder, name, path, size);
    }
    return found ? CUSHARE_OK
                 : cs_fail(CUSHARE_NOT_FOUND, "there is no program \"%s\"; check the path", name);
}

static cushare_status spawn(const char *const *argv, const char *const *overlay,
                            const int streams[3], bool detached, pid_t *pid) {
    char path[CS_PATH_BYTES];
    CS_TRY(resolve_program(argv[0], path, sizeof path));
    const char **environment = merge_environment(overlay);
    if (!environment) {
        return cs_fail_memory();
    }
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_init(&attributes);
    posix_spawn_file_actions_init(&actions);
    plan_signals(&attributes, detached);
    int error = plan_descriptors(&actions, streams);
    if (error == 0 && detached) {
        error = start_in_root(&actions);
    }
    if (error == 0) {
        error = posix_spawn(pid, path, &actions, &attributes, (char *const *)argv,
                            (char *const *)environment);
    }
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    free(environment);
    errno = error;
    return error == 0 ? CUSHARE_OK : cs_errno_fail("posix_spawn", path);
}

static cushare_status open_pipe(int *read_end, int *write_end) {
    int ends[2];
    cs_fork_hold();
    if (pipe2(ends, O_CLOEXEC) == 0) {
        *read_end = cs_fd_keep(ends[0]);
        *write_end = cs_fd_keep(ends[1]);
    }
    cs_fork_release();
    return *read_end < 0 || *write_end < 0 ? cs_errno_fail("pipe2", NULL) : CUSHARE_OK;
}

cushare_status cs_os_process_start(const char *const *argv, const char *const *environment,
                                   bool show_errors, cs_os_process **process) {
    cs_os_process *child = malloc(sizeof *child);
    *process = NULL;
    if (!child) {
        return cs_fail_memory();
    }
    *child = (cs_os_process){.input = -1, .output = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    int streams[] = {-1, -1, show_errors ? STDERR_FILENO : NULL_STREAM};
    cushare_status status = open_pipe(&streams[STDIN_FILENO], &child->input);
    if (status == CUSHARE_OK) {
        status = open_pipe(&child->output, &streams[STDOUT_FILENO]);
    }
    if (status == CUSHARE_OK) {
        status = spawn(argv, environment, streams, false, &child->pid);
    }
    cs_fd_close(&streams[STDIN_FILENO]);
    cs_fd_close(&streams[STDOUT_FILENO]);
    if (status != CUSHARE_OK) {
        child->ended = true;
        cs_os_process_close(child);
        return status;
    }
    *process = child;
    return CUSHARE_OK;
}

int64_t cs_os_process_id(const cs_os_process *process) {
    return process->pid;
}

static int write_all(int fd, const char *bytes, size_t length) {
    while (length > 0) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes, length));
        if (count < 0) {
            return errno;
        }
        bytes += count;
        length -= (size_t)count;
    }
    return 0;
}

/* Pipes have no MSG_NOSIGNAL, so the signal is blocked, and taken back if this write raised it. */
static int write_without_signal(int fd, const char *bytes, size_t length) {
    sigset_t broken_pipe;
    sigset_t previous;
    sigset_t pending;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &previous);
    sigpending(&pending);
    int error = write_all(fd, bytes, length);
    if (error == EPIPE && !sigismember(&pending, SIGPIPE)) {
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

cushare_status cs_os_process_write(cs_os_process *process, const void *bytes, size_t length) {
    if (!bytes) {
        cs_fd_close(&process->input);
        return CUSHARE_OK;
    }
    errno = process->input < 0 ? EPIPE : write_without_signal(process->input, bytes, length);
    if (errno == EPIPE) {
        return cs_fail(CUSHARE_PEER_LOST, "process %d no longer reads its input", process->pid);
    }
    return errno == 0 ? CUSHARE_OK : cs_errno_fail("write", NULL);
}

cushare_status cs_os_process_read(cs_os_process *process, void *bytes, size_t size,
                                  uint64_t deadline, size_t *length) {
    *length = 0;
    struct pollfd output = {.fd = process->output, .events = POLLIN};
    while (!output.revents) {
        struct timespec timeout = cs_timespec(cs_time_left(deadline));
        int ready = ppoll(&output, 1, deadline == CS_NEVER ? NULL : &timeout, NULL);
        if (ready == 0) {
            return cs_fail(CUSHARE_TIMEOUT, "process %d wrote nothing in time", process->pid);
        }
        if (ready < 0 && errno != EINTR) {
            return cs_errno_fail("ppoll", NULL);
        }
    }
    ssize_t count = TEMP_FAILURE_RETRY(read(process->output, bytes, size));
    if (count < 0) {
        return cs_errno_fail("read", NULL);
    }
    *length = (size_t)count;
    return count > 0 ? CUSHARE_OK
                     : cs_fail(CUSHARE_END, "process %d has closed its output", process->pid);
}

/* If the application ignores SIGCHLD or reaps every child, the exit code is lost and stays 0. */
static bool has_ended(cs_os_process *process, bool kill_otherwise) {
    pthread_mutex_lock(&process->lock);
    if (!process->ended) {
        int status = 0;
        process->ended = waitpid(process->pid, &status, WNOHANG) != 0;
        process->exit_code = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    }
    bool ended = process->ended;
    if (!ended && kill_otherwise) {
        kill(process->pid, SIGKILL);
    }
    pthread_mutex_unlock(&process->lock);
    return ended;
}

cushare_status cs_os_process_wait(cs_os_process *process, uint64_t deadline, int *exit_code) {
    /* The pidfd only cuts the naps short. A debugger can keep it readable before the child can be
     * reaped, so it is used once. */
    cs_handle end = cs_pidfd_open(process->pid);
    uint64_t nap = 100 * CS_MICROSECOND;
    bool ended;
    while (!(ended = has_ended(process, false)) && cs_time_left(deadline) > 0) {
        bool rung;
        cs_os_doorbell_wait(&end, 1, cs_min(nap, cs_time_left(deadline)), &rung);
        nap = cs_min(2 * nap, 20 * CS_MILLISECOND);
        if (rung) {
            cs_os_handle_close(&end);
        }
    }
    cs_os_handle_close(&end);
    if (!ended) {
        return cs_fail(CUSHARE_TIMEOUT, "process %d is still running", process->pid);
    }
    *exit_code = process->exit_code;
    return CUSHARE_OK;
}

void cs_os_process_kill(cs_os_process *process) {
    has_ended(process, true);
}

static void end_process(cs_os_process *process) {
    uint64_t deadline = cs_deadline(REAP_TIMEOUT_MS);
    while (!has_ended(process, true) && cs_time_left(deadline) > 0) {
        cs_nap(CS_MILLISECOND);
    }
}

void cs_os_process_close(cs_os_process *process) {
    if (process) {
        end_process(process);
        cs_fd_close(&process->input);
        cs_fd_close(&process->output);
        free(process);
    }
}

static const int null_streams[] = {NULL_STREAM, NULL_STREAM, NULL_STREAM};

cushare_status cs_os_process_launch(const char *const *launcher_argv) {
    cs_os_process launcher = {.lock = PTHREAD_MUTEX_INITIALIZER};
    CS_TRY(spawn(launcher_argv, NULL, null_streams, false, &launcher.pid));
    int exit_code = 0;
    cushare_status status =
        cs_os_process_wait(&launcher, cs_deadline(LAUNCH_TIMEOUT_MS), &exit_code);
    end_process(&launcher);
    if (status == CUSHARE_OK && exit_code != 0) {
        return cs_fail(CUSHARE_SYSTEM, "\"%s\" ended with code %d; run it by hand to see why",
                       launcher_argv[0], exit_code);
    }
    return status;
}

cushare_status cs_os_process_detach(const char *const *argv) {
    pid_t pid;
    return spawn(argv, NULL, null_streams, true, &pid);
}
