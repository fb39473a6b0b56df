#include "shared/failure.h"

#include <stdarg.h>
#include <stdio.h>

void tool_set_error(const char *format, ...) {
    /* This is longer than the library keeps, so that the library cuts it, between characters. */
    char message[2 * TOOL_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cushare_set_last_error(message);
}

void tool_failure_keep(tool_failure *failure, cushare_status status) {
    if (failure->status == CUSHARE_OK && status != CUSHARE_OK) {
        failure->status = status;
        (void)snprintf(failure->message, sizeof failure->message, "%s", cushare_last_error());
    }
}

cushare_status tool_failure_raise(const tool_failure *failure) {
    if (failure->status != CUSHARE_OK) {
        cushare_set_last_error(failure->message);
    }
    return failure->status;
}
