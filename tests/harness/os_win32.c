#include "internal.h"

#include <tlhelp32.h>

const char test_os_simulated_driver[] = "..\\tests\\libcuda_sim.dll";

static DWORD WINAPI follow_parent(void *parent) {
    (void)WaitForSingleObject(parent, INFINITE);
    return (DWORD)TerminateProcess(GetCurrentProcess(), 1);
}

void test_os_die_with_parent(int64_t parent_pid) {
    HANDLE parent = OpenProcess(SYNCHRONIZE, FALSE, (DWORD)parent_pid);
    CHECK(parent);
    CHECK(CloseHandle(CreateThread(NULL, 0, follow_parent, parent, 0, NULL)));
}

/* Windows sets no limit that matters. */
void test_os_allow_many_handles(void) {}

void test_os_freeze(int64_t pid, bool frozen) {
    typedef LONG(NTAPI * change)(HANDLE);
    change apply = (change)(test_function)GetProcAddress(
        GetModuleHandleW(L"ntdll.dll"), frozen ? "NtSuspendProcess" : "NtResumeProcess");
    HANDLE process = OpenProcess(PROCESS_SUSPEND_RESUME, FALSE, (DWORD)pid);
    CHECK(apply && process && apply(process) == 0);
    (void)CloseHandle(process);
}

/* SystemExtendedHandleInformation */
typedef struct handle_table {
    ULONG_PTR count, reserved;
    struct {
        ULONG_PTR object, pid, value;
        ULONG details[4];
    } entries[1 << 17];
} handle_table;

/* Wine's GetProcessHandleCount always says 0, so there the table of all processes is searched. */
static int64_t count_handles(void) {
    typedef LONG(NTAPI * query)(int, void *, ULONG, ULONG *);
    DWORD count = 0;
    if (GetProcessHandleCount(GetCurrentProcess(), &count) && count > 0) {
        return count;
    }
    query ask = (query)(test_function)GetProcAddress(GetModuleHandleW(L"ntdll.dll"),
                                                     "NtQuerySystemInformation");
    handle_table *table = VirtualAlloc(NULL, sizeof *table, MEM_COMMIT, PAGE_READWRITE);
    CHECK(table && ask(64, table, sizeof *table, NULL) == 0);
    for (ULONG_PTR i = 0; i < table->count; i++) {
        count += table->entries[i].pid == GetCurrentProcessId();
    }
    CHECK(VirtualFree(table, 0, MEM_RELEASE) && count > 0);
    return count;
}

static int64_t count_threads(void) {
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    THREADENTRY32 entry = {.dwSize = sizeof entry};
    int64_t count = 0;
    for (BOOL more = Thread32First(snapshot, &entry); more; more = Thread32Next(snapshot, &entry)) {
        count += entry.th32OwnerProcessID == GetCurrentProcessId();
    }
    (void)CloseHandle(snapshot);
    return count;
}

static int64_t count_views(void) {
    int64_t count = 0;
    MEMORY_BASIC_INFORMATION region;
    for (const char *address = NULL; VirtualQuery(address, &region, sizeof region) != 0;
         address = (const char *)region.BaseAddress + region.RegionSize) {
        count += region.State != MEM_FREE && region.Type == MEM_MAPPED;
    }
    return count;
}

test_resources test_count_resources(void) {
    size_t resident = 0;
    CHECK_EQUAL(uv_resident_set_memory(&resident), 0);
    return (test_resources){count_handles(), count_threads(), count_views(), (int64_t)resident};
}

bool test_poll(intptr_t pollable, int timeout_ms) {
    return WaitForSingleObject((HANDLE)pollable, (DWORD)timeout_ms) == WAIT_OBJECT_0;
}
