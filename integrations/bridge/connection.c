/* Each public call holds the lock from start to end, and sends the pings that fall due meanwhile.
 * A thread sends them between calls, so that they go on while the caller is slow elsewhere. */
#include "connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#define PING_EVERY_NS (200 * MILLISECOND)
#define PARTING_NS (500 * MILLISECOND)
/* A large frame is read in slices, so that pings go on even if it never has to be waited for. */
#define SLICE_BYTES ((size_t)16 << 20)

struct connection {
    tls *stream;
    events *events;
    uint64_t silence_ns;
    uv_mutex_t lock;
    uv_cond_t closing;
    uv_thread_t pinger;
    bool is_closing;

    uint64_t ping_at;
    uint64_t give_up_at; /* a deadline for sending, once the connection is closing */
    bool is_mid_message; /* part of one has been written */

    uint64_t heard_at;
    bool is_drained; /* the last read found no more, so only the socket can bring any */
    unsigned char head[MESSAGE_HEAD_BYTES];
    size_t head_received;
    message incoming;
    char *body;
    size_t body_received;
    message next; /* has arrived whole, and is not taken yet; its type is 0 if there is none */
};

/* == Pings and waits == */

/* A ping is sent only when the send buffer is empty, so it is never written in part. */
static void ping_if_due(connection *self) {
    unsigned char head[MESSAGE_HEAD_BYTES];
    size_t done = 0;
    if (cushare_now_ns() >= self->ping_at && !self->is_mid_message && !tls_flush(self->stream)) {
        message_print_head(&(message){MESSAGE_PING}, head);
        (void)tls_write(self->stream, head, sizeof head, &done);
        self->ping_at = cushare_now_ns() + PING_EVERY_NS;
        tls_flush(self->stream);
    }
}

static void keep_pinging(void *argument) {
    connection *self = argument;
    uv_mutex_lock(&self->lock);
    while (!self->is_closing) {
        ping_if_due(self);
        (void)uv_cond_timedwait(&self->closing, &self->lock, PING_EVERY_NS);
    }
    uv_mutex_unlock(&self->lock);
}

static void wait_for_socket(connection *self, int awaited) {
    const watch watches[MOST_WATCHES] = {{tls_socket(self->stream), awaited}};
    events_wait(self->events, watches, NAP_MS);
}

static int flush(connection *self) {
    return tls_flush(self->stream) ? UV_WRITABLE : 0;
}

void connection_wait(connection *self, watch watches[MOST_WATCHES], uint64_t timeout_ms) {
    uv_mutex_lock(&self->lock);
    ping_if_due(self);
    bool awaits_room = self->next.type == MESSAGE_DATA;
    /* While there is more to read, what is to be sent can gather in the buffer. */
    if (awaits_room || (self->is_drained && !self->next.type)) {
        watches[0] =
            (watch){tls_socket(self->stream), flush(self) | (awaits_room ? 0 : UV_READABLE)};
        events_wait(self->events, watches, timeout_ms);
    }
    uv_mutex_unlock(&self->lock);
}

/* == Receiving == */

static cushare_status check_silence(const connection *self) {
    return cushare_now_ns() - self->heard_at < self->silence_ns
               ? CUSHARE_TIMEOUT
               : tool_fail(CUSHARE_PEER_LOST, "the link has been silent for %g s",
                           (double)self->silence_ns / 1e9);
}

static cushare_status read_some(connection *self, void *bytes, size_t count, size_t *done) {
    size_t before = *done;
    cushare_status status = tls_read(self->stream, bytes, count, done);
    self->heard_at = *done > before ? cushare_now_ns() : self->heard_at;
    self->is_drained = status == CUSHARE_TIMEOUT;
    return self->is_drained ? check_silence(self) : status;
}

/* Reads past any pings, and leaves the first other message in `self->next`. */
static cushare_status read_message(connection *self) {
    do {
        if (self->head_received < MESSAGE_HEAD_BYTES) {
            TOOL_TRY(read_some(self, self->head, MESSAGE_HEAD_BYTES, &self->head_received));
            self->incoming.type = 0;
        }
        if (!self->incoming.type) {
            message parsed;
            TOOL_TRY(message_parse_head(self->head, &parsed));
            free(self->body);
            parsed.body = self->body = calloc((size_t)parsed.body_bytes + 1, 1);
            if (!self->body) {
                return tool_fail_memory();
            }
            self->incoming = parsed;
        }
        TOOL_TRY(read_some(self, self->body, self->incoming.body_bytes, &self->body_received));
        self->head_received = self->body_received = 0;
    } while (self->incoming.type == MESSAGE_PING);
    self->next = self->incoming;
    return CUSHARE_OK;
}

