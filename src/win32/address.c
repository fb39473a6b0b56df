#include "address.h"

#include "identity.h"
#include "native.h"

#include <winternl.h>

#define PREFIX_BYTES 32
#define DIRECTORY_LIST 1

/* OBJECT_DIRECTORY_INFORMATION */
typedef struct directory_entry {
    UNICODE_STRING name;
    UNICODE_STRING type;
} directory_entry;

typedef LONG(NTAPI *query_semaphore)(HANDLE, int, cs_semaphore_facts *, ULONG, ULONG *);
typedef LONG(NTAPI *open_directory)(HANDLE *, ACCESS_MASK, OBJECT_ATTRIBUTES *);
typedef LONG(NTAPI *query_directory)(HANDLE, void *, ULONG, BOOLEAN, BOOLEAN, ULONG *, ULONG *);

static cushare_status fail_directory(const char *directory, DWORD error) {
    char cause[256];
    cs_win_describe(error, cause, sizeof cause);
    return cs_fail(CUSHARE_INVALID_ARGUMENT,
                   "cannot use the directory \"%s\": %s; check CUSHARE_DIR or the directory option",
                   directory, cause);
}

/* Nothing is stored in a directory: its path is a label, however it is spelled. */
static cushare_status namespace_prefix(const cs_os_namespace *name_space, char *prefix) {
    wchar_t label[CS_PATH_BYTES];
    if (!name_space->directory) {
        cs_identity self;
        CS_TRY(cs_identity_of_self(&self));
        cs_win_widen(self.user, label, CS_COUNT(label));
    } else if (!cs_win_full_path(name_space->directory, label)) {
        return fail_directory(name_space->directory, ERROR_INVALID_NAME);
    }
    int length = (int)wcslen(label);
    while (length > 0 && label[length - 1] == L'\\') {
        length--;
    }
    LCMapStringEx(LOCALE_NAME_INVARIANT, LCMAP_UPPERCASE, label, length, label, length, NULL, NULL,
                  0);
    uint64_t hash = cs_hash(label, (size_t)length * sizeof *label);
    cs_format(prefix, PREFIX_BYTES, "cushare-%016llx-", (unsigned long long)hash);
    return CUSHARE_OK;
}

cushare_status cs_os_namespace_check(const cs_os_namespace *name_space) {
    CS_TRY(cs_users_check(name_space->allowed_users));
    if (!name_space->directory && name_space->allowed_users) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "allowing other users needs a directory to meet in; set CUSHARE_DIR");
    }
    if (!name_space->directory) {
        return CUSHARE_OK;
    }
    wchar_t path[CS_PATH_BYTES];
    if (!cs_win_full_path(name_space->directory, path)) {
        return fail_directory(name_space->directory, ERROR_INVALID_NAME);
    }
    for (wchar_t *slash = path; (slash = wcschr(slash + 1, L'\\')) != NULL; *slash = L'\\') {
        *slash = 0;
        CreateDirectoryW(path, NULL);
    }
    DWORD error = CreateDirectoryW(path, NULL) ? ERROR_SUCCESS : GetLastError();
    DWORD attributes = GetFileAttributesW(path);
    if (attributes == INVALID_FILE_ATTRIBUTES) {
        return fail_directory(name_space->directory, error ? error : GetLastError());
    }
    return attributes & FILE_ATTRIBUTE_DIRECTORY
               ? CUSHARE_OK
               : fail_directory(name_space->directory, ERROR_DIRECTORY);
}

