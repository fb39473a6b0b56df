#include "os.h"

#include <windows.h>

#include <psapi.h>
#include <string.h>

void *os_load(const char *path) {
    HMODULE module = LoadLibraryA(path);
    require(module != NULL, "LoadLibrary succeeds");
    return module;
}

const plugin_calls *os_calls(void *module) {
    void (*entry)(void) = (void (*)(void))GetProcAddress(module, "plugin_entry");
    return ((const plugin_calls *(*)(void))entry)();
}

void os_unload(void *module) {
    require(FreeLibrary(module), "FreeLibrary succeeds");
}

bool os_is_mapped(const char *file_name) {
    HMODULE modules[512];
    DWORD bytes = 0;
    require(K32EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &bytes) &&
                bytes <= sizeof modules,
            "the modules are listed");
    for (size_t i = 0; i < bytes / sizeof modules[0]; i++) {
        char name[MAX_PATH];
        if (K32GetModuleBaseNameA(GetCurrentProcess(), modules[i], name, sizeof name) &&
            strstr(name, file_name)) {
            return true;
        }
    }
    return false;
}

bool os_work_while_loading(const char *channel) {
    (void)channel;
    return false;
}

static DWORD WINAPI run(void *work) {
    (*(void (**)(void))work)();
    return 0;
}

void os_on_thread(void (*work)(void)) {
    HANDLE thread = CreateThread(NULL, 0, run, &work, 0, NULL);
    require(thread && WaitForSingleObject(thread, INFINITE) == WAIT_OBJECT_0, "a thread runs");
    CloseHandle(thread);
}

/* No test can safely raise a console or power event. libuv registers for both in the set-up that
 * also changes the error mode, so that shows whether it has run. */
void os_call_handlers(void) {
    require(!(GetErrorMode() & SEM_NOOPENFILEERRORBOX), "libuv's set-up has not run");
}

void os_pause(void) {
    Sleep(10);
}

unsigned long os_process_id(void) {
    return GetCurrentProcessId();
}
