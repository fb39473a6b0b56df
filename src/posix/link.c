/* Links as SOCK_SEQPACKET sockets. A message is one packet, so sending takes one call and no lock.
 */
#include "loop.h"
#include "socket.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

#define MESSAGES_PER_TURN 16
#define LONGEST_EXIT (10 * CS_SECOND)
#define CONGESTED_REST CS_MILLISECOND
/* The kernel cuts this down to twice net.core.wmem_max, 416 KiB by default. */
#define LARGE_SEND_BUFFER (1 << 20)
/* A header with this length and nothing after it: the listener does not admit this user. */
#define TURNED_AWAY UINT32_MAX

/* Starts each packet, in the machine's byte order. */
typedef struct header {
    uint32_t length;
    uint32_t handle_count;
} header;

typedef union control_buffer {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(CS_MAX_MESSAGE_HANDLES * sizeof(int))];
} control_buffer;

typedef struct inbound {
    header header;
    char bytes[CS_MAX_MESSAGE_BYTES];
    /* Descriptors can fill the room of credentials that did not come. */
    cs_handle handles[sizeof(control_buffer) / sizeof(int)];
    size_t handle_count;
} inbound;

struct cs_os_link {
    int socket;
    int peer; /* a pidfd, or -1 */
    uint32_t peer_pid;
    uid_t peer_user; /* CS_NO_USER if the kernel may not have told the truth */
    uint32_t turned_away;
    bool checks_senders;
    bool awaits_exit;
    bool is_resting;
    const cs_os_link_events *events; /* NULL once the link has ended or closed */
    void *argument;
    cs_watch socket_watch;
    cs_watch peer_watch;
    char allowed_users[]; /* kept only for checks_senders */
};

static cushare_status fail_lost(void) {
    return cs_fail(CUSHARE_PEER_LOST, "the peer has closed the connection or died");
}

static cushare_status fail_turned_away(uid_t peer_user, bool is_peer_allowed) {
    char self[CS_USER_BYTES];
    char peer[CS_USER_BYTES] = "";
    cs_user_name(geteuid(), self);
    if (peer_user != CS_NO_USER) {
        cs_user_name(peer_user, peer);
    }
    if (is_peer_allowed) {
        return cs_fail(CUSHARE_DENIED,
                       "the peer%s%s does not allow user %s; add %s to the peer's "
                       "CUSHARE_ALLOW_USERS",
                       peer[0] ? " of user " : "", peer, self, self);
    }
    return cs_fail(CUSHARE_DENIED,
                   "the peer of user %s and this process of user %s do not allow each other; add "
                   "%s to the peer's CUSHARE_ALLOW_USERS, and %s to this process's",
                   peer, self, self, peer);
}

static cushare_status check_user(const char *allowed_users, uid_t user) {
    if (cs_user_is_allowed(allowed_users, user)) {
        return CUSHARE_OK;
    }
    char self[CS_USER_BYTES];
    char peer[CS_USER_BYTES];
    cs_user_name(geteuid(), self);
    cs_user_name(user, peer);
    return cs_fail(CUSHARE_DENIED,
                   "this process does not allow the peer's user %s; to trust it, add %s to this "
                   "process's CUSHARE_ALLOW_USERS, check that the peer's has %s, and meet in a "
                   "CUSHARE_DIR",
                   peer, peer, self);
}

/* The caller closes the socket if this fails. */
static cushare_status make_link(int socket, struct ucred peer, const cs_os_namespace *name_space,
                                cs_os_link **link) {
    /* gVisor answers with the asker's own credentials, but gets those of each packet right. */
    bool checks_senders = peer.pid == getpid();
    const char *users =
        checks_senders && name_space->allowed_users ? name_space->allowed_users : "";
    cs_os_link *made = calloc(1, sizeof *made + strlen(users) + 1);
    if (!made) {
        return cs_fail_memory();
    }
    if (checks_senders) {
        setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    }
    made->socket = socket;
    made->peer = -1;
    made->peer_pid = (uint32_t)peer.pid;
    made->peer_user = checks_senders ? CS_NO_USER : peer.uid;
    made->checks_senders = checks_senders;
    memcpy(made->allowed_users, users, strlen(users) + 1);
    *link = made;
    return CUSHARE_OK;
}

static void turn_away(int socket) {
    send(socket, &(header){.length = TURNED_AWAY}, sizeof(header), MSG_NOSIGNAL | MSG_DONTWAIT);
}

