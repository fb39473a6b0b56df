# The simulated CUDA driver, under the real one's file name. Its tests are in tests/sim.
find_package(Threads REQUIRED)

# For whoever includes cuda_sim.h.
add_library(cuda_sim_headers INTERFACE)
target_include_directories(cuda_sim_headers INTERFACE .)

# A module has no SONAME, so a preloaded copy does not hide the real libcuda.so.1 behind it.
file(GLOB sources CONFIGURE_DEPENDS driver/*.c)
add_library(cuda_sim MODULE ${sources})
target_include_directories(cuda_sim PRIVATE
    driver ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src/common)
target_link_libraries(cuda_sim PRIVATE cuda_sim_headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(cuda_sim PROPERTIES
    C_VISIBILITY_PRESET hidden
    # The generator expression keeps Visual Studio from adding a folder for the configuration.
    LIBRARY_OUTPUT_DIRECTORY "$<1:${CUSHARE_HELPER_DIR}/simulator>")
cushare_warnings(cuda_sim)
if(WIN32)
    set_target_properties(cuda_sim PROPERTIES PREFIX "" OUTPUT_NAME nvcuda)
    target_sources(cuda_sim PRIVATE win32/os.c)
    target_link_libraries(cuda_sim PRIVATE advapi32 $<$<BOOL:${MINGW}>:-static-libgcc>)
else()
    set_target_properties(cuda_sim PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
    target_sources(cuda_sim PRIVATE posix/os.c posix/machine_bytes.c)
    # It must call its own functions even beside a real driver, and its threads outlive a dlclose().
    target_link_options(cuda_sim PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
endif()

# The tests know it by a name that no real driver has. This is a link and not a copy, so that a
# process which loads both names has one driver.
if(CUSHARE_BUILD_TESTS)
    set(test_name "${PROJECT_BINARY_DIR}/tests/libcuda_sim${CMAKE_SHARED_MODULE_SUFFIX}")
    add_custom_command(TARGET cuda_sim POST_BUILD BYPRODUCTS "${test_name}" VERBATIM
        COMMAND ${CMAKE_COMMAND} -E create_hardlink $<TARGET_FILE:cuda_sim> "${test_name}")
endif()
