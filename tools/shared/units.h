/* Counts, sizes and times as people type and read them. */
#ifndef TOOL_UNITS_H
#define TOOL_UNITS_H

#include <stdbool.h>
#include <stdint.h>

/* A number too large for 64 bits gives UINT64_MAX, for the caller's range check to refuse. */
bool tool_parse_count(const char *text, uint64_t *count);
/* Takes 4096, 64K, 1.5GiB (powers of 1024), or 4MB (powers of 1000), in either case. */
bool tool_parse_size(const char *text, uint64_t *bytes);
/* Takes seconds, such as 2 or 0.5, or a unit: 250ms, 10s, 5m, 2h, 1d. It rounds up. */
bool tool_parse_time(const char *text, uint64_t *milliseconds);

typedef struct tool_quantity {
    char text[32];
} tool_quantity;

/* Returns "512 B" or "1.5 GiB". The text lasts until the end of the calling statement. */
tool_quantity tool_size_text(uint64_t bytes);
/* Returns "850 MB/s" or "12.3 GB/s". */
tool_quantity tool_rate_text(uint64_t bytes, uint64_t nanoseconds);

/* The ending for a noun that follows `count`. */
static inline const char *tool_plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

#endif
