#include <windows.h>

#include "os.h"

#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <winternl.h>

const int os_handle_type = 2;
const int os_handle_attribute = 104;

static SRWLOCK lock = SRWLOCK_INIT;
static CONDITION_VARIABLE conditions[OS_CONDITIONS];

static HANDLE handle_of(os_object object) {
    return (HANDLE)object;
}

static os_object object_of(HANDLE handle) {
    return handle != NULL ? (os_object)handle : OS_NO_OBJECT;
}

/* Streams' threads run this library's code, so it must outlast FreeLibrary. */
void os_start(void) {
    HMODULE self = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (const wchar_t *)(const void *)&lock, &self);
}

uint32_t os_fork_count(void) {
    return 0;
}

uint32_t os_process_id(void) {
    return GetCurrentProcessId();
}

uint64_t os_clock(void) {
    LARGE_INTEGER now;
    QueryPerformanceCounter(&now);
    return (uint64_t)now.QuadPart;
}

/* The C runtime's copy of the environment misses changes made through the system. */
const char *os_environment_or(const char *name, const char *otherwise) {
    static char value[4096];
    wchar_t wide_name[64];
    wchar_t wide[1024] = L"";
    MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, (int)CS_COUNT(wide_name));
    SetLastError(ERROR_SUCCESS);
    GetEnvironmentVariableW(wide_name, wide, (DWORD)CS_COUNT(wide));
    if (GetLastError() == ERROR_ENVVAR_NOT_FOUND) {
        return otherwise;
    }
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, value, (int)sizeof value, NULL, NULL);
    return value;
}

void os_sleep_us(uint64_t microseconds) {
    Sleep((DWORD)((microseconds + 999) / 1000));
}

/* As an unhandled fault ends a process, but with no dialog or debugger. */
void os_crash(void) {
    TerminateProcess(GetCurrentProcess(), (UINT)EXCEPTION_ACCESS_VIOLATION);
}

void os_lock(void) {
    AcquireSRWLockExclusive(&lock);
}

void os_unlock(void) {
    ReleaseSRWLockExclusive(&lock);
}

void os_wait(size_t condition) {
    SleepConditionVariableSRW(&conditions[condition], &lock, INFINITE, 0);
}

void os_wake(size_t condition) {
    WakeAllConditionVariable(&conditions[condition]);
}

static unsigned __stdcall run_thread(void *argument) {
    const os_thread *thread = argument;
    thread->run(thread->argument);
    return 0;
}

bool os_thread_start(os_thread *thread) {
    thread->id = _beginthreadex(NULL, 0, run_thread, thread, 0, NULL);
    return thread->id != 0;
}

void os_thread_join(const os_thread *thread) {
    WaitForSingleObject(handle_of((os_object)thread->id), INFINITE);
    os_thread_detach(thread);
}

void os_thread_detach(const os_thread *thread) {
    os_close((os_object)thread->id);
}

void *os_library_open(const char *path) {
    if (path == NULL) {
        return LoadLibraryExW(L"nvcuda.dll", NULL, LOAD_LIBRARY_SEARCH_SYSTEM32);
    }
    wchar_t wide[1024];
    bool fits = MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, (int)CS_COUNT(wide)) > 0;
    return fits ? LoadLibraryW(wide) : NULL;
}

void *os_library_symbol(void *library, const char *name) {
    FARPROC function = GetProcAddress(library, name);
    void *address = NULL;
    memcpy((void *)&address, (const void *)&function, sizeof address);
    return address;
}

void os_close(os_object object) {
    CloseHandle(handle_of(object));
}

/* A named machine's sections take numbered names, by which any process can count them. */
enum { SECTION_NAMES = 1024, NAME_BYTES = 64 };

static const char *section_name(char *name, uint64_t machine, unsigned number) {
    (void)snprintf(name, NAME_BYTES, "cuda-sim-%llx-%u", (unsigned long long)machine,
                   number % SECTION_NAMES);
    return name;
}

static HANDLE create_section(uint64_t bytes, const char *name) {
    return CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, (DWORD)(bytes >> 32),
                              (DWORD)bytes, name);
}

