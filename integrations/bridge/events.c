#include "events.h"

#include <stdlib.h>

struct events {
    uv_loop_t loop;
    uv_timer_t timer;
    uv_poll_t polls[MOST_WATCHES];
    int started[MOST_WATCHES]; /* the events that each poll was last started with */
};

cushare_status events_open(events **self) {
    *self = calloc(1, sizeof **self);
    int error = *self ? uv_loop_init(&(*self)->loop) : UV_ENOMEM;
    if (error) {
        free(*self);
        *self = NULL;
        return tool_fail(CUSHARE_SYSTEM, "cannot make an event loop: %s", uv_strerror(error));
    }
    uv_timer_init(&(*self)->loop, &(*self)->timer);
    return CUSHARE_OK;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    uv_close(handle, NULL);
}

void events_close(events *self) {
    if (self) {
        uv_walk(&self->loop, close_handle, NULL);
        uv_run(&self->loop, UV_RUN_DEFAULT);
        uv_loop_close(&self->loop);
        free(self);
    }
}

/* The caller looks at everything after a wait, so waking up is all that there is to do. */
static void on_ready(uv_poll_t *poll, int status, int ready) {
    (void)poll;
    (void)status;
    (void)ready;
}

static void on_timeout(uv_timer_t *timer) {
    uv_stop(timer->loop);
}

/* Restarting a poll costs system calls, so one that has not changed is left alone. */
static void update(events *self, size_t index, watch wanted) {
    uv_poll_t *poll = &self->polls[index];
    int active = poll->loop && uv_is_active((uv_handle_t *)poll) ? self->started[index] : 0;
    if (wanted.events != active &&
        (poll->loop || uv_poll_init(&self->loop, poll, wanted.descriptor) == 0)) {
        self->started[index] = wanted.events;
        uv_poll_start(poll, wanted.events, on_ready);
    }
}

void events_wait(events *self, const watch watches[MOST_WATCHES], uint64_t timeout_ms) {
    if (timeout_ms == 0) {
        return;
    }
    for (size_t i = 0; i < MOST_WATCHES; i++) {
        update(self, i, watches[i]);
    }
    uv_update_time(&self->loop);
    uv_timer_start(&self->timer, on_timeout, timeout_ms, 0);
    uv_run(&self->loop, UV_RUN_ONCE);
}
