# Defines cushare::libuv and cushare::cjson. A static build's installed config includes this too.
# Package managers supply CMake configs under various target names; Debian's libuv has none.

function(cushare_find_dependency name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "PACKAGE;HEADER;DEBIAN" "TARGETS;LIBRARIES")
    if(TARGET cushare::${name})
        return()
    endif()
    # Skips Debian's config, which names /usr even when it is unpacked somewhere else.
    set(architecture "${CMAKE_LIBRARY_ARCHITECTURE}")
    set(CMAKE_LIBRARY_ARCHITECTURE "")
    find_package(${arg_PACKAGE} CONFIG QUIET)
    set(CMAKE_LIBRARY_ARCHITECTURE "${architecture}")
    foreach(target IN LISTS arg_TARGETS)
        if(TARGET ${target})
            add_library(cushare::${name} INTERFACE IMPORTED)
            target_link_libraries(cushare::${name} INTERFACE ${target})
            return()
        endif()
    endforeach()

    string(TOUPPER "CUSHARE_${name}" prefix)
    find_path(${prefix}_INCLUDE_DIR ${arg_HEADER})
    find_library(${prefix}_LIBRARY NAMES ${arg_LIBRARIES} NAMES_PER_DIR)
    if(NOT ${prefix}_INCLUDE_DIR OR NOT ${prefix}_LIBRARY)
        message(FATAL_ERROR "cushare needs ${arg_PACKAGE}. Install it (${arg_DEBIAN} on Debian "
            "and Ubuntu), or add its prefix to CMAKE_PREFIX_PATH.")
    endif()
    add_library(cushare::${name} UNKNOWN IMPORTED)
    set_target_properties(cushare::${name} PROPERTIES
        IMPORTED_LOCATION "${${prefix}_LIBRARY}"
        INTERFACE_INCLUDE_DIRECTORIES "${${prefix}_INCLUDE_DIR}")
endfunction()

find_package(Threads REQUIRED)
cushare_find_dependency(libuv PACKAGE libuv HEADER uv.h DEBIAN libuv1-dev
    TARGETS libuv::uv_a uv_a libuv::uv uv LIBRARIES uv)
cushare_find_dependency(cjson PACKAGE cJSON HEADER cjson/cJSON.h DEBIAN libcjson-dev
    TARGETS cjson cjson::cjson LIBRARIES cjson)

# The compiler is asked, since not every way of finding a library gives its version. Conan gives
# include folders for one build type only, so a trial that fails for another reason proves nothing.
function(cushare_require_version name header test wanted)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/cushare_${name}_version.c")
    file(WRITE "${source}" "#include <${header}>\n#if !(${test})\n#error CUSHARE_TOO_OLD\n#endif\n"
        "typedef int is_recent;\n")
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    set(CMAKE_TRY_COMPILE_CONFIGURATION "${CMAKE_BUILD_TYPE}")
    try_compile(is_recent SOURCES "${source}" LINK_LIBRARIES cushare::${name} NO_CACHE
        OUTPUT_VARIABLE output)
    if(output MATCHES CUSHARE_TOO_OLD)
        message(FATAL_ERROR "cushare needs ${wanted} or later, and found an older one. Put the "
            "prefix of a newer one in CMAKE_PREFIX_PATH.")
    endif()
endfunction()

if(PROJECT_NAME STREQUAL "cushare")
    cushare_require_version(libuv uv/version.h "UV_VERSION_HEX >= 0x012b00" "libuv 1.43")
    cushare_require_version(cjson cjson/cJSON.h
        "CJSON_VERSION_MAJOR * 10000 + CJSON_VERSION_MINOR * 100 + CJSON_VERSION_PATCH >= 10715"
        "cJSON 1.7.15")
endif()
