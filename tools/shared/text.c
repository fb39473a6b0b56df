#include "shared/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void tool_append(char *out, size_t size, const char *format, ...) {
    size_t used = strlen(out);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(out + used, size - used, format, arguments);
    va_end(arguments);
}

size_t tool_line_length(const char *text, int columns) {
    size_t last_space = 0;
    size_t length = 0;
    for (; text[length]; length++) {
        last_space = text[length] == ' ' ? length : last_space;
        if ((text[length] & 0xC0) != 0x80 && columns-- == 0) {
            return last_space ? last_space : length;
        }
    }
    return length;
}
