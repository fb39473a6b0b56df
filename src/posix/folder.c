/* The directory of a namespace: making it, and saying why it keeps a user out. */
#include "socket.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#ifndef RENAME_NOREPLACE
#define RENAME_NOREPLACE 1
#endif

#define PARENT_MODE 0755
/* Like /tmp: all may add files, and none may remove another's. */
#define SHARED_MODE (S_ISVTX | ACCESSPERMS)

int cs_folder_try(const char *path) {
    return CS_OPEN(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static bool rename_to_new(const char *from, const char *to) {
    /* Some file systems lack the flag. A plain rename replaces only a folder that is empty. */
    return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0 ||
           (errno != EEXIST && rename(from, to) == 0);
}

/* It gets its name only once it has its mode, which no umask narrows, so that another user who
 * starts at the same moment never finds it closed. */
static bool make_for_others(const char *path, mode_t mode) {
    char draft[CS_PATH_BYTES];
    const char *slash = strrchr(path, '/');
    cs_format(draft, sizeof draft, "%.*s.cushare-XXXXXX", slash ? (int)(slash + 1 - path) : 0,
              path);
    if (!mkdtemp(draft)) {
        return false;
    }
    int fd = CS_OPEN(open(draft, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    bool is_made = fd >= 0 && fchmod(fd, mode) == 0 && rename_to_new(draft, path);
    cs_fd_close(&fd);
    if (!is_made) {
        int saved = errno;
        rmdir(draft);
        errno = saved;
    }
    return is_made;
}

static bool make_one(const char *path, mode_t mode, bool is_shared) {
    struct stat file;
    return lstat(path, &file) == 0 ||
           (is_shared ? make_for_others(path, mode) : mkdir(path, mode) == 0) || errno == EEXIST ||
           errno == ENOTEMPTY;
}

static bool make_all(const char *directory, bool is_shared) {
    char path[CS_PATH_BYTES];
    cs_text_copy(path, sizeof path, directory);
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (!slash[1 + strspn(slash + 1, "/")]) {
            break;
        }
        if (!make_one(path, PARENT_MODE, is_shared)) {
            return false;
        }
    }
    return make_one(path, is_shared ? SHARED_MODE : S_IRWXU, is_shared);
}

cushare_status cs_folder_fail_closed(const char *directory, const char *verb) {
    struct stat folder;
    char self[CS_USER_BYTES];
    char owner[CS_USER_BYTES];
    cs_user_name(geteuid(), self);
    if (stat(directory, &folder) != 0) {
        return cs_fail(CUSHARE_DENIED,
                       "user %s may not enter a folder above the directory; check their "
                       "permissions, or choose another CUSHARE_DIR: %s",
                       self, directory);
    }
    cs_user_name(folder.st_uid, owner);
    return cs_fail(CUSHARE_DENIED,
                   "user %s may not %s the directory, which belongs to user %s and has the "
                   "permissions %o; give it to a group of both users with `chgrp` and `chmod "
                   "3770`, or to everyone with `chmod 1777`: %s",
                   self, verb, owner, (unsigned)(folder.st_mode & ALLPERMS), directory);
}

cushare_status cs_folder_open(const cs_os_namespace *name_space, int *folder) {
    const char *directory = name_space->directory;
    const char *call = "making the directory";
    *folder = cs_folder_try(directory);
    if (*folder < 0 && errno == EACCES) {
        return cs_folder_fail_closed(directory, "read");
    }
    if (*folder < 0 && errno != ENOENT) {
        call = "opening the directory";
    } else if (*folder < 0 && make_all(directory, name_space->allowed_users != NULL)) {
        call = "opening the directory";
        *folder = cs_folder_try(directory);
    }
    if (*folder >= 0) {
        return CUSHARE_OK;
    }
    cushare_status status = cs_errno_fail(call, directory);
    return status == CUSHARE_SYSTEM ? CUSHARE_INVALID_ARGUMENT : status;
}
