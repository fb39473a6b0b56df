#include "internal.h"

#include <tlhelp32.h>

/* Handles are small multiples of four. */
#define HIGHEST_HANDLE 0x4000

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

/* Wine's GetProcessHandleCount always says 0. */
static int64_t count_handles(void) {
    int64_t count = 0;
    for (ULONG value = 4; value < HIGHEST_HANDLE; value += 4) {
        DWORD flags = 0;
        count += GetHandleInformation(ULongToHandle(value), &flags) != 0;
    }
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
