/* What the files behind addresses, listeners and links share. */
#ifndef CS_SOCKET_H
#define CS_SOCKET_H

#include "posix.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* == users.c == */

#define CS_NO_USER ((uid_t)-1)
#define CS_USER_BYTES sizeof(((cs_os_owner *)NULL)->user)

cushare_status cs_users_check(const cs_os_namespace *name_space);
bool cs_users_are_everyone(const char *allowed_users);
bool cs_user_is_allowed(const char *allowed_users, uid_t user);
/* The id, unless this machine's own table has a name for it. */
void cs_user_name(uid_t user, char name[CS_USER_BYTES]);
/* Sets a file's mode. Where the file system has access lists, the allowed users and `also` can
 * read it besides. */
void cs_users_let_read(int fd, mode_t mode, const char *allowed_users, uid_t also);

/* == folder.c == */

/* Returns the open folder, or -1 with errno set. */
int cs_folder_try(const char *path);
/* Opens the namespace's directory, making it if need be. */
cushare_status cs_folder_open(const cs_os_namespace *name_space, int *folder);
/* Says that this user may not `verb` it, and what to change. */
cushare_status cs_folder_fail_closed(const char *directory, const char *verb);

/* == address.c ==
 * In a sticky directory nobody can remove a dead socket of another user. So an address there has
 * several alternates for its socket and label, and the holder of its one lock takes the first that
 * it can clear. Peers try each. */

#define CS_ALTERNATES 4

static inline unsigned cs_alternate_count(const cs_os_namespace *name_space) {
    return name_space->directory ? CS_ALTERNATES : 1;
}

#define CS_FILE_PREFIX "cushare-"
#define CS_SOCKET_SUFFIX ".sock"
#define CS_LOCK_SUFFIX ".lock"
#define CS_LABEL_SUFFIX ".name"
#define CS_FILE_NAME_BYTES (CS_ADDRESS_BYTES + sizeof CS_FILE_PREFIX "-0" CS_SOCKET_SUFFIX)

/* The lock file has the alternate 0. */
void cs_file_name(char name[CS_FILE_NAME_BYTES], const char *address, unsigned alternate,
                  const char *suffix);
bool cs_file_stat(int folder, const char *address, unsigned alternate, const char *suffix,
                  struct stat *file);
/* Makes a socket, and binds or connects it. Returns it, or -1 with errno set. */
int cs_socket_bind(const cs_os_namespace *name_space, const char *address, unsigned alternate);
int cs_socket_connect(const cs_os_namespace *name_space, const char *address, unsigned alternate);
/* As cs_socket_connect(), but only a live owner's socket gives EACCES, and then sets `user`. */
int cs_socket_reach(const cs_os_namespace *name_space, const char *address, unsigned alternate,
                    uid_t *user);
bool cs_socket_peer(int socket, struct ucred *peer);

/* == lock.c == */

/* Returns the locked file, or -1 with errno set: EADDRINUSE if somebody else has it. A missing one
 * is made, unless `is_new` is NULL. */
int cs_lock_take(const cs_os_namespace *name_space, int folder, const char *address, bool *is_new);
void cs_lock_release(int *lock);
/* Whether the directory still has this very file. */
bool cs_lock_is_current(int folder, const char *address, int lock);
void cs_lock_mark_listening(int lock, unsigned alternate);
/* For a user whom the socket keeps out. */
bool cs_lock_shows_listener(int folder, const char *address, unsigned alternate);
/* 0 if it has none, or one in a PID namespace that this process cannot see. */
pid_t cs_lock_find_holder(int folder, const char *address);

/* == label.c: what an owner says of itself, to be read without its help == */

#define CS_LABEL_PIECES 3

typedef struct cs_label {
    char text[CUSHARE_MAX_NAME_BYTES + 1];
    void *mappings[CS_LABEL_PIECES];
    bool is_written;
} cs_label;

/* In a directory, by the holder of the lock. */
void cs_label_write(cs_label *label, const cs_os_namespace *name_space, int folder,
                    const char *address, unsigned alternate);
/* Gives the label, the program and the pid as the owner numbers it, if `user` wrote them. */
void cs_label_read(int folder, const char *address, unsigned alternate, uid_t user,
                   cs_os_owner *owner);
/* Without a directory. */
void cs_label_map(cs_label *label, const char *address);
void cs_label_unmap(cs_label *label);
/* Whether that process has a label for the address. Gives it. */
bool cs_label_find(pid_t pid, const char *address, cs_os_owner *owner);

/* == claim.c: the ownership of an address == */

typedef struct cs_claim {
    int socket;
    int folder; /* -1 without a directory, as is `lock` */
    int lock;
    unsigned alternate;
    dev_t socket_device; /* of the socket's file, which tells it from a successor's */
    ino_t socket_inode;
    char address[CS_ADDRESS_BYTES];
    cs_label label;
} cs_claim;

/* On success the socket is listening. */
cushare_status cs_claim_take(cs_claim *claim, const cs_os_namespace *name_space,
                             const char *address, const char *label);
void cs_claim_drop(cs_claim *claim);
/* In a directory: whether peers still find this claim's files there. */
bool cs_claim_has_files(const cs_claim *claim, const cs_os_namespace *name_space);
/* Puts them back, perhaps with a new socket. Does nothing while the directory is gone, or while
 * another owner has the address. */
void cs_claim_restore(cs_claim *claim, const cs_os_namespace *name_space);
/* Removes the address's files if their owner has gone, and says whether it had. */
bool cs_claim_sweep(const cs_os_namespace *name_space, int folder, const char *address);

/* == link.c == */

/* Takes over an accepted socket. NULL if its user is turned away, or memory has run out. */
cs_os_link *cs_link_accept(int socket, const cs_os_namespace *name_space);

#endif
