/* The bytes of frames and versions, moved by cushare_copy() so that they meet faults too. */
#include "scenario.h"

#include <inttypes.h>

#define WORDS (PAYLOAD_BYTES / 8)
#define SEEDS 4096

/* Never changed, since a copy from it may still be queued. No two words are equal. */
static const uint64_t *pattern(uint64_t seed) {
    static uint64_t words[WORDS + SEEDS];
    if (!words[0]) {
        for (uint64_t i = 0; i < CS_COUNT(words); i++) {
            words[i] = (i + 1) * UINT64_C(0x9e3779b97f4a7c15);
        }
    }
    return words + seed % SEEDS;
}

void payload_prepare(void) {
    pattern(0);
}

bool payload_fill(void *data, uint64_t bytes, uint64_t seed) {
    TRY(cushare_copy(my.context, data, pattern(seed), bytes, my.stream));
    return true;
}

bool payload_check(cushare_context *context, const void *data, uint64_t bytes, uint64_t seed) {
    static uint64_t got[WORDS];
    TRY(cushare_copy(context, got, data, bytes, my.stream));
    TRY(cushare_stream_synchronize(context, my.stream, PATIENT_MS));
    if (memcmp(got, pattern(seed), bytes) == 0) {
        return true;
    }
    /* A reader whose connection broke during the loan is told to distrust it, by the release. */
    cushare_frame *frame = my.frame;
    cushare_buffer *buffer = my.second_buffer ? my.second_buffer : my.buffer;
    my.frame = NULL;
    /* A coherent buffer has no release, so nothing excuses its wrong bytes. */
    cushare_buffer_info info = {sizeof info};
    CHECK(frame || cushare_buffer_get_info(buffer, &info) == CUSHARE_OK);
    if ((info.flags & CUSHARE_BUFFER_COHERENT) ||
        WENT_WELL(frame ? cushare_frame_release(frame, my.stream)
                        : cushare_buffer_release(buffer, my.stream))) {
        test_fail(TEST_HERE, "role %u read wrong bytes for seed %" PRIu64, (unsigned)my.role, seed);
    }
    return false;
}

void payload_finish(void) {}
