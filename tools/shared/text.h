/* Builds text in a fixed buffer, and breaks it into lines for a terminal. */
#ifndef TOOL_TEXT_H
#define TOOL_TEXT_H

#include <stddef.h>

#ifdef _MSC_VER
#define TOOL_PRINTF(format_index, first_index)
#elif defined(__clang__)
#define TOOL_PRINTF(format_index, first_index)                                                     \
    __attribute__((format(printf, format_index, first_index)))
#else
#define TOOL_PRINTF(format_index, first_index)                                                     \
    __attribute__((format(gnu_printf, format_index, first_index)))
#endif

enum { TOOL_COLUMNS = 79 };

/* Adds to the text in `out`, and drops the bytes that do not fit. */
void tool_append(char *out, size_t size, const char *format, ...) TOOL_PRINTF(3, 4);
/* Returns how many bytes of UTF-8 `text` go on a line: those before the last space that fits.
 * A longer word, such as a path, is cut between characters. */
size_t tool_line_length(const char *text, int columns);

#endif
