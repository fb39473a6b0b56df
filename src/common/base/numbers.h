/* Clocks, random bytes and small arithmetic. A deadline is a time on cushare_now_ns()'s clock. */
#ifndef CS_NUMBERS_H
#define CS_NUMBERS_H

#include "base/compiler.h"
#include <cushare/cushare.h>

#define CS_KIB UINT64_C(1024)
#define CS_MIB (CS_KIB << 10)
#define CS_GIB (CS_KIB << 20)

#define CS_MICROSECOND UINT64_C(1000)
#define CS_MILLISECOND UINT64_C(1000000)
#define CS_SECOND UINT64_C(1000000000)
#define CS_NEVER UINT64_MAX

static inline uint64_t cs_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t cs_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* For sizes within CUSHARE_MAX_BYTES, which cannot overflow here. */
static inline uint64_t cs_round_up(uint64_t value, uint64_t step) {
    return (value + step - 1) / step * step;
}

static inline bool cs_multiply(uint64_t a, uint64_t b, uint64_t *product) {
    *product = a * b;
    return a == 0 || *product / a == b;
}

static inline bool cs_range_fits(uint64_t offset, uint64_t bytes, uint64_t total) {
    return offset <= total && bytes <= total - offset;
}

static inline uint64_t cs_deadline(int64_t timeout_ms) {
    if (timeout_ms < 0 || (uint64_t)timeout_ms > INT64_MAX / CS_MILLISECOND) {
        return CS_NEVER;
    }
    return timeout_ms == 0 ? 0 : cushare_now_ns() + (uint64_t)timeout_ms * CS_MILLISECOND;
}

uint64_t cs_unix_ms(void);
cushare_status cs_random(void *bytes, size_t count);
/* 64-bit FNV-1a. Addresses and tickets depend on it, so it never changes. */
uint64_t cs_hash(const void *bytes, size_t count);

#endif
