/* The DLL as an application meets it: `win32_dll_test DLL HEADER IPC_HEADER`. This uses no test
 * harness, since that holds a copy of libuv which would change the process first. */
#include <cushare/cushare.h>

#include <windows.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void (*function)(void);

static void require(int condition, const char *what, const char *detail) {
    if (!condition) {
        (void)fprintf(stderr, "false: %s %s\n", what, detail);
        exit(1);
    }
}

static function find(HMODULE library, const char *name) {
    function found = (function)GetProcAddress(library, name);
    require(found != NULL, "the DLL exports", name);
    return found;
}

/* Each declaration starts a line, and its name comes just before the first parenthesis. */
static DWORD check_declared_are_exported(HMODULE library, const char *header) {
    FILE *file = fopen(header, "r");
    require(file != NULL, "can read", header);
    DWORD count = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (strncmp(line, "CUSHARE_API ", strlen("CUSHARE_API ")) == 0) {
            line[strcspn(line, "(")] = 0;
            const char *name = strrchr(line, ' ');
            find(library, name + strspn(name, " *"));
            count++;
        }
    }
    (void)fclose(file);
    return count;
}

static void check_exports(HMODULE library, const char *header, const char *ipc_header) {
    const char *base = (const char *)library;
    const IMAGE_NT_HEADERS *image = (const void *)(base + ((IMAGE_DOS_HEADER *)library)->e_lfanew);
    DWORD table = image->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_EXPORT].VirtualAddress;
    const IMAGE_EXPORT_DIRECTORY *exports = (const void *)(base + table);
    const DWORD *names = (const void *)(base + exports->AddressOfNames);
    for (DWORD i = 0; i < exports->NumberOfNames; i++) {
        const char *name = base + names[i];
        require(strncmp(name, "cushare_", strlen("cushare_")) == 0, "part of the API:", name);
    }
    require(exports->NumberOfFunctions == check_declared_are_exported(library, header) +
                                              check_declared_are_exported(library, ipc_header),
            "as many exports as declarations in", header);
    (void)printf("%lu exports\n", exports->NumberOfFunctions);
}

static void check_version(HMODULE library, const char *file) {
    static char block[4096];
    void *found = NULL;
    UINT length = 0;
    require(GetFileVersionInfoA(file, 0, sizeof block, block) &&
                VerQueryValueA(block, "\\", &found, &length),
            "there is a version resource in", file);
    const VS_FIXEDFILEINFO *fixed = found;
    require(fixed->dwFileVersionMS == (CUSHARE_VERSION_MAJOR << 16 | CUSHARE_VERSION_MINOR) &&
                HIWORD(fixed->dwFileVersionLS) == CUSHARE_VERSION_PATCH,
            "the header's version is that of", file);
    const char *version = ((const char *(*)(void))find(library, "cushare_version"))();
    require(VerQueryValueA(block, "\\StringFileInfo\\040904B0\\ProductVersion", &found, &length) &&
                strcmp(found, version) == 0,
            "the resource's text is", version);
}

static void on_invalid_parameter(const wchar_t *expression, const wchar_t *caller,
                                 const wchar_t *file, unsigned line, uintptr_t reserved) {
    (void)expression, (void)caller, (void)file, (void)line, (void)reserved;
}

static void check_settings(const char *when) {
    require(GetErrorMode() == SEM_NOOPENFILEERRORBOX, "the error mode is kept after", when);
    require(_get_invalid_parameter_handler() == on_invalid_parameter,
            "the invalid-parameter handler is kept after", when);
}

static void check_good_guest(HMODULE library) {
    typedef cushare_status (*create)(const cushare_context_options *, cushare_context **);
    check_settings("loading");
    ((uint64_t(*)(void))find(library, "cushare_now_ns"))();
    check_settings("reading the clock");
    cushare_context *context = NULL;
    require(((create)find(library, "cushare_context_create"))(NULL, &context) == CUSHARE_OK,
            "a context is made", "");
    ((void (*)(cushare_context *))find(library, "cushare_context_close"))(context);
    check_settings("using a context");
}

int main(int argc, char **argv) {
    require(argc == 4, "usage:", "win32_dll_test DLL HEADER IPC_HEADER");
    SetErrorMode(SEM_NOOPENFILEERRORBOX);
    _set_invalid_parameter_handler(on_invalid_parameter);
    HMODULE library = LoadLibraryA(argv[1]);
    require(library != NULL, "can load", argv[1]);
    check_exports(library, argv[2], argv[3]);
    check_version(library, argv[1]);
    check_good_guest(library);
    require(FreeLibrary(library) && !GetModuleHandleA(argv[1]), "FreeLibrary unloads", argv[1]);
    return 0;
}
