/* Bounded UTF-8 text. Everything here ends its output with a NUL, and cuts between characters. */
#ifndef CS_TEXT_H
#define CS_TEXT_H

#include "base/compiler.h"
#include <cushare/cushare.h>

#include <stdarg.h>

void cs_text_copy(char *out, size_t size, const char *text);
void cs_format(char *out, size_t size, const char *format, ...) CS_PRINTF(3, 4);
void cs_format_list(char *out, size_t size, const char *format, va_list arguments) CS_PRINTF(3, 0);
void cs_append(char *out, size_t size, const char *format, ...) CS_PRINTF(3, 4);

/* Copies, writing control characters and invalid bytes as \xNN, so that a name cannot command
 * a terminal or forge a log line. */
void cs_text_printable(char *out, size_t size, const char *text);

bool cs_text_is_utf8(const char *text);
/* Whether `length` bytes of text are the lower-case `word`, in either case. */
bool cs_text_is_word(const char *text, size_t length, const char *word);

/* Returns a copy for free(), or NULL when memory has run out. */
char *cs_text_duplicate(const char *text);

void cs_hex_encode(char *out, const void *bytes, size_t count);
/* Fails unless `text` is exactly 2 * count lower-case digits. */
bool cs_hex_decode(void *bytes, size_t count, const char *text);

#endif
