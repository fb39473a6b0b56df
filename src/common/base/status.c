#include "base/status.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdlib.h>

static CS_THREAD_LOCAL char last_error[CS_MESSAGE_BYTES];

void cs_set_error(const char *format, ...) {
    char message[CS_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(message, sizeof message, format, arguments);
    va_end(arguments);
    cs_text_printable(last_error, sizeof last_error, message);
}

void cs_failure_keep(cs_failure *failure, cushare_status status) {
    if (failure->status == CUSHARE_OK && status != CUSHARE_OK) {
        failure->status = status;
        cs_text_copy(failure->message, sizeof failure->message, last_error);
    }
}

cushare_status cs_failure_raise(const cs_failure *failure) {
    if (failure->status != CUSHARE_OK) {
        cs_text_copy(last_error, sizeof last_error, failure->message);
    }
    return failure->status;
}

const char *cushare_last_error(void) {
    return last_error;
}

void cushare_free(char *text) {
    free(text);
}

#define QUOTE(number) #number
#define VERSION(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *cushare_version(void) {
    return VERSION(CUSHARE_VERSION_MAJOR, CUSHARE_VERSION_MINOR, CUSHARE_VERSION_PATCH);
}

#define NAME(status)                                                                               \
    case status:                                                                                   \
        return #status

/* A switch with no default, so that the compiler notices a status left out. */
const char *cushare_status_name(cushare_status status) {
    switch (status) {
        NAME(CUSHARE_OK);
        NAME(CUSHARE_TIMEOUT);
        NAME(CUSHARE_INTERRUPTED);
        NAME(CUSHARE_END);
        NAME(CUSHARE_PEER_LOST);
        NAME(CUSHARE_PEER_FAULT);
        NAME(CUSHARE_EVICTED);
        NAME(CUSHARE_CLOSED);
        NAME(CUSHARE_INVALID_ARGUMENT);
        NAME(CUSHARE_INVALID_STATE);
        NAME(CUSHARE_NAME_IN_USE);
        NAME(CUSHARE_NOT_FOUND);
        NAME(CUSHARE_TOO_LARGE);
        NAME(CUSHARE_LIMIT);
        NAME(CUSHARE_OUT_OF_MEMORY);
        NAME(CUSHARE_NO_DEVICE);
        NAME(CUSHARE_DEVICE_BUSY);
        NAME(CUSHARE_NO_TRANSPORT);
        NAME(CUSHARE_NOT_SHAREABLE);
        NAME(CUSHARE_CAPTURING);
        NAME(CUSHARE_FORKED);
        NAME(CUSHARE_DENIED);
        NAME(CUSHARE_PROTOCOL);
        NAME(CUSHARE_INCOMPLETE);
        NAME(CUSHARE_TICKET_INVALID);
        NAME(CUSHARE_TICKET_EXPIRED);
        NAME(CUSHARE_TICKET_USED);
        NAME(CUSHARE_TICKET_REVOKED);
        NAME(CUSHARE_CUDA);
        NAME(CUSHARE_SYSTEM);
        NAME(CUSHARE_REJECTED);
        NAME(CUSHARE_NOT_TAKEN);
    }
    return "CUSHARE_UNKNOWN_STATUS";
}

void cushare_set_last_error(const char *text) {
    cs_set_error("%s", text ? text : "");
}
