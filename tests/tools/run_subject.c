/* The program that the tests of `cushare run` run. Its first argument says what to do. */
#include "shared/print.h"

#include <signal.h>

static volatile int is_interrupted;

static void note_interrupt(int number) {
    (void)number;
    is_interrupted = 1;
}

static int await_interrupt(void) {
    (void)signal(SIGINT, note_interrupt);
    tool_print(TOOL_STDOUT, "%d\n", (int)uv_os_getpid());
    for (int waited_ms = 0; !is_interrupted && waited_ms < 60000; waited_ms += 10) {
        uv_sleep(10);
    }
    uv_sleep(200); /* a launcher that does not wait for this gives its own exit code */
    return is_interrupted ? 42 : TOOL_FAILURE;
}

/* Loads the driver by its bare name, as a program that knows nothing of cushare does. */
static int export_memory(void) {
    uv_lib_t driver;
    int (*init)(unsigned) = NULL;
    int (*create_context)(void **, unsigned, int) = NULL;
    int (*allocate)(uint64_t *, size_t) = NULL;
    int (*get_handle)(void *, uint64_t) = NULL;
    if (uv_dlopen(tool_os_loader.driver_file, &driver) ||
        uv_dlsym(&driver, "cuInit", (void **)&init) ||
        uv_dlsym(&driver, "cuCtxCreate_v2", (void **)&create_context) ||
        uv_dlsym(&driver, "cuMemAlloc_v2", (void **)&allocate) ||
        uv_dlsym(&driver, "cuIpcGetMemHandle", (void **)&get_handle)) {
        return tool_error("%s", uv_dlerror(&driver));
    }
    void *context;
    uint64_t address;
    char handle[64];
    if (init(0) || create_context(&context, 0, 0) || allocate(&address, 1)) {
        return tool_error("the driver does not work");
    }
    tool_print(TOOL_STDOUT, "%d\n", get_handle(handle, address));
    return TOOL_SUCCESS;
}

/* libuv would end a child that is not detached, and so hide whether `cushare run` does. */
static int start_child(char *self) {
    static uv_process_t child;
    char task[] = "sleep";
    char *arguments[] = {self, task, NULL};
    const uv_process_options_t options = {
        .file = self, .args = arguments, .flags = UV_PROCESS_DETACHED};
    if (uv_spawn(uv_default_loop(), &child, &options)) {
        return tool_error("cannot start a child");
    }
    tool_print(TOOL_STDOUT, "%d\n", child.pid);
    uv_sleep(60000);
    return TOOL_FAILURE;
}

int tool_main(int argc, char **argv) {
    const char *task = argc > 1 ? argv[1] : "";
    if (strcmp(task, "export") == 0) {
        return export_memory();
    }
    if (strcmp(task, "parent") == 0) {
        return start_child(argv[0]);
    }
    if (strcmp(task, "sleep") == 0) {
        return await_interrupt();
    }
    for (int i = 1; i < argc; i++) {
        tool_print(TOOL_STDOUT, "<%s>", argv[i]);
    }
    return 7;
}
