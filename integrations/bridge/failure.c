#include "failure.h"

#include <stdarg.h>
#include <stdio.h>

void say(const char *format, ...) {
    unsigned char text[ERROR_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf((char *)text, sizeof text, format, arguments);
    va_end(arguments);
    for (unsigned char *at = text; *at; at++) {
        bool is_c1_control = at[0] == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0;
        if (is_c1_control) {
            at[1] = '?';
        }
        *at = *at < ' ' || *at == 0x7F || is_c1_control ? '?' : *at;
    }
    (void)fprintf(stderr, "cushare-bridge: %s\n", (const char *)text);
}
