/* Accepting links on the loop. */
#include "loop.h"
#include "socket.h"

#define ACCEPTS_PER_TURN 16
#define RETRY_MS 20
#define CHECK_FILES_EVERY (200 * CS_MILLISECOND)

struct cs_os_listener {
    cs_claim claim;
    const cs_os_namespace *name_space;
    void (*accepted)(void *argument, cs_os_link *link);
    void *argument;
    cs_watch watch;
    cs_watch files_timer;
    bool missed_files; /* at the last check */
};

cushare_status cs_os_listen(const cs_os_namespace *name_space, const char *address,
                            const char *label, cs_os_listener **listener) {
    cs_os_listener *made = calloc(1, sizeof *made);
    *listener = NULL;
    if (!made) {
        return cs_fail_memory();
    }
    cushare_status status = cs_claim_take(&made->claim, name_space, address, label);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    made->name_space = name_space;
    *listener = made;
    return CUSHARE_OK;
}

/* Without descriptors the socket stays readable, so it is left alone for a while. */
static void rest(cs_os_listener *listener) {
    cs_watch_stop(&listener->watch);
    cs_watch_set_timer(&listener->watch, cs_deadline(RETRY_MS));
}

static void on_readable(cs_watch *watch) {
    cs_os_listener *listener = CS_CONTAINER(watch, cs_os_listener, watch);
    if (watch->fd < 0 && !cs_watch_start(watch, listener->claim.socket)) {
        rest(listener);
        return;
    }
    for (int turn = 0; turn < ACCEPTS_PER_TURN && listener->claim.socket >= 0; turn++) {
        int fd = CS_OPEN(accept4(listener->claim.socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (fd < 0) {
            if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
                rest(listener);
            }
            return;
        }
        cs_os_link *link = cs_link_accept(fd, listener->name_space);
        if (link) {
            listener->accepted(listener->argument, link);
        }
    }
}

/* On a multiple of the period, so that one wake-up serves every listener. */
static void schedule_check(cs_os_listener *listener) {
    uint64_t periods = cushare_now_ns() / CHECK_FILES_EVERY;
    cs_watch_set_timer(&listener->files_timer, (periods + 1) * CHECK_FILES_EVERY);
}

/* A cleaner of old files may remove a live owner's. They are put back at the second look, since
 * at the first somebody may be in the middle of removing the whole directory. */
static void check_files(cs_watch *timer) {
    cs_os_listener *listener = CS_CONTAINER(timer, cs_os_listener, files_timer);
    bool missing = !cs_claim_has_files(&listener->claim, listener->name_space);
    if (missing && listener->missed_files) {
        cs_watch_stop(&listener->watch);
        cs_claim_restore(&listener->claim, listener->name_space);
        cs_watch_set_timer(&listener->watch, 0);
    }
    listener->missed_files = missing;
    schedule_check(listener);
}

cushare_status cs_os_listener_start(cs_os_listener *listener, cs_os_loop *loop,
                                    void (*accepted)(void *argument, cs_os_link *link),
                                    void *argument) {
    cs_watch_open(&listener->watch, loop, on_readable);
    if (!cs_watch_start(&listener->watch, listener->claim.socket)) {
        return cs_errno_fail("epoll_ctl", NULL);
    }
    listener->accepted = accepted;
    listener->argument = argument;
    if (listener->name_space->directory) {
        cs_watch_open(&listener->files_timer, loop, check_files);
        schedule_check(listener);
    }
    return CUSHARE_OK;
}

void cs_os_listener_close(cs_os_listener *listener) {
    if (!listener) {
        return;
    }
    cs_watch_close(&listener->files_timer, NULL);
    cs_watch_stop(&listener->watch);
    cs_claim_drop(&listener->claim);
    cs_watch_close(&listener->watch, listener);
}
