#include "shared/units.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct unit {
    const char *name;
    double factor;
} unit;

static const char digits[] = "0123456789";

static const unit size_units[] = {
    {"", 1},        {"b", 1},        {"k", 0x1p10},   {"ki", 0x1p10},  {"kib", 0x1p10},
    {"kb", 1e3},    {"m", 0x1p20},   {"mi", 0x1p20},  {"mib", 0x1p20}, {"mb", 1e6},
    {"g", 0x1p30},  {"gi", 0x1p30},  {"gib", 0x1p30}, {"gb", 1e9},     {"t", 0x1p40},
    {"ti", 0x1p40}, {"tib", 0x1p40}, {"tb", 1e12},
};
static const unit time_units[] = {{"", 1e3},    {"ms", 1},   {"s", 1e3},  {"m", 6e4},
                                  {"min", 6e4}, {"h", 36e5}, {"d", 864e5}};

static bool names_unit(const char *text, const char *name) {
    while (*name && tolower((unsigned char)*text) == *name) {
        text++;
        name++;
    }
    return !*name && !*text;
}

/* This takes only plain decimals, since strtod alone would take signs, exponents, hexadecimal and
 * "nan". */
static bool parse_scaled(const char *text, const unit *units, size_t count, double *value,
                         double *factor) {
    size_t whole = strspn(text, digits);
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, digits) : 0;
    const char *suffix = text + whole + (fraction ? fraction + 1 : 0);
    if (suffix == text) {
        return false;
    }
    suffix += strspn(suffix, " ");
    for (size_t i = 0; i < count; i++) {
        if (names_unit(suffix, units[i].name)) {
            *factor = units[i].factor;
            *value = strtod(text, NULL) * *factor;
            return true;
        }
    }
    return false;
}

static uint64_t to_whole(double value) {
    return value < 0x1p63 ? (uint64_t)value : UINT64_MAX;
}

bool tool_parse_count(const char *text, uint64_t *count) {
    *count = strtoull(text, NULL, 10);
    return text[0] && text[strspn(text, digits)] == '\0';
}

bool tool_parse_size(const char *text, uint64_t *bytes) {
    double value;
    double factor;
    /* There is no fraction of a byte, and "1.000" may well mean a thousand. */
    if (!parse_scaled(text, size_units, COUNT_OF(size_units), &value, &factor) ||
        (factor < 2 && strchr(text, '.'))) {
        return false;
    }
    *bytes = to_whole(value + 0.5);
    return true;
}

bool tool_parse_time(const char *text, uint64_t *milliseconds) {
    double value;
    double factor;
    if (!parse_scaled(text, time_units, COUNT_OF(time_units), &value, &factor)) {
        return false;
    }
    *milliseconds = to_whole(value + 0.999);
    return true;
}

tool_quantity tool_size_text(uint64_t bytes) {
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    size_t power = 0;
    while (power + 1 < COUNT_OF(names) && bytes >> (10 * (power + 1))) {
        power++;
    }
    uint64_t step = UINT64_C(1) << (10 * power);
    tool_quantity size;
    (void)snprintf(size.text, sizeof size.text, "%.*f %s", bytes % step ? 1 : 0,
                   (double)bytes / (double)step, names[power]);
    return size;
}

tool_quantity tool_rate_text(uint64_t bytes, uint64_t nanoseconds) {
    static const char *const names[] = {"B/s", "kB/s", "MB/s", "GB/s", "TB/s"};
    double value = (double)bytes * 1e9 / (double)(nanoseconds ? nanoseconds : 1);
    size_t power = 0;
    for (; value >= 999.5 && power + 1 < COUNT_OF(names); power++) {
        value /= 1000;
    }
    tool_quantity rate;
    (void)snprintf(rate.text, sizeof rate.text, "%.*f %s", power && value < 99.95 ? 1 : 0, value,
                   names[power]);
    return rate;
}
