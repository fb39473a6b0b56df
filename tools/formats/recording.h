/* The stream format of `--format frames`. docs/protocol.md describes it. */
#ifndef TOOL_RECORDING_H
#define TOOL_RECORDING_H

#include "shared/support.h"

#define RECORDING_START "cushare-frames1\n"
enum { RECORDING_START_BYTES = 16, RECORD_BYTES = 32 };

/* A record is followed by its packed description, and then its data. */
typedef struct record {
    bool is_end;
    uint32_t description_bytes;
    uint64_t data_bytes;
    uint64_t time_ns;
} record;

/* Whether a recording of any version starts so. */
bool recording_is_start(const char start[RECORDING_START_BYTES]);
/* Neither trusts its bytes. */
cushare_status recording_check_start(const char start[RECORDING_START_BYTES]);
cushare_status record_parse(const unsigned char bytes[RECORD_BYTES], record *parsed);
void record_print(const record *given, unsigned char bytes[RECORD_BYTES]);
/* How long a frame lasts, or 0 if that is unknown. `image` may be NULL. */
uint64_t recording_duration_of(const cushare_image *image);

/* Looks for a recording's first line in bytes that come piece by piece. It starts as zeros. */
typedef struct start_search {
    uint64_t seen;
    uint64_t found_end; /* how many bytes had come when the line first ended, or 0 */
    char last[RECORDING_START_BYTES];
} start_search;

void start_search_add(start_search *search, const void *bytes, size_t size);

#endif
