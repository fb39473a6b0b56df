/* Users: their names, the list of those who are allowed, and letting them read a file. */
#include "socket.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pwd.h>
#include <sys/xattr.h>

/* Reads one id and its comma. NULL if the text is anything else. */
static const char *parse_user(const char *text, uid_t *user) {
    text += strspn(text, " ");
    size_t digits = strspn(text, "0123456789");
    unsigned long long number = strtoull(text, NULL, 10);
    if (digits == 0 || number >= UINT32_MAX) {
        return NULL;
    }
    *user = (uid_t)number;
    text += digits + strspn(text + digits, " ");
    if (*text == ',' && text[1]) {
        return text + 1;
    }
    return *text ? NULL : text;
}

bool cs_users_are_everyone(const char *allowed_users) {
    return allowed_users && strcmp(allowed_users, "*") == 0;
}

bool cs_user_is_allowed(const char *allowed_users, uid_t user) {
    if (user == geteuid() || cs_users_are_everyone(allowed_users)) {
        return true;
    }
    uid_t listed;
    while (allowed_users && (allowed_users = parse_user(allowed_users, &listed))) {
        if (listed == user) {
            return true;
        }
    }
    return false;
}

cushare_status cs_users_check(const cs_os_namespace *name_space) {
    const char *rest = name_space->allowed_users;
    if (!rest) {
        return CUSHARE_OK;
    }
    if (!name_space->directory) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "allowing other users needs a directory to meet in; set CUSHARE_DIR");
    }
    if (cs_users_are_everyone(rest)) {
        return CUSHARE_OK;
    }
    uid_t user;
    do {
        rest = parse_user(rest, &user);
    } while (rest && *rest);
    return rest ? CUSHARE_OK
                : cs_fail(CUSHARE_INVALID_ARGUMENT,
                          "the allowed users \"%s\" are not valid; give user names or ids with "
                          "commas, or \"*\"",
                          name_space->allowed_users);
}

/* A user's entry is rarely over a kilobyte, but nothing limits it. */
#define LARGEST_ENTRY CS_MIB

cushare_status cs_os_user_find(const char *name, char id[CS_USER_ID_BYTES]) {
    if (!name[strspn(name, "0123456789")]) {
        cs_text_copy(id, CS_USER_ID_BYTES, name);
        return CUSHARE_OK;
    }
    struct passwd entry;
    struct passwd *found = NULL;
    int error = ERANGE;
    for (size_t size = 4096; error == ERANGE && size <= LARGEST_ENTRY; size *= 2) {
        char *storage = malloc(size);
        error = storage ? getpwnam_r(name, &entry, storage, size, &found) : ENOMEM;
        free(storage);
    }
    if (found) {
        cs_format(id, CS_USER_ID_BYTES, "%u", entry.pw_uid);
        return CUSHARE_OK;
    }
    if (error == 0 || error == ENOENT || error == ESRCH) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "no user here is named \"%s\"; check the spelling, or give the number that "
                       "`id -u` prints for that user",
                       name);
    }
    errno = error;
    return cs_errno_fail("getpwnam_r", NULL);
}

/* getpwuid() could wait for a server on the network. */
void cs_user_name(uid_t user, char name[CS_USER_BYTES]) {
    cs_format(name, CS_USER_BYTES, "%u", user);
    char *table = cs_file_read("/etc/passwd");
    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        const char *listed = strsep(&line, ":");
        strsep(&line, ":");
        const char *id = strsep(&line, ":");
        if (id && strcmp(id, name) == 0 && listed[0] && cs_text_is_utf8(listed)) {
            cs_text_copy(name, CS_USER_BYTES, listed);
            break;
        }
    }
    free(table);
}

/* The most that fit in one block of a file system. */
#define MOST_READERS 500

typedef struct access_list {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[MOST_READERS + 4];
    size_t count;
} access_list;

static void add_entry(access_list *list, uint16_t tag, mode_t rights, uid_t user) {
    list->entries[list->count++] =
        (struct posix_acl_xattr_entry){htole16(tag), htole16(rights & S_IRWXO), htole32(user)};
}

void cs_users_let_read(int fd, mode_t mode, const char *allowed_users, uid_t also) {
    const uid_t nobody = (uid_t)ACL_UNDEFINED_ID;
    if (cs_users_are_everyone(allowed_users)) {
        mode |= S_IRGRP | S_IROTH;
    }
    access_list list = {.header = {htole32(POSIX_ACL_XATTR_VERSION)}};
    add_entry(&list, ACL_USER_OBJ, mode >> 6, nobody);
    if (also != geteuid() && !cs_user_is_allowed(allowed_users, also)) {
        add_entry(&list, ACL_USER, ACL_READ, also);
    }
    for (uid_t user; list.count <= MOST_READERS && allowed_users &&
                     (allowed_users = parse_user(allowed_users, &user));) {
        add_entry(&list, ACL_USER, ACL_READ, user);
    }
    bool names_users = list.count > 1;
    add_entry(&list, ACL_GROUP_OBJ, mode >> 3, nobody);
    add_entry(&list, ACL_MASK, ACL_READ, nobody);
    add_entry(&list, ACL_OTHER, mode, nobody);
    size_t bytes = sizeof list.header + list.count * sizeof *list.entries;
    if (!names_users || fsetxattr(fd, "system.posix_acl_access", &list, bytes, 0) != 0) {
        fchmod(fd, mode);
    }
}
