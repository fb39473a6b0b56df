/* Listens, and takes each connection through its handshake. Until it has proved the key, a
 * connection costs only some memory, for a bounded time. After that it gets a process, which ends
 * holding what has not arrived when the link is cut, so that the writer sees a reader that died. */
#include "address.h"
#include "connection.h"
#include "local_key.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_PULLERS = 256, MOST_HANDSHAKES = 256, SWEEP_EVERY_MS = 250 };
#define LONGEST_HANDSHAKE_NS (10000 * MILLISECOND)
/* Strangers must not be able to fill the log. */
enum { MOST_LOGGED_REFUSALS = 20 };
#define REFUSAL_PERIOD_NS (10000 * MILLISECOND)

typedef struct handshake {
    uv_poll_t poll;
    tls *stream;
    uint64_t deadline;
    char peer[ADDRESS_TEXT_BYTES];
} handshake;

typedef struct server {
    const bridge_options *options;
    shared_key key;
    int listener;
    int key_listener; /* -1 with --key */
    uv_loop_t loop;
    uv_poll_t listening;
    uv_poll_t key_listening;
    uv_timer_t sweep;
    handshake *handshakes[MOST_HANDSHAKES]; /* the oldest first */
    size_t handshake_count;
    size_t most_handshakes;
    int pullers;
    uint64_t refusals;
    uint64_t refusals_since;
} server;

static void log_failure(const char *peer, cushare_status status) {
    say("%s: %s: %s", peer, cushare_status_name(status), cushare_last_error());
}

static void log_refusal(server *self, const char *peer, cushare_status status) {
    if (cushare_now_ns() - self->refusals_since > REFUSAL_PERIOD_NS) {
        self->refusals_since = cushare_now_ns();
        self->refusals = 0;
    }
    if (++self->refusals <= MOST_LOGGED_REFUSALS) {
        log_failure(peer, status);
    } else if (self->refusals == MOST_LOGGED_REFUSALS + 1) {
        say("more connections are being refused; those of the next seconds are not listed");
    }
}

/* The parent's loop shares its kernel state with this process, so only descriptors are closed. */
static _Noreturn void serve_in_child(server *self, handshake *own, pid_t parent) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) {
        _exit(1);
    }
    close(self->listener);
    close(self->key_listener);
    for (size_t i = 0; i < self->handshake_count; i++) {
        tls_close(self->handshakes[i] == own ? NULL : self->handshakes[i]->stream);
    }
    connection *link = NULL;
    cushare_status status = connection_open(own->stream, self->options->silence_ns, &link);
    if (status == CUSHARE_OK) {
        status =
            self->pullers < MOST_PULLERS
                ? serve_puller(self->options, link)
                : tool_fail(CUSHARE_LIMIT,
                            "the server has %d pullers, which is the limit; start another on a "
                            "second port",
                            MOST_PULLERS);
    }
    if (status != CUSHARE_OK) {
        log_failure(own->peer, status);
    }
    connection_close(link, status);
    _exit(status != CUSHARE_OK);
}

static cushare_status fork_child(server *self, handshake *proved) {
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        serve_in_child(self, proved, parent);
    }
    self->pullers += child > 0;
    return child > 0 ? CUSHARE_OK
                     : tool_fail(CUSHARE_LIMIT, "cannot start a process: %s", strerror(errno));
}

static void free_handshake(uv_handle_t *poll) {
    free(poll);
}

static void end_handshake(server *self, handshake *ended, cushare_status status) {
    if (status != CUSHARE_OK) {
        log_refusal(self, ended->peer, status);
    }
    size_t kept = 0;
    for (size_t i = 0; i < self->handshake_count; i++) {
        self->handshakes[kept] = self->handshakes[i];
        kept += self->handshakes[i] != ended;
    }
    self->handshake_count = kept;
    uv_close((uv_handle_t *)&ended->poll, free_handshake);
    tls_close(ended->stream);
}

/* The server's few hundred bytes always fit into a new socket, so it only waits to read. */
static void on_handshake_bytes(uv_poll_t *poll, int error, int ready) {
    (void)error;
    (void)ready;
    server *self = poll->loop->data;
    handshake *shaking = (handshake *)poll;
    cushare_status status = tls_handshake(shaking->stream);
    if (status != CUSHARE_TIMEOUT) {
        end_handshake(self, shaking, status == CUSHARE_OK ? fork_child(self, shaking) : status);
    }
}

