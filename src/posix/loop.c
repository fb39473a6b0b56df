/* The event loop, on epoll. libuv's loop opens a process-wide pipe, which it closes by number at
 * each fork and at exit, when those numbers may have become the application's. */
#include "loop.h"

#include <limits.h>
#include <sys/epoll.h>

#define EVENTS_PER_TURN 64

struct cs_os_loop {
    int epoll;
    cs_handle doorbell;
    uint32_t is_woken; /* spares a system call for each further wake-up */
    cs_watch doorbell_watch;
    cs_list timed;
    struct epoll_event events[EVENTS_PER_TURN];
    int event_count;
    const cs_watch *running;
    void *to_free; /* the owner of `running`, if that has been closed */
};

void cs_watch_open(cs_watch *watch, cs_os_loop *loop, void (*ready)(cs_watch *watch)) {
    *watch = (cs_watch){.loop = loop, .ready = ready, .fd = -1};
    cs_list_init(&watch->timed);
}

bool cs_watch_start(cs_watch *watch, int fd) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};
    if (epoll_ctl(watch->loop->epoll, EPOLL_CTL_ADD, fd, &event) != 0) {
        /* The user's quota of watches has run out, and no disk is full. */
        errno = errno == ENOSPC ? ENFILE : errno;
        return false;
    }
    watch->fd = fd;
    return true;
}

void cs_watch_stop(cs_watch *watch) {
    cs_os_loop *loop = watch->loop;
    if (!loop || watch->fd < 0) {
        return;
    }
    epoll_ctl(loop->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    watch->fd = -1;
    for (int i = 0; i < loop->event_count; i++) {
        if (loop->events[i].data.ptr == watch) {
            loop->events[i].data.ptr = NULL;
        }
    }
}

void cs_watch_set_timer(cs_watch *watch, uint64_t due) {
    cs_list *list = &watch->loop->timed;
    cs_list_remove(&watch->timed);
    watch->due = due;
    /* The list is sorted, and a new time is usually the latest. */
    cs_list *before = list->previous;
    while (before != list && CS_CONTAINER(before, cs_watch, timed)->due > due) {
        before = before->previous;
    }
    cs_list_append(before->next, &watch->timed);
}

void cs_watch_close(cs_watch *watch, void *owner) {
    if (watch->loop) {
        cs_watch_stop(watch);
        cs_list_remove(&watch->timed);
    }
    if (watch->loop && watch->loop->running == watch) {
        watch->loop->to_free = owner;
    } else {
        free(owner);
    }
}

static void on_woken(cs_watch *watch) {
    cs_os_doorbell_clear(watch->loop->doorbell);
    (void)cs_replace32(&watch->loop->is_woken, 1, 0);
}

void cs_os_loop_wake(cs_os_loop *loop) {
    if (cs_replace32(&loop->is_woken, 0, 1)) {
        cs_os_doorbell_ring(loop->doorbell);
    }
}

cushare_status cs_os_loop_open(cs_os_loop **loop) {
    cs_os_loop *made = calloc(1, sizeof *made);
    *loop = NULL;
    if (!made) {
        return cs_fail_memory();
    }
    made->doorbell = CS_NO_HANDLE;
    cs_list_init(&made->timed);
    cs_watch_open(&made->doorbell_watch, made, on_woken);
    made->epoll = CS_OPEN(epoll_create1(EPOLL_CLOEXEC));
    cushare_status status = made->epoll < 0 ? cs_errno_fail("epoll_create1", NULL)
                                            : cs_os_doorbell_create(&made->doorbell);
    if (status == CUSHARE_OK && !cs_watch_start(&made->doorbell_watch, (int)made->doorbell)) {
        status = cs_errno_fail("epoll_ctl", NULL);
    }
    if (status != CUSHARE_OK) {
        cs_os_loop_close(made);
        return status;
    }
    *loop = made;
    return CUSHARE_OK;
}

void cs_os_loop_close(cs_os_loop *loop) {
    if (loop) {
        cs_os_handle_close(&loop->doorbell);
        cs_fd_close(&loop->epoll);
        free(loop);
    }
}

static void run(cs_os_loop *loop, cs_watch *watch) {
    loop->running = watch;
    watch->ready(watch);
    loop->running = NULL;
    free(loop->to_free);
    loop->to_free = NULL;
}

static uint64_t next_timer(const cs_os_loop *loop) {
    return cs_list_is_empty(&loop->timed) ? CS_NEVER
                                          : CS_CONTAINER(loop->timed.next, cs_watch, timed)->due;
}

static int milliseconds_until(uint64_t deadline) {
    if (deadline == CS_NEVER) {
        return -1;
    }
    uint64_t left = cs_min(cs_time_left(deadline), INT_MAX * CS_MILLISECOND);
    return (int)((left + CS_MILLISECOND - 1) / CS_MILLISECOND);
}

void cs_os_loop_turn(cs_os_loop *loop, uint64_t deadline) {
    int timeout_ms = milliseconds_until(cs_min(deadline, next_timer(loop)));
    loop->event_count = epoll_wait(loop->epoll, loop->events, EVENTS_PER_TURN, timeout_ms);
    if (loop->event_count < 0 && errno != EINTR) {
        /* The application has closed the descriptor. Jobs still run, and nothing spins. */
        cs_nap(CS_MILLISECOND);
    }
    for (int i = 0; i < loop->event_count; i++) {
        if (loop->events[i].data.ptr) {
            run(loop, loop->events[i].data.ptr);
        }
    }
    loop->event_count = 0;
    for (uint64_t now = cushare_now_ns(); next_timer(loop) <= now;) {
        run(loop, CS_CONTAINER(cs_list_pop(&loop->timed), cs_watch, timed));
    }
}
