/* Reading files and folders through descriptors that a fork knows about, unlike stdio's. */
#include "posix.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static char *read_to_end(int fd) {
    char *text = NULL;
    size_t size = 0;
    size_t used = 0;
    for (;;) {
        if (used + 1 >= size) {
            size = size ? 2 * size : 4096;
            char *larger = realloc(text, size);
            if (!larger) {
                break;
            }
            text = larger;
        }
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, text + used, size - used - 1));
        if (count < 0) {
            break;
        }
        used += (size_t)count;
        if (count == 0) {
            text[used] = '\0';
            return text;
        }
    }
    free(text);
    return NULL;
}

char *cs_file_read(const char *path) {
    int fd = CS_OPEN(open(path, O_RDONLY | O_CLOEXEC));
    char *text = fd < 0 ? NULL : read_to_end(fd);
    cs_fd_close(&fd);
    return text;
}

bool cs_folder_list(int folder, void (*found)(void *argument, const char *name), void *argument) {
    struct dirent64 entries[16];
    long bytes;
    while ((bytes = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0) {
        for (long offset = 0; offset < bytes;) {
            const struct dirent64 *entry = (const void *)((const char *)entries + offset);
            found(argument, entry->d_name);
            offset += entry->d_reclen;
        }
    }
    return bytes == 0;
}

void cs_os_file_set_exists(const char *path, bool exists) {
    if (exists) {
        int fd = CS_OPEN(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        cs_fd_close(&fd);
    } else {
        unlink(path);
    }
}

bool cs_os_file_exists(const char *path) {
    struct stat file;
    return lstat(path, &file) == 0;
}

cushare_status cs_os_random(void *bytes, size_t count) {
    int error = uv_random(NULL, NULL, bytes, count, 0, NULL);
    if (error != 0) {
        return cs_fail(CUSHARE_SYSTEM, "the system gave no random bytes (%s); allow getrandom",
                       uv_strerror(error));
    }
    return CUSHARE_OK;
}
