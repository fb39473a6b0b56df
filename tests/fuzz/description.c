/* A description in a peer's shared memory: the size of the data, then its packed form. Every
 * element of an accepted tensor or image must lie inside the data, and each name is text. */
#include "wire/description.h"
#include "base/numbers.h"
#include "base/text.h"
#include "fuzz.h"

/* In floating point, so that it shares no overflow with the code under test. An accepted tensor's
 * sums are below 2^53, and so exact. */
static void check_corners(const cushare_tensor *tensor, uint64_t data_bytes) {
    INVARIANT(tensor->rank <= CUSHARE_MAX_RANK && tensor->dtype.bits > 0);
    INVARIANT(tensor->offset <= data_bytes);
    double element_bits = tensor->dtype.bits * (double)cs_max(tensor->dtype.lanes, 1);
    double lowest = (double)tensor->offset * 8;
    double highest = lowest + element_bits;
    bool is_empty = false;
    bool has_strides = tensor->rank == 0;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        INVARIANT(tensor->shape[i] >= 0);
        is_empty = is_empty || tensor->shape[i] == 0;
        has_strides = has_strides || tensor->strides[i] != 0;
        double span = (double)tensor->strides[i] * (double)(tensor->shape[i] - 1) * element_bits;
        *(span < 0 ? &lowest : &highest) += span;
    }
    INVARIANT(has_strides);
    INVARIANT(is_empty || (lowest >= 0 && highest <= (double)data_bytes * 8));
}

static void check_description(const cushare_description *description, uint64_t data_bytes) {
    for (size_t i = 0; i < description->tensor_count; i++) {
        check_corners(&description->tensors[i], data_bytes);
        INVARIANT(!description->names || cs_text_is_utf8(description->names[i]));
    }
    for (uint32_t i = 0; description->image && i < description->image->plane_count; i++) {
        const cushare_plane *plane = &description->image->planes[i];
        INVARIANT(plane->rows > 0 && plane->row_bytes > 0 && plane->pitch >= plane->row_bytes);
        INVARIANT((double)plane->offset + (double)plane->pitch * (plane->rows - 1) +
                      plane->row_bytes <=
                  (double)data_bytes);
    }
}

/* As a reader does when it sends a frame on. That must change nothing. */
static void describe_again(cs_description *copy, uint64_t data_bytes) {
    uint32_t bytes = cs_description_packed_bytes(copy);
    char *packed = malloc((size_t)bytes * 2);
    INVARIANT(packed);
    cs_description_pack(copy, packed);
    cushare_description given = copy->description;
    given.struct_size = sizeof given;
    INVARIANT(cs_description_set(copy, &given, data_bytes, CUSHARE_MAX_DESCRIPTION_BYTES) ==
              CUSHARE_OK);
    INVARIANT(cs_description_packed_bytes(copy) == bytes);
    cs_description_pack(copy, packed + bytes);
    INVARIANT(memcmp(packed, packed + bytes, bytes) == 0);
    INVARIANT(cs_description_unpack(copy, packed, bytes, data_bytes) == CUSHARE_OK);
    free(packed);
}

static void read_packed(const uint8_t *data, size_t size, uint64_t data_bytes) {
    cs_description copy = {{0}, NULL, 0};
    cushare_status status = cs_description_unpack(&copy, data, size, data_bytes);
    uint32_t packed_bytes = cs_description_packed_bytes(&copy);
    if (status != CUSHARE_OK) {
        INVARIANT(is_refusal(status, CUSHARE_PROTOCOL) && packed_bytes == 0);
    } else if (size > 0) {
        check_description(&copy.description, data_bytes);
        INVARIANT(packed_bytes > 0 && packed_bytes <= size);
        describe_again(&copy, data_bytes);
    }
    cs_description_free(&copy);
}

/* Chance seldom gets as far as a section, so the input also serves as the names of two scalars. */
static void read_as_names(const uint8_t *data, size_t size) {
    const uint32_t uint8_dtype = 0x00010801;
    const uint32_t head[] = {2, 0, 0, 0, uint8_dtype, 0, 0, 0, uint8_dtype, 0, 2, (uint32_t)size};
    uint8_t *packed = malloc(sizeof head + size);
    INVARIANT(packed);
    memcpy(packed, head, sizeof head);
    memcpy(packed + sizeof head, data, size);
    read_packed(packed, sizeof head + size, 1);
    free(packed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint64_t data_bytes;
    consume(&data, &size, &data_bytes, sizeof data_bytes);
    read_packed(data, size, data_bytes % (CUSHARE_MAX_BYTES + 1));
    read_as_names(data, size);
    return 0;
}
