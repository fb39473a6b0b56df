/* Owning an address. The kernel frees an abstract name with its last descriptor. A socket file
 * stays behind, so it belongs to whoever holds the lock file beside it, and anyone who gets that
 * lock may remove both. */
#include "socket.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

/* An address can be held with nobody listening: by an owner that is starting or leaving, or by a
 * child that has not yet closed what it inherited. That passes, and is waited out. */
#define LIMBO_MS 1000

#define PRIVATE_MODE (S_IRUSR | S_IWUSR)

static bool someone_listens(const cs_os_namespace *name_space, const char *address) {
    int fd = cs_socket_connect(name_space, address);
    if (fd < 0) {
        return errno != ECONNREFUSED && errno != ENOENT;
    }
    struct ucred owner;
    bool dead =
        cs_socket_peer(fd, &owner) && owner.pid > 0 && kill(owner.pid, 0) != 0 && errno == ESRCH;
    cs_fd_close(&fd);
    return !dead;
}

static bool is_same_file(int folder, const char *name, int fd) {
    struct stat named;
    struct stat held;
    return fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 && fstat(fd, &held) == 0 &&
           named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

/* Returns the locked file, or -1 with errno set: EADDRINUSE if somebody else has it. */
static int take_lock(int folder, const char *address, int create) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, CS_LOCK_SUFFIX);
    int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC | create;
    int fd = CS_OPEN(openat(folder, name, flags, PRIVATE_MODE));
    if (fd < 0) {
        return -1;
    }
    if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        errno = errno == EWOULDBLOCK ? EADDRINUSE : errno;
        cs_fd_close(&fd);
    } else if (!is_same_file(folder, name, fd)) {
        /* Its last holder removed it between the open and the lock. */
        errno = EADDRINUSE;
        cs_fd_close(&fd);
    }
    return fd;
}

/* Unlocks first, since a forked child may share the open file for a moment longer. */
static void release_lock(int *lock) {
    int saved = errno;
    flock(*lock, LOCK_UN);
    cs_fd_close(lock);
    errno = saved;
}

/* Removes only what this file could have made, so that a user's file of the same name is safe. */
static bool remove_file(int folder, const char *address, const char *suffix, mode_t type) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, suffix);
    struct stat file;
    if (fstatat(folder, name, &file, AT_SYMLINK_NOFOLLOW) != 0) {
        return errno == ENOENT;
    }
    errno = EEXIST;
    bool has_right_size = file.st_size == 0 || strcmp(suffix, CS_LABEL_SUFFIX) == 0;
    return (file.st_mode & S_IFMT) == type && has_right_size && unlinkat(folder, name, 0) == 0;
}

static void remove_files(int folder, const char *address) {
    remove_file(folder, address, CS_SOCKET_SUFFIX, S_IFSOCK);
    remove_file(folder, address, CS_LABEL_SUFFIX, S_IFREG);
    remove_file(folder, address, CS_LOCK_SUFFIX, S_IFREG);
}

/* The lock alone is not proof: a cleaner of old files may have removed a live owner's. */
static int take_abandoned(const cs_os_namespace *name_space, int folder, const char *address,
                          int create) {
    int lock = take_lock(folder, address, create);
    if (lock >= 0 && someone_listens(name_space, address)) {
        release_lock(&lock);
        errno = EADDRINUSE;
    }
    return lock;
}

bool cs_claim_sweep(const cs_os_namespace *name_space, int folder, const char *address) {
    int lock = take_abandoned(name_space, folder, address, 0);
    if (lock < 0) {
        return errno == ENOENT;
    }
    remove_files(folder, address);
    release_lock(&lock);
    return true;
}

/* Goes through a descriptor, so that a link planted under the name is never followed. */
static bool open_to_all(const cs_claim *claim) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, claim->address, CS_SOCKET_SUFFIX);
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
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, claim->address, CS_SOCKET_SUFFIX);
    return fstatat(claim->folder, name, file, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool has_socket_file(const cs_claim *claim) {
    struct stat file;
    return stat_socket_file(claim, &file) && file.st_dev == claim->socket_device &&
           file.st_ino == claim->socket_inode;
}

static bool has_lock_file(const cs_claim *claim) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, claim->address, CS_LOCK_SUFFIX);
    return is_same_file(claim->folder, name, claim->lock);
}

