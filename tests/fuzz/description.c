/* A description in a peer's shared memory: the size of the data, then the packed notes. Every
 * element of an accepted tensor must lie inside the data. */
#include "wire/description.h"
#include "base/numbers.h"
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
    for (uint32_t i = 0; i < tensor->rank; i++) {
        INVARIANT(tensor->shape[i] >= 0);
        is_empty = is_empty || tensor->shape[i] == 0;
        double span = (double)tensor->strides[i] * (double)(tensor->shape[i] - 1) * element_bits;
        *(span < 0 ? &lowest : &highest) += span;
    }
    INVARIANT(is_empty || (lowest >= 0 && highest <= (double)data_bytes * 8));
}

static void check_description(const cs_description *notes, uint64_t data_bytes) {
    for (size_t i = 0; i < notes->description.tensor_count; i++) {
        check_corners(&notes->description.tensors[i], data_bytes);
    }
}

/* As a reader does when it sends a frame on. Strides that were all zero become compact here. */
static void describe_again(cs_description *notes, uint64_t data_bytes) {
    cushare_description given = notes->description;
    given.struct_size = sizeof given;
    cushare_status status = cs_description_set(notes, &given, data_bytes, CUSHARE_MAX_DESCRIPTION_BYTES);
    INVARIANT(status == CUSHARE_OK || is_refusal(status, CUSHARE_INVALID_ARGUMENT));
    INVARIANT(notes->description.tensor_count == given.tensor_count);
    check_description(notes, data_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint64_t data_bytes;
    consume(&data, &size, &data_bytes, sizeof data_bytes);
    data_bytes %= CUSHARE_MAX_BYTES + 1;
    cs_description notes = {{0}, NULL, 0};
    cushare_status status = cs_description_unpack(&notes, data, size, data_bytes);
    uint32_t packed_bytes = cs_description_packed_bytes(&notes);
    if (status != CUSHARE_OK) {
        INVARIANT(is_refusal(status, CUSHARE_PROTOCOL) && packed_bytes == 0);
    } else if (size > 0) {
        check_description(&notes, data_bytes);
        INVARIANT(packed_bytes > 0 && packed_bytes <= size);
        void *packed = malloc(packed_bytes);
        INVARIANT(packed);
        cs_description_pack(&notes, packed);
        INVARIANT(memcmp(packed, data, packed_bytes) == 0);
        free(packed);
        describe_again(&notes, data_bytes);
    }
    cs_description_free(&notes);
    return 0;
}
