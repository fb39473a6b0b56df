/* Windows has no resource limits of this kind, and tests/win32 has other users and unloading. */
#include "suite.h"

const test_case place_cases[] = {{NULL}};