os_object os_memory_create(size_t bytes, uint64_t machine) {
    static unsigned number;
    for (int tries = 0; machine != 0 && tries < SECTION_NAMES; tries++) {
        char name[NAME_BYTES];
        HANDLE section = create_section(bytes, section_name(name, machine, number++));
        if (section == NULL || GetLastError() != ERROR_ALREADY_EXISTS) {
            return object_of(section);
        }
        CloseHandle(section);
    }
    return object_of(create_section(bytes, NULL));
}

uint64_t os_machine_bytes(uint64_t machine) {
    uint64_t total = 0;
    for (unsigned number = 0; number < SECTION_NAMES; number++) {
        char name[NAME_BYTES];
        HANDLE section =
            OpenFileMappingA(FILE_MAP_READ, FALSE, section_name(name, machine, number));
        if (section == NULL) {
            continue;
        }
        void *view = MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0);
        MEMORY_BASIC_INFORMATION range;
        if (view != NULL) {
            total += VirtualQuery(view, &range, sizeof range) != 0 ? range.RegionSize : 0;
            UnmapViewOfFile(view);
        }
        CloseHandle(section);
    }
    return total;
}

static HANDLE duplicate_from(HANDLE process, os_object object) {
    HANDLE duplicate = NULL;
    return DuplicateHandle(process, handle_of(object), GetCurrentProcess(), &duplicate, 0, FALSE,
                           DUPLICATE_SAME_ACCESS)
               ? duplicate
               : NULL;
}

os_object os_memory_take(uint32_t process, os_object theirs) {
    HANDLE owner = OpenProcess(PROCESS_DUP_HANDLE, FALSE, process);
    if (owner == NULL) {
        return OS_NO_OBJECT;
    }
    HANDLE memory = duplicate_from(owner, theirs);
    CloseHandle(owner);
    return object_of(memory);
}

bool os_memory_export(os_object memory, void *shared) {
    HANDLE duplicate = duplicate_from(GetCurrentProcess(), memory);
    memcpy(shared, (const void *)&duplicate, sizeof duplicate);
    return duplicate != NULL;
}

/* A section's name goes with its last handle, so each view keeps one. */
typedef struct mapping {
    struct mapping *next;
    void *view;
    HANDLE section;
} mapping;

static mapping *mappings;

void *os_map(os_object memory, size_t bytes) {
    mapping *added = malloc(sizeof *added);
    void *view =
        added != NULL ? MapViewOfFile(handle_of(memory), FILE_MAP_WRITE, 0, 0, bytes) : NULL;
    if (view == NULL) {
        free(added);
        return NULL;
    }
    *added = (mapping){mappings, view, duplicate_from(GetCurrentProcess(), memory)};
    mappings = added;
    return view;
}

void os_unmap(void *view, size_t bytes) {
    (void)bytes;
    mapping **link = &mappings;
    while ((*link)->view != view) {
        link = &(*link)->next;
    }
    mapping *found = *link;
    *link = found->next;
    UnmapViewOfFile(view);
    CloseHandle(found->section);
    free(found);
}

bool os_is_writable(void *host) {
    MEMORY_BASIC_INFORMATION page;
    return VirtualQuery(host, &page, sizeof page) != 0 && page.State == MEM_COMMIT &&
           (page.Protect & (PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE)) != 0;
}

/* An OBJECT_ATTRIBUTES with no name. A SECURITY_ATTRIBUTES has another length. */
bool os_metadata_is_valid(const void *metadata) {
    const OBJECT_ATTRIBUTES *attributes = metadata;
    return attributes != NULL && attributes->Length == sizeof *attributes &&
           attributes->RootDirectory == NULL && attributes->ObjectName == NULL &&
           attributes->SecurityDescriptor != NULL &&
           IsValidSecurityDescriptor(attributes->SecurityDescriptor);
}

os_object os_claim(const char *name) {
    HANDLE claim = CreateEventA(NULL, TRUE, FALSE, name);
    if (claim != NULL && GetLastError() == ERROR_ALREADY_EXISTS) {
        CloseHandle(claim);
        return OS_NO_OBJECT;
    }
    return object_of(claim);
}
