/* Finds a machine's device memory in /proc, where each piece's name gives its size. So memory
 * counts while any process maps it or holds its descriptor, as on a real card. */
#include "cuda_sim.h"
#include "os.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct census {
    char prefix[64];
    void *seen; /* a tsearch() tree of names */
    uint64_t bytes;
} census;

static int compare_names(const void *left, const void *right) {
    return strcmp(left, right);
}

static void count_name_in(census *count, const char *text) {
    const char *start = strstr(text, count->prefix);
    char *name = start != NULL ? strndup(start, strcspn(start, " \n")) : NULL;
    char **listed = name != NULL ? tsearch(name, &count->seen, compare_names) : NULL;
    if (listed != NULL && *listed == name) {
        count->bytes += strtoull(name + strlen(count->prefix), NULL, 10);
    } else {
        free(name);
    }
}

static void count_process(census *count, const char *process) {
    char text[PATH_MAX];
    (void)snprintf(text, sizeof text, "/proc/%s/maps", process);
    FILE *maps = fopen(text, "re");
    if (maps != NULL) {
        while (fgets(text, sizeof text, maps) != NULL) {
            count_name_in(count, text);
        }
        (void)fclose(maps);
    }
    (void)snprintf(text, sizeof text, "/proc/%s/fd", process);
    DIR *descriptors = opendir(text);
    if (descriptors != NULL) {
        for (const struct dirent *each = NULL; (each = readdir(descriptors)) != NULL;) {
            ssize_t length = readlinkat(dirfd(descriptors), each->d_name, text, sizeof text - 1);
            text[length > 0 ? length : 0] = 0;
            count_name_in(count, text);
        }
        closedir(descriptors);
    }
}

uint64_t os_machine_bytes(uint64_t machine) {
    census count = {.bytes = 0};
    (void)snprintf(count.prefix, sizeof count.prefix, CUDA_SIM_MEMORY_NAME ":%" PRIx64 ":",
                   machine);
    DIR *processes = opendir("/proc");
    if (processes != NULL) {
        for (const struct dirent *each = NULL; (each = readdir(processes)) != NULL;) {
            if (each->d_name[0] >= '1' && each->d_name[0] <= '9') {
                count_process(&count, each->d_name);
            }
        }
        closedir(processes);
    }
    tdestroy(count.seen, free);
    return count.bytes;
}
