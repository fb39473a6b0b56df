/* What only Windows has: access lists, handles that are pushed or pulled, and command lines. */
#include "cases.h"

HANDLE open_raw_pipe(const cs_os_namespace *name_space, DWORD access) {
    char name[CS_OBJECT_NAME_BYTES];
    CHECK_OK(cs_address_find(name_space, rig_address(), name));
    HANDLE pipe = CreateFileA(name, access, 0, NULL, OPEN_EXISTING, FILE_FLAG_OVERLAPPED, NULL);
    CHECK(pipe != INVALID_HANDLE_VALUE);
    return pipe;
}

int main(int argc, char **argv) {
    static const test_case *const groups[] = {handle_cases, hosting_cases, security_cases,
                                              system_cases, wait_cases,    NULL};
    return test_main(argc, argv, groups);
}