static cushare_status take_message(connection *self, message *received) {
    TOOL_TRY(self->next.type ? CUSHARE_OK : read_message(self));
    *received = self->next;
    self->next.type = received->type == MESSAGE_DATA ? MESSAGE_DATA : 0;
    return CUSHARE_OK;
}

cushare_status connection_poll(connection *self, message *received) {
    uv_mutex_lock(&self->lock);
    ping_if_due(self);
    cushare_status status = take_message(self, received);
    uv_mutex_unlock(&self->lock);
    return status;
}

static void wait_for_bytes(connection *self) {
    ping_if_due(self);
    wait_for_socket(self, flush(self) | UV_READABLE);
}

static cushare_status await_message(connection *self, message_type type, message *received) {
    cushare_status status;
    while ((status = take_message(self, received)) == CUSHARE_TIMEOUT) {
        wait_for_bytes(self);
    }
    TOOL_TRY(status);
    return received->type == type ? CUSHARE_OK : message_fail(received);
}

cushare_status connection_expect(connection *self, message_type type, message *received) {
    uv_mutex_lock(&self->lock);
    cushare_status status = await_message(self, type, received);
    uv_mutex_unlock(&self->lock);
    return status;
}

cushare_status connection_check(connection *self) {
    message received;
    cushare_status status = connection_poll(self, &received);
    return status == CUSHARE_TIMEOUT ? CUSHARE_OK
           : status == CUSHARE_OK    ? message_fail(&received)
                                     : status;
}

/* Even an empty frame has a DATA message, so a puller never reads past a frame without room. */
static cushare_status receive_data(connection *self, char *data, size_t bytes) {
    size_t done = 0;
    do {
        message head;
        cushare_status status;
        TOOL_TRY(await_message(self, MESSAGE_DATA, &head));
        size_t count = head.data_bytes < bytes - done ? head.data_bytes : bytes - done;
        count = count < SLICE_BYTES ? count : SLICE_BYTES;
        for (size_t end = done + count;
             (status = read_some(self, data, end, &done)) == CUSHARE_TIMEOUT;) {
            wait_for_bytes(self);
        }
        TOOL_TRY(status);
        self->next.data_bytes -= count;
        self->next.type = self->next.data_bytes ? MESSAGE_DATA : 0;
        ping_if_due(self);
    } while (done < bytes);
    return CUSHARE_OK;
}

cushare_status connection_receive_data(connection *self, void *data, size_t bytes) {
    uv_mutex_lock(&self->lock);
    cushare_status status = receive_data(self, data, bytes);
    uv_mutex_unlock(&self->lock);
    return status;
}

/* == Sending == */

/* A sender that waits for room must still hear pings and errors. Progress counts from the start,
 * so only the last report has to be kept. CUSHARE_TIMEOUT means that all is well. */
static cushare_status listen_while_sending(connection *self) {
    while (!self->next.type || self->next.type == MESSAGE_PROGRESS) {
        TOOL_TRY(read_message(self));
    }
    return self->next.type == MESSAGE_ERROR ? message_fail(&self->next)
           : self->next.type == MESSAGE_END ? CUSHARE_END
                                            : check_silence(self);
}

static cushare_status write_all(connection *self, const void *bytes, size_t count) {
    size_t done = 0;
    cushare_status status;
    while ((status = tls_write(self->stream, bytes, count, &done)) != CUSHARE_OK) {
        cushare_status heard = listen_while_sending(self);
        TOOL_TRY(heard == CUSHARE_TIMEOUT ? CUSHARE_OK : heard);
        if (status != CUSHARE_TIMEOUT || cushare_now_ns() > self->give_up_at) {
            return CUSHARE_PEER_LOST;
        }
        wait_for_socket(self, UV_WRITABLE | (self->is_drained ? UV_READABLE : 0));
    }
    return CUSHARE_OK;
}

