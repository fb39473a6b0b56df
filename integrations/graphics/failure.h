/* Errors, reported as the core library reports its own. */
#ifndef CS_GFX_FAILURE_H
#define CS_GFX_FAILURE_H

#include <cushare/cushare.h>

#define CS_GFX_TRY(call)                                                                           \
    do {                                                                                           \
        cushare_status tried_ = (call);                                                            \
        if (tried_ != CUSHARE_OK) {                                                                \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)

/* Sets the last error, and is `status`. A macro, so that analysers see which status it is. */
#define cs_gfx_fail(status, ...) (cs_gfx_set_error(__VA_ARGS__), (status))
#define cs_gfx_fail_memory() cs_gfx_fail(CUSHARE_OUT_OF_MEMORY, "host memory ran out")

#define CS_GFX_NEED(pointer)                                                                       \
    CS_GFX_TRY((pointer) ? CUSHARE_OK                                                              \
                         : cs_gfx_fail(CUSHARE_INVALID_ARGUMENT, "%s must not be NULL", #pointer))

#define CS_GFX_NEED_STRUCT(pointer)                                                                \
    CS_GFX_TRY((pointer) && (pointer)->struct_size >= sizeof *(pointer)                            \
                   ? CUSHARE_OK                                                                    \
                   : cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,                                         \
                                 "%s must point to a struct whose struct_size is its sizeof",      \
                                 #pointer))

void cs_gfx_set_error(const char *format, ...);

/* Carries a result to another thread, or past calls that may replace the last error. */
typedef struct cs_gfx_result {
    cushare_status status;
    char text[1024];
} cs_gfx_result;

void cs_gfx_result_keep(cs_gfx_result *result, cushare_status status);
cushare_status cs_gfx_result_raise(const cs_gfx_result *result);

/* Copies the caller's options, which may be NULL or an older version's, into `size` bytes. */
cushare_status cs_gfx_copy_options(void *copy, size_t size, const void *options);

#endif
