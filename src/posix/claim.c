/* Owning an address. The kernel frees an abstract name with its last descriptor. A socket file
 * stays behind, so it belongs to whoever holds the lock file beside it, and anyone who gets that
 * lock may remove the address's files, as far as the directory permits. The lock file goes last. */
#include "socket.h"

#include <signal.h>

/* An address can be held with nobody listening: by an owner that is starting or leaving, or by a
 * child that has not yet closed what it inherited. That passes, and is waited out. */
#define LIMBO_MS 1000

/* Closes the connection. A listening socket can outlive its owner in a child. */
static bool leads_to_live_owner(int fd) {
    if (fd < 0) {
        return errno != ECONNREFUSED && errno != ENOENT;
    }
    struct ucred owner;
    bool dead =
        cs_socket_peer(fd, &owner) && owner.pid > 0 && kill(owner.pid, 0) != 0 && errno == ESRCH;
    cs_fd_close(&fd);
    return !dead;
}

static bool someone_listens(const cs_os_namespace *name_space, const char *address) {
    for (unsigned alternate = 0; alternate < cs_alternate_count(name_space); alternate++) {
        uid_t user;
        if (leads_to_live_owner(cs_socket_reach(name_space, address, alternate, &user))) {
            return true;
        }
    }
    return false;
}

/* Removes only what this library could have made, so that a user's file of the same name is safe.
 */
static bool remove_file(int folder, const char *address, unsigned alternate, const char *suffix) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, alternate, suffix);
    struct stat file;
    if (!cs_file_stat(folder, address, alternate, suffix, &file)) {
        return errno == ENOENT;
    }
    bool is_ours =
        strcmp(suffix, CS_SOCKET_SUFFIX) == 0
            ? S_ISSOCK(file.st_mode)
            : S_ISREG(file.st_mode) && (file.st_size == 0 || strcmp(suffix, CS_LABEL_SUFFIX) == 0);
    errno = EEXIST;
    return is_ours && unlinkat(folder, name, 0) == 0;
}

static bool clear_alternate(int folder, const char *address, unsigned alternate) {
    remove_file(folder, address, alternate, CS_LABEL_SUFFIX);
    return remove_file(folder, address, alternate, CS_SOCKET_SUFFIX);
}

/* While another user's socket has to stay, so does the lock file, which shows that it is dead. */
static void remove_files(int folder, const char *address) {
    bool keeps_lock = false;
    for (unsigned alternate = 0; alternate < CS_ALTERNATES; alternate++) {
        keeps_lock |= !clear_alternate(folder, address, alternate) && errno == EPERM;
    }
    if (!keeps_lock) {
        remove_file(folder, address, 0, CS_LOCK_SUFFIX);
    }
}

/* The lock alone is not proof: a cleaner of old files may have removed a live owner's. So if the
 * lock file had to be made, a socket that keeps this user out may be live, and gives EACCES. */
static int take_abandoned(const cs_os_namespace *name_space, int folder, const char *address,
                          bool creates) {
    bool is_new = false;
    int lock = cs_lock_take(name_space, folder, address, creates ? &is_new : NULL);
    for (unsigned alternate = 0; lock >= 0 && alternate < CS_ALTERNATES; alternate++) {
        int fd = cs_socket_connect(name_space, address, alternate);
        bool is_closed = fd < 0 && errno == EACCES;
        if (is_closed ? is_new : leads_to_live_owner(fd)) {
            if (is_new) {
                remove_file(folder, address, 0, CS_LOCK_SUFFIX);
            }
            cs_lock_release(&lock);
            errno = is_closed ? EACCES : EADDRINUSE;
        }
    }
    return lock;
}

bool cs_claim_sweep(const cs_os_namespace *name_space, int folder, const char *address) {
    int lock = take_abandoned(name_space, folder, address, false);
    if (lock < 0) {
        return errno == ENOENT;
    }
    remove_files(folder, address);
    cs_lock_release(&lock);
    return true;
}

/* Goes through a descriptor, so that a link planted under the name is never followed. */
static bool open_to_all(const cs_claim *claim) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, claim->address, claim->alternate, CS_SOCKET_SUFFIX);
    int fd = CS_OPEN(openat(claim->folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    char path[32];
    cs_format(path, sizeof path, "/proc/self/fd/%d", fd);
    struct stat file;
    bool opened =
        fd >= 0 && fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) && chmod(path, DEFFILEMODE) == 0;
    cs_fd_close(&fd);
    return opened;
}

