/* The failures of the tools and the bridge. Like the library's, each is a status and
 * cushare_last_error(). */
#ifndef TOOL_FAILURE_H
#define TOOL_FAILURE_H

#include "shared/text.h"
#include <cushare/cushare.h>

enum { TOOL_MESSAGE_BYTES = 1024 };

/* Sets cushare_last_error(). The arguments may include its present text. */
void tool_set_error(const char *format, ...) TOOL_PRINTF(1, 2);

/* Sets the message and yields `status`. It is a macro so that analysers see that value. */
#define tool_fail(status, ...) (tool_set_error(__VA_ARGS__), (cushare_status)(status))
#define tool_fail_memory()                                                                         \
    tool_fail(CUSHARE_OUT_OF_MEMORY, "out of host memory; free some, or raise the limit")

/* Returns from the calling function if `call` fails. */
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
/* Puts the kept message back in cushare_last_error(), and returns the kept status. */
cushare_status tool_failure_raise(const tool_failure *failure);

#endif
