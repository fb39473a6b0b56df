#include "owner.h"

#include "address.h"
#include "identity.h"

#include <tlhelp32.h>

#define NAME_BYTES (CS_OBJECT_NAME_BYTES + 48)
#define LABEL_BYTES (CUSHARE_MAX_NAME_BYTES + 1)
#define PROCESS_NAME "Global\\%s-owner"
#define LABEL_NAME "%s-label-%lu"
#define PROCESS_RIGHTS (CS_SEMAPHORE_QUERY | READ_CONTROL)
#define ADMINISTRATORS "S-1-5-32-544"

/* An object that was there already says what somebody else put in it. */
static HANDLE keep_if_new(HANDLE made, SECURITY_ATTRIBUTES *security) {
    if (GetLastError() == ERROR_ALREADY_EXISTS) {
        cs_win_close(&made);
    }
    LocalFree(security->lpSecurityDescriptor);
    return made;
}

static HANDLE publish_process(const char *stem) {
    char name[NAME_BYTES];
    SECURITY_ATTRIBUTES security;
    DWORD pid = GetCurrentProcessId();
    DWORD session = 0;
    ProcessIdToSessionId(pid, &session);
    cs_format(name, sizeof name, PROCESS_NAME, stem);
    if (cs_security_create(GENERIC_ALL, "*", PROCESS_RIGHTS, &security) != CUSHARE_OK) {
        return NULL;
    }
    return keep_if_new(CreateSemaphoreA(&security, (LONG)pid, (LONG)(pid + session + 1), name),
                       &security);
}

static cushare_status make_label_security(const char *users, SECURITY_ATTRIBUTES *security) {
    if (!users || strcmp(users, "*") == 0) {
        return cs_security_create(GENERIC_ALL, users ? users : ADMINISTRATORS, FILE_MAP_READ,
                                  security);
    }
    size_t size = strlen(users) + sizeof "," ADMINISTRATORS;
    char *readers = malloc(size);
    if (!readers) {
        return cs_fail_memory();
    }
    cs_format(readers, size, "%s," ADMINISTRATORS, users);
    cushare_status status = cs_security_create(GENERIC_ALL, readers, FILE_MAP_READ, security);
    free(readers);
    return status;
}

static HANDLE publish_label(const char *stem, const char *users, const char *label) {
    char name[NAME_BYTES];
    SECURITY_ATTRIBUTES security;
    cs_format(name, sizeof name, "Local\\" LABEL_NAME, stem, GetCurrentProcessId());
    if (make_label_security(users, &security) != CUSHARE_OK) {
        return NULL;
    }
    HANDLE section = keep_if_new(
        CreateFileMappingA(INVALID_HANDLE_VALUE, &security, PAGE_READWRITE, 0, LABEL_BYTES, name),
        &security);
    char *view = section ? MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, LABEL_BYTES) : NULL;
    if (view) {
        cs_text_copy(view, LABEL_BYTES, label);
        UnmapViewOfFile(view);
    }
    return section;
}

void cs_nameplate_put_up(const cs_os_namespace *name_space, const char *address, const char *label,
                         cs_nameplate *plate) {
    char stem[CS_OBJECT_NAME_BYTES];
    if (cs_address_stem(name_space, address, stem) == CUSHARE_OK) {
        plate->label =
            label && label[0] ? publish_label(stem, name_space->allowed_users, label) : NULL;
        plate->process = publish_process(stem);
    }
}

void cs_nameplate_take_down(cs_nameplate *plate) {
    cs_win_close(&plate->process);
    cs_win_close(&plate->label);
}

static void read_label(const char *stem, DWORD session, cs_os_owner *owner) {
    char name[NAME_BYTES];
    DWORD own_session = 0;
    ProcessIdToSessionId(GetCurrentProcessId(), &own_session);
    if (session == own_session || session == 0) {
        cs_text_copy(name, sizeof name, session == own_session ? "Local\\" : "Global\\");
    } else {
        cs_format(name, sizeof name, "Session\\%lu\\", session);
    }
    cs_append(name, sizeof name, LABEL_NAME, stem, (DWORD)owner->pid);
    HANDLE section = OpenFileMappingA(FILE_MAP_READ, FALSE, name);
    void *view = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, LABEL_BYTES) : NULL;
    char text[LABEL_BYTES] = "";
    /* A plain copy would crash on a section whose pages are only reserved. */
    if (view && ReadProcessMemory(GetCurrentProcess(), view, text, sizeof text - 1, NULL) &&
        cs_text_is_utf8(text)) {
        cs_text_copy(owner->label, sizeof owner->label, text);
    }
    if (view) {
        UnmapViewOfFile(view);
    }
    cs_win_close(&section);
}

/* A snapshot has other users' processes too, which cannot be opened. */
static void read_program(cs_os_owner *owner) {
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
    PROCESSENTRY32W entry = {.dwSize = sizeof entry};
    BOOL has_entry = snapshot != INVALID_HANDLE_VALUE && Process32FirstW(snapshot, &entry);
    while (has_entry && entry.th32ProcessID != owner->pid) {
        has_entry = Process32NextW(snapshot, &entry);
    }
    char program[3 * MAX_PATH];
    if (has_entry && cs_win_narrow(entry.szExeFile, program, sizeof program)) {
        cs_text_copy(owner->program, sizeof owner->program, program);
    }
    cs_win_close(&snapshot);
}

static void read_nameplate(const char *stem, cs_os_owner *owner) {
    char name[NAME_BYTES];
    cs_format(name, sizeof name, PROCESS_NAME, stem);
    HANDLE process = OpenSemaphoreA(PROCESS_RIGHTS, FALSE, name);
    cs_semaphore_facts facts = {0};
    cs_identity user;
    bool is_known =
        process && cs_semaphore_read(process, &facts) && cs_identity_of_server(process, &user);
    cs_win_close(&process);
    if (is_known) {
        owner->pid = facts.count;
        cs_identity_name(&user, owner->user, sizeof owner->user);
        read_program(owner);
        read_label(stem, (DWORD)(facts.maximum - facts.count - 1), owner);
    }
}

void cs_os_address_owner(const cs_os_namespace *name_space, const char *address,
                         cs_os_owner *owner) {
    char stem[CS_OBJECT_NAME_BYTES];
    cushare_status status;
    *owner = (cs_os_owner){0};
    CS_KEEPING_ERROR(status = cs_address_stem(name_space, address, stem));
    if (status == CUSHARE_OK) {
        read_nameplate(stem, owner);
    }
}
