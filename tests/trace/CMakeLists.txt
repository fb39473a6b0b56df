if(NOT CUSHARE_HAVE_NVTX)
    cushare_skipped_test(trace "the CUDA toolkit's nvtx3/nvToolsExt.h")
    return()
endif()
# tests/programs/test_operating.py loads it into the tools, as Nsight would its own.
add_library(nvtx_injection MODULE injection.c)
target_include_directories(nvtx_injection SYSTEM PRIVATE "${CUSHARE_NVTX_INCLUDE}")
set_target_properties(nvtx_injection PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests" WINDOWS_EXPORT_ALL_SYMBOLS ON)
cushare_warnings(nvtx_injection)
