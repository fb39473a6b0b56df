/* Accepting links on the loop. */
#include "socket.h"

#define ACCEPTS_PER_TURN 16
#define RETRY_MS 20

struct cs_os_listener {
    cs_claim claim;
    const cs_os_namespace *name_space;
    void (*accepted)(void *argument, cs_os_link *link);
    void *argument;
    uv_poll_t watch;
    uv_timer_t retry;
    int open_handles;
};

cushare_status cs_os_listen(const cs_os_namespace *name_space, const char *address,
                            cs_os_listener **listener) {
    cs_os_listener *made = calloc(1, sizeof *made);
    *listener = NULL;
    if (!made) {
        return cs_fail_memory();
    }
    cushare_status status = cs_claim_take(&made->claim, name_space, address);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    made->name_space = name_space;
    *listener = made;
    return CUSHARE_OK;
}

static void on_retry(uv_timer_t *retry);

/* Without descriptors the socket stays readable, so it is left alone for a while. */
static void rest(cs_os_listener *listener) {
    uv_poll_stop(&listener->watch);
    uv_timer_start(&listener->retry, on_retry, RETRY_MS, 0);
}

static void on_readable(uv_poll_t *watch, int status, int events) {
    (void)events;
    cs_os_listener *listener = watch->data;
    if (status != 0) {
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

static void on_retry(uv_timer_t *retry) {
    cs_os_listener *listener = retry->data;
    uv_poll_start(&listener->watch, UV_READABLE, on_readable);
}

cushare_status cs_os_listener_start(cs_os_listener *listener, uv_loop_t *loop,
                                    void (*accepted)(void *argument, cs_os_link *link),
                                    void *argument) {
    errno = -uv_poll_init(loop, &listener->watch, listener->claim.socket);
    if (errno != 0) {
        return cs_errno_fail("uv_poll_init", NULL);
    }
    uv_timer_init(loop, &listener->retry);
    listener->watch.data = listener;
    listener->retry.data = listener;
    listener->open_handles = 2;
    listener->accepted = accepted;
    listener->argument = argument;
    uv_poll_start(&listener->watch, UV_READABLE, on_readable);
    return CUSHARE_OK;
}

static void on_closed(uv_handle_t *handle) {
    cs_os_listener *listener = handle->data;
    if (--listener->open_handles == 0) {
        free(listener);
    }
}

void cs_os_listener_close(cs_os_listener *listener) {
    if (!listener) {
        return;
    }
    if (listener->open_handles == 0) {
        cs_claim_drop(&listener->claim);
        free(listener);
        return;
    }
    uv_close((uv_handle_t *)&listener->watch, on_closed);
    uv_close((uv_handle_t *)&listener->retry, on_closed);
    cs_claim_drop(&listener->claim);
}
