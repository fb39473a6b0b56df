#include "local_key.h"
#include "address.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef union unix_address {
    struct sockaddr any;
    struct sockaddr_un local;
} unix_address;

/* An abstract name belongs to the network namespace, as loopback does, and ends with its owner. */
static unix_address name_after(int tcp_socket, bool is_peer) {
    char server[ADDRESS_TEXT_BYTES];
    unix_address address = {.local = {.sun_family = AF_UNIX}};
    address_describe(tcp_socket, is_peer, server);
    (void)snprintf(address.local.sun_path + 1, sizeof address.local.sun_path - 1,
                   "cushare_bridge_key %.80s", server);
    return address;
}

static uid_t user_of_peer(int socket) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.uid : (uid_t)-1;
}

cushare_status local_key_listen(int tcp_socket, int *listener) {
    unix_address address = name_after(tcp_socket, false);
    *listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*listener < 0 || bind(*listener, &address.any, sizeof address.local) != 0 ||
        listen(*listener, SOMAXCONN) != 0) {
        return tool_fail(
            CUSHARE_SYSTEM,
            "cannot listen on the Unix socket \"@%s\": %s; choose another port, or use --key",
            address.local.sun_path + 1, strerror(errno));
    }
    return CUSHARE_OK;
}

cushare_status local_key_answer(int listener, const shared_key *key) {
    int asker = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (asker < 0) {
        return CUSHARE_OK;
    }
    uid_t user = user_of_peer(asker);
    (void)(user == geteuid() ? send(asker, key, sizeof *key, 0) : 0);
    close(asker);
    return user == geteuid()
               ? CUSHARE_OK
               : tool_fail(CUSHARE_DENIED, "user %u is not served without --key", (unsigned)user);
}

static cushare_status ask(int asker, const unix_address *address, shared_key *key) {
    if (connect(asker, &address->any, sizeof address->local) != 0 && errno == ECONNREFUSED) {
        return key_generate(key);
    }
    uid_t owner = user_of_peer(asker);
    if (owner != geteuid() && owner != (uid_t)-1) {
        return tool_fail(
            CUSHARE_DENIED,
            "the server belongs to user %u, and without a key serves only that user; give "
            "both sides the same --key",
            (unsigned)owner);
    }
    return owner == geteuid() && recv(asker, key, sizeof *key, MSG_WAITALL) == sizeof *key
               ? CUSHARE_OK
               : tool_fail(CUSHARE_PEER_LOST, "the server does not answer, as if stopped");
}

cushare_status local_key_fetch(int tcp_socket, uint64_t timeout_ns, shared_key *key) {
    unix_address address = name_after(tcp_socket, true);
    int asker = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cushare_status status =
        asker >= 0 && address_limit_waits(asker, timeout_ns)
            ? ask(asker, &address, key)
            : tool_fail(CUSHARE_SYSTEM, "cannot make a Unix socket: %s", strerror(errno));
    close(asker);
    return status;
}
