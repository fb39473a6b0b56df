/* Where an address lives: an abstract socket for each user, or a socket file in a directory. */
#include "socket.h"

#include <stddef.h>

#define ADDRESS_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789"

void cs_file_name(char name[CS_FILE_NAME_BYTES], const char *address, unsigned alternate,
                  const char *suffix) {
    cs_format(name, CS_FILE_NAME_BYTES, CS_FILE_PREFIX "%s", address);
    if (alternate > 0) {
        cs_append(name, CS_FILE_NAME_BYTES, "-%u", alternate);
    }
    cs_append(name, CS_FILE_NAME_BYTES, "%s", suffix);
}

bool cs_file_stat(int folder, const char *address, unsigned alternate, const char *suffix,
                  struct stat *file) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, alternate, suffix);
    return fstatat(folder, name, file, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A socket's path holds 107 bytes. A longer one goes through *folder, which the caller closes.
 * Returns the name's length, or 0 with errno set. */
static socklen_t name_socket(const cs_os_namespace *name_space, const char *address,
                             unsigned alternate, struct sockaddr_un *name, int *folder) {
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *path = name->sun_path;
    size_t size = sizeof name->sun_path;
    if (!name_space->directory) {
        cs_format(path + 1, size - 1, CS_FILE_PREFIX "%u-%s", geteuid(), address);
        return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(path + 1));
    }
    char file[CS_FILE_NAME_BYTES];
    cs_file_name(file, address, alternate, CS_SOCKET_SUFFIX);
    if (strlen(name_space->directory) + 1 + strlen(file) < size) {
        cs_format(path, size, "%s/%s", name_space->directory, file);
    } else if ((*folder = cs_folder_try(name_space->directory)) >= 0) {
        cs_format(path, size, "/proc/self/fd/%d/%s", *folder, file);
    } else {
        return 0;
    }
    return sizeof *name;
}

static int open_socket(const cs_os_namespace *name_space, const char *address, unsigned alternate,
                       bool binding) {
    struct sockaddr_un name;
    int folder = -1;
    socklen_t length = name_socket(name_space, address, alternate, &name, &folder);
    int type = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC;
    int fd = length > 0 ? CS_OPEN(socket(AF_UNIX, type, 0)) : -1;
    if (fd >= 0 && binding && name_space->directory) {
        /* The file takes the socket's mode. */
        fchmod(fd, S_IRUSR | S_IWUSR);
    }
    const struct sockaddr *generic = (const struct sockaddr *)&name;
    if (fd >= 0 && (binding ? bind(fd, generic, length) : connect(fd, generic, length)) != 0) {
        cs_fd_close(&fd);
    }
    cs_fd_close(&folder);
    return fd;
}

int cs_socket_bind(const cs_os_namespace *name_space, const char *address, unsigned alternate) {
    return open_socket(name_space, address, alternate, true);
}

/* Sets errno. This is cheaper than a socket, for the later alternates, which are nearly always
 * empty. */
static bool is_empty_alternate(const char *directory, const char *address, unsigned alternate) {
    char file[CS_FILE_NAME_BYTES];
    char path[CS_PATH_BYTES + CS_FILE_NAME_BYTES];
    struct stat found;
    cs_file_name(file, address, alternate, CS_SOCKET_SUFFIX);
    cs_format(path, sizeof path, "%s/%s", directory, file);
    return lstat(path, &found) != 0 && errno == ENOENT;
}

int cs_socket_connect(const cs_os_namespace *name_space, const char *address, unsigned alternate) {
    return alternate > 0 && is_empty_alternate(name_space->directory, address, alternate)
               ? -1
               : open_socket(name_space, address, alternate, false);
}

/* The kernel checks a socket file's permissions before it looks for a listener. */
int cs_socket_reach(const cs_os_namespace *name_space, const char *address, unsigned alternate,
                    uid_t *user) {
    *user = CS_NO_USER;
    int fd = cs_socket_connect(name_space, address, alternate);
    if (fd >= 0 || errno != EACCES || !name_space->directory) {
        return fd;
    }
    struct stat file;
    int folder = cs_folder_try(name_space->directory);
    if (folder >= 0 && cs_file_stat(folder, address, alternate, CS_SOCKET_SUFFIX, &file)) {
        *user = file.st_uid;
        bool listens = cs_lock_shows_listener(folder, address, alternate);
        errno = ECONNREFUSED;
        /* An owner that was just starting has opened its socket to the allowed users by now. */
        fd = listens ? cs_socket_connect(name_space, address, alternate) : -1;
    }
    cs_fd_close(&folder);
    return fd;
}

