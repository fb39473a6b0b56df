/* cushare_description_pack() and cushare_description_unpack(). */
#include "require.h"

#include <string.h>

/* Files hold this layout, so it is fixed: 6 floats at offset 8, and the metadata "hi". */
static const char stored[] = "\1\0\0\0\2\0\0\0"
                             "\10\0\0\0\0\0\0\0\2\40\1\0\1\0\0\0"
                             "\6\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"
                             "hi";
enum { STORED_BYTES = sizeof stored - 1, DATA_BYTES = 32 };

static void require_refusal(const void *packed, size_t packed_bytes, uint64_t data_bytes) {
    cushare_description read = {sizeof read};
    char *storage;
    REQUIRE(cushare_description_unpack(packed, packed_bytes, data_bytes, &read, &storage) ==
            CUSHARE_PROTOCOL);
    REQUIRE(!storage);
}

static void keeps_the_stored_layout(void) {
    cushare_tensor tensor = {8, {CUSHARE_DTYPE_FLOAT, 32, 0}, 1, {6}};
    cushare_description given = {sizeof given, &tensor, 1, "hi", 2};
    char *packed;
    size_t bytes;
    REQUIRE(cushare_description_pack(&given, &packed, &bytes) == CUSHARE_OK);
    REQUIRE(bytes == STORED_BYTES && memcmp(packed, stored, bytes) == 0);
    cushare_free(packed);

    cushare_description read = {sizeof read};
    char *storage;
    REQUIRE(cushare_description_unpack(stored, bytes, DATA_BYTES, &read, &storage) == CUSHARE_OK);
    REQUIRE(read.tensor_count == 1 && read.tensors[0].shape[0] == 6 && !read.image);
    REQUIRE(read.metadata_bytes == 2 && memcmp(read.metadata, "hi", 2) == 0);
    cushare_free(storage);
}

static void refuses_damage(void) {
    for (size_t bytes = 1; bytes < STORED_BYTES; bytes++) {
        require_refusal(stored, bytes, DATA_BYTES);
    }
    require_refusal(stored, STORED_BYTES, DATA_BYTES - 1);
    require_refusal(stored, STORED_BYTES, UINT64_MAX);
    require_refusal(stored, SIZE_MAX, DATA_BYTES);
}

static void carries_an_image(void) {
    cushare_image image = {CUSHARE_PIXEL_NV12, 64, 48, .capture_ns = 7};
    cushare_description given = {.struct_size = sizeof given, .image = &image};
    cushare_description read = {sizeof read};
    uint64_t data_bytes;
    char *packed;
    char *storage;
    size_t bytes;
    REQUIRE(cushare_image_layout(&image, 0, &data_bytes) == CUSHARE_OK);
    REQUIRE(cushare_description_pack(&given, &packed, &bytes) == CUSHARE_OK);
    REQUIRE(cushare_description_unpack(packed, bytes, data_bytes, &read, &storage) == CUSHARE_OK);
    REQUIRE(read.tensor_count == 2 && read.image && memcmp(read.image, &image, sizeof image) == 0);
    require_refusal(packed, bytes, data_bytes - 1);
    cushare_free(storage);
    cushare_free(packed);
}

static void takes_no_bytes_when_empty(void) {
    cushare_description read = {sizeof read, .tensor_count = 9};
    char *packed;
    char *storage;
    size_t bytes;
    REQUIRE(cushare_description_pack(NULL, &packed, &bytes) == CUSHARE_OK && !packed && !bytes);
    REQUIRE(cushare_description_unpack(NULL, 0, 0, &read, &storage) == CUSHARE_OK);
    REQUIRE(read.tensor_count == 0 && !storage);
    REQUIRE(cushare_description_pack(&read, NULL, &bytes) == CUSHARE_INVALID_ARGUMENT);
    REQUIRE(cushare_description_unpack(NULL, 1, 0, &read, &storage) == CUSHARE_INVALID_ARGUMENT);
    REQUIRE(cushare_description_unpack(NULL, 0, 0, NULL, &storage) == CUSHARE_INVALID_ARGUMENT);
}

int main(void) {
    keeps_the_stored_layout();
    refuses_damage();
    carries_an_image();
    takes_no_bytes_when_empty();
    return 0;
}
