# Gives the library its ranges for Nsight, if the CUDA toolkit's NVTX header is there. That header
# is all of NVTX 3, so nothing is linked.
option(CUSHARE_NVTX "Show the library's work in Nsight, where nvtx3/nvToolsExt.h is found" ON)
if(CUSHARE_NVTX AND NOT CMAKE_CROSSCOMPILING)
    find_path(CUSHARE_NVTX_INCLUDE nvtx3/nvToolsExt.h
        PATHS ENV CUDA_PATH ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
endif()
if(CUSHARE_NVTX AND CUSHARE_NVTX_INCLUDE)
    set(CUSHARE_HAVE_NVTX ON)
    # A system folder, since the header is not clean under this project's warnings.
    set_source_files_properties(src/common/base/trace.c PROPERTIES
        COMPILE_DEFINITIONS CUSHARE_HAS_NVTX
        COMPILE_OPTIONS "$<IF:$<BOOL:${MSVC}>,/external:I,-idirafter>;${CUSHARE_NVTX_INCLUDE}"
        SKIP_PRECOMPILE_HEADERS ON)
endif()
