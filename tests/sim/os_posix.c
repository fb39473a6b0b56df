/* What happens in a forked child. */
#include "fixture.h"

#include <sys/wait.h>
#include <unistd.h>

FRESH(forked_child) {
    size_t available = 0;
    size_t total = 0;
    void *context = use_device(0);
    cs_cu_pointer address = new_memory(MIB);
    int ready[2];
    char byte = 0;
    CHECK(pipe(ready) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        bool refused = cu.cuInit(0) == 3 && cu.cuCtxGetCurrent(&context) == 3 &&
                       cu.cuMemAlloc(&address, 1) == 3;
        close(ready[1]);
        _exit(read(ready[0], &byte, 1) == 0 && refused ? 0 : 1);
    }
    /* The child lives on, and must not keep the parent's memory. */
    CHECK_CUDA(cu.cuMemFree(address));
    EVENTUALLY(cu.cuMemGetInfo(&available, &total) == 0 && available == total);
    close(ready[1]);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

const test_case os_cases[] = {
    {"os/forked-child", forked_child, ON_LINUX},
    {NULL},
};
