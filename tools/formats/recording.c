#include "formats/recording.h"
#include "formats/little_endian.h"

#include <string.h>

enum { KIND_FRAME = 1, KIND_END = 2, CHECKED_BYTES = 24, NAME_BYTES = 14 };
/* A packed description has two counts before what the limit covers. */
#define MOST_DESCRIPTION_BYTES (CUSHARE_MAX_DESCRIPTION_BYTES + 8)

/* FNV-1a. */
static uint64_t checksum(const unsigned char *bytes) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < CHECKED_BYTES; i++) {
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    }
    return hash;
}

bool recording_is_start(const char start[RECORDING_START_BYTES]) {
    return memcmp(start, RECORDING_START, NAME_BYTES) == 0;
}

cushare_status recording_check_start(const char start[RECORDING_START_BYTES]) {
    if (!recording_is_start(start)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "the input is no recording; make one with `cushare recv --format frames`");
    }
    if (memcmp(start, RECORDING_START, RECORDING_START_BYTES) != 0) {
        return tool_fail(CUSHARE_PROTOCOL, "the recording is of a later version; upgrade cushare");
    }
    return CUSHARE_OK;
}

cushare_status record_parse(const unsigned char bytes[RECORD_BYTES], record *parsed) {
    uint64_t kind = get_little_endian(bytes, 4);
    *parsed = (record){kind == KIND_END, (uint32_t)get_little_endian(bytes + 4, 4),
                       get_little_endian(bytes + 8, 8), get_little_endian(bytes + 16, 8)};
    if (get_little_endian(bytes + CHECKED_BYTES, 8) != checksum(bytes) ||
        (kind != KIND_FRAME && kind != KIND_END) || parsed->data_bytes > CUSHARE_MAX_BYTES ||
        parsed->description_bytes > MOST_DESCRIPTION_BYTES) {
        return tool_fail(CUSHARE_PROTOCOL, "the recording is damaged");
    }
    return CUSHARE_OK;
}

void record_print(const record *given, unsigned char bytes[RECORD_BYTES]) {
    put_little_endian(bytes, 4, given->is_end ? KIND_END : KIND_FRAME);
    put_little_endian(bytes + 4, 4, given->description_bytes);
    put_little_endian(bytes + 8, 8, given->data_bytes);
    put_little_endian(bytes + 16, 8, given->time_ns);
    put_little_endian(bytes + CHECKED_BYTES, 8, checksum(bytes));
}

uint64_t recording_duration_of(const cushare_image *image) {
    if (image && !image->duration_ns && image->rate_numerator) {
        return (uint64_t)image->rate_denominator * CS_SECOND / image->rate_numerator;
    }
    return image ? image->duration_ns : 0;
}

/* Gives the end of the first such line, or 0. The line has no newline but its last byte, so each
 * other one rules out the next 15 places. */
static size_t find_start(const char *bytes, size_t size) {
    for (size_t at = RECORDING_START_BYTES - 1; at < size; at += RECORDING_START_BYTES) {
        const char *newline = memchr(bytes + at, '\n', size - at);
        if (!newline) {
            break;
        }
        at = (size_t)(newline - bytes);
        if (memcmp(newline + 1 - RECORDING_START_BYTES, RECORDING_START, RECORDING_START_BYTES) ==
            0) {
            return at + 1;
        }
    }
    return 0;
}

void start_search_add(start_search *search, const void *bytes, size_t size) {
    enum { LINE = RECORDING_START_BYTES };
    char joint[2 * LINE];
    size_t head = (size_t)cs_min(size, LINE);
    memcpy(joint, search->last, LINE);
    memcpy(joint + LINE, bytes, head);
    if (!search->found_end) {
        size_t end = find_start(joint, LINE + head);
        end = end ? end - LINE : find_start(bytes, size);
        search->found_end = end ? search->seen + end : 0;
    }
    memcpy(search->last, size > LINE ? (const char *)bytes + size - LINE : joint + head, LINE);
    search->seen += size;
}
