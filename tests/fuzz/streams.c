/* The lines and records that `cushare send` reads: a y4m header, and a recording's record. */
#include "formats/recording.h"
#include "formats/y4m.h"
#include "fuzz.h"

static void check_y4m(const char *line) {
    cushare_image image;
    cushare_image again;
    uint64_t bytes;
    uint64_t bytes_again;
    char written[Y4M_LINE_BYTES];
    if (y4m_parse(line, &image, &bytes) != CUSHARE_OK) {
        return;
    }
    INVARIANT(y4m_begin(&image, written) == CUSHARE_OK);
    written[strlen(written) - 1] = '\0';
    INVARIANT(y4m_parse(written, &again, &bytes_again) == CUSHARE_OK && bytes == bytes_again);
    again.color.chroma_site = image.color.chroma_site;
    INVARIANT(memcmp(&image, &again, sizeof image) == 0);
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char line[Y4M_LINE_BYTES] = "";
    memcpy(line, data, (size_t)cs_min(size, sizeof line - 1));
    check_y4m(line);
    (void)recording_check_start(line);
    check_record(data, size);
    return 0;
}