bool cs_socket_peer(int socket, struct ucred *peer) {
    socklen_t size = sizeof *peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, peer, &size) == 0;
}

typedef struct address_list {
    char (*addresses)[CS_ADDRESS_BYTES];
    size_t count;
    size_t capacity;
    bool out_of_memory;
} address_list;

/* Adds the address in `text`, if that is the prefix, an address and the suffix. */
static void add_address(address_list *list, const char *text, const char *prefix,
                        const char *suffix) {
    if (strncmp(text, prefix, strlen(prefix)) != 0) {
        return;
    }
    text += strlen(prefix);
    size_t length = strspn(text, ADDRESS_CHARACTERS);
    if (length == 0 || length >= CS_ADDRESS_BYTES || strcmp(text + length, suffix) != 0) {
        return;
    }
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 16;
        void *larger = realloc(list->addresses, capacity * CS_ADDRESS_BYTES);
        if (!larger) {
            list->out_of_memory = true;
            return;
        }
        list->addresses = larger;
        list->capacity = capacity;
    }
    cs_text_copy(list->addresses[list->count++], length + 1, text);
}

static cushare_status list_abstract(address_list *list) {
    static const char table_path[] = "/proc/net/unix";
    char *table = cs_file_read(table_path);
    if (!table) {
        return cs_errno_fail("reading the table of sockets", table_path);
    }
    char prefix[32];
    cs_format(prefix, sizeof prefix, " @" CS_FILE_PREFIX "%u-", geteuid());
    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        /* Accepted sockets show their listener's name too; only the listener has this flag. */
        const char *name = strrchr(line, ' ');
        if (name && strstr(line, " 00010000 ")) {
            add_address(list, name, prefix, "");
        }
    }
    free(table);
    return CUSHARE_OK;
}

/* A lock file is made before its socket, and removed after it. */
static void add_file(void *list, const char *name) {
    add_address(list, name, CS_FILE_PREFIX, CS_LOCK_SUFFIX);
}

static cushare_status list_and_sweep(const cs_os_namespace *name_space, address_list *list) {
    int folder;
    CS_TRY(cs_folder_open(name_space, &folder));
    cushare_status status = cs_folder_list(folder, add_file, list)
                                ? CUSHARE_OK
                                : cs_errno_fail("reading the directory", name_space->directory);
    for (size_t i = list->count; i-- > 0;) {
        if (cs_claim_sweep(name_space, folder, list->addresses[i])) {
            memmove(list->addresses[i], list->addresses[--list->count], CS_ADDRESS_BYTES);
        }
    }
    cs_fd_close(&folder);
    return status;
}

static int compare_addresses(const void *a, const void *b) {
    return strcmp(a, b);
}

cushare_status cs_os_namespace_list(const cs_os_namespace *name_space,
                                    void (*found)(void *argument, const char *address),
                                    void *argument) {
    address_list list = {0};
    cushare_status status =
        name_space->directory ? list_and_sweep(name_space, &list) : list_abstract(&list);
    if (status == CUSHARE_OK && list.out_of_memory) {
        status = cs_fail_memory();
    }
    if (status == CUSHARE_OK && list.count > 0) {
        /* A table that changes while it is read can show a line twice. */
        qsort(list.addresses, list.count, CS_ADDRESS_BYTES, compare_addresses);
        for (size_t i = 0; i < list.count; i++) {
            if (i == 0 || strcmp(list.addresses[i - 1], list.addresses[i]) != 0) {
                found(argument, list.addresses[i]);
            }
        }
    }
    free(list.addresses);
    return status;
}

cushare_status cs_os_namespace_check(const cs_os_namespace *name_space) {
    CS_TRY(cs_users_check(name_space));
    if (!name_space->directory) {
        return CUSHARE_OK;
    }
    address_list list = {0};
    cushare_status status = list_and_sweep(name_space, &list);
    free(list.addresses);
    return status;
}

cushare_status cs_os_directory_resolve(const char *given, char path[CS_PATH_BYTES]) {
    path[0] = '\0';
    if (given[0] != '/' && !getcwd(path, CS_PATH_BYTES)) {
        return cs_errno_fail("finding the current folder, for the directory", given);
    }
    cs_append(path, CS_PATH_BYTES, "%s%s", path[0] ? "/" : "", given);
    return CUSHARE_OK;
}
