/* What Windows asks of a shareable allocation. */
#include "fixture.h"

FRESH(metadata_is_required) {
    cs_cu_allocation allocation = 0;
    cs_cu_allocation_properties properties = {.type = CS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .handle_types = 2,
                                              .location = {CS_CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    start_driver();
    CHECK_EQUAL(cu.cuMemCreate(&allocation, GRANULE, &properties, 0), 1);
    CHECK_OK(cs_os_gpu_handle_metadata(&properties.win32_metadata));
    CHECK_CUDA(cu.cuMemCreate(&allocation, GRANULE, &properties, 0));
    properties.handle_types = 0;
    CHECK_EQUAL(cu.cuMemCreate(&allocation, GRANULE, &properties, 0), 1);
}

const test_case os_cases[] = {
    {"os/metadata-is-required", metadata_is_required, ON_LINUX},
    {NULL},
};
