/* Doorbells as eventfds. */
#include "posix.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

/* The kernel lets a timer run 50 us late by default, which matters only below this. */
#define PRECISE_BELOW_NS CS_MILLISECOND
#define PRECISE_SLACK_NS 1000

cushare_status cs_os_doorbell_create(cs_handle *doorbell) {
    *doorbell = CS_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return *doorbell < 0 ? cs_errno_fail("eventfd", NULL) : CUSHARE_OK;
}

cushare_status cs_os_doorbell_check(cs_handle doorbell) {
    int fd = (int)doorbell;
    int flags = fcntl(fd, F_GETFL);
    struct stat file;
    /* Anonymous inodes have no file type, and of those only an eventfd takes a zero count. */
    if (flags < 0 || !(flags & O_NONBLOCK) || fstat(fd, &file) != 0 || (file.st_mode & S_IFMT) ||
        eventfd_write(fd, 0) != 0) {
        return cs_fail(CUSHARE_PROTOCOL, "the peer's doorbell is not a non-blocking eventfd; check "
                                         "that the peer is a cushare program");
    }
    return CUSHARE_OK;
}

static bool is_rung(cs_handle doorbell) {
    struct pollfd entry = {.fd = (int)doorbell, .events = POLLIN};
    return poll(&entry, 1, 0) == 1;
}

/* A peer shares O_NONBLOCK and can clear it, so neither call relies on it. A write blocks only on
 * a full counter, and no flag prevents that for one call, so a rung doorbell is left alone. */
void cs_os_doorbell_ring(cs_handle doorbell) {
    int saved = errno;
    if (!is_rung(doorbell)) {
        eventfd_write((int)doorbell, 1);
    }
    errno = saved;
}

void cs_os_doorbell_clear(cs_handle doorbell) {
    int saved = errno;
    eventfd_t count;
    struct iovec into = {&count, sizeof count};
    /* Older kernels refuse RWF_NOWAIT on an eventfd. */
    if (preadv2((int)doorbell, &into, 1, -1, RWF_NOWAIT) < 0 && errno != EAGAIN &&
        is_rung(doorbell)) {
        eventfd_read((int)doorbell, &count);
    }
    errno = saved;
}

/* Sorted and without repeats, since poll refuses more entries than the descriptor limit. */
typedef struct poll_set {
    size_t count;
    struct pollfd entries[CS_MAX_DOORBELLS];
} poll_set;

static struct pollfd *entry_for(poll_set *set, int fd) {
    size_t low = 0;
    for (size_t high = set->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (set->entries[middle].fd == fd) {
            return &set->entries[middle];
        }
        if (set->entries[middle].fd < fd) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    struct pollfd *entry = &set->entries[low];
    memmove(entry + 1, entry, (set->count++ - low) * sizeof *entry);
    *entry = (struct pollfd){.fd = fd, .events = POLLIN};
    return entry;
}

static bool poll_precisely(poll_set *set, uint64_t timeout_ns) {
    long slack = 0;
    if (timeout_ns > 0 && timeout_ns < PRECISE_BELOW_NS) {
        slack = syscall(SYS_prctl, PR_GET_TIMERSLACK, 0L, 0L, 0L, 0L);
    }
    if (slack > PRECISE_SLACK_NS) {
        prctl(PR_SET_TIMERSLACK, (long)PRECISE_SLACK_NS, 0L, 0L, 0L);
    }
    struct timespec timeout = cs_timespec(timeout_ns);
    bool worked =
        ppoll(set->entries, set->count, timeout_ns == CS_NEVER ? NULL : &timeout, NULL) >= 0 ||
        errno == EINTR;
    if (slack > PRECISE_SLACK_NS) {
        prctl(PR_SET_TIMERSLACK, slack, 0L, 0L, 0L);
    }
    return worked;
}

void cs_os_doorbell_wait(const cs_handle *doorbells, size_t count, uint64_t timeout_ns,
                         bool *rung) {
    poll_set set;
    set.count = 0;
    for (size_t i = 0; i < count; i++) {
        entry_for(&set, (int)doorbells[i]);
    }
    if (!poll_precisely(&set, timeout_ns)) {
        /* One entry at a time needs no kernel memory, and fits a limit that has been lowered. */
        cs_nap(cs_min(timeout_ns, CS_MILLISECOND));
        for (size_t i = 0; i < set.count; i++) {
            poll(&set.entries[i], 1, 0);
        }
    }
    for (size_t i = 0; i < count; i++) {
        rung[i] = entry_for(&set, (int)doorbells[i])->revents & POLLIN;
    }
}

/* Waking from a sleep costs 5 to 50 us. Processes take turns of 140 us on a GPU. */
const cs_os_wait_costs cs_os_waits = {55 * CS_MICROSECOND, 250 * CS_MICROSECOND,
                                      700 * CS_MICROSECOND};