/* The final path has no 8.3 name, junction or substituted drive in it. */
cushare_status cs_os_directory_resolve(const char *given, char path[CS_PATH_BYTES]) {
    wchar_t full[CS_PATH_BYTES];
    wchar_t final[CS_PATH_BYTES];
    if (!cs_win_full_path(given, full)) {
        return fail_directory(given, ERROR_INVALID_NAME);
    }
    HANDLE folder = CreateFileW(full, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                                NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    wchar_t *found = full;
    if (folder != INVALID_HANDLE_VALUE) {
        DWORD length = GetFinalPathNameByHandleW(folder, final, CS_COUNT(final), 0);
        CloseHandle(folder);
        found = length > 0 && length < CS_COUNT(final) ? final : full;
    }
    /* Without this prefix it is the label that release 1.0 makes of a plain path. */
    if (wcsncmp(found, L"\\\\?\\UNC\\", 8) == 0) {
        found += 6;
        found[0] = L'\\';
    } else if (wcsncmp(found, L"\\\\?\\", 4) == 0 && found[4] && found[5] == L':') {
        found += 4;
    }
    /* Some file systems, and Wine, leave short names in a final path. */
    wchar_t expanded[CS_PATH_BYTES];
    DWORD length = GetLongPathNameW(found, expanded, CS_COUNT(expanded));
    found = length > 0 && length < CS_COUNT(expanded) ? expanded : found;
    return cs_win_narrow(found, path, CS_PATH_BYTES) ? CUSHARE_OK
                                                     : fail_directory(given, ERROR_INVALID_NAME);
}

typedef struct names {
    char claim[CS_OBJECT_NAME_BYTES];
    char advert[CS_OBJECT_NAME_BYTES];
} names;

cushare_status cs_address_stem(const cs_os_namespace *name_space, const char *address, char *stem) {
    CS_TRY(namespace_prefix(name_space, stem));
    cs_append(stem, CS_OBJECT_NAME_BYTES, "%s", address);
    return CUSHARE_OK;
}

static cushare_status make_names(const cs_os_namespace *name_space, const char *address,
                                 names *made) {
    char stem[CS_OBJECT_NAME_BYTES];
    CS_TRY(cs_address_stem(name_space, address, stem));
    cs_format(made->claim, sizeof made->claim, "\\\\.\\pipe\\%s", stem);
    cs_format(made->advert, sizeof made->advert, "Global\\%s", stem);
    return CUSHARE_OK;
}

bool cs_semaphore_read(HANDLE semaphore, cs_semaphore_facts *facts) {
    query_semaphore query = (query_semaphore)cs_win_native()->query_semaphore;
    return query(semaphore, 0, facts, sizeof *facts, NULL) >= 0;
}

static cushare_status read_advert(HANDLE advert, const names *name, char *pipe_name) {
    cs_semaphore_facts facts = {0};
    if (!cs_semaphore_read(advert, &facts)) {
        return cs_win_fail("NtQuerySemaphore", ERROR_INVALID_HANDLE);
    }
    cs_format(pipe_name, CS_OBJECT_NAME_BYTES, "%s-%lx", name->claim, (unsigned long)facts.count);
    return CUSHARE_OK;
}

static cushare_status fail_claim(const char *call, DWORD error) {
    if (error == ERROR_ACCESS_DENIED || error == ERROR_PIPE_BUSY || error == ERROR_INVALID_HANDLE) {
        return cs_fail(CUSHARE_NAME_IN_USE,
                       "a live process has this name; close it there, or choose another");
    }
    return cs_win_fail(call, error);
}

/* Wine ignores FILE_FLAG_FIRST_PIPE_INSTANCE, but keeps to the limit of one instance. */
static cushare_status create_claim(const names *name, HANDLE *pipe) {
    SECURITY_ATTRIBUTES security;
    CS_TRY(cs_security_create(READ_CONTROL, NULL, 0, &security));
    *pipe = CreateNamedPipeA(name->claim, PIPE_ACCESS_INBOUND | FILE_FLAG_FIRST_PIPE_INSTANCE,
                             PIPE_REJECT_REMOTE_CLIENTS, 1, 0, 0, 0, &security);
    DWORD error = GetLastError();
    LocalFree(security.lpSecurityDescriptor);
    return *pipe != INVALID_HANDLE_VALUE ? CUSHARE_OK : fail_claim("CreateNamedPipe", error);
}

static cushare_status create_advert(const cs_os_namespace *name_space, const names *name,
                                    HANDLE *advert) {
    uint32_t number;
    SECURITY_ATTRIBUTES security;
    CS_TRY(cs_random(&number, sizeof number));
    CS_TRY(
        cs_security_create(GENERIC_ALL, name_space->allowed_users, CS_SEMAPHORE_QUERY, &security));
    *advert = CreateSemaphoreA(&security, (LONG)(number >> 2), MAXLONG, name->advert);
    DWORD error = GetLastError();
    LocalFree(security.lpSecurityDescriptor);
    if (!*advert) {
        return fail_claim("CreateSemaphore", error);
    }
    /* A peer that is reading the last owner's advert keeps it alive. */
    if (error == ERROR_ALREADY_EXISTS && !ReleaseSemaphore(*advert, 1, NULL)) {
        return cs_win_fail("ReleaseSemaphore", GetLastError());
    }
    return CUSHARE_OK;
}

cushare_status cs_address_claim(const cs_os_namespace *name_space, const char *address,
                                cs_claim *claim, char *pipe_name) {
    names name;
    *claim = (cs_claim){0};
    CS_TRY(make_names(name_space, address, &name));
    cushare_status status = create_claim(&name, &claim->pipe);
    if (status == CUSHARE_OK) {
        status = create_advert(name_space, &name, &claim->advert);
    }
    if (status == CUSHARE_OK) {
        status = read_advert(claim->advert, &name, pipe_name);
    }
    if (status != CUSHARE_OK) {
        cs_address_release(claim);
    }
    return status;
}

void cs_address_release(cs_claim *claim) {
    cs_win_close(&claim->advert);
    cs_win_close(&claim->pipe);
}

/* It gives the SID, because the loop's thread must not wait for a name to be looked up. */
static cushare_status fail_turned_away(void) {
    cs_identity self;
    CS_TRY(cs_identity_of_self(&self));
    return cs_fail(
        CUSHARE_DENIED,
        "the peer does not allow user %s; add that user to the peer's CUSHARE_ALLOW_USERS",
        self.user);
}

cushare_status cs_address_fail(const char *call, DWORD error) {
    switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_INVALID_HANDLE:
        return cs_fail(CUSHARE_NOT_FOUND, "nobody serves the name; start its owner, and give both "
                                          "processes the same CUSHARE_DIR or none");
    case ERROR_PIPE_BUSY:
        return cs_fail(CUSHARE_TIMEOUT, "the owner of this name has no room now; try again");
    case ERROR_ACCESS_DENIED:
        return fail_turned_away();
    default:
        return cs_win_fail(call, error);
    }
}

