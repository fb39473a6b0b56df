cmake_minimum_required(VERSION 3.25)

include(cmake/Version.cmake)
project(cushare
    VERSION ${CUSHARE_VERSION}
    DESCRIPTION "Hands GPU memory between processes, zero-copy where CUDA allows"
    LANGUAGES C)

if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
    message(FATAL_ERROR "cushare needs a 64-bit target, as CUDA does, and this compiler's pointers "
        "have ${CMAKE_SIZEOF_VOID_P} bytes. Configure a new build folder with a 64-bit compiler; "
        "for Visual Studio, pass -A x64.")
endif()

option(CUSHARE_BUILD_TOOLS "Build cushare and cushare-probe" ON)
option(CUSHARE_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(CUSHARE_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(CUSHARE_BUILD_PYTHON "Build the Python extension" OFF)
option(CUSHARE_USE_CUDA_TOOLKIT "Build the examples and tests that need nvcc, if it is found" ON)
option(CUSHARE_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(CUSHARE_INSTALL_STANDALONE "Also install MSVC's runtime and the dependencies' licences"
    ${WIN32})

if(PROJECT_IS_TOP_LEVEL)
    option(BUILD_SHARED_LIBS "Build a shared library" ON)
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
        set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The build type" FORCE)
    endif()
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

# The generator expression keeps multi-config generators from adding a folder for each config.
# A parent project's choice wins, so that its programs find the DLL and the tools beside them.
# Otherwise the top of the build is where the library, in any of the parent's programs, finds them.
if(NOT CMAKE_RUNTIME_OUTPUT_DIRECTORY)
    set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "$<1:${CMAKE_BINARY_DIR}/bin>")
endif()

# What `cushare run` gives to programs. It looks for this folder from its own, bin.
set(CUSHARE_HELPER_DIR "${CMAKE_BINARY_DIR}/lib/cushare")

include(GNUInstallDirs)
include(cmake/Bundle.cmake)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)
include(cmake/Nvtx.cmake)
include(cmake/Manuals.cmake)
include(cmake/cushareTools.cmake)

set(CUSHARE_HAVE_CUDA OFF)
if(CUSHARE_USE_CUDA_TOOLKIT AND (CUSHARE_BUILD_TESTS OR CUSHARE_BUILD_EXAMPLES))
    include(cmake/Cuda.cmake)
endif()

if(CUSHARE_BUILD_TOOLS OR CUSHARE_BUILD_TESTS)
    add_subdirectory(simulator)
endif()
if(CUSHARE_BUILD_TOOLS)
    if(NOT WIN32)
        add_subdirectory(preload)
    endif()
    add_subdirectory(tools)
endif()
if(CUSHARE_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(bench)
endif()
# Each integration has an option of its own, and is built where its dependencies are found.
include(cmake/Integration.cmake)
file(GLOB integrations CONFIGURE_DEPENDS integrations/*/CMakeLists.txt)
foreach(integration IN LISTS integrations)
    get_filename_component(folder "${integration}" DIRECTORY)
    add_subdirectory("${folder}")
endforeach()
if(CUSHARE_BUILD_EXAMPLES)
    add_subdirectory(examples)
endif()
if(CUSHARE_BUILD_PYTHON)
    add_subdirectory(python)
endif()
if(CUSHARE_BUILD_TOOLS)
    include(cmake/Helpers.cmake)
endif()

if(CUSHARE_INSTALL)
    include(cmake/Install.cmake)
    if(PROJECT_IS_TOP_LEVEL)
        include(packaging/CPack.cmake)
    endif()
endif()
