# The simulated CUDA driver. Its own tests are in check/.
find_package(Threads REQUIRED)

# For whoever includes cuda_sim.h.
add_library(cuda_sim_headers INTERFACE)
target_include_directories(cuda_sim_headers INTERFACE .)

file(GLOB sources CONFIGURE_DEPENDS driver/*.c)
add_library(cuda_sim MODULE ${sources})
target_include_directories(cuda_sim PRIVATE
    driver ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src/common)
target_link_libraries(cuda_sim PRIVATE cuda_sim_headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(cuda_sim PROPERTIES
    PREFIX lib
    C_VISIBILITY_PRESET hidden
    # The generator expression keeps Visual Studio from adding a folder for the configuration.
    LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/tests>)
cushare_warnings(cuda_sim)
if(WIN32)
    target_sources(cuda_sim PRIVATE win32/os.c)
    target_link_libraries(cuda_sim PRIVATE advapi32 $<$<BOOL:${MINGW}>:-static-libgcc>)
else()
    target_sources(cuda_sim PRIVATE posix/os.c posix/machine_bytes.c)
    # Its own symbols even beside a real driver, and its threads' code even after dlclose.
    target_link_options(cuda_sim PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
endif()

add_subdirectory(check)
