# Enables the CUDA language and sets CUSHARE_HAVE_CUDA, if nvcc is there and works.
# The library never needs it.
if(CMAKE_CROSSCOMPILING OR MINGW)
    return()
endif()

find_program(CUSHARE_NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc
    PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CUSHARE_NVCC)
    message(STATUS "No nvcc: leaving out the examples and tests that have kernels")
    return()
endif()

# This generator does not run nvcc itself, and stops if the toolkit's MSBuild files are missing.
if(CMAKE_GENERATOR MATCHES "Visual Studio" AND NOT CMAKE_VS_PLATFORM_TOOLSET_CUDA
        AND NOT CMAKE_VS_PLATFORM_TOOLSET_CUDA_CUSTOM_DIR)
    message(STATUS "Visual Studio lacks the CUDA toolkit's integration: leaving out the examples "
        "and tests that have kernels")
    return()
endif()

# Preprocessing finds a host compiler that nvcc refuses, in a fraction of check_language()'s time.
if(NOT CMAKE_CUDA_COMPILER)
    file(TOUCH "${PROJECT_BINARY_DIR}/empty.cu")
    execute_process(COMMAND "${CUSHARE_NVCC}" -E "${PROJECT_BINARY_DIR}/empty.cu"
        RESULT_VARIABLE nvcc_failed OUTPUT_QUIET ERROR_VARIABLE nvcc_errors)
    if(nvcc_failed)
        message(STATUS "nvcc fails: leaving out the examples and tests that have kernels\n"
            "${nvcc_errors}")
        return()
    endif()
    set(CMAKE_CUDA_COMPILER "${CUSHARE_NVCC}" CACHE FILEPATH "The CUDA compiler")
endif()

# The oldest architecture that CUDA 13 builds for. Newer GPUs compile its PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "The GPU architectures to build for")
endif()
set(CMAKE_CUDA_STANDARD 17)
enable_language(CUDA)
set(CUSHARE_HAVE_CUDA ON)
