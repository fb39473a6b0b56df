/* The tools' own failures. Like the library's, each is a status and cushare_last_error(). */
#ifndef TOOL_FAILURE_H
#define TOOL_FAILURE_H

#include "base/compiler.h"
#include <cushare/cushare.h>

enum { TOOL_MESSAGE_BYTES = 1024 };

/* The arguments may include cushare_last_error(). */
void tool_set_error(const char *format, ...) CS_PRINTF(1, 2);

/* A macro, so that analysers see which status it yields. */
#define tool_fail(status, ...) (tool_set_error(__VA_ARGS__), (cushare_status)(status))
#define tool_fail_memory()                                                                         \
    tool_fail(CUSHARE_OUT_OF_MEMORY, "out of host memory; free some, or raise the limit")

#define TOOL_TRY(call)                                                                             \
    do {                                                                                           \
        cushare_status outcome_ = (call);                                                          \
        if (outcome_ != CUSHARE_OK) {                                                              \
            return outcome_;                                                                       \
        }                                                                                          \
    } while (0)

/* The first failure of several, kept while the cleanup overwrites the thread's message. */
typedef struct tool_failure {
    cushare_status status;
    char message[TOOL_MESSAGE_BYTES];
} tool_failure;

void tool_failure_keep(tool_failure *failure, cushare_status status);
/* Makes it the thread's failure again. */
cushare_status tool_failure_raise(const tool_failure *failure);

#endif
