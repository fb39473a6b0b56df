#include "scenario.h"

#include <windows.h>

/* Thread pools keep idle threads. A leak that recurs soon uses this up. */
const test_resources os_spare_resources = {.handles = 3, .threads = 8};

void *os_map_file(const char *path, size_t bytes) {
    HANDLE file = CreateFileA(path, GENERIC_READ | GENERIC_WRITE,
                              FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_ALWAYS, 0, NULL);
    CHECK(file != INVALID_HANDLE_VALUE);
    HANDLE section = CreateFileMappingA(file, NULL, PAGE_READWRITE, 0, (DWORD)bytes, NULL);
    CHECK(section);
    void *address = MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, bytes);
    CHECK(address && CloseHandle(section) && CloseHandle(file));
    return address;
}

void os_fork_and_check(bool keeps_mappings) {
    (void)keeps_mappings;
    test_skip("Windows has no fork");
}

/* Wine can deadlock on one of its own locks in a process that terminates itself. */
void os_die(void) {
    Sleep(INFINITE);
}

void os_limit_descriptors(uint64_t spare) {
    (void)spare;
}
