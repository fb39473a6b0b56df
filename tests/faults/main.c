#include "suite.h"

int main(int argc, char **argv) {
    static const test_case *const groups[] = {sweep_cases,  kill_cases,      hostile_cases,
                                              limit_cases,  thread_cases,    place_cases,
                                              corner_cases, idle_peer_cases, NULL};
    return test_main(argc, argv, groups);
}