/* If a cleaner removed this claim's files, those of the same name are another owner's. */
static void remove_own_files(const cs_claim *claim) {
    if (has_lock_file(claim)) {
        remove_files(claim->folder, claim->address);
    } else if (has_socket_file(claim)) {
        remove_file(claim->folder, claim->address, CS_LABEL_SUFFIX, S_IFREG);
        remove_file(claim->folder, claim->address, CS_SOCKET_SUFFIX, S_IFSOCK);
    }
}

static void leave(cs_claim *claim) {
    int saved = errno;
    if (claim->lock >= 0) {
        remove_own_files(claim);
        release_lock(&claim->lock);
    }
    /* Refuses peers at once, even if a forked child still has the socket. */
    shutdown(claim->socket, SHUT_RDWR);
    cs_fd_close(&claim->socket);
    cs_label_unmap(&claim->label);
    errno = saved;
}

/* In a directory the lock is held. Returns NULL, or the step that failed with errno set. */
static const char *open_socket(cs_claim *claim, const cs_os_namespace *name_space) {
    if (name_space->directory &&
        !remove_file(claim->folder, claim->address, CS_SOCKET_SUFFIX, S_IFSOCK)) {
        return "removing an old socket from the directory";
    }
    if ((claim->socket = cs_socket_bind(name_space, claim->address)) < 0) {
        return "bind";
    }
    if (name_space->directory) {
        struct stat file;
        if (!stat_socket_file(claim, &file)) {
            return "finding the new socket in the directory";
        }
        claim->socket_device = file.st_dev;
        claim->socket_inode = file.st_ino;
        remove_file(claim->folder, claim->address, CS_LABEL_SUFFIX, S_IFREG);
        cs_label_write(&claim->label, name_space, claim->folder, claim->address);
    } else {
        cs_label_map(&claim->label, claim->address);
    }
    if (name_space->directory && name_space->allowed_users && !open_to_all(claim)) {
        return "chmod";
    }
    return listen(claim->socket, SOMAXCONN) == 0 ? NULL : "listen";
}

static const char *try_to_take(cs_claim *claim, const cs_os_namespace *name_space) {
    if (name_space->directory &&
        (claim->lock = take_abandoned(name_space, claim->folder, claim->address, O_CREAT)) < 0) {
        return "locking a file in the directory";
    }
    return open_socket(claim, name_space);
}

cushare_status cs_claim_take(cs_claim *claim, const cs_os_namespace *name_space,
                             const char *address, const char *label) {
    *claim = (cs_claim){.socket = -1, .folder = -1, .lock = -1};
    cs_text_copy(claim->address, sizeof claim->address, address);
    cs_text_copy(claim->label.text, sizeof claim->label.text, label ? label : "");
    if (name_space->directory) {
        CS_TRY(cs_folder_open(name_space, &claim->folder));
    }
    uint64_t deadline = cs_deadline(LIMBO_MS);
    for (const char *step; (step = try_to_take(claim, name_space)); cs_nap(CS_MILLISECOND)) {
        leave(claim);
        int error = errno;
        bool in_use =
            (error == EADDRINUSE || error == EACCES) && someone_listens(name_space, address);
        if (error == EADDRINUSE && !in_use && cs_time_left(deadline) > 0) {
            continue;
        }
        cs_fd_close(&claim->folder);
        if (in_use || error == EADDRINUSE) {
            return cs_fail(CUSHARE_NAME_IN_USE,
                           "a live process has the name; end that process, or choose another name");
        }
        errno = error;
        return cs_errno_fail(step, name_space->directory);
    }
    return CUSHARE_OK;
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
           has_socket_file(claim);
}

static void replace_descriptor(int *fd, int replacement) {
    cs_fd_close(fd);
    *fd = replacement;
}

void cs_claim_restore(cs_claim *claim, const cs_os_namespace *name_space) {
    int folder = CS_OPEN(open(name_space->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder < 0) {
        return;
    }
    replace_descriptor(&claim->folder, folder);
    bool is_reachable = has_socket_file(claim);
    if (!has_lock_file(claim)) {
        int lock = is_reachable ? take_lock(folder, claim->address, O_CREAT)
                                : take_abandoned(name_space, folder, claim->address, O_CREAT);
        if (lock < 0) {
            return;
        }
        replace_descriptor(&claim->lock, lock);
    }
    if (is_reachable) {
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