cs_os_link *cs_link_accept(int socket, const cs_os_namespace *name_space) {
    cs_os_link *link = NULL;
    struct ucred peer;
    bool is_known = cs_socket_peer(socket, &peer);
    if (is_known && cs_user_is_allowed(name_space->allowed_users, peer.uid)) {
        make_link(socket, peer, name_space, &link);
    } else if (is_known) {
        turn_away(socket);
    }
    if (!link) {
        cs_fd_close(&socket);
    }
    return link;
}

static cushare_status fail_to_connect(const cs_os_namespace *name_space, uid_t user) {
    if (errno == ECONNREFUSED || errno == ENOENT) {
        return CUSHARE_NOT_FOUND;
    }
    if (errno == EAGAIN) {
        return cs_fail(CUSHARE_TIMEOUT, "the peer is not accepting connections; try again");
    }
    if (errno != EACCES || !name_space->directory) {
        return cs_errno_fail("connect", name_space->directory);
    }
    return user == CS_NO_USER
               ? cs_folder_fail_closed(name_space->directory, "enter")
               : fail_turned_away(user, cs_user_is_allowed(name_space->allowed_users, user));
}

/* CUSHARE_NOT_FOUND leaves the message alone. */
static cushare_status connect_to_alternate(const cs_os_namespace *name_space, const char *address,
                                           unsigned alternate, cs_os_link **link) {
    uid_t user;
    int socket = cs_socket_reach(name_space, address, alternate, &user);
    if (socket < 0) {
        return fail_to_connect(name_space, user);
    }
    struct ucred peer;
    cushare_status status = cs_socket_peer(socket, &peer)
                                ? check_user(name_space->allowed_users, peer.uid)
                                : cs_errno_fail("getsockopt(SO_PEERCRED)", NULL);
    if (status == CUSHARE_OK) {
        status = make_link(socket, peer, name_space, link);
    }
    if (status != CUSHARE_OK) {
        cs_fd_close(&socket);
    }
    return status;
}

/* An alternate that fails does not end the search, or its user could hide the owner in a later one.
 */
cushare_status cs_os_connect(const cs_os_namespace *name_space, const char *address,
                             cs_os_link **link) {
    *link = NULL;
    cushare_status failure = CUSHARE_NOT_FOUND;
    for (unsigned alternate = 0; alternate < cs_alternate_count(name_space); alternate++) {
        cushare_status status = connect_to_alternate(name_space, address, alternate, link);
        if (status == CUSHARE_OK) {
            return CUSHARE_OK;
        }
        failure = status == CUSHARE_NOT_FOUND ? failure : status;
    }
    if (failure != CUSHARE_NOT_FOUND) {
        return failure;
    }
    return cs_fail(CUSHARE_NOT_FOUND, "nobody serves the name; start its owner, and give both "
                                      "processes the same CUSHARE_DIR or none");
}

/* A peer that closes with messages unread leaves one ECONNRESET ahead of what it had sent. */
static ssize_t receive_packet(int socket, struct msghdr *message, int flags) {
    ssize_t length = recvmsg(socket, message, flags | MSG_DONTWAIT);
    return length < 0 && errno == ECONNRESET ? recvmsg(socket, message, flags | MSG_DONTWAIT)
                                             : length;
}

/* Under a fork hold. */
static void read_control(struct msghdr *message, inbound *packet, struct ucred *sender) {
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        size_t bytes = part->cmsg_len - CMSG_LEN(0);
        if (part->cmsg_type == SCM_CREDENTIALS && bytes == sizeof *sender) {
            memcpy(sender, CMSG_DATA(part), sizeof *sender);
        }
        for (size_t i = 0; part->cmsg_type == SCM_RIGHTS && i < bytes / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + i * sizeof fd, sizeof fd);
            if ((fd = cs_fd_keep(fd)) >= 0) {
                packet->handles[packet->handle_count++] = fd;
            }
        }
    }
}

static cushare_status check_packet(cs_os_link *link, const inbound *packet, size_t length) {
    const header *head = &packet->header;
    if (length == sizeof *head && head->length == TURNED_AWAY) {
        cs_store32(&link->turned_away, 1);
        return fail_turned_away(link->peer_user, true);
    }
    if (length < sizeof *head || length - sizeof *head != head->length ||
        head->length > CS_MAX_MESSAGE_BYTES || head->handle_count > CS_MAX_MESSAGE_HANDLES ||
        packet->handle_count > head->handle_count) {
        return cs_fail(CUSHARE_PROTOCOL, "the peer sent a badly framed message; check that it is "
                                         "a cushare program");
    }
    if (packet->handle_count < head->handle_count &&
        !(link->events->can_lose_handles && link->events->can_lose_handles(link->argument))) {
        errno = EMFILE;
        return cs_errno_fail("receiving the peer's descriptors", NULL);
    }
    return CUSHARE_OK;
}

