#include "rate.h"

#include <inttypes.h>

#define PRINT_EVERY_NS (10000 * MILLISECOND)

static double megabytes_a_second(uint64_t bytes, uint64_t nanoseconds) {
    return nanoseconds ? (double)bytes * 1e3 / (double)nanoseconds : 0;
}

void rate_begin_frame(rate *meter) {
    if (!meter->began_ns) {
        meter->began_ns = meter->last_ns = meter->printed_ns = cushare_now_ns();
    }
}

void rate_end_frame(rate *meter, uint64_t bytes) {
    meter->frames++;
    meter->bytes += bytes;
    meter->last_ns = cushare_now_ns();
    if (meter->last_ns - meter->printed_ns >= PRINT_EVERY_NS) {
        say("\"%s\": %.0f MB/s", meter->name,
            megabytes_a_second(meter->bytes - meter->printed_bytes,
                               meter->last_ns - meter->printed_ns));
        meter->printed_ns = meter->last_ns;
        meter->printed_bytes = meter->bytes;
    }
}

void rate_print_totals(const rate *meter) {
    if (meter->frames > 0) {
        say("\"%s\": %" PRIu64 " frames, %" PRIu64 " bytes in %.2f s (%.0f MB/s)", meter->name,
            meter->frames, meter->bytes, (double)(meter->last_ns - meter->began_ns) / 1e9,
            megabytes_a_second(meter->bytes, meter->last_ns - meter->began_ns));
    }
}
