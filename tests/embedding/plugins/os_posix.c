#include "os.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void *os_load(const char *path) {
    void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    require(module != NULL, dlerror());
    return module;
}

const plugin_calls *os_calls(void *module) {
    union {
        void *address;
        const plugin_calls *(*function)(void);
    } entry = {dlsym(module, "plugin_entry")};
    return entry.function();
}

void os_unload(void *module) {
    require(dlclose(module) == 0, "dlclose succeeds");
}

bool os_is_mapped(const char *file_name) {
    FILE *maps = fopen("/proc/self/maps", "r");
    require(maps != NULL, "/proc/self/maps opens");
    bool found = false;
    for (char line[8192]; !found && fgets(line, sizeof line, maps);) {
        const char *last = strrchr(line, '/');
        found = last && strstr(last, file_name) && strstr(last, ".so");
    }
    (void)fclose(maps);
    return found;
}

bool os_work_while_loading(const char *channel) {
    return setenv("PLUGIN_CHANNEL_AT_LOAD", channel, 1) == 0;
}

static void *run(void *work) {
    (*(void (**)(void))work)();
    return NULL;
}

void os_on_thread(void (*work)(void)) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, run, &work) == 0 && pthread_join(thread, NULL) == 0,
            "a thread runs");
}

void os_call_handlers(void) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    require(child > 0 && waitpid(child, &status, 0) == child && status == 0, "a fork succeeds");
}

void os_pause(void) {
    usleep(10000);
}

unsigned long os_process_id(void) {
    return (unsigned long)getpid();
}
