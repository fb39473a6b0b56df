/* The library in LD_PRELOAD. It only sees which symbols a program asks for, by linking or through
 * dlsym(). It loads the hooks once one of those is the driver's, so that other programs pay
 * nothing, and no program finds libuv or cJSON among its global symbols. */
#include "calls.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define HOOKS_FILE "libcushare_hooks.so"

enum { ERROR_NO_DEVICE = 100 };

typedef void *(*dlsym_function)(void *library, const char *name);
typedef void *(*hook_finder)(const char *symbol, void *found);

/* cushare's own code looks this up, to reach the driver itself. */
CUSHARE_API void *cushare_unhooked_dlsym(void *library, const char *name);
__attribute__((used)) dlsym_function preload_choose_dlsym(const void *library, const char *name);

/* The C library's, or that of another preloaded library which comes after this one. */
static dlsym_function next_dlsym(void) {
    static dlsym_function known;
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    dlsym_function found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    for (size_t i = 0; !found && i < sizeof versions / sizeof *versions; i++) {
        symbol_address libc = {.address = dlvsym(RTLD_NEXT, "dlsym", versions[i])};
        if (libc.address) {
            symbol_address next = {.address = ((dlsym_function)libc.function)(RTLD_NEXT, "dlsym")};
            found = (dlsym_function)next.function;
            __atomic_store_n(&known, found, __ATOMIC_RELAXED);
        }
    }
    return found;
}

void *cushare_unhooked_dlsym(void *library, const char *name) {
    return next_dlsym()(library, name);
}

static void *leave_alone(const char *symbol, void *found) {
    (void)symbol;
    return found;
}

static hook_finder load_hooks(void) {
    Dl_info self = {0};
    char path[PATH_MAX];
    dladdr((symbol_address){.function = (any_function)load_hooks}.address, &self);
    const char *slash = strrchr(self.dli_fname, '/');
    int folder_length = slash ? (int)(slash + 1 - self.dli_fname) : 0;
    (void)snprintf(path, sizeof path, "%.*s" HOOKS_FILE, folder_length, self.dli_fname);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        (void)fprintf(stderr, "cushare run: CUDA is left as it is: %s; install cushare again\n",
                      dlerror());
        return leave_alone;
    }
    return (hook_finder)(symbol_address){.address = next_dlsym()(library, "cushare_hook_for")}
        .function;
}

static void *hook_for(const char *symbol, void *found) {
    static hook_finder known;
    hook_finder finder = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
    if (!finder) {
        finder = load_hooks();
        __atomic_store_n(&known, finder, __ATOMIC_RELEASE);
    }
    void *hook = finder(symbol, found);
    /* The program may ask dlerror() whether its own lookup worked. */
    dlerror();
    return hook;
}

static void *hooked_dlsym(void *library, const char *name) {
    void *found = next_dlsym()(library, name);
    return found ? hook_for(name, found) : NULL;
}

/* A search of the whole process finds the functions below by itself. */
dlsym_function preload_choose_dlsym(const void *library, const char *name) {
    bool is_drivers = name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
    return is_drivers && library != RTLD_DEFAULT && library != RTLD_NEXT ? hooked_dlsym
                                                                         : next_dlsym();
}

/* dlsym() searches from wherever it was called, which it reads from its return address. So this one
 * must jump to the next, and C cannot promise a jump. */
__asm__(".pushsection .text\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        "dlsym:\n"
        ".cfi_startproc\n"
#if defined(__x86_64__)
        "endbr64\n"
        "sub $24, %rsp\n"
        ".cfi_adjust_cfa_offset 24\n"
        "mov %rdi, (%rsp)\n"
        "mov %rsi, 8(%rsp)\n"
        "call preload_choose_dlsym\n"
        "mov (%rsp), %rdi\n"
        "mov 8(%rsp), %rsi\n"
        "add $24, %rsp\n"
        ".cfi_adjust_cfa_offset -24\n"
        "jmp *%rax\n"
#elif defined(__aarch64__)
        "hint 34\n" /* bti c */
        "stp x29, x30, [sp, -32]!\n"
        ".cfi_adjust_cfa_offset 32\n"
        ".cfi_rel_offset x30, 8\n"
        "stp x0, x1, [sp, 16]\n"
        "bl preload_choose_dlsym\n"
        "mov x16, x0\n"
        "ldp x0, x1, [sp, 16]\n"
        "ldp x29, x30, [sp], 32\n"
        ".cfi_adjust_cfa_offset -32\n"
        ".cfi_restore x30\n"
        "br x16\n"
#endif
        ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");

/* AddressSanitizer refuses to start behind a preloaded library, which might hide malloc() from it.
 * This one does not. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the name is the
 * sanitizer's */
CUSHARE_API const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* == For programs that link the driver == */

static any_function resolve(any_function *known, const char *symbol) {
    any_function function = __atomic_load_n(known, __ATOMIC_ACQUIRE);
    if (!function) {
        void *found = next_dlsym()(RTLD_NEXT, symbol);
        function = (symbol_address){.address = hook_for(symbol, found)}.function;
        __atomic_store_n(known, function, __ATOMIC_RELEASE);
    }
    return function;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these are a declarator's and a call's parts */
#define FORWARD(symbol, name, version, is_per_thread, parameters, arguments)                       \
    CUSHARE_API int symbol parameters;                                                             \
    int symbol parameters {                                                                        \
        static any_function known;                                                                 \
        any_function target = resolve(&known, #symbol);                                            \
        return target ? ((int(*) parameters)target)arguments : ERROR_NO_DEVICE;                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
HOOKED_CALLS(FORWARD)
