/* Who a process is, and whom it may talk to. */
#ifndef CS_WIN32_IDENTITY_H
#define CS_WIN32_IDENTITY_H

#include "system.h"

#define CS_SID_BYTES CS_USER_ID_BYTES

typedef struct cs_identity {
    char user[CS_SID_BYTES]; /* a SID, as text */
    DWORD integrity;         /* higher when elevated */
} cs_identity;

cushare_status cs_identity_of_self(cs_identity *identity);
/* False if this process may not look. */
bool cs_identity_of_process(HANDLE process, cs_identity *identity);
/* After a read from the pipe. It comes from the kernel, where a process id could be stale. */
bool cs_identity_of_client(HANDLE pipe, cs_identity *identity);
/* The pipe's owner, which only an administrator can set to someone else. It has no integrity. */
bool cs_identity_of_server(HANDLE pipe, cs_identity *identity);

/* The SID, unless the name can be had without asking a domain's server. */
void cs_identity_name(const cs_identity *identity, char *name, size_t size);

/* Whether Windows gives `one` full control of the processes of `other`. */
bool cs_identity_controls(const cs_identity *one, const cs_identity *other);

/* `users` is a namespace's list. */
cushare_status cs_users_check(const char *users);
bool cs_users_allow(const char *users, const cs_identity *self, const cs_identity *peer);

/* Makes this user the owner, with `own_rights`, and gives the listed users `other_rights`. Nobody
 * else has any. Free the descriptor with LocalFree. */
cushare_status cs_security_create(DWORD own_rights, const char *users, DWORD other_rights,
                                  SECURITY_ATTRIBUTES *security);

#endif
