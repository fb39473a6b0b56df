#include "suite.h"

int main(int argc, char **argv) {
    static const test_case *const groups[] = {kill_cases, NULL};
    return test_main(argc, argv, groups);
}
