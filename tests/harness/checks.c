#include "internal.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* One write a line, so that processes do not mix their output. */
static void print_line(const char *lead, const char *format, va_list arguments) CS_PRINTF(2, 0);
static void print_line(const char *lead, const char *format, va_list arguments) {
    char text[4096];
    cs_format_list(text, sizeof text, format, arguments);
    (void)fprintf(stderr, "%s%s\n", lead, text);
    (void)fflush(stderr);
}

void test_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
}

void test_fail(const char *where, const char *format, ...) {
    char lead[512];
    cs_format(lead, sizeof lead, "  %s: process %d: ", where, (int)uv_os_getpid());
    va_list arguments;
    va_start(arguments, format);
    print_line(lead, format, arguments);
    va_end(arguments);
    test_kill_all();
    _Exit(1);
}

void test_skip(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("  skipped: ", format, arguments);
    va_end(arguments);
    test_kill_all();
    _Exit(TEST_EXIT_SKIP);
}

static bool starts_with(const char *text, const char *word, size_t length) {
    size_t i = 0;
    while (i < length && tolower((unsigned char)text[i]) == tolower((unsigned char)word[i])) {
        i++;
    }
    return i == length;
}

void test_check_text(const char *where, const char *text, const char *words) {
    for (const char *word = words;; word += strcspn(word, "|") + 1) {
        size_t length = strcspn(word, "|");
        for (const char *rest = text; *rest; rest++) {
            if (starts_with(rest, word, length)) {
                return;
            }
        }
        if (!word[length]) {
            test_fail(where, "expected \"%s\" in \"%s\"", words, text);
        }
    }
}

void test_check_status(const char *where, const char *call, cushare_status got,
                       cushare_status expected, const char *words) {
    if (got != expected) {
        test_fail(where, "%s\n    gave %s, not %s: %s", call, cushare_status_name(got),
                  cushare_status_name(expected), got == CUSHARE_OK ? "" : cushare_last_error());
    }
    if (got != CUSHARE_OK) {
        test_check_text(where, cushare_last_error(), words);
    }
}

void test_check_equal(const char *where, const char *text, uint64_t got, uint64_t expected) {
    if (got != expected) {
        test_fail(where, "%s is %" PRId64 ", not %" PRId64, text, (int64_t)got, (int64_t)expected);
    }
}

void test_nap(const char *where, const char *condition, uint64_t deadline) {
    if (cushare_now_ns() > deadline) {
        test_fail(where, "never true: %s (last error: %s)", condition, cushare_last_error());
    }
    uv_sleep(2);
}

void test_check_flat(const char *where, test_resources before) {
    /* Sanitizers hold freed memory back, so there only their own leak check means anything. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    const int64_t spare_mappings = 4096;
    const int64_t spare_bytes = INT64_C(1) << 30;
#else
    const int64_t spare_mappings = 24;
    const int64_t spare_bytes = INT64_C(8) << 20;
#endif
    for (uint64_t deadline = cs_deadline(PATIENT_MS);;) {
        test_resources now = test_count_resources();
        if (now.handles <= before.handles && now.threads <= before.threads &&
            now.mappings <= before.mappings + spare_mappings &&
            now.resident_bytes <= before.resident_bytes + spare_bytes) {
            return;
        }
        char growth[256];
        cs_format(growth, sizeof growth,
                  "flat; grew by %" PRId64 " handles, %" PRId64 " threads, %" PRId64
                  " mappings, %" PRId64 " bytes",
                  now.handles - before.handles, now.threads - before.threads,
                  now.mappings - before.mappings, now.resident_bytes - before.resident_bytes);
        test_nap(where, growth, deadline);
    }
}

uint64_t test_cpu_ns(void) {
    uv_rusage_t usage;
    CHECK_EQUAL(uv_getrusage(&usage), 0);
    return (uint64_t)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * CS_SECOND +
           (uint64_t)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * CS_MICROSECOND;
}
