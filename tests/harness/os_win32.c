#include "internal.h"

#include <tlhelp32.h>
#include <winternl.h>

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

/* Wine's list of processes gives the size of each handle table, in place of a count. */
static ULONG wine_handle_table_size(void) {
    enum { LIST_BYTES = 1 << 20 };
    typedef LONG(NTAPI * query)(int, void *, ULONG, ULONG *);
    query ask = (query)(test_function)GetProcAddress(GetModuleHandleW(L"ntdll.dll"),
                                                     "NtQuerySystemInformation");
    char *list = VirtualAlloc(NULL, LIST_BYTES, MEM_COMMIT, PAGE_READWRITE);
    ULONG length = 0;
    CHECK(list && ask(SystemProcessInformation, list, LIST_BYTES, &length) == 0);
    const SYSTEM_PROCESS_INFORMATION *process = (const void *)list;
    while ((ULONG_PTR)process->UniqueProcessId != GetCurrentProcessId()) {
        CHECK(process->NextEntryOffset != 0);
        process = (const void *)((const char *)process + process->NextEntryOffset);
    }
    ULONG size = process->HandleCount;
    CHECK(VirtualFree(list, 0, MEM_RELEASE));
    return size;
}

/* Wine's GetProcessHandleCount always says 0, so there each place in the table is tried. Asking for
 * the handles of all processes would crash Wine 8's server, if one of them were just starting. */
static int64_t count_handles(void) {
    /* MinGW's runtime opens a handle, for good, at the first use of a thread-local variable. */
    (void)cushare_last_error();
    DWORD count = 0;
    if (GetProcessHandleCount(GetCurrentProcess(), &count) && count > 0) {
        return count;
    }
    for (ULONG place = wine_handle_table_size(); place > 0; place--) {
        DWORD flags = 0;
        count += GetHandleInformation(ULongToHandle(place * 4), &flags) != 0;
    }
    CHECK(count > 0);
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