static cushare_status write_message(connection *self, const message *sent, const void *rest,
                                    size_t rest_bytes) {
    unsigned char head[MESSAGE_HEAD_BYTES];
    if (self->is_mid_message) {
        return tool_fail(CUSHARE_PEER_LOST, "the link is cut: a message could not be sent");
    }
    message_print_head(sent, head);
    self->is_mid_message = true;
    TOOL_TRY(write_all(self, head, sizeof head));
    TOOL_TRY(write_all(self, rest, rest_bytes));
    self->is_mid_message = false;
    return CUSHARE_OK;
}

cushare_status connection_send(connection *self, message sent) {
    uv_mutex_lock(&self->lock);
    cushare_status status = write_message(self, &sent, sent.body, sent.body_bytes);
    uv_mutex_unlock(&self->lock);
    return status;
}

cushare_status connection_send_data(connection *self, const void *data, size_t bytes) {
    uv_mutex_lock(&self->lock);
    cushare_status status =
        write_message(self, &(message){MESSAGE_DATA, .data_bytes = bytes}, data, bytes);
    uv_mutex_unlock(&self->lock);
    return status;
}

/* == Opening and closing == */

static void destroy(connection *self) {
    events_close(self->events);
    tls_close(self->stream);
    free(self->body);
    free(self);
}

static cushare_status start(connection *self) {
    cushare_status status;
    TOOL_TRY(events_open(&self->events));
    while ((status = tls_handshake(self->stream)) == CUSHARE_TIMEOUT) {
        if (check_silence(self) != CUSHARE_TIMEOUT) {
            return tool_fail(CUSHARE_PEER_LOST, "the other side fell silent during the handshake");
        }
        wait_for_socket(self, UV_READABLE);
    }
    TOOL_TRY(status);
    self->heard_at = cushare_now_ns();
    int error = uv_mutex_init(&self->lock);
    error = error ? error : uv_cond_init(&self->closing);
    error = error ? error : uv_thread_create(&self->pinger, keep_pinging, self);
    return error ? tool_fail(CUSHARE_SYSTEM, "cannot start a thread: %s", uv_strerror(error))
                 : CUSHARE_OK;
}

cushare_status connection_open(tls *stream, uint64_t silence_ns, connection **self) {
    *self = malloc(sizeof **self);
    if (!*self) {
        tls_close(stream);
        return tool_fail_memory();
    }
    **self = (connection){stream, .silence_ns = silence_ns, .give_up_at = UINT64_MAX,
                          .heard_at = cushare_now_ns()};
    cushare_status status = start(*self);
    if (status != CUSHARE_OK) {
        destroy(*self);
        *self = NULL;
    }
    return status;
}

/* Closing with bytes unread would reset the connection, and lose the last message. */
static void linger(connection *self) {
    char unread[16384];
    while (cushare_now_ns() < self->give_up_at && flush(self)) {
        wait_for_socket(self, UV_WRITABLE);
    }
    shutdown(tls_socket(self->stream), SHUT_WR);
    for (ssize_t got = 1; cushare_now_ns() < self->give_up_at && got != 0;) {
        wait_for_socket(self, UV_READABLE);
        got = recv(tls_socket(self->stream), unread, sizeof unread, 0);
    }
}

void connection_close(connection *self, cushare_status status) {
    if (!self) {
        return;
    }
    char cause[ERROR_TEXT_BYTES];
    int length = snprintf(cause, sizeof cause, "%.1023s", cushare_last_error());
    uv_mutex_lock(&self->lock);
    self->is_closing = true;
    uv_cond_signal(&self->closing);
    uv_mutex_unlock(&self->lock);
    uv_thread_join(&self->pinger);
    uv_cond_destroy(&self->closing);
    uv_mutex_destroy(&self->lock);
    self->give_up_at = cushare_now_ns() + PARTING_NS;
    if (status != CUSHARE_OK) {
        const message error = {MESSAGE_ERROR, .status = status, .body_bytes = (uint32_t)length};
        (void)write_message(self, &error, cause, error.body_bytes);
    }
    linger(self);
    destroy(self);
    cushare_set_last_error(cause);
}

int connection_socket(const connection *self) {
    return tls_socket(self->stream);
}
