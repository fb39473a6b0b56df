/* How the examples handle errors and arguments. */
#ifndef EXAMPLE_CHECK_H
#define EXAMPLE_CHECK_H

#include <cushare/cushare.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(cushare_status status) {
    if (status != CUSHARE_OK) {
        fprintf(stderr, "%s: %s\n", cushare_status_name(status), cushare_last_error());
        exit(1);
    }
}

static inline void usage_unless(int arguments_are_right, const char *usage) {
    if (!arguments_are_right) {
        fprintf(stderr, "usage: %s\n", usage);
        exit(2);
    }
}

/* For frames and buffers that may be on a GPU, in a program that does not link CUDA. */
static inline void copy_now(cushare_context *context, void *to, const void *from, uint64_t bytes) {
    check(cushare_copy(context, to, from, bytes, NULL));
    check(cushare_stream_synchronize(context, NULL, CUSHARE_FOREVER));
}

#endif
