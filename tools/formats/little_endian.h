#ifndef TOOL_LITTLE_ENDIAN_H
#define TOOL_LITTLE_ENDIAN_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t get_little_endian(const void *bytes, size_t count) {
    uint64_t number = 0;
    for (size_t i = 0; i < count; i++) {
        number |= (uint64_t)((const unsigned char *)bytes)[i] << 8 * i;
    }
    return number;
}

static inline void put_little_endian(void *bytes, size_t count, uint64_t number) {
    for (size_t i = 0; i < count; i++) {
        ((unsigned char *)bytes)[i] = (unsigned char)(number >> 8 * i);
    }
}

#endif
