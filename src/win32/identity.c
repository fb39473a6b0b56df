#include "identity.h"

#include <aclapi.h>
#include <sddl.h>

#define LOCAL_SYSTEM "S-1-5-18"
#define AUTHENTICATED_USERS "S-1-5-11"
/* GetCurrentProcessToken(), which older headers lack. Opening the token could be denied to a thread
 * that is impersonating. */
#define OWN_TOKEN ((HANDLE)(intptr_t)-4)

static bool format_sid(PSID sid, char *text) {
    char *made = NULL;
    if (!ConvertSidToStringSidA(sid, &made)) {
        return false;
    }
    cs_text_copy(text, CS_SID_BYTES, made);
    LocalFree(made);
    return true;
}

static bool read_token(HANDLE token, cs_identity *identity) {
    union {
        TOKEN_USER user;
        TOKEN_MANDATORY_LABEL label;
        char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
    } found;
    DWORD length;
    bool known = GetTokenInformation(token, TokenUser, &found, sizeof found, &length) &&
                 format_sid(found.user.User.Sid, identity->user) &&
                 GetTokenInformation(token, TokenIntegrityLevel, &found, sizeof found, &length);
    if (known) {
        identity->integrity = *GetSidSubAuthority(found.label.Label.Sid, 0);
    }
    return known;
}

static bool read_and_close_token(HANDLE token, cs_identity *identity) {
    bool known = read_token(token, identity);
    CloseHandle(token);
    return known;
}

bool cs_identity_of_process(HANDLE process, cs_identity *identity) {
    HANDLE token;
    return OpenProcessToken(process, TOKEN_QUERY, &token) && read_and_close_token(token, identity);
}

cushare_status cs_identity_of_self(cs_identity *identity) {
    if (!read_token(OWN_TOKEN, identity)) {
        return cs_win_fail("reading this process's token", GetLastError());
    }
    return CUSHARE_OK;
}

bool cs_identity_of_client(HANDLE pipe, cs_identity *identity) {
    /* The thread may be the application's, and be impersonating someone already. */
    HANDLE earlier = NULL;
    if (!OpenThreadToken(GetCurrentThread(), TOKEN_IMPERSONATE, TRUE, &earlier)) {
        earlier = NULL;
    }
    HANDLE token = NULL;
    bool opened = false;
    if (ImpersonateNamedPipeClient(pipe)) {
        opened = OpenThreadToken(GetCurrentThread(), TOKEN_QUERY, TRUE, &token);
        if (!SetThreadToken(NULL, earlier)) {
            RevertToSelf();
        }
    }
    cs_win_close(&earlier);
    return opened && read_and_close_token(token, identity);
}

bool cs_identity_of_server(HANDLE pipe, cs_identity *identity) {
    PSID owner = NULL;
    PSECURITY_DESCRIPTOR descriptor = NULL;
    identity->integrity = 0;
    bool known = GetSecurityInfo(pipe, SE_KERNEL_OBJECT, OWNER_SECURITY_INFORMATION, &owner, NULL,
                                 NULL, NULL, &descriptor) == ERROR_SUCCESS &&
                 owner && format_sid(owner, identity->user);
    LocalFree(descriptor);
    return known;
}

static bool may_be_remote(const cs_identity *identity) {
    cs_identity self;
    bool is_self = read_token(OWN_TOKEN, &self) && strcmp(self.user, identity->user) == 0;
    return !is_self && (strncmp(identity->user, "S-1-5-21-", 9) == 0 ||
                        strncmp(identity->user, "S-1-12-", 7) == 0);
}

void cs_identity_name(const cs_identity *identity, char *name, size_t size) {
    wchar_t account[256];
    wchar_t domain[256];
    DWORD account_count = (DWORD)CS_COUNT(account);
    DWORD domain_count = (DWORD)CS_COUNT(domain);
    SID_NAME_USE kind;
    PSID sid = NULL;
    /* A look-up can load libraries and start threads, which DllMain must not wait for. */
    bool is_named =
        !may_be_remote(identity) && !cs_os_thread_holds_up_threads() &&
        ConvertStringSidToSidA(identity->user, &sid) &&
        LookupAccountSidW(NULL, sid, account, &account_count, domain, &domain_count, &kind) &&
        cs_win_narrow(account, name, size);
    LocalFree(sid);
    if (!is_named) {
        cs_text_copy(name, size, identity->user);
    }
}

bool cs_identity_controls(const cs_identity *one, const cs_identity *other) {
    return one->integrity >= other->integrity &&
           (strcmp(one->user, other->user) == 0 || strcmp(one->user, LOCAL_SYSTEM) == 0);
}

static bool means_everyone(const char *users) {
    return users && strcmp(users, "*") == 0;
}

