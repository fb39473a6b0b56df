#include "shared/pattern.h"

#include <inttypes.h>
#include <string.h>

#define STEP UINT64_C(0x9E3779B97F4A7C15)

enum { WORD_BYTES = sizeof(uint64_t) };

typedef struct cursor {
    uint64_t word; /* the next one */
    uint64_t frame;
    uint64_t offset;
} cursor;

static cursor frame_start(const tool_pattern *pattern, uint64_t index) {
    uint64_t seed = index + 1;
    for (const char *next = pattern->name; *next; next++) {
        seed = (seed ^ (unsigned char)*next ^ seed >> 29) * STEP;
    }
    return (cursor){.word = seed, .frame = index};
}

static cushare_status generate(void *argument, void *bytes, size_t size, size_t *length) {
    cursor *at = argument;
    uint64_t word = at->word;
    size_t done = 0;
    for (; done + WORD_BYTES <= size; done += WORD_BYTES, word += STEP) {
        memcpy((char *)bytes + done, &word, WORD_BYTES);
    }
    memcpy((char *)bytes + done, &word, size - done);
    at->word = word;
    *length = size;
    return CUSHARE_OK;
}

static cushare_status compare(void *argument, const void *bytes, size_t size) {
    cursor *at = argument;
    const char *got = bytes;
    uint64_t word = at->word;
    size_t done = 0;
    for (; done + WORD_BYTES <= size && memcmp(got + done, &word, WORD_BYTES) == 0;
         done += WORD_BYTES) {
        word += STEP;
    }
    if (done + WORD_BYTES <= size || memcmp(got + done, &word, size - done) != 0) {
        return tool_fail(CUSHARE_PROTOCOL, "frame %" PRIu64 " has wrong bytes at offset %" PRIu64,
                         at->frame + 1, at->offset + done);
    }
    at->word = word;
    at->offset += size;
    return CUSHARE_OK;
}

cushare_status tool_pattern_send(const tool_pattern *pattern, uint64_t index,
                                 tool_endpoint *endpoint, cushare_writer *writer) {
    cursor at = frame_start(pattern, index);
    uint64_t filled;
    return tool_endpoint_send(endpoint, writer, pattern->frame_bytes, pattern->timeout_ms, NULL,
                              generate, &at, &filled);
}

static cushare_status check_frame(const tool_pattern *pattern, uint64_t index,
                                  tool_endpoint *endpoint, const cushare_frame *frame) {
    cushare_frame_info info = {.struct_size = sizeof info};
    uint64_t bytes = cushare_frame_bytes(frame);
    TOOL_TRY(cushare_frame_get_info(frame, &info));
    if (info.sequence != index + 1 || bytes != pattern->frame_bytes) {
        return tool_fail(CUSHARE_PROTOCOL,
                         "frame %" PRIu64 " of %" PRIu64 " bytes came in place of frame %" PRIu64
                         " of %" PRIu64,
                         info.sequence, bytes, index + 1, pattern->frame_bytes);
    }
    cursor at = frame_start(pattern, index);
    return tool_endpoint_drain(endpoint, cushare_frame_data(frame), bytes, compare, &at);
}

cushare_status tool_pattern_check(const tool_pattern *pattern, tool_endpoint *endpoint,
                                  cushare_reader *reader) {
    for (uint64_t index = 0; index < pattern->frames; index++) {
        cushare_frame *frame;
        TOOL_TRY(cushare_reader_receive(reader, NULL, pattern->timeout_ms, &frame));
        TOOL_TRY(tool_release_after(check_frame(pattern, index, endpoint, frame), frame));
    }
    return CUSHARE_OK;
}
