/* The lines and records that `cushare send` reads: a y4m header, and a recording's record. */
#include "formats/recording.h"
#include "formats/y4m.h"
#include "fuzz.h"

/* With its lines as metadata a picture gets them back, and without, a header that means the same.
 */
static void check_y4m(const char *line) {
    static y4m_lines given = {.frame = Y4M_FRAME};
    static y4m_lines written;
    static char metadata[Y4M_METADATA_BYTES];
    cushare_image image;
    cushare_image again;
    uint64_t bytes;
    uint64_t bytes_again;
    if (strchr(line, '\n') || y4m_parse(line, &image, &bytes) != CUSHARE_OK) {
        return;
    }
    cushare_description description = {sizeof description, .image = &image};
    INVARIANT(y4m_lines_of(&description, &written) == CUSHARE_OK);
    INVARIANT(y4m_parse(written.header, &again, &bytes_again) == CUSHARE_OK &&
              bytes == bytes_again);
    again.flags = image.flags == CUSHARE_IMAGE_MIXED_FIELDS ? image.flags : again.flags;
    INVARIANT(memcmp(&image, &again, sizeof image) == 0);
    memcpy(given.header, line, strlen(line) + 1);
    description.metadata = metadata;
    description.metadata_bytes = y4m_pack(&given, metadata);
    INVARIANT(y4m_lines_of(&description, &written) == CUSHARE_OK);
    INVARIANT(strcmp(written.header, line) == 0);
}

static void check_metadata(const uint8_t *data, size_t size) {
    static y4m_lines lines;
    cushare_image image = {CUSHARE_PIXEL_I420, 8, 8, CUSHARE_IMAGE_MIXED_FIELDS};
    cushare_description description = {sizeof description, .metadata = data, .metadata_bytes = size,
                                       .image = &image};
    INVARIANT(y4m_lines_of(&description, &lines) == CUSHARE_OK);
    INVARIANT(!strchr(lines.header, '\n') && y4m_parse_frame(lines.frame, &image));
}

/* A fuzzer would not find the checksum, so it gets the right one. */
static void check_record(const uint8_t *data, size_t size) {
    unsigned char bytes[RECORD_BYTES];
    record given = {0};
    record parsed;
    consume(&data, &size, bytes, sizeof bytes);
    (void)record_parse(bytes, &given);
    record_print(&given, bytes);
    if (record_parse(bytes, &parsed) == CUSHARE_OK) {
        INVARIANT(parsed.data_bytes == given.data_bytes && parsed.data_bytes <= CUSHARE_MAX_BYTES);
        cushare_description description = {sizeof description};
        char *storage = NULL;
        (void)cushare_description_unpack(data, (size_t)cs_min(size, parsed.description_bytes),
                                         parsed.data_bytes, &description, &storage);
        cushare_free(storage);
    }
}

/* The search finds the same line as a plain one does, wherever the bytes are divided. */
static void check_search(const uint8_t *data, size_t size) {
    uint64_t expected = 0;
    for (size_t end = RECORDING_START_BYTES; end <= size && !expected; end++) {
        const char *line = (const char *)data + end - RECORDING_START_BYTES;
        expected = memcmp(line, RECORDING_START, RECORDING_START_BYTES) == 0 ? end : 0;
    }
    start_search search = {0};
    for (size_t at = 0, piece; at < size; at += piece) {
        piece = (size_t)cs_min(size - at, data[at] + 1U);
        start_search_add(&search, data + at, piece);
    }
    INVARIANT(search.found_end == expected);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char line[Y4M_LINE_BYTES] = "";
    memcpy(line, data, (size_t)cs_min(size, sizeof line - 1));
    check_y4m(line);
    check_metadata(data, size);
    (void)recording_check_start(line);
    check_record(data, size);
    check_search(data, size);
    return 0;
}
