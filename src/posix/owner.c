/* Who has an address, as the kernel tells it. A connection gives the owner's pid even while it is
 * stopped. Its socket may keep this user out or have no room left, and then /proc is searched. */
#include "socket.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#define NO_USER ((uid_t)-1)

/* Gives 0, or the errno of the connection. */
static int ask_socket(const cs_os_namespace *name_space, const char *address, struct ucred *peer) {
    int fd = cs_socket_connect(name_space, address);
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
    int folder = CS_OPEN(open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    cs_folder_list(folder, look_in_process, &self);
    cs_fd_close(&folder);
    return self.found;
}

static uid_t find_abstract(const cs_os_namespace *name_space, const char *address,
                           cs_os_owner *owner) {
    struct ucred peer = {.uid = geteuid()};
    int error = ask_socket(name_space, address, &peer);
    if (error != 0 && error != EAGAIN) {
        return NO_USER;
    }
    bool is_labelled = peer.pid > 0 && cs_label_find(peer.pid, address, owner);
    /* gVisor answers with the asker's own credentials. */
    bool is_in_doubt = !is_labelled && (error == EAGAIN || peer.pid == getpid());
    pid_t found = is_in_doubt ? search_processes(address, owner) : 0;
    owner->pid = found ? found : peer.pid;
    return peer.uid;
}

static bool stat_file(int folder, const char *address, const char *suffix, struct stat *file) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, suffix);
    return fstatat(folder, name, file, AT_SYMLINK_NOFOLLOW) == 0;
}

/* 0 if it has none, or one in a PID namespace that this process cannot see. */
static pid_t find_lock_holder(int folder, const char *address) {
    struct stat file;
    if (!stat_file(folder, address, CS_LOCK_SUFFIX, &file)) {
        return 0;
    }
    char key[64];
    cs_format(key, sizeof key, " %02x:%02x:%llu ", major(file.st_dev), minor(file.st_dev),
              (unsigned long long)file.st_ino);
    long pid = 0;
    char *table = cs_file_read("/proc/locks");
    for (char *rest = table, *line; pid <= 0 && (line = strsep(&rest, "\n"));) {
        const char *kind = strstr(line, " WRITE ");
        if (kind && strstr(line, ": FLOCK ") && strstr(line, key)) {
            pid = strtol(kind + strlen(" WRITE "), NULL, 10);
        }
    }
    free(table);
    return pid > 0 ? (pid_t)pid : 0;
}

static uid_t find_in_folder(const cs_os_namespace *name_space, int folder, const char *address,
                            cs_os_owner *owner) {
    struct ucred peer = {0};
    struct stat file;
    int error = ask_socket(name_space, address, &peer);
    if ((error != 0 && error != EAGAIN && error != EACCES) ||
        !stat_file(folder, address, CS_SOCKET_SUFFIX, &file)) {
        return NO_USER;
    }
    cs_label_read(folder, address, file.st_uid, owner);
    /* gVisor answers with the asker's own credentials. */
    bool is_in_doubt = error != 0 || (peer.pid == getpid() && owner->pid && owner->pid != peer.pid);
    owner->pid = is_in_doubt ? find_lock_holder(folder, address) : peer.pid;
    return file.st_uid;
}

void cs_os_address_owner(const cs_os_namespace *name_space, const char *address,
                         cs_os_owner *owner) {
    *owner = (cs_os_owner){0};
    uid_t user = NO_USER;
    if (name_space->directory) {
        int folder = CS_OPEN(open(name_space->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        user = folder < 0 ? NO_USER : find_in_folder(name_space, folder, address, owner);
        cs_fd_close(&folder);
    } else {
        user = find_abstract(name_space, address, owner);
    }
    if (user != NO_USER) {
        cs_user_name(user, owner->user);
    }
    if (owner->pid > 0 && !owner->program[0]) {
        cs_process_program((pid_t)owner->pid, owner->program, sizeof owner->program);
    }
}
