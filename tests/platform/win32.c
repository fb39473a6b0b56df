/* Windows has no cases of its own here. */
#include "rig.h"

const test_case os_cases[] = {{NULL}};
const test_case user_cases[] = {{NULL}};
