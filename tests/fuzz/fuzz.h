/* What libFuzzer calls, and how a target reports a broken invariant. */
#ifndef FUZZ_H
#define FUZZ_H

#include "base/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define INVARIANT(condition)                                                                       \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Whether text can go to a terminal or a log as it is. */
static inline bool is_printable(const char *text) {
    for (; *text; text++) {
        if ((unsigned char)*text < 0x20 || *text == 0x7F) {
            return false;
        }
    }
    return true;
}

static inline bool is_refusal(cushare_status status, cushare_status expected) {
    return status == expected && cushare_last_error()[0] && is_printable(cushare_last_error());
}

/* Fills `out` from the input, and with zeros once that has run out. */
static inline void consume(const uint8_t **data, size_t *size, void *out, size_t count) {
    size_t taken = count < *size ? count : *size;
    memset(out, 0, count);
    if (taken > 0) {
        memcpy(out, *data, taken);
        *data += taken;
        *size -= taken;
    }
}

#endif
