/* Which function a program gets for a symbol or a name, and the driver's own behind each hook. */
#include "hooks.h"

#include <string.h>

enum { LEGACY_STREAM_FLAG = 1, PER_THREAD_STREAM_FLAG = 2 };

typedef struct call {
    const char *symbol;
    const char *name;
    int version;
    bool is_per_thread;
    any_function hook;
    any_function driver; /* atomic; found on first use */
} call;

#define INDEX(symbol, name, version, is_per_thread, parameters, arguments) INDEX_##symbol,
#define ENTRY(symbol, name, version, is_per_thread, parameters, arguments)                         \
    {#symbol, name, version, is_per_thread, (any_function)hook_##symbol, NULL},
enum { HOOKED_CALLS(INDEX) CALL_COUNT };
static call calls[CALL_COUNT] = {HOOKED_CALLS(ENTRY)};

/* The real driver's, if the simulated one stands in front of it; else NULL. */
static any_function find_behind_simulator(const char *symbol) {
    char front[CS_PATH_BYTES];
    void *library = NULL;
    if (!cs_os_environment("CUSHARE_SIM_FRONT", front, sizeof front) || strcmp(front, "0") == 0 ||
        cs_os_driver_open(strcmp(front, "1") == 0 ? NULL : front, false, &library) != CUSHARE_OK) {
        return NULL;
    }
    return cs_os_library_symbol(library, symbol);
}

static any_function driver_of(call *hooked) {
    any_function found = __atomic_load_n(&hooked->driver, __ATOMIC_ACQUIRE);
    if (!found) {
        found = cs_os_library_symbol(cs_cu.library, hooked->symbol);
        found = found ? found : find_behind_simulator(hooked->symbol);
        __atomic_store_n(&hooked->driver, found, __ATOMIC_RELEASE);
    }
    return found;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these are a declarator's and a call's parts */
#define CALL_DRIVER(symbol, name, version, is_per_thread, parameters, arguments)                   \
    int driver_##symbol parameters {                                                               \
        any_function target = driver_of(&calls[INDEX_##symbol]);                                   \
        return target ? ((int(*) parameters)target)arguments : CS_CUDA_ERROR_NOT_FOUND;            \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
HOOKED_CALLS(CALL_DRIVER)

void *cushare_hook_for(const char *symbol, void *found) {
    if (found ? !cs_driver_is_present() : cs_driver_load() != CUSHARE_OK) {
        return found;
    }
    any_function given = (symbol_address){.address = found}.function;
    any_function own = cs_os_library_symbol(cs_cu.library, symbol);
    /* Another library may have a function of the same name. */
    if (given && given != own && given != find_behind_simulator(symbol)) {
        return found;
    }
    any_function chosen = own ? own : given;
    for (size_t i = 0; i < CALL_COUNT && chosen && is_mending(); i++) {
        chosen = strcmp(symbol, calls[i].symbol) == 0 ? calls[i].hook : chosen;
    }
    return (symbol_address){.function = chosen}.address;
}

typedef int (*name_lookup)(const char *name, void **function, int version, uint64_t flags);

/* A later CUDA may give a name another signature. So a function is replaced only if it is the very
 * one that the driver gives for the version which the hook was written for. */
static int replace_with_hook(int result, name_lookup look_up, const char *name, void **function) {
    for (size_t i = 0; i < CALL_COUNT && result == CS_CUDA_SUCCESS && *function; i++) {
        void *known = NULL;
        uint64_t flags = calls[i].is_per_thread ? PER_THREAD_STREAM_FLAG : LEGACY_STREAM_FLAG;
        if (strcmp(name, calls[i].name) == 0 && driver_of(&calls[i]) &&
            look_up(name, &known, calls[i].version, flags) == CS_CUDA_SUCCESS &&
            known == *function) {
            *function = (symbol_address){.function = calls[i].hook}.address;
            break;
        }
    }
    return result;
}

static int look_up_v2(const char *name, void **function, int version, uint64_t flags) {
    return driver_cuGetProcAddress_v2(name, function, version, flags, NULL);
}

int hook_cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    return replace_with_hook(driver_cuGetProcAddress(name, function, version, flags),
                             driver_cuGetProcAddress, name, function);
}

int hook_cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *found) {
    return replace_with_hook(driver_cuGetProcAddress_v2(name, function, version, flags, found),
                             look_up_v2, name, function);
}
