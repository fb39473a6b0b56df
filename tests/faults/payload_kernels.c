/* The bytes of frames and versions, written and read by kernels that dawdle half way. Nothing here
 * waits for them, so a kill finds them in flight. */
#include "scenario.h"

#include "kernels.h"

#define DAWDLE_MS 1

static bool has_kernels;

void payload_prepare(void) {
    kernels_load();
    has_kernels = true;
}

bool payload_fill(void *data, uint64_t bytes, uint64_t seed) {
    kernel_fill(data, bytes, seed, DAWDLE_MS, my.stream);
    return true;
}

bool payload_check(cushare_context *context, const void *data, uint64_t bytes, uint64_t seed) {
    (void)context;
    kernel_check(data, bytes, seed, DAWDLE_MS, my.stream);
    return true;
}

void payload_finish(void) {
    if (has_kernels) {
        CHECK_EQUAL(kernel_wrong_words(my.stream), 0);
    }
}
