#include "run.h"

int main(int argc, char **argv) {
    static const test_case *const groups[] = {usage_cases,  probe_cases,  probe_option_cases,
                                              stream_cases, ticket_cases, os_cases,
                                              run_cases,    NULL};
    return test_main(argc, argv, groups);
}
