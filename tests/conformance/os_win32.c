/* Windows has no fork and no namespaces. Its Ctrl-C handlers run on an ordinary thread, which
 * waiting/interrupt covers. */
#include "suite.h"

#include <uv.h>

/* libuv changes this for the whole process when its first loop starts. */
static void check_error_mode(void) {
    UINT before = GetErrorMode();
    become(OWNER);
    create_writer(2);
    CHECK_EQUAL(GetErrorMode(), before);
}

static void good_guest(void) {
    FINISH(test_start_fresh(check_error_mode, 0, NULL));
}

const test_case os_cases[] = {
    {"os/good-guest", good_guest, ON_HOST},
    {NULL},
};