static void on_sweep(uv_timer_t *timer) {
    server *self = timer->loop->data;
    while (waitpid(-1, NULL, WNOHANG) > 0) {
        self->pullers--;
    }
    while (self->handshake_count > 0 && self->handshakes[0]->deadline < cushare_now_ns()) {
        end_handshake(self, self->handshakes[0],
                      tool_fail(CUSHARE_TIMEOUT, "it did not prove the key in time"));
    }
    if (self->pullers == 0 && self->handshake_count == 0) {
        uv_timer_stop(timer);
    }
}

static cushare_status begin_handshake(server *self, int socket) {
    tls *stream;
    TOOL_TRY(tls_open(socket, true, &self->key, &stream));
    handshake *made = calloc(1, sizeof *made);
    if (!made || uv_poll_init(&self->loop, &made->poll, socket) != 0) {
        free(made);
        tls_close(stream);
        return tool_fail_memory();
    }
    uint64_t allowed = self->options->silence_ns;
    made->stream = stream;
    made->deadline =
        cushare_now_ns() + (allowed < LONGEST_HANDSHAKE_NS ? allowed : LONGEST_HANDSHAKE_NS);
    address_describe(socket, true, made->peer);
    self->handshakes[self->handshake_count++] = made;
    uv_poll_start(&made->poll, UV_READABLE, on_handshake_bytes);
    if (!uv_is_active((uv_handle_t *)&self->sweep)) {
        uv_timer_start(&self->sweep, on_sweep, SWEEP_EVERY_MS, SWEEP_EVERY_MS);
    }
    return CUSHARE_OK;
}

/* The oldest handshake makes room, so that idle strangers cannot keep a puller out. */
static void on_connection(uv_poll_t *poll, int error, int ready) {
    (void)error;
    (void)ready;
    server *self = poll->loop->data;
    int socket = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0 && (errno == EMFILE || errno == ENFILE)) {
        tool_set_error("cannot accept a connection: %s", strerror(errno));
        uv_stop(&self->loop);
    } else if (socket >= 0 && self->handshake_count == self->most_handshakes) {
        end_handshake(
            self, self->handshakes[0],
            tool_fail(CUSHARE_LIMIT, "it had not proved the key when its place was needed"));
    }
    cushare_status status = socket >= 0 ? begin_handshake(self, socket) : CUSHARE_OK;
    if (status != CUSHARE_OK) {
        log_refusal(self, "a new connection", status);
    }
}

static void on_key_request(uv_poll_t *poll, int error, int ready) {
    (void)error;
    (void)ready;
    server *self = poll->loop->data;
    cushare_status status = local_key_answer(self->key_listener, &self->key);
    if (status != CUSHARE_OK) {
        log_refusal(self, "a local process", status);
    }
}

static cushare_status open_sockets(server *self) {
    TOOL_TRY(address_bind(self->options, &self->listener));
    if (self->options->key) {
        self->key = *self->options->key;
    } else {
        TOOL_TRY(key_generate(&self->key));
        TOOL_TRY(local_key_listen(self->listener, &self->key_listener));
    }
    /* Listening starts last, since a puller that got in earlier would find no key to ask for. */
    return listen(self->listener, SOMAXCONN) == 0
               ? CUSHARE_OK
               : tool_fail(CUSHARE_SYSTEM, "cannot listen on %s: %s", self->options->address,
                           strerror(errno));
}

static int poll_listener(server *self, uv_poll_t *poll, int listener, uv_poll_cb on_ready) {
    int error = uv_poll_init(&self->loop, poll, listener);
    return error ? error : uv_poll_start(poll, UV_READABLE, on_ready);
}

cushare_status serve(const bridge_options *options) {
    static server self;
    char address[ADDRESS_TEXT_BYTES];
    size_t spare_descriptors = (size_t)sysconf(_SC_OPEN_MAX) / 2;
    self = (server){options, .key_listener = -1,
                    .most_handshakes =
                        spare_descriptors < MOST_HANDSHAKES ? spare_descriptors : MOST_HANDSHAKES};
    TOOL_TRY(open_sockets(&self));
    int error = uv_loop_init(&self.loop);
    error = error ? error : uv_timer_init(&self.loop, &self.sweep);
    error = error ? error : poll_listener(&self, &self.listening, self.listener, on_connection);
    if (!error && !options->key) {
        error = poll_listener(&self, &self.key_listening, self.key_listener, on_key_request);
    }
    if (error) {
        return tool_fail(CUSHARE_SYSTEM, "cannot make an event loop: %s", uv_strerror(error));
    }
    address_describe(self.listener, false, address);
    say("listening on %s, for %s%s", address,
        options->key ? "those who have the key" : "this user only",
        options->trusts_network ? "; UCX's ports will be open to the network" : "");
    self.loop.data = &self;
    uv_run(&self.loop, UV_RUN_DEFAULT);
    return CUSHARE_LIMIT;
}