/* Reads one entry, and moves *list to the next or to NULL. `user` is empty unless it is a SID. */
static void next_user(const char **list, char *user) {
    *list += strspn(*list, " ");
    size_t length = strcspn(*list, ",");
    cs_text_copy(user, (size_t)cs_min(length + 1, CS_SID_BYTES), *list);
    *list = (*list)[length] ? *list + length + 1 : NULL;

    while (length > 0 && length < CS_SID_BYTES && user[length - 1] == ' ') {
        user[--length] = 0;
    }

    /* Windows would also take two-letter names of whole groups, and ignore a tail. */
    PSID sid = NULL;
    if (length >= CS_SID_BYTES || strncmp(user, "S-1-", 4) != 0 ||
        strspn(user + 1, "0123456789-") != length - 1 || !ConvertStringSidToSidA(user, &sid) ||
        !format_sid(sid, user)) {
        user[0] = 0;
    }
    LocalFree(sid);
}

/* Windows calls the accounts of services groups, though processes run as them. */
static bool is_service_account(const char *sid) {
    return strcmp(sid, LOCAL_SYSTEM) == 0 || strcmp(sid, "S-1-5-19") == 0 ||
           strcmp(sid, "S-1-5-20") == 0 || strncmp(sid, "S-1-5-80-", 9) == 0 ||
           strncmp(sid, "S-1-5-82-", 9) == 0;
}

cushare_status cs_os_user_find(const char *name, char id[CS_USER_ID_BYTES]) {
    if (strncmp(name, "S-1-", 4) == 0) {
        cs_text_copy(id, CS_USER_ID_BYTES, name);
        return CUSHARE_OK;
    }
    if (cs_os_thread_holds_up_threads()) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "no name can be looked up inside DllMain or a DLL's static constructor; "
                       "give the SID, which `whoami /user` prints");
    }
    wchar_t wide[CS_PATH_BYTES];
    wchar_t domain[256];
    DWORD sid[SECURITY_MAX_SID_SIZE / sizeof(DWORD)];
    DWORD sid_bytes = sizeof sid;
    DWORD domain_count = (DWORD)CS_COUNT(domain);
    SID_NAME_USE kind = SidTypeUnknown;
    DWORD error = ERROR_NONE_MAPPED;
    if (cs_win_widen(name, wide, CS_COUNT(wide))) {
        bool is_found =
            LookupAccountNameW(NULL, wide, sid, &sid_bytes, domain, &domain_count, &kind) &&
            format_sid(sid, id);
        error = is_found ? ERROR_SUCCESS : GetLastError();
    }
    if (error == ERROR_NONE_MAPPED) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "no user here is named \"%s\"; give the name or SID that `whoami /user` "
                       "prints for that user",
                       name);
    }
    if (error) {
        return cs_win_fail("LookupAccountName", error);
    }
    if (kind != SidTypeUser && !is_service_account(id)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "\"%s\" is a group or a domain; list each user, as `whoami /user` prints it",
                       name);
    }
    return CUSHARE_OK;
}

cushare_status cs_users_check(const char *users) {
    char user[CS_SID_BYTES];
    for (const char *rest = means_everyone(users) ? NULL : users; rest;) {
        next_user(&rest, user);
        if (!user[0]) {
            return cs_fail(
                CUSHARE_INVALID_ARGUMENT,
                "the allowed users \"%s\" must be \"*\", or names or SIDs with commas between "
                "them; `whoami /user` prints a user's SID",
                users);
        }
    }
    return CUSHARE_OK;
}

bool cs_users_allow(const char *users, const cs_identity *self, const cs_identity *peer) {
    bool allowed = means_everyone(users) || strcmp(self->user, peer->user) == 0;
    char user[CS_SID_BYTES];
    while (users && !allowed) {
        next_user(&users, user);
        allowed = strcmp(user, peer->user) == 0;
    }
    return allowed;
}

cushare_status cs_security_create(DWORD own_rights, const char *users, DWORD other_rights,
                                  SECURITY_ATTRIBUTES *security) {
    cs_identity self;
    CS_TRY(cs_users_check(users));
    CS_TRY(cs_identity_of_self(&self));
    users = means_everyone(users) ? AUTHENTICATED_USERS : users;

    /* The shortest entry, "S-1-0,", grows to under five times its length. */
    size_t size = 3 * CS_SID_BYTES + (users ? 5 * strlen(users) : 0);
    char *text = malloc(size);
    if (!text) {
        return cs_fail_memory();
    }
    cs_format(text, size, "O:%sD:P(A;;0x%lx;;;%s)", self.user, own_rights, self.user);
    while (users) {
        char user[CS_SID_BYTES];
        next_user(&users, user);
        cs_append(text, size, "(A;;0x%lx;;;%s)", other_rights, user);
    }
    *security = (SECURITY_ATTRIBUTES){.nLength = sizeof *security};
    BOOL made = ConvertStringSecurityDescriptorToSecurityDescriptorA(
        text, SDDL_REVISION_1, &security->lpSecurityDescriptor, NULL);
    DWORD error = GetLastError();
    free(text);
    return made ? CUSHARE_OK : cs_win_fail("making a security descriptor", error);
}
