#include "suite.h"

static const char metadata[] = "a\0b\xff\"\n";
static const cushare_tensor tensors[] = {
    {.offset = 256, .dtype = {CUSHARE_DTYPE_FLOAT, 32, 1}, .rank = 3, .shape = {2, 3, 4}},
    {.offset = 18,
     .dtype = {CUSHARE_DTYPE_BFLOAT, 16, 1},
     .rank = 1,
     .shape = {10},
     .strides = {-1}},
    {.offset = FRAME_BYTES - 1, .dtype = {CUSHARE_DTYPE_BOOL, 8, 1}},
};

const cushare_description *sample_description(void) {
    static const cushare_description description = {sizeof description, tensors, CS_COUNT(tensors),
                                                    metadata, sizeof metadata};
    return &description;
}

void check_sample_description(const cushare_description *got) {
    static const int64_t strides[CS_COUNT(tensors)][3] = {{12, 4, 1}, {-1}};
    CHECK_EQUAL(got->metadata_bytes, sizeof metadata);
    CHECK(memcmp(got->metadata, metadata, sizeof metadata) == 0);
    CHECK_EQUAL(got->tensor_count, CS_COUNT(tensors));
    for (size_t i = 0; i < CS_COUNT(tensors); i++) {
        CHECK_EQUAL(got->tensors[i].offset, tensors[i].offset);
        CHECK_EQUAL(got->tensors[i].rank, tensors[i].rank);
        CHECK(memcmp(&got->tensors[i].dtype, &tensors[i].dtype, sizeof(cushare_dtype)) == 0);
        for (uint32_t axis = 0; axis < tensors[i].rank; axis++) {
            CHECK_EQUAL(got->tensors[i].shape[axis], tensors[i].shape[axis]);
            CHECK_EQUAL(got->tensors[i].strides[axis], strides[i][axis]);
        }
    }
}
