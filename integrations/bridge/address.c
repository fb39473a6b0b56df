#include "address.h"

#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET) {
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    }
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* The text is HOST:PORT, [IPV6]:PORT, or PORT alone for loopback. */
static cushare_status resolve(const char *text, struct addrinfo **found) {
    const char *colon = strrchr(text, ':');
    const char *port = colon ? colon + 1 : text;
    int length = colon ? (int)(colon - text) : 0;
    int brackets = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    char host[ADDRESS_TEXT_BYTES];
    (void)snprintf(host, sizeof host, "%.*s", length - 2 * brackets, text + brackets);
    if (!port[0] || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "\"%s\" is no address; give ADDRESS:PORT", text);
    }
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(host[0] ? host : "127.0.0.1", port, &hints, found);
    return error ? tool_fail(CUSHARE_PEER_LOST, "cannot find \"%s\": %s", host, gai_strerror(error))
                 : CUSHARE_OK;
}

bool address_limit_waits(int socket, uint64_t timeout_ns) {
    const struct timeval limit = {(time_t)(timeout_ns / MILLISECOND / 1000),
                                  (suseconds_t)(timeout_ns / 1000 % 1000000)};
    return setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
           setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0;
}

static cushare_status open_socket(const bridge_options *options, const struct addrinfo *address,
                                  bool listens, int *made) {
    if (!options->key && !is_loopback(address->ai_addr)) {
        return tool_fail(
            CUSHARE_DENIED,
            "%s is not loopback, so it needs --key FILE; make one with `cushare-bridge key "
            "FILE`, and give both sides the same",
            options->address);
    }
    const int yes = 1;
    *made = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool is_open = *made >= 0 &&
                   (listens ? setsockopt(*made, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
                                  bind(*made, address->ai_addr, address->ai_addrlen) == 0
                            : address_limit_waits(*made, options->silence_ns) &&
                                  connect(*made, address->ai_addr, address->ai_addrlen) == 0);
    if (is_open) {
        return CUSHARE_OK;
    }
    tool_set_error("cannot %s %s: %s", listens ? "listen on" : "reach", options->address,
                   strerror(errno == EINPROGRESS ? ETIMEDOUT : errno));
    close(*made);
    *made = -1;
    return listens ? CUSHARE_SYSTEM : CUSHARE_PEER_LOST;
}

static cushare_status open_first(const bridge_options *options, bool listens, int *made) {
    struct addrinfo *found = NULL;
    TOOL_TRY(resolve(options->address, &found));
    cushare_status status = CUSHARE_PEER_LOST;
    /* IPv4 addresses are tried first, because UCX prefers them too. */
    for (int wants_ipv4 = 1; wants_ipv4 >= 0; wants_ipv4--) {
        for (const struct addrinfo *at = found; at && status != CUSHARE_OK; at = at->ai_next) {
            status = (at->ai_family == AF_INET) == wants_ipv4
                         ? open_socket(options, at, listens, made)
                         : status;
        }
    }
    freeaddrinfo(found);
    return status;
}

cushare_status address_bind(const bridge_options *options, int *listener) {
    return open_first(options, true, listener);
}

cushare_status address_connect(const bridge_options *options, int *connection) {
    return open_first(options, false, connection);
}

/* An IPv4 address that came through an IPv6 socket is given as IPv4. */
static void print_host(const struct sockaddr *address, char host[NI_MAXHOST],
                       char port[NI_MAXSERV]) {
    static const char mapped[] = "::ffff:";
    socklen_t size =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    host[0] = port[0] = '\0';
    (void)getnameinfo(address, size, host, NI_MAXHOST, port, NI_MAXSERV,
                      NI_NUMERICHOST | NI_NUMERICSERV);
    if (strncmp(host, mapped, strlen(mapped)) == 0 && strchr(host, '.')) {
        memmove(host, host + strlen(mapped), strlen(host) - strlen(mapped) + 1);
    }
}

static void print_end(int socket, bool is_peer, char host[NI_MAXHOST], char port[NI_MAXSERV]) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    /* glibc passes the address in a union, which is no ISO C. */
    (void)__extension__(is_peer ? getpeername : getsockname)(socket, (struct sockaddr *)&address,
                                                             &size);
    print_host((struct sockaddr *)&address, host, port);
}

void address_describe(int socket, bool is_peer, char text[ADDRESS_TEXT_BYTES]) {
    char host[NI_MAXHOST], port[NI_MAXSERV];
    print_end(socket, is_peer, host, port);
    (void)snprintf(text, ADDRESS_TEXT_BYTES, strchr(host, ':') ? "[%.200s]:%s" : "%.200s:%s", host,
                   port);
}

static void add_rdma_device(char text[ADDRESS_TEXT_BYTES]) {
    char pattern[ADDRESS_TEXT_BYTES + 64];
    glob_t found = {0};
    size_t length = strlen(text);
    (void)snprintf(pattern, sizeof pattern, "/sys/class/net/%s/device/infiniband/*/ports/*", text);
    if (glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == 1) {
        const char *device = strstr(found.gl_pathv[0], "/infiniband/") + strlen("/infiniband/");
        (void)snprintf(text + length, ADDRESS_TEXT_BYTES - length, ",%.*s:%s",
                       (int)strcspn(device, "/"), device, strrchr(device, '/') + 1);
    }
    globfree(&found);
}

cushare_status address_devices(int connection, char text[ADDRESS_TEXT_BYTES]) {
    char own[NI_MAXHOST], host[NI_MAXHOST], port[NI_MAXSERV];
    struct ifaddrs *interfaces = NULL;
    print_end(connection, false, own, port);
    (void)snprintf(text, ADDRESS_TEXT_BYTES, "%s", strncmp(own, "127.", 4) == 0 ? "lo" : "");
    if (getifaddrs(&interfaces) != 0) {
        return tool_fail(CUSHARE_SYSTEM, "cannot list the network interfaces: %s", strerror(errno));
    }
    for (const struct ifaddrs *at = interfaces; at && !text[0]; at = at->ifa_next) {
        if (at->ifa_addr &&
            (at->ifa_addr->sa_family == AF_INET || at->ifa_addr->sa_family == AF_INET6)) {
            print_host(at->ifa_addr, host, port);
            (void)snprintf(text, ADDRESS_TEXT_BYTES, "%s",
                           strcmp(host, own) == 0 ? at->ifa_name : "");
        }
    }
    freeifaddrs(interfaces);
    if (!text[0]) {
        return tool_fail(CUSHARE_SYSTEM, "no network interface has the address %s", own);
    }
    add_rdma_device(text);
    return CUSHARE_OK;
}
