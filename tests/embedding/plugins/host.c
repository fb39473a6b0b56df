/* A host of plug-ins, which does not link cushare: `plugin_host CASE PLUGIN [OTHER_PLUGIN]`. */
#include "os.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RELOADS = 5, PAUSES = 6000, SKIPPED = 77 };

typedef struct plugin {
    const char *path;
    void *module;
    const plugin_calls *calls;
} plugin;

static plugin first;
static plugin second;

void require(bool condition, const char *what) {
    if (!condition) {
        (void)fprintf(stderr, "failed: %s\n", what);
        exit(1);
    }
}

static void call(const char *error) {
    require(!error, error);
}

static void load(plugin *self) {
    self->module = os_load(self->path);
    self->calls = os_calls(self->module);
}

static bool is_mapped(const plugin *self) {
    const char *slash = strrchr(self->path, '/');
    return os_is_mapped(slash ? slash + 1 : self->path);
}

static const char *new_name(void) {
    static char name[64];
    static int count;
    (void)snprintf(name, sizeof name, "plugins-%lu-%d", os_process_id(), count++);
    return name;
}

static void pass_number(const plugin *from, const plugin *to) {
    static int sent;
    int received = 0;
    call(from->calls->send(++sent));
    call(to->calls->receive(&received));
    require(received == sent, "the number arrives");
}

static void join(const plugin *from, const plugin *to) {
    const char *name = new_name();
    call(from->calls->create_writer(name));
    call(to->calls->open_reader(name));
    pass_number(from, to);
}

static void close_and_unload(plugin *self) {
    self->calls->close(false);
    os_unload(self->module);
    require(!is_mapped(self), "a plug-in that has closed its handles is unmapped");
    os_call_handlers();
}

static void use_once(void) {
    load(&first);
    /* A failure leaves its text in the storage of this thread, which outlives the plug-in. */
    require(first.calls->create_writer("") != NULL, "an empty name is refused");
    join(&first, &first);
    close_and_unload(&first);
}

/* On Linux, what the library's threads outlast goes at the next dlclose(). */
static void await_unloading(void) {
    for (int i = 0; is_mapped(&first); i++) {
        require(i < PAUSES, "the plug-in is unmapped once its threads have ended");
        os_pause();
        os_unload(os_load(first.path));
    }
    os_call_handlers();
}

static void reload(void) {
    for (int i = 0; i < RELOADS; i++) {
        os_on_thread(use_once);
        require(!os_is_mapped("cushare."), "a shared cushare goes with its plug-in");
    }
}

static void background(void) {
    for (int i = 0; i < RELOADS; i++) {
        load(&first);
        join(&first, &first);
        first.calls->close(true);
        os_unload(first.module);
        await_unloading();
    }
}

/* The plug-in closes its handles in a destructor: now if it can be unloaded, and else at exit. */
static void left_open(void) {
    load(&first);
    join(&first, &first);
    os_unload(first.module);
    os_call_handlers();
}

static void constructor(void) {
    if (!os_work_while_loading(new_name())) {
        (void)puts("skipped: no thread runs while a DLL loads");
        exit(SKIPPED);
    }
    load(&first);
    join(&first, &first);
    first.calls->close(false);
    os_unload(first.module);
    os_call_handlers();
}

/* The second is reloaded while the first has a channel open. */
static void pair(void) {
    require(second.path != NULL, "two plug-ins are given");
    load(&first);
    const char *name = new_name();
    call(first.calls->create_writer(name));
    for (int i = 0; i < RELOADS; i++) {
        load(&second);
        (void)printf("%s beside %s\n", first.calls->version(), second.calls->version());
        call(second.calls->open_reader(name));
        pass_number(&first, &second);
        close_and_unload(&second);
    }
    first.calls->close(false);
    os_unload(first.module);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"reload", reload},
                 {"background", background},
                 {"left-open", left_open},
                 {"constructor", constructor},
                 {"pair", pair}};
    require(argc >= 3, "usage: plugin_host CASE PLUGIN [OTHER_PLUGIN]");
    first.path = argv[2];
    second.path = argv[3];
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    require(false, "the case exists");
}
