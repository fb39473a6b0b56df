/* A thread of its own sends the pings, so that they go on while the caller is in a slow call. The
 * lock covers sending. */
#include "control.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PING_EVERY_MS = 200, PARTING_MS = 500 };

struct control {
    int socket;
    uint64_t silence_ns;
    pthread_mutex_t lock;
    pthread_t pinger;
    uint64_t heard_at;
    unsigned char head[MESSAGE_HEAD_BYTES];
    message incoming;
    char *body;
    size_t received; /* of the head, and then the body */
};

static cushare_status fail_cut(int error) {
    return fail(CUSHARE_PEER_LOST, "the link is cut: %s",
                error ? strerror(error) : "the other side has gone");
}

static int put(control *link, const void *bytes, size_t count, int flags) {
    for (size_t done = 0; done < count;) {
        ssize_t sent =
            send(link->socket, (const char *)bytes + done, count - done, flags | MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            return errno == EAGAIN ? ETIMEDOUT : errno;
        }
        done += sent > 0 ? (size_t)sent : 0;
    }
    return 0;
}

cushare_status control_send(control *link, message sent) {
    unsigned char head[MESSAGE_HEAD_BYTES];
    message_print_head(&sent, head);
    pthread_mutex_lock(&link->lock);
    int error = put(link, head, sizeof head, sent.body_bytes ? MSG_MORE : 0);
    error = error ? error : put(link, sent.body, sent.body_bytes, 0);
    if (error) {
        /* Half a message may have gone. */
        shutdown(link->socket, SHUT_WR);
    }
    pthread_mutex_unlock(&link->lock);
    return error ? fail_cut(error) : CUSHARE_OK;
}

cushare_status control_send_failure(control *link, cushare_status status) {
    char text[1024];
    size_t length = strnlen(cushare_last_error(), sizeof text - 1);
    memcpy(text, cushare_last_error(), length);
    text[length] = '\0';
    (void)control_send(link, (message){MESSAGE_ERROR, (uint32_t)length, status, 0, text});
    cushare_set_last_error(text);
    return status;
}

static void *keep_pinging(void *argument) {
    control *link = argument;
    struct pollfd hung_up = {link->socket, POLLRDHUP, 0};
    while (poll(&hung_up, 1, PING_EVERY_MS) <= 0 &&
           control_send(link, (message){MESSAGE_PING}) == CUSHARE_OK) {
    }
    return NULL;
}

cushare_status control_open(int socket, uint64_t silence_ns, control **link) {
    const int yes = 1;
    const struct timeval limit = {(time_t)(silence_ns / MILLISECOND / 1000),
                                  (suseconds_t)(silence_ns / 1000 % 1000000)};
    control *made = malloc(sizeof *made);
    if (made) {
        *made =
            (control){socket, silence_ns, PTHREAD_MUTEX_INITIALIZER, .heard_at = cushare_now_ns()};
    }
    (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    if (!made || setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
        pthread_create(&made->pinger, NULL, keep_pinging, made) != 0) {
        free(made);
        close(socket);
        return fail_memory();
    }
    *link = made;
    return CUSHARE_OK;
}

/* Closing with pings unread would reset the connection, and lose the last message. */
void control_close(control *link) {
    if (!link) {
        return;
    }
    char unread[4096];
    struct pollfd readable = {link->socket, POLLIN, 0};
    uint64_t deadline = cushare_now_ns() + PARTING_MS * MILLISECOND;
    shutdown(link->socket, SHUT_WR);
    while (cushare_now_ns() < deadline && poll(&readable, 1, PARTING_MS) > 0 &&
           recv(link->socket, unread, sizeof unread, MSG_DONTWAIT) > 0) {
    }
    shutdown(link->socket, SHUT_RDWR);
    pthread_join(link->pinger, NULL);
    close(link->socket);
    free(link->body);
    free(link);
}

int control_socket(const control *link) {
    return link->socket;
}

/* Reads until `received` has reached `total`. `bytes` is where the next ones go. */
static cushare_status fill(control *link, void *bytes, size_t total) {
    for (char *next = bytes; link->received < total;) {
        ssize_t got = recv(link->socket, next, total - link->received, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
            return fail_cut(got ? errno : 0);
        }
        if (got < 0) {
            return cushare_now_ns() - link->heard_at < link->silence_ns
                       ? CUSHARE_TIMEOUT
                       : fail(CUSHARE_PEER_LOST, "the link has been silent for %g s",
                              (double)link->silence_ns / 1e9);
        }
        link->heard_at = cushare_now_ns();
        link->received += (size_t)got;
        next += got;
    }
    return CUSHARE_OK;
}

cushare_status control_poll(control *link, message *received) {
    do {
        if (link->received < MESSAGE_HEAD_BYTES) {
            TRY(fill(link, link->head + link->received, MESSAGE_HEAD_BYTES));
            TRY(message_parse_head(link->head, &link->incoming));
            free(link->body);
            link->body = calloc((size_t)link->incoming.body_bytes + 1, 1);
            if (!link->body) {
                return fail_memory();
            }
        }
        TRY(fill(link, link->body + link->received - MESSAGE_HEAD_BYTES,
                 MESSAGE_HEAD_BYTES + (size_t)link->incoming.body_bytes));
        link->received = 0;
    } while (link->incoming.type == MESSAGE_PING);
    *received = link->incoming;
    received->body = link->body;
    return CUSHARE_OK;
}

cushare_status control_expect(control *link, message_type type, message *received) {
    cushare_status status;
    struct pollfd readable = {link->socket, POLLIN, 0};
    while ((status = control_poll(link, received)) == CUSHARE_TIMEOUT) {
        poll(&readable, 1, PING_EVERY_MS);
    }
    TRY(status);
    return received->type == type || (!type && received->type != MESSAGE_ERROR)
               ? CUSHARE_OK
               : message_fail(received);
}

cushare_status control_check(control *link) {
    message received;
    cushare_status status = control_poll(link, &received);
    return status == CUSHARE_TIMEOUT ? CUSHARE_OK
           : status == CUSHARE_OK    ? message_fail(&received)
                                     : status;
}
