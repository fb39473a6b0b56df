/* The bridge's log, and through shared/failure.h the way its functions fail. */
#ifndef BRIDGE_FAILURE_H
#define BRIDGE_FAILURE_H

#include "shared/failure.h"

#include <stdbool.h>

#define MILLISECOND UINT64_C(1000000)

/* The protocol limits the text of a failure to this size. */
enum { ERROR_TEXT_BYTES = 1024 };

/* Prints one line on stderr. It replaces control characters, which a name or a peer could use to
 * command the terminal. */
void say(const char *format, ...) TOOL_PRINTF(1, 2);

#endif