cushare_status cs_address_find(const cs_os_namespace *name_space, const char *address,
                               char *pipe_name) {
    names name;
    CS_TRY(make_names(name_space, address, &name));
    HANDLE advert = OpenSemaphoreA(CS_SEMAPHORE_QUERY, FALSE, name.advert);
    if (!advert) {
        return cs_address_fail("OpenSemaphore", GetLastError());
    }
    cushare_status status = read_advert(advert, &name, pipe_name);
    CloseHandle(advert);
    return status;
}

typedef struct address_set {
    char (*addresses)[CS_ADDRESS_BYTES];
    size_t count;
} address_set;

static cushare_status add_advert(address_set *set, const char *prefix, const UNICODE_STRING *name) {
    wchar_t wide[PREFIX_BYTES + CS_ADDRESS_BYTES] = {0};
    char text[CS_COUNT(wide)] = "";
    if (name->Length < sizeof wide) {
        memcpy(wide, name->Buffer, name->Length);
        cs_win_narrow(wide, text, sizeof text);
    }
    if (strncmp(text, prefix, strlen(prefix)) != 0) {
        return CUSHARE_OK;
    }
    const char *address = text + strlen(prefix);
    size_t length = strspn(address, "abcdefghijklmnopqrstuvwxyz0123456789");
    bool wanted = length > 0 && length < CS_ADDRESS_BYTES && !address[length];
    for (size_t i = 0; wanted && i < set->count; i++) {
        wanted = strcmp(set->addresses[i], address) != 0;
    }
    if (wanted) {
        void *grown = realloc(set->addresses, (set->count + 1) * CS_ADDRESS_BYTES);
        if (!grown) {
            return cs_fail_memory();
        }
        set->addresses = grown;
        cs_text_copy(set->addresses[set->count++], CS_ADDRESS_BYTES, address);
    }
    return CUSHARE_OK;
}

static cushare_status scan_adverts(HANDLE directory, const char *prefix, address_set *set) {
    const ULONG size = 1 << 20;
    directory_entry *entries = malloc(size);
    if (!entries) {
        return cs_fail_memory();
    }
    query_directory query = (query_directory)cs_win_native()->query_directory;
    cushare_status status = CUSHARE_OK;
    ULONG position = 0;
    ULONG length = 0;
    /* Wine 8 gives entries only one at a time. */
    BOOLEAN singly = query(directory, entries, size, FALSE, TRUE, &position, &length) < 0;
    for (BOOLEAN restart = TRUE; status == CUSHARE_OK && query(directory, entries, size, singly,
                                                               restart, &position, &length) >= 0;
         restart = FALSE) {
        const directory_entry *entry = entries;
        do {
            status = add_advert(set, prefix, &entry->name);
        } while (status == CUSHARE_OK && !singly && (++entry)->name.Buffer);
    }
    free(entries);
    return status;
}

cushare_status cs_os_namespace_list(const cs_os_namespace *name_space,
                                    void (*found)(void *argument, const char *address),
                                    void *argument) {
    char prefix[PREFIX_BYTES];
    CS_TRY(namespace_prefix(name_space, prefix));
    wchar_t path[] = L"\\BaseNamedObjects";
    UNICODE_STRING name = {sizeof path - sizeof *path, sizeof path, path};
    OBJECT_ATTRIBUTES attributes = {.Length = sizeof attributes, .ObjectName = &name};
    HANDLE directory = NULL;
    open_directory open = (open_directory)cs_win_native()->open_directory;
    if (open(&directory, DIRECTORY_LIST, &attributes) < 0) {
        return cs_win_fail("listing the global object namespace", ERROR_ACCESS_DENIED);
    }
    /* A scan misses an entry if one before it goes meanwhile, so scans repeat until none is new. */
    address_set set = {0};
    cushare_status status = CUSHARE_OK;
    size_t known = 0;
    for (int pass = 0; status == CUSHARE_OK && pass < 8 && (pass < 2 || set.count > known);
         pass++) {
        known = set.count;
        status = scan_adverts(directory, prefix, &set);
    }
    CloseHandle(directory);
    for (size_t i = 0; status == CUSHARE_OK && i < set.count; i++) {
        found(argument, set.addresses[i]);
    }
    free(set.addresses);
    return status;
}