static cushare_status check_sender(cs_os_link *link, const struct ucred *sender) {
    if (!link->checks_senders || sender->pid == getpid()) {
        return CUSHARE_OK;
    }
    cs_store32(&link->peer_pid, (uint32_t)sender->pid);
    cushare_status status = check_user(link->allowed_users, sender->uid);
    if (status != CUSHARE_OK) {
        turn_away(link->socket);
    }
    return status;
}

/* CUSHARE_TIMEOUT if nothing waits. */
static cushare_status receive(cs_os_link *link, inbound *packet) {
    control_buffer control;
    char excess;
    struct iovec parts[] = {{&packet->header, sizeof packet->header},
                            {packet->bytes, sizeof packet->bytes},
                            {&excess, sizeof excess}};
    struct msghdr message = {.msg_iov = parts,
                             .msg_iovlen = CS_COUNT(parts),
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    struct ucred sender = {.uid = (uid_t)-1};
    packet->handle_count = 0;
    cs_fork_hold();
    ssize_t length = receive_packet(link->socket, &message, MSG_CMSG_CLOEXEC);
    if (length >= 0) {
        read_control(&message, packet, &sender);
    }
    cs_fork_release();
    if (length < 0 && (errno == EAGAIN || errno == EINTR)) {
        return CUSHARE_TIMEOUT;
    }
    if (length < 0) {
        /* This side's own trouble must not pass for the peer's death. */
        return errno == ECONNRESET || errno == ENOTCONN ? fail_lost()
                                                        : cs_errno_fail("recvmsg", NULL);
    }
    cushare_status status = length == 0 ? fail_lost() : check_packet(link, packet, (size_t)length);
    if (status == CUSHARE_OK) {
        status = check_sender(link, &sender);
    }
    bool is_whole = status == CUSHARE_OK && packet->handle_count == packet->header.handle_count;
    while (!is_whole && packet->handle_count > 0) {
        cs_os_handle_close(&packet->handles[--packet->handle_count]);
    }
    return status;
}

/* A dying process's sockets can close before the driver has stopped its kernels, which may still be
 * writing to shared memory. So its link ends only once it has gone. */
static bool begin_awaiting_exit(cs_os_link *link) {
    if (link->awaits_exit || link->peer_watch.fd < 0 || link->peer < 0 ||
        !cs_process_is_exiting((pid_t)link->peer_pid, link->peer)) {
        return false;
    }
    link->awaits_exit = true;
    cs_watch_stop(&link->socket_watch);
    cs_watch_set_timer(&link->socket_watch, cushare_now_ns() + LONGEST_EXIT);
    return true;
}

/* A socket with unread messages stays readable, so a link that rests is woken by a timer. */
static bool must_rest(cs_os_link *link) {
    const cs_os_link_events *events = link->events;
    bool must = !link->awaits_exit && events->is_congested && events->is_congested(link->argument);
    if (!must && link->is_resting) {
        must = !cs_watch_start(&link->socket_watch, link->socket);
    }
    link->is_resting = must;
    if (must) {
        cs_watch_stop(&link->socket_watch);
        cs_watch_set_timer(&link->socket_watch, cushare_now_ns() + CONGESTED_REST);
    }
    return must;
}

static void on_readable(cs_watch *watch) {
    cs_os_link *link = CS_CONTAINER(watch, cs_os_link, socket_watch);
    inbound packet;
    for (int turn = 0; turn < MESSAGES_PER_TURN && link->events && !must_rest(link); turn++) {
        const cs_os_link_events *events = link->events;
        cushare_status status = receive(link, &packet);
        if (status == CUSHARE_TIMEOUT ||
            (status == CUSHARE_PEER_LOST && begin_awaiting_exit(link))) {
            return;
        }
        if (status == CUSHARE_OK) {
            events->message(link->argument, packet.bytes, packet.header.length, packet.handles,
                            packet.handle_count);
        } else {
            link->events = NULL;
            cs_watch_stop(watch);
            events->ended(link->argument, status);
        }
    }
}

/* The socket then gives what the peer had sent and its end, whoever else has it open. */
static void on_peer_ended(cs_watch *watch) {
    cs_os_link *link = CS_CONTAINER(watch, cs_os_link, peer_watch);
    cs_watch_stop(watch);
    shutdown(link->socket, SHUT_RDWR);
    if (link->awaits_exit) {
        cs_watch_set_timer(&link->socket_watch, 0);
    }
}

/* SO_PEERPIDFD (Linux 6.5) also reaches into another PID namespace. */
static int get_peer_pidfd(int socket) {
    int fd = -1;
    socklen_t size = sizeof fd;
    return getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &fd, &size) == 0 ? fd : -1;
}

