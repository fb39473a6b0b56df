#include "shared/os.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Bounds the wait when a signal comes between the check for one and the call that blocks. */
enum { RECHECK_MS = 250 };

static bool is_ready(uv_file file, short events, int timeout_ms) {
    struct pollfd entry = {.fd = file, .events = events};
    return poll(&entry, 1, timeout_ms) > 0;
}

int tool_os_read(uv_file file, void *bytes, size_t size, size_t *length) {
    *length = 0;
    while (!tool_os_interrupted()) {
        if (!is_ready(file, POLLIN, RECHECK_MS)) {
            continue;
        }
        ssize_t count = read(file, bytes, size);
        if (count >= 0) {
            *length = (size_t)count;
            return 0;
        }
        if (errno != EINTR && errno != EAGAIN) {
            return uv_translate_sys_error(errno);
        }
    }
    return UV_EINTR;
}

int tool_os_write(uv_file file, const void *bytes, size_t size, size_t *length) {
    *length = 0;
    do {
        ssize_t count = write(file, bytes, size);
        if (count >= 0) {
            *length = (size_t)count;
            return 0;
        }
        if (errno == EAGAIN) {
            is_ready(file, POLLOUT, RECHECK_MS);
        } else if (errno != EINTR) {
            /* libuv has no name for a full quota. */
            return errno == EDQUOT ? UV_ENOSPC : uv_translate_sys_error(errno);
        }
    } while (!tool_os_interrupted());
    return UV_EINTR;
}

int tool_os_seek(uv_file file, uint64_t offset) {
    return lseek(file, (off_t)offset, SEEK_SET) < 0 ? uv_translate_sys_error(errno) : 0;
}

uv_file tool_os_reopen(uv_file file) {
    char path[32];
    cs_format(path, sizeof path, "/proc/self/fd/%d", file);
    int reopened = open(path, O_RDONLY | O_CLOEXEC);
    return reopened < 0 ? uv_translate_sys_error(errno) : reopened;
}

bool tool_os_claim(uv_file file) {
    return flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool tool_os_has_input(uv_file file) {
    return is_ready(file, POLLIN, 1);
}

static bool has_unread_bytes(uv_file file) {
    int unread = 0;
    return ioctl(file, FIONREAD, &unread) == 0 && unread > 0;
}

int tool_os_await_pipe_read(uv_file file, uint64_t deadline) {
    struct stat facts;
    bool is_pipe = fstat(file, &facts) == 0 && S_ISFIFO(facts.st_mode);
    while (is_pipe && has_unread_bytes(file) && cushare_now_ns() < deadline) {
        /* With no events asked for, only the reader's going makes it ready. */
        if (is_ready(file, 0, 1)) {
            return has_unread_bytes(file) ? UV_EPIPE : 0;
        }
    }
    return 0;
}

bool tool_os_enable_colour(uv_file terminal) {
    char kind[64];
    return isatty(terminal) && cs_os_environment("TERM", kind, sizeof kind) &&
           strcmp(kind, "dumb") != 0;
}

bool tool_os_is_separator(char character) {
    return character == '/';
}