static bool stat_socket_file(const cs_claim *claim, struct stat *file) {
    return cs_file_stat(claim->folder, claim->address, claim->alternate, CS_SOCKET_SUFFIX, file);
}

static bool has_socket_file(const cs_claim *claim) {
    struct stat file;
    return stat_socket_file(claim, &file) && file.st_dev == claim->socket_device &&
           file.st_ino == claim->socket_inode;
}

static bool has_lock_file(const cs_claim *claim) {
    return cs_lock_is_current(claim->folder, claim->address, claim->lock);
}

static bool has_lost_label(const cs_claim *claim) {
    struct stat file;
    return claim->label.is_written &&
           !cs_file_stat(claim->folder, claim->address, claim->alternate, CS_LABEL_SUFFIX, &file);
}

static void write_label(cs_claim *claim, const cs_os_namespace *name_space) {
    cs_label_write(&claim->label, name_space, claim->folder, claim->address, claim->alternate);
}

/* If a cleaner removed this claim's files, those of the same name are another owner's. */
static void remove_own_files(const cs_claim *claim) {
    if (has_lock_file(claim)) {
        remove_files(claim->folder, claim->address);
    } else if (has_socket_file(claim)) {
        clear_alternate(claim->folder, claim->address, claim->alternate);
    }
}

static void leave(cs_claim *claim) {
    int saved = errno;
    if (claim->lock >= 0) {
        remove_own_files(claim);
        cs_lock_release(&claim->lock);
    }
    /* Refuses peers at once, even if a forked child still has the socket. */
    shutdown(claim->socket, SHUT_RDWR);
    cs_fd_close(&claim->socket);
    cs_label_unmap(&claim->label);
    errno = saved;
}

static bool take_alternate(cs_claim *claim) {
    for (claim->alternate = 0; !clear_alternate(claim->folder, claim->address, claim->alternate);
         claim->alternate++) {
        if (errno != EPERM || claim->alternate == CS_ALTERNATES - 1) {
            return false;
        }
    }
    return true;
}

/* In a directory the lock is held. Returns NULL, or the step that failed with errno set. */
static const char *open_socket(cs_claim *claim, const cs_os_namespace *name_space) {
    if (name_space->directory && !take_alternate(claim)) {
        return "removing an old socket from the directory";
    }
    if ((claim->socket = cs_socket_bind(name_space, claim->address, claim->alternate)) < 0) {
        return "bind";
    }
    if (name_space->directory) {
        struct stat file;
        if (!stat_socket_file(claim, &file)) {
            return "finding the new socket in the directory";
        }
        claim->socket_device = file.st_dev;
        claim->socket_inode = file.st_ino;
        write_label(claim, name_space);
    } else {
        cs_label_map(&claim->label, claim->address);
    }
    if (name_space->directory && name_space->allowed_users && !open_to_all(claim)) {
        return "chmod";
    }
    if (listen(claim->socket, SOMAXCONN) != 0) {
        return "listen";
    }
    if (name_space->directory) {
        cs_lock_mark_listening(claim->lock, claim->alternate);
    }
    return NULL;
}

static const char *try_to_take(cs_claim *claim, const cs_os_namespace *name_space) {
    if (name_space->directory &&
        (claim->lock = take_abandoned(name_space, claim->folder, claim->address, true)) < 0) {
        return "locking a file in the directory";
    }
    return open_socket(claim, name_space);
}

static bool may_write_to(int folder) {
    return faccessat(folder, ".", W_OK, AT_EACCESS) == 0 || errno != EACCES;
}

/* CS_NO_USER if no file of the address belongs to another. */
static uid_t find_other_user(const cs_claim *claim) {
    struct stat file;
    for (unsigned alternate = 0; alternate <= CS_ALTERNATES; alternate++) {
        const char *suffix = alternate < CS_ALTERNATES ? CS_SOCKET_SUFFIX : CS_LOCK_SUFFIX;
        if (cs_file_stat(claim->folder, claim->address, alternate % CS_ALTERNATES, suffix, &file) &&
            file.st_uid != geteuid()) {
            return file.st_uid;
        }
    }
    return CS_NO_USER;
}

