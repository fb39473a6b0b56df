/* An address's lock file. Its flock() is the right to the address's other files. While the holder
 * listens it also has a record lock on the byte of its alternate, which others can test without
 * getting in anybody's way.
 *
 * Whoever can open the file can take a dead owner's lock. So it is open to those who can write to
 * the directory, who could take any free address anyway, and to the allowed users. */
#include "socket.h"

#include <sys/file.h>
#include <sys/sysmacros.h>

#define PRIVATE_MODE (S_IRUSR | S_IWUSR)
#define OPEN_FLAGS (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

bool cs_lock_is_current(int folder, const char *address, int lock) {
    struct stat named;
    struct stat held;
    return cs_file_stat(folder, address, 0, CS_LOCK_SUFFIX, &named) && fstat(lock, &held) == 0 &&
           named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

static void open_to_successors(const cs_os_namespace *name_space, int folder, int lock) {
    struct stat place;
    if (fstat(folder, &place) != 0) {
        return;
    }
    mode_t mode = PRIVATE_MODE;
    if (place.st_mode & S_IWOTH) {
        mode |= S_IRGRP | S_IROTH;
    } else if ((place.st_mode & S_IWGRP) && fchown(lock, (uid_t)-1, place.st_gid) == 0) {
        mode |= S_IRGRP;
    }
    /* "*" would let those who can only read the directory keep a dead owner's address locked. */
    const char *users =
        cs_users_are_everyone(name_space->allowed_users) ? NULL : name_space->allowed_users;
    cs_users_let_read(lock, mode, users, place.st_uid);
}

int cs_lock_take(const cs_os_namespace *name_space, int folder, const char *address, bool *is_new) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, 0, CS_LOCK_SUFFIX);
    /* With fs.protected_regular, O_CREAT is refused on another user's file in a sticky folder. */
    int fd = CS_OPEN(openat(folder, name, OPEN_FLAGS, 0));
    bool creates = fd < 0 && errno == ENOENT && is_new;
    if (creates) {
        fd = CS_OPEN(openat(folder, name, OPEN_FLAGS | O_CREAT | O_EXCL, PRIVATE_MODE));
    }
    if (fd < 0) {
        errno = errno == EEXIST ? EADDRINUSE : errno;
        return -1;
    }
    if (is_new) {
        *is_new = creates;
    }
    int error = flock(fd, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    /* Also if a rival was quicker to lock it, since that one takes it for an old file. */
    if (creates) {
        open_to_successors(name_space, folder, fd);
    }
    /* Its last holder may have removed it between the open and the lock. */
    if (error || !cs_lock_is_current(folder, address, fd)) {
        errno = !error || error == EWOULDBLOCK ? EADDRINUSE : error;
        cs_fd_close(&fd);
    }
    return fd;
}

static void unmark(int lock) {
    fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
}

void cs_lock_mark_listening(int lock, unsigned alternate) {
    unmark(lock);
    fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = alternate, .l_len = 1});
}

/* Unlocks first, since a forked child may share the open file for a moment longer. */
void cs_lock_release(int *lock) {
    int saved = errno;
    unmark(*lock);
    flock(*lock, LOCK_UN);
    cs_fd_close(lock);
    errno = saved;
}

pid_t cs_lock_find_holder(int folder, const char *address) {
    struct stat file;
    if (!cs_file_stat(folder, address, 0, CS_LOCK_SUFFIX, &file)) {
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

bool cs_lock_shows_listener(int folder, const char *address, unsigned alternate) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, 0, CS_LOCK_SUFFIX);
    int fd = CS_OPEN(openat(folder, name, OPEN_FLAGS, 0));
    if (fd < 0) {
        return errno == EACCES ? cs_lock_find_holder(folder, address) > 0 : errno != ENOENT;
    }
    struct flock mark = {.l_type = F_WRLCK, .l_start = alternate, .l_len = 1};
    bool listens = fcntl(fd, F_OFD_GETLK, &mark) != 0 || mark.l_type != F_UNLCK;
    cs_fd_close(&fd);
    return listens;
}
