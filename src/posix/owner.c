/* Who has an address, as the kernel tells it. A connection gives the owner's pid even while it is
 * stopped. Its socket may keep this user out or have no room left, and then /proc is searched. */
#include "socket.h"

/* Gives 0, or the errno of the connection. */
static int ask_socket(const cs_os_namespace *name_space, const char *address, unsigned alternate,
                      struct ucred *peer) {
    uid_t user;
    int fd = cs_socket_reach(name_space, address, alternate, &user);
    int error = fd >= 0 && cs_socket_peer(fd, peer) ? 0 : errno;
    cs_fd_close(&fd);
    return error;
}

typedef struct search {
    const char *address;
    cs_os_owner *owner;
    pid_t found;
} search;

static void look_in_process(void *argument, const char *name) {
    search *self = argument;
    pid_t pid = (pid_t)strtol(name, NULL, 10);
    if (pid > 0 && !self->found && cs_label_find(pid, self->address, self->owner)) {
        self->found = pid;
    }
}

static pid_t search_processes(const char *address, cs_os_owner *owner) {
    search self = {address, owner, 0};
    int folder = cs_folder_try("/proc");
    cs_folder_list(folder, look_in_process, &self);
    cs_fd_close(&folder);
    return self.found;
}

static uid_t find_abstract(const cs_os_namespace *name_space, const char *address,
                           cs_os_owner *owner) {
    struct ucred peer = {.uid = geteuid()};
    int error = ask_socket(name_space, address, 0, &peer);
    if (error != 0 && error != EAGAIN) {
        return CS_NO_USER;
    }
    bool is_labelled = peer.pid > 0 && cs_label_find(peer.pid, address, owner);
    /* gVisor answers with the asker's own credentials. */
    bool is_in_doubt = !is_labelled && (error == EAGAIN || peer.pid == getpid());
    pid_t found = is_in_doubt ? search_processes(address, owner) : 0;
    owner->pid = found ? found : peer.pid;
    return peer.uid;
}

static uid_t find_in_folder(const cs_os_namespace *name_space, int folder, const char *address,
                            cs_os_owner *owner) {
    for (unsigned alternate = 0; alternate < CS_ALTERNATES; alternate++) {
        struct ucred peer = {0};
        struct stat file;
        int error = ask_socket(name_space, address, alternate, &peer);
        if ((error != 0 && error != EAGAIN && error != EACCES) ||
            !cs_file_stat(folder, address, alternate, CS_SOCKET_SUFFIX, &file)) {
            continue;
        }
        cs_label_read(folder, address, alternate, file.st_uid, owner);
        /* gVisor answers with the asker's own credentials. */
        bool is_in_doubt =
            error != 0 || (peer.pid == getpid() && owner->pid && owner->pid != peer.pid);
        owner->pid = is_in_doubt ? cs_lock_find_holder(folder, address) : peer.pid;
        return file.st_uid;
    }
    return CS_NO_USER;
}

void cs_os_address_owner(const cs_os_namespace *name_space, const char *address,
                         cs_os_owner *owner) {
    *owner = (cs_os_owner){0};
    uid_t user = CS_NO_USER;
    if (name_space->directory) {
        int folder = cs_folder_try(name_space->directory);
        user = folder < 0 ? CS_NO_USER : find_in_folder(name_space, folder, address, owner);
        cs_fd_close(&folder);
    } else {
        user = find_abstract(name_space, address, owner);
    }
    if (user != CS_NO_USER) {
        cs_user_name(user, owner->user);
    }
    if (owner->pid > 0 && !owner->program[0]) {
        cs_process_program((pid_t)owner->pid, owner->program, sizeof owner->program);
    }
}
