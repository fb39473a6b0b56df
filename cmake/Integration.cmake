# cushare_integration(OPTION WHAT): adds an option that is AUTO, ON or OFF. Sets `is_wanted`.
function(cushare_integration option what)
    set(default OFF)
    if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD AND NOT VCPKG_TOOLCHAIN)
        set(default AUTO)
    endif()
    set(${option} ${default} CACHE STRING "Build ${what}: ON, OFF, or AUTO for where it can be")
    set_property(CACHE ${option} PROPERTY STRINGS AUTO ON OFF)
    set(is_wanted ${${option}} PARENT_SCOPE)
endfunction()

# Leaves the integration's folder, and fails if its option is ON.
macro(cushare_integration_lacks option need)
    if(NOT ${option} STREQUAL "AUTO")
        message(FATAL_ERROR "${option} needs ${need}; install that, or set the option to OFF")
    endif()
    return()
endmacro()

# Lets TARGET, installed in FROM_FOLDER, find the library wherever the tree is put.
function(cushare_link_relative target from_folder)
    cmake_path(ABSOLUTE_PATH from_folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
    cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY "${from_folder}"
        OUTPUT_VARIABLE to_library)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to_library}")
endfunction()
