/* One line on stderr that rewrites itself. It shows only if stderr is a terminal. */
#ifndef TOOL_PROGRESS_H
#define TOOL_PROGRESS_H

#include "shared/support.h"

/* Replaces the line. */
void tool_progress(const char *format, ...) CS_PRINTF(1, 2);
/* Shows bytes and their rate, at most ten times a second. `total` is 0 if it is unknown. */
void tool_progress_bytes(uint64_t bytes, uint64_t total, uint64_t started_ns);
/* Wipes the line. Call it before printing anything else. */
void tool_progress_clear(void);
/* Shows nothing from now on, for when the terminal carries the data. */
void tool_progress_disable(void);

#endif
