/* The rules in contract_posix.c look at sockets and at /proc, which Windows does not have. */
#include "suite.h"

const test_case contract_os_cases[] = {{NULL}};
