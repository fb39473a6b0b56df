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

# Installs PROGRAM's page from man/, and its completions from completions/, both under FOLDER.
function(cushare_install_manual program folder)
    set(data "${CMAKE_INSTALL_DATADIR}")
    set(completions "${folder}/completions")
    # Under /usr, Debian's zsh looks only in a folder of its own.
    set(zsh_folder site-functions)
    if(CMAKE_INSTALL_PREFIX STREQUAL "/usr" AND EXISTS /etc/debian_version)
        set(zsh_folder vendor-completions)
    endif()
    install(FILES ${folder}/man/${program}.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
    install(FILES ${completions}/${program}.bash RENAME ${program}
        DESTINATION "${data}/bash-completion/completions")
    install(FILES ${completions}/_${program} DESTINATION "${data}/zsh/${zsh_folder}")
    install(FILES ${completions}/${program}.fish DESTINATION "${data}/fish/vendor_completions.d")
endfunction()

# What an installed part needs, to find the library wherever the tree is put.
function(cushare_link_relative target from_folder)
    cmake_path(ABSOLUTE_PATH from_folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
    cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY "${from_folder}"
        OUTPUT_VARIABLE to_library)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to_library}")
endfunction()
