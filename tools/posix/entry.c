#include "shared/os.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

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

int tool_os_run_instead(char **argv) {
    execv(argv[0], argv);
    return uv_translate_sys_error(errno);
}

/* A file opened later must not become a closed standard stream. The stand-in is opened the wrong
 * way round, so that using the stream still fails. */
static bool fill_closed_streams(void) {
    for (int stream = TOOL_STDIN; stream <= TOOL_STDERR; stream++) {
        if (fcntl(stream, F_GETFD) < 0 &&
            open("/dev/null", stream == TOOL_STDIN ? O_WRONLY : O_RDONLY) != stream) {
            return false;
        }
    }
    return true;
}

int main(int argc, char **argv) {
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    return argc > 0 && fill_closed_streams() ? tool_main(argc, argv) : 1;
}
