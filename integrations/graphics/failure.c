#include "graphics/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void cs_gfx_set_error(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cushare_set_last_error(text);
}

void cs_gfx_result_keep(cs_gfx_result *result, cushare_status status) {
    result->status = status;
    snprintf(result->text, sizeof result->text, "%s", status ? cushare_last_error() : "");
}

cushare_status cs_gfx_result_raise(const cs_gfx_result *result) {
    if (result->status != CUSHARE_OK) {
        cushare_set_last_error(result->text);
    }
    return result->status;
}

cushare_status cs_gfx_copy_options(void *copy, size_t size, const void *options) {
    memset(copy, 0, size);
    if (options) {
        size_t given = *(const size_t *)options;
        if (given < sizeof given) {
            return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                               "set the options' struct_size to their sizeof");
        }
        for (size_t i = size; i < given; i++) {
            if (((const char *)options)[i] != 0) {
                return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                                   "an option is newer than this cushare; upgrade it");
            }
        }
        memcpy(copy, options, given < size ? given : size);
    }
    memcpy(copy, &size, sizeof size);
    return CUSHARE_OK;
}
