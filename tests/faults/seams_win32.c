/* The platform layer's calls that can fail. CMakeLists.txt finds the names to wrap in this file. */
#include "scenario.h"

/* The name, what a failure leaves in its result, the parameters, the arguments. */
/* clang-format off */
#define CALLS(WRAP) \
    WRAP(cs_os_connect, *c = NULL, (const void *a, const char *b, void **c), (a, b, c)) \
    WRAP(cs_os_doorbell_create, *a = CS_NO_HANDLE, (cs_handle *a), (a)) \
    WRAP(cs_os_link_send, (void)0, (void *a, const char *b, size_t c, const void *d, size_t e), \
         (a, b, c, d, e)) \
    WRAP(cs_os_link_start, (void)0, (void *a, void *b, const void *c, void *d), (a, b, c, d)) \
    WRAP(cs_os_listen, *d = NULL, (const void *a, const char *b, const char *c, void **d), \
         (a, b, c, d)) \
    WRAP(cs_os_listener_start, (void)0, (void *a, void *b, cs_os_function c, void *d), \
         (a, b, c, d)) \
    WRAP(cs_os_loop_open, *a = NULL, (void **a), (a)) \
    WRAP(cs_os_memory_create, *c = CS_NO_HANDLE, (uint64_t a, unsigned b, cs_handle *c), \
         (a, b, c)) \
    WRAP(cs_os_thread_start, (void)0, (void *a, uv_thread_cb b, void *c), (a, b, c))
/* clang-format on */

#define DEFINE(name, undo, parameters, arguments)                                                  \
    cushare_status __real_##name parameters;                                                       \
    cushare_status __wrap_##name parameters;                                                       \
    cushare_status __wrap_##name parameters {                                                      \
        return seam_fails(#name) ? ((undo), cs_fail_memory()) : __real_##name arguments;           \
    }
#define NAME(name, undo, parameters, arguments) #name,

CALLS(DEFINE)

const char *const system_calls[] = {"cJSON", "cs_os_memory_map", CALLS(NAME) NULL};
