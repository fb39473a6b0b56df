/* Runs one of the tools for the JSON that it prints. */
#ifndef CS_CAPTURE_H
#define CS_CAPTURE_H

#include "base/status.h"

/* Runs argv[0] to its end, and gives its stdout, for free(). The exit code does not matter, as
 * long as the output is one JSON object. At the deadline or an interrupt its stdin is closed, and
 * it has `grace_ms` to end its own children and exit before it is killed. */
cushare_status cs_capture_json(const char *const *argv, uint64_t deadline, int64_t grace_ms,
                               char **json);

#endif
