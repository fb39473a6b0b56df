/* The bridge's own failures. Like the library's, each is a status and cushare_last_error(). */
#ifndef BRIDGE_FAILURE_H
#define BRIDGE_FAILURE_H

#include <cushare/cushare.h>

#include <stdbool.h>

#define MILLISECOND UINT64_C(1000000)

enum { ERROR_TEXT_BYTES = 1024 };

/* The arguments may include cushare_last_error(). */
void set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define fail(status, ...) (set_error(__VA_ARGS__), (cushare_status)(status))
#define fail_memory()                                                                              \
    fail(CUSHARE_OUT_OF_MEMORY, "out of host memory; free some, or raise the limit")

#define TRY(call)                                                                                  \
    do {                                                                                           \
        cushare_status tried_ = (call);                                                            \
        if (tried_ != CUSHARE_OK) {                                                                \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)

/* One line on stderr, without the control characters that a name or a peer may have put in it. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
