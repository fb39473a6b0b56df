cushare_test_program(sim_test events.c fixture.c lookup.c memory.c profiles.c sharing.c streams.c
    $<IF:$<BOOL:${WIN32}>,os_win32.c,os_posix.c>)
target_include_directories(sim_test PRIVATE ${PROJECT_SOURCE_DIR}/simulator/driver)
target_link_libraries(sim_test PRIVATE cuda_sim_headers)
cushare_test(sim COMMAND sim_test --setup linux)

# The library's driver declarations, held against the toolkit's.
find_path(CUSHARE_CUDA_HEADERS cudaTypedefs.h
    HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
    PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(CUSHARE_CUDA_HEADERS AND NOT CMAKE_CROSSCOMPILING)
    include(CheckLanguage)
    check_language(CXX)
endif()
if(NOT CUSHARE_CUDA_HEADERS OR NOT CMAKE_CXX_COMPILER OR CMAKE_CROSSCOMPILING)
    cushare_skipped_test(driver-declarations "the CUDA Toolkit's cuda.h and a native C++ compiler")
    return()
endif()
enable_language(CXX)

# Every constant is listed from the header itself, so that a new one cannot be missed.
set(header ${PROJECT_SOURCE_DIR}/src/common/cuda/driver.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} text)
string(REGEX MATCHALL "CS_CU[A-Z0-9_]+ = " constants "${text}")
list(TRANSFORM constants REPLACE "CS_(.+) = " "SAME_CONSTANT(\\1)\n")
list(JOIN constants "" constants)
file(CONFIGURE OUTPUT driver_constants.h CONTENT "${constants}")

add_executable(driver_declarations declarations.cpp)
target_include_directories(driver_declarations PRIVATE ${PROJECT_SOURCE_DIR}/simulator/driver
    ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src/common)
target_include_directories(driver_declarations SYSTEM PRIVATE ${CUSHARE_CUDA_HEADERS})
set_target_properties(driver_declarations PROPERTIES CXX_EXTENSIONS OFF)
cushare_warnings(driver_declarations)
cushare_test(driver-declarations COMMAND driver_declarations)
