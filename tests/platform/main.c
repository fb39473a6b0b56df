/* Tests of src/common/platform.h, the same on every operating system. */
#include "rig.h"

int main(int argc, char **argv) {
    static const test_case *const groups[] = {
        primitive_cases, link_cases, listener_cases, process_cases, os_cases, user_cases, NULL};
    if (argc > 2 && strcmp(argv[1], "--child") == 0) {
        return child_main(argv + 2);
    }
    return test_main(argc, argv, groups);
}
