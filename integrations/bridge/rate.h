/* Prints how fast a stream goes. */
#ifndef BRIDGE_RATE_H
#define BRIDGE_RATE_H

#include "failure.h"

typedef struct rate {
    const char *name;
    uint64_t frames;
    uint64_t bytes;
    uint64_t began_ns; /* when the first frame began */
    uint64_t last_ns;
    uint64_t printed_ns;
    uint64_t printed_bytes;
} rate;

void rate_begin_frame(rate *meter);
/* Prints the recent rate, every ten seconds. */
void rate_end_frame(rate *meter, uint64_t bytes);
void rate_print_totals(const rate *meter);

#endif
