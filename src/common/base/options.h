/* Structs that start with their size, so that callers and library can differ in version. */
#ifndef CS_OPTIONS_H
#define CS_OPTIONS_H

#include "base/status.h"

/* Makes a whole private copy of `given`, which may be NULL; fields that it lacks are zero.
 * A longer struct is accepted if the fields unknown here are zero. */
cushare_status cs_options_read(void *copy, size_t size, const void *given, const char *type);

/* Fills as much of the caller's struct as it has, and zeroes any fields unknown here. */
cushare_status cs_info_write(void *given, const void *whole, size_t size, const char *type);

#endif
