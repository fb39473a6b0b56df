/* The set of descriptors that belong to the library. */
#include "posix.h"

#include <sys/resource.h>

/* The kernel's default ceiling. Untouched pages of the bitmap cost nothing. */
#define MAX_DESCRIPTORS (1 << 20)

static uint64_t owned[MAX_DESCRIPTORS / 64];
static uint32_t words_in_use;

static uint64_t bit_of(int fd) {
    return UINT64_C(1) << (fd % 64);
}

static void own(int fd) {
    if (fd < 0 || fd >= MAX_DESCRIPTORS) {
        return;
    }
    uint32_t word = (uint32_t)fd / 64;
    __atomic_fetch_or(&owned[word], bit_of(fd), __ATOMIC_SEQ_CST);
    for (uint32_t used; (used = cs_load32(&words_in_use)) <= word;) {
        (void)cs_replace32(&words_in_use, used, word + 1);
    }
}

static bool disown(int fd) {
    return fd >= 0 && fd < MAX_DESCRIPTORS &&
           (__atomic_fetch_and(&owned[fd / 64], ~bit_of(fd), __ATOMIC_SEQ_CST) & bit_of(fd));
}

static int replace(int fd, int replacement) {
    int saved = errno;
    close(fd);
    errno = saved;
    return replacement;
}

int cs_fd_keep(int fd) {
    /* A stray printf must not land in a socket. */
    if (fd >= 0 && fd <= STDERR_FILENO) {
        fd = replace(fd, fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    }
    if (fd >= MAX_DESCRIPTORS) {
        errno = EMFILE;
        fd = replace(fd, -1);
    }
    own(fd);
    return fd;
}

int cs_fd_keep_and_release(int fd) {
    fd = cs_fd_keep(fd);
    cs_fork_release();
    return fd;
}

void cs_fd_close(int *fd) {
    if (*fd < 0) {
        return;
    }
    cs_fork_hold();
    /* After a fork, an old number may have become one of the application's. */
    *fd = disown(*fd) ? replace(*fd, -1) : -1;
    cs_fork_release();
}

void cs_fd_close_all(void) {
    for (uint32_t word = 0; word < words_in_use; word++) {
        for (; owned[word] != 0; owned[word] &= owned[word] - 1) {
            close((int)word * 64 + __builtin_ctzll(owned[word]));
        }
    }
}

void cs_os_handle_close(cs_handle *handle) {
    int fd = (int)*handle;
    cs_fd_close(&fd);
    *handle = CS_NO_HANDLE;
}

cushare_status cs_os_handle_duplicate(cs_handle handle, cs_handle *copy) {
    *copy = CS_OPEN(fcntl((int)handle, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    return *copy < 0 ? cs_errno_fail("fcntl(F_DUPFD_CLOEXEC)", NULL) : CUSHARE_OK;
}

/* The kernel gives out the lowest numbers first, so the spare ones are mostly at the top. */
uint32_t cs_os_handle_count_spare(uint32_t most) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return most;
    }
    uint32_t spare = 0;
    for (int fd = (int)cs_min(limit.rlim_cur, MAX_DESCRIPTORS); spare < most && fd-- > 0;) {
        spare += fcntl(fd, F_GETFD) < 0;
    }
    return spare;
}

static const char *remedy_for(int code, bool has_path) {
    switch (code) {
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
        return "close some descriptors, or raise the limit with ulimit -n";
    case EAGAIN:
        return "end some threads or processes, or raise the limit with ulimit -u";
    case ENOMEM:
    case ENOBUFS:
        return "free some host memory, or raise the limit";
    case ENOSPC:
    case EDQUOT:
        return "free some space";
    default:
        return has_path ? "check the path and its permissions"
                        : "check that no sandbox or security policy forbids the call";
    }
}

void cs_errno_describe(const char *call, const char *path) {
    int code = errno;
    char buffer[128];
    /* The path comes last, so that a long one cannot push the remedy out of the message. */
    cs_set_error("%s failed with errno %d (%s); %s%s%s", call, code,
                 strerror_r(code, buffer, sizeof buffer), remedy_for(code, path != NULL),
                 path ? ": " : "", path ? path : "");
}
