/* Listens, and gives each connection a process. When a link is cut, that process ends holding what
 * had not arrived, so the writer sees a reader that died and not one that has read it all. */
#include "address.h"
#include "control.h"
#include "greeting.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_CONNECTIONS = 256, REAP_EVERY_MS = 1000 };

static _Noreturn void serve_connection(const bridge_options *options, int connection) {
    char peer[ADDRESS_TEXT_BYTES];
    control *link = NULL;
    address_describe(connection, true, peer);
    cushare_status status = greet_puller(connection, options);
    status = status == CUSHARE_OK ? control_open(connection, options->silence_ns, &link) : status;
    status = status == CUSHARE_OK ? serve_puller(options, link) : status;
    if (status != CUSHARE_OK) {
        say("%s: %s: %s", peer, cushare_status_name(status), cushare_last_error());
    }
    if (status != CUSHARE_OK && link) {
        control_send_failure(link, status);
    }
    control_close(link);
    _exit(status != CUSHARE_OK);
}

cushare_status serve(const bridge_options *options) {
    char address[ADDRESS_TEXT_BYTES];
    struct pollfd listener = {.events = POLLIN};
    TRY(address_listen(options, &listener.fd));
    address_describe(listener.fd, false, address);
    say("listening on %s, %s; the data is not encrypted", address,
        options->has_key ? "with a key" : "for every user of this machine");
    for (pid_t server = getpid(), children = 0;;) {
        int connection = poll(&listener, 1, children ? REAP_EVERY_MS : -1) > 0
                             ? accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC)
                             : -1;
        if (connection < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) {
            return fail(CUSHARE_LIMIT, "cannot accept a connection: %s", strerror(errno));
        }
        while (waitpid(-1, NULL, WNOHANG) > 0) {
            children--;
        }
        if (connection < 0) {
            continue;
        }
        pid_t child = children < MOST_CONNECTIONS ? fork() : -1;
        if (child == 0) {
            close(listener.fd);
            if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != server) {
                _exit(1);
            }
            serve_connection(options, connection);
        }
        if (child < 0) {
            say("turned a connection away, with %d open", (int)children);
        }
        children += child > 0;
        close(connection);
    }
}
