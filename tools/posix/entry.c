#include "shared/os.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

/* What main() changes, and a program that runs in this one's place must find as it was. */
static struct {
    void (*on_sigpipe)(int);
    void (*on_sigxfsz)(int);
    bool is_closed[TOOL_STDERR + 1];
} inherited;

void tool_os_crash_quietly(void) {
    const struct rlimit none = {0, 0};
    setrlimit(RLIMIT_CORE, &none);
}

void tool_os_raise_file_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Gives the signals the handling in `inherited`, and keeps the present one there. */
static void swap_signal_handling(void) {
    inherited.on_sigpipe = signal(SIGPIPE, inherited.on_sigpipe);
    inherited.on_sigxfsz = signal(SIGXFSZ, inherited.on_sigxfsz);
}

int tool_os_run_instead(char **argv) {
    for (int stream = TOOL_STDIN; stream <= TOOL_STDERR; stream++) {
        if (inherited.is_closed[stream]) {
            fcntl(stream, F_SETFD, FD_CLOEXEC);
        }
    }
    swap_signal_handling();
    execvp(argv[0], argv);
    int error = uv_translate_sys_error(errno);
    swap_signal_handling();
    return error;
}

/* A file opened later must not become a closed standard stream. The stand-in is opened the wrong
 * way round, so that using the stream still fails. */
static bool fill_closed_streams(void) {
    for (int stream = TOOL_STDIN; stream <= TOOL_STDERR; stream++) {
        inherited.is_closed[stream] = fcntl(stream, F_GETFD) < 0;
        if (inherited.is_closed[stream] &&
            open("/dev/null", stream == TOOL_STDIN ? O_WRONLY : O_RDONLY) != stream) {
            return false;
        }
    }
    return true;
}

int main(int argc, char **argv) {
    inherited.on_sigpipe = signal(SIGPIPE, SIG_IGN);
    inherited.on_sigxfsz = signal(SIGXFSZ, SIG_IGN);
    return argc > 0 && fill_closed_streams() ? tool_main(argc, argv) : 1;
}