/* Nobody is known to listen. */
static cushare_status fail_to_take(const cs_claim *claim, const char *directory, const char *step,
                                   int error) {
    if (directory && error == EACCES && !may_write_to(claim->folder)) {
        return cs_folder_fail_closed(directory, "write to");
    }
    bool is_forbidden = directory && (error == EACCES || error == EPERM);
    uid_t user = is_forbidden ? find_other_user(claim) : CS_NO_USER;
    if (user == CS_NO_USER) {
        errno = error;
        return cs_errno_fail(step, directory);
    }
    char name[CS_USER_BYTES];
    cs_user_name(user, name);
    return cs_fail(CUSHARE_DENIED,
                   "user %s has left files of this name, %s; unless that user still has the name, "
                   "remove them as that user or as root: %s/" CS_FILE_PREFIX "%s*",
                   name,
                   error == EPERM ? "and the directory is sticky, so that only their owner may "
                                    "remove them"
                                  : "and this user cannot tell from them whether their owner lives",
                   directory, claim->address);
}

static cushare_status take_or_wait(cs_claim *claim, const cs_os_namespace *name_space) {
    uint64_t deadline = cs_deadline(LIMBO_MS);
    for (const char *step; (step = try_to_take(claim, name_space)); cs_nap(CS_MILLISECOND)) {
        leave(claim);
        int error = errno;
        bool in_use =
            (error == EADDRINUSE || error == EACCES) && someone_listens(name_space, claim->address);
        /* Another user's new lock file is closed to this one for a moment. */
        bool may_pass = error == EADDRINUSE ||
                        (error == EACCES && name_space->directory && may_write_to(claim->folder));
        if (may_pass && !in_use && cs_time_left(deadline) > 0) {
            continue;
        }
        if (in_use || error == EADDRINUSE) {
            return cs_fail(CUSHARE_NAME_IN_USE,
                           "a live process has the name; end that process, or choose another name");
        }
        return fail_to_take(claim, name_space->directory, step, error);
    }
    return CUSHARE_OK;
}

cushare_status cs_claim_take(cs_claim *claim, const cs_os_namespace *name_space,
                             const char *address, const char *label) {
    *claim = (cs_claim){.socket = -1, .folder = -1, .lock = -1};
    cs_text_copy(claim->address, sizeof claim->address, address);
    cs_text_copy(claim->label.text, sizeof claim->label.text, label ? label : "");
    if (name_space->directory) {
        CS_TRY(cs_folder_open(name_space, &claim->folder));
    }
    cushare_status status = take_or_wait(claim, name_space);
    if (status != CUSHARE_OK) {
        cs_fd_close(&claim->folder);
    }
    return status;
}

void cs_claim_drop(cs_claim *claim) {
    leave(claim);
    cs_fd_close(&claim->folder);
}

bool cs_claim_has_files(const cs_claim *claim, const cs_os_namespace *name_space) {
    struct stat named;
    struct stat held;
    return stat(name_space->directory, &named) == 0 && fstat(claim->folder, &held) == 0 &&
           named.st_dev == held.st_dev && named.st_ino == held.st_ino && has_lock_file(claim) &&
           has_socket_file(claim) && !has_lost_label(claim);
}

static void replace_descriptor(int *fd, int replacement) {
    cs_fd_close(fd);
    *fd = replacement;
}

void cs_claim_restore(cs_claim *claim, const cs_os_namespace *name_space) {
    int folder = cs_folder_try(name_space->directory);
    if (folder < 0) {
        return;
    }
    replace_descriptor(&claim->folder, folder);
    bool is_reachable = has_socket_file(claim);
    if (!has_lock_file(claim)) {
        bool is_new;
        int lock = is_reachable ? cs_lock_take(name_space, folder, claim->address, &is_new)
                                : take_abandoned(name_space, folder, claim->address, true);
        if (lock < 0) {
            return;
        }
        replace_descriptor(&claim->lock, lock);
    }
    if (is_reachable) {
        cs_lock_mark_listening(claim->lock, claim->alternate);
        if (has_lost_label(claim)) {
            write_label(claim, name_space);
        }
        return;
    }
    cs_claim renewed = *claim;
    renewed.socket = -1;
    if (open_socket(&renewed, name_space)) {
        cs_fd_close(&renewed.socket);
        return;
    }
    cs_fd_close(&claim->socket);
    *claim = renewed;
}
