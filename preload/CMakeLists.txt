# What `cushare run` puts in LD_PRELOAD, and the hooks that this loads.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
set(CMAKE_REQUIRED_LIBRARIES ${CMAKE_DL_LIBS})
check_symbol_exists(dlvsym dlfcn.h CUSHARE_HAVE_DLVSYM)
# NVIDIA's driver exists only for glibc, on these processors.
if(NOT CUSHARE_HAVE_DLVSYM OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
    return()
endif()

add_library(cushare_preload MODULE preload.c)
target_include_directories(cushare_preload PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(cushare_preload PRIVATE ${CMAKE_DL_LIBS})

add_library(cushare_hooks MODULE contexts.c events.c lookup.c memory.c pointers.c)
target_link_libraries(cushare_hooks PRIVATE cushare_internal)
target_link_options(cushare_hooks PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/hooks.map")
add_dependencies(cushare_preload cushare_hooks)

foreach(target IN ITEMS cushare_preload cushare_hooks)
    set_target_properties(${target} PROPERTIES
        C_VISIBILITY_PRESET hidden
        LIBRARY_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}/lib/cushare>")
    cushare_warnings(${target})
endforeach()
