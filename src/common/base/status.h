/* The calling thread's error message. */
#ifndef CS_STATUS_H
#define CS_STATUS_H

#include "base/compiler.h"
#include <cushare/cushare.h>

#define CS_MESSAGE_BYTES 1024

/* The arguments may include cushare_last_error(), to add context to a failure. */
void cs_set_error(const char *format, ...) CS_PRINTF(1, 2);

/* Sets the message and yields the status. A macro, so that analysers see which status. */
#define cs_fail(status, ...) (cs_set_error(__VA_ARGS__), (cushare_status)(status))
#define cs_fail_memory()                                                                           \
    cs_fail(CUSHARE_OUT_OF_MEMORY, "out of host memory; free some, or raise the limit")
#define cs_fail_null(argument) cs_fail(CUSHARE_INVALID_ARGUMENT, "%s must not be NULL", argument)

#define CS_TRY(call)                                                                               \
    do {                                                                                           \
        cushare_status tried_ = (call);                                                            \
        if (tried_ != CUSHARE_OK) {                                                                \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)

/* Begins a public call that gives a pointer: refuses a NULL `result`, and clears it for a failure.
 */
#define CS_CLEAR_RESULT(result)                                                                    \
    do {                                                                                           \
        if (!(result)) {                                                                           \
            return cs_fail_null(#result);                                                          \
        }                                                                                          \
        *(result) = NULL;                                                                          \
    } while (0)

/* A failure kept for later, or for another thread. */
typedef struct cs_failure {
    cushare_status status;
    char message[CS_MESSAGE_BYTES];
} cs_failure;

/* Keeps `status` and the thread's message, unless an earlier failure is kept already. */
void cs_failure_keep(cs_failure *failure, cushare_status status);
/* Makes it the calling thread's failure. */
cushare_status cs_failure_raise(const cs_failure *failure);

/* Runs cleanup that may set a message of its own, and then puts the thread's message back. */
#define CS_KEEPING_ERROR(cleanup)                                                                  \
    do {                                                                                           \
        cs_failure kept_;                                                                          \
        kept_.status = CUSHARE_OK;                                                                 \
        cs_failure_keep(&kept_, CUSHARE_CLOSED);                                                   \
        cleanup;                                                                                   \
        cs_failure_raise(&kept_);                                                                  \
    } while (0)

#endif
