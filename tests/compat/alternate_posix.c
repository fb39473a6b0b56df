/* Linked into the release's conformance suite, this makes each process load one libcushare and its
 * children the other. The loader reads LD_LIBRARY_PATH only at the start, so swapping it with
 * CUSHARE_COMPAT_NEXT changes nothing for this process. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int condition, const char *problem) {
    if (!condition) {
        (void)fprintf(stderr, "compat: %s\n", problem);
        exit(1);
    }
}

__attribute__((constructor)) static void alternate(void) {
    const char *own = getenv("LD_LIBRARY_PATH");
    const char *next = getenv("CUSHARE_COMPAT_NEXT");
    require(own && next, "set LD_LIBRARY_PATH and CUSHARE_COMPAT_NEXT to folders with libcushare");

    /* Otherwise a mistake in linking would test one version against itself. */
    Dl_info found;
    require(dladdr(dlsym(RTLD_DEFAULT, "cushare_context_create"), &found) &&
                strncmp(found.dli_fname, own, strlen(own)) == 0,
            "cushare's functions do not come from the library in LD_LIBRARY_PATH");

    char kept[PATH_MAX];
    (void)snprintf(kept, sizeof kept, "%s", own);
    require(setenv("LD_LIBRARY_PATH", next, 1) == 0 && setenv("CUSHARE_COMPAT_NEXT", kept, 1) == 0,
            "cannot set the environment");
}