/* Without a pidfd, the socket's end is the only sign of death. */
static void watch_peer(cs_os_link *link, cs_os_loop *loop) {
    cs_watch_open(&link->peer_watch, loop, on_peer_ended);
    link->peer = CS_OPEN(get_peer_pidfd(link->socket));
    if (link->peer < 0 && link->peer_pid > 0) {
        link->peer = cs_pidfd_open((pid_t)link->peer_pid);
    }
    if (link->peer < 0) {
        if (errno == ESRCH) {
            shutdown(link->socket, SHUT_RDWR);
        }
    } else if (!cs_watch_start(&link->peer_watch, link->peer)) {
        cs_fd_close(&link->peer);
    }
}

cushare_status cs_os_link_start(cs_os_link *link, cs_os_loop *loop, const cs_os_link_events *events,
                                void *argument) {
    cs_watch_open(&link->socket_watch, loop, on_readable);
    if (!cs_watch_start(&link->socket_watch, link->socket)) {
        return cs_errno_fail("epoll_ctl", NULL);
    }
    link->events = events;
    link->argument = argument;
    if (!link->checks_senders) {
        watch_peer(link, loop);
    }
    return CUSHARE_OK;
}

/* A send can lose the race with the listener's refusal, and should then give the true reason. */
static bool was_turned_away(cs_os_link *link) {
    header next = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&next, sizeof next}, .msg_iovlen = 1};
    receive_packet(link->socket, &message, MSG_PEEK);
    return next.length == TURNED_AWAY || cs_load32(&link->turned_away);
}

static cushare_status send_packet(cs_os_link *link, const struct msghdr *message) {
    int flags = MSG_NOSIGNAL | MSG_DONTWAIT;
    if (sendmsg(link->socket, message, flags) >= 0) {
        return CUSHARE_OK;
    }
    if (errno == EAGAIN) {
        setsockopt(link->socket, SOL_SOCKET, SO_SNDBUF, &(int){LARGE_SEND_BUFFER}, sizeof(int));
        if (sendmsg(link->socket, message, flags) >= 0) {
            return CUSHARE_OK;
        }
    }
    switch (errno) {
    case EAGAIN:
        return cs_fail(CUSHARE_LIMIT,
                       "the peer has left too many messages unread; check whether it is stopped");
    case EPIPE:
    case ECONNRESET:
    case ECONNREFUSED:
    case ENOTCONN:
        return was_turned_away(link) ? fail_turned_away(link->peer_user, true) : fail_lost();
    default:
        return cs_errno_fail("sendmsg", NULL);
    }
}

cushare_status cs_os_link_send(cs_os_link *link, const char *bytes, size_t length,
                               const cs_handle *handles, size_t handle_count) {
    if (length > CS_MAX_MESSAGE_BYTES || handle_count > CS_MAX_MESSAGE_HANDLES) {
        return cs_fail(CUSHARE_TOO_LARGE, "a message of %zu bytes and %zu handles is over the cap",
                       length, handle_count);
    }
    header head = {(uint32_t)length, (uint32_t)handle_count};
    struct iovec parts[] = {{&head, sizeof head}, {(void *)bytes, length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = CS_COUNT(parts)};
    control_buffer control = {.bytes = {0}};
    if (handle_count > 0) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(handle_count * sizeof(int));
        control.alignment.cmsg_level = SOL_SOCKET;
        control.alignment.cmsg_type = SCM_RIGHTS;
        control.alignment.cmsg_len = CMSG_LEN(handle_count * sizeof(int));
        for (size_t i = 0; i < handle_count; i++) {
            int fd = (int)handles[i];
            memcpy(control.bytes + CMSG_LEN(i * sizeof fd), &fd, sizeof fd);
        }
    }
    return send_packet(link, &message);
}

void cs_os_link_close(cs_os_link *link) {
    if (!link) {
        return;
    }
    link->events = NULL;
    cs_watch_stop(&link->socket_watch);
    cs_watch_stop(&link->peer_watch);
    /* The peer sees the end now, even if a forked child still has the socket. */
    shutdown(link->socket, SHUT_RDWR);
    cs_fd_close(&link->socket);
    cs_fd_close(&link->peer);
    cs_watch_close(&link->socket_watch, link);
}

int64_t cs_os_link_peer_pid(const cs_os_link *link) {
    return cs_load32(&link->peer_pid);
}
