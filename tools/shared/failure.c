#include "shared/support.h"

void tool_set_error(const char *format, ...) {
    char message[TOOL_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(message, sizeof message, format, arguments);
    va_end(arguments);
    cushare_set_last_error(message);
}

void tool_failure_keep(tool_failure *failure, cushare_status status) {
    if (failure->status == CUSHARE_OK && status != CUSHARE_OK) {
        failure->status = status;
        cs_text_copy(failure->message, sizeof failure->message, cushare_last_error());
    }
}

cushare_status tool_failure_raise(const tool_failure *failure) {
    if (failure->status != CUSHARE_OK) {
        cushare_set_last_error(failure->message);
    }
    return failure->status;
}
