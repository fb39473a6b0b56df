#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the valid character at `text`, or 0. */
static size_t character_length(const unsigned char *text) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80) {
        return 1;
    }
    if (text[0] < 0xC0 || text[0] >= 0xF8) {
        return 0;
    }
    size_t length = text[0] >= 0xF0 ? 4 : text[0] >= 0xE0 ? 3 : 2;
    uint32_t code = text[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) {
            return 0;
        }
        code = code << 6 | (text[i] & 0x3FU);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code < smallest[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

static void drop_split_character(char *text, size_t length) {
    size_t start = length;
    while (start > 0 && length - start < 3 && (text[start - 1] & 0xC0) == 0x80) {
        start--;
    }
    if (start > 0 && character_length((const unsigned char *)text + start - 1) == 0) {
        text[start - 1] = '\0';
    }
}

void cs_format_list(char *out, size_t size, const char *format, va_list arguments) {
    int length = vsnprintf(out, size, format, arguments);
    if (length < 0) {
        out[0] = '\0';
    } else if ((size_t)length >= size) {
        drop_split_character(out, size - 1);
    }
}

void cs_format(char *out, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(out, size, format, arguments);
    va_end(arguments);
}

void cs_append(char *out, size_t size, const char *format, ...) {
    size_t used = strlen(out);
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(out + used, size - used, format, arguments);
    va_end(arguments);
}

void cs_text_copy(char *out, size_t size, const char *text) {
    cs_format(out, size, "%s", text);
}

void cs_text_printable(char *out, size_t size, const char *text) {
    const unsigned char *next = (const unsigned char *)text;
    size_t used = 0;
    while (*next) {
        size_t length = character_length(next);
        bool escape =
            length == 0 || *next < 0x20 || *next == 0x7F || (*next == 0xC2 && next[1] < 0xA0);
        if (used + (escape ? 4 : length) >= size) {
            break;
        }
        if (escape) {
            memcpy(out + used, "\\x", 3);
            cs_hex_encode(out + used + 2, next++, 1);
            used += 4;
        } else {
            memcpy(out + used, next, length);
            used += length;
            next += length;
        }
    }
    out[used] = '\0';
}

bool cs_text_is_utf8(const char *text) {
    while (*text) {
        const unsigned char *next = (const unsigned char *)text;
        size_t length = *next < 0x80 ? 1 : character_length(next);
        if (length == 0) {
            return false;
        }
        text += length;
    }
    return true;
}

char *cs_text_duplicate(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

static const char hex_digits[] = "0123456789abcdef";

void cs_hex_encode(char *out, const void *bytes, size_t count) {
    const unsigned char *in = bytes;
    for (size_t i = 0; i < count; i++) {
        out[2 * i] = hex_digits[in[i] >> 4];
        out[2 * i + 1] = hex_digits[in[i] & 15];
    }
    out[2 * count] = '\0';
}

static int hex_value(char digit) {
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

bool cs_hex_decode(void *bytes, size_t count, const char *text) {
    unsigned char *out = bytes;
    if (strspn(text, hex_digits) != 2 * count || text[2 * count] != '\0') {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        out[i] = (unsigned char)(hex_value(text[2 * i]) * 16 + hex_value(text[2 * i + 1]));
    }
    return true;
}
