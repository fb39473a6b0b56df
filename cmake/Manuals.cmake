# Writes a program's manual page and shell completions from its table, and installs them.

# Builds the generator in tools/manuals around TABLE, so that it runs on the building machine.
# Sets `generator` to what a custom command can run and depend on.
function(cushare_add_manual_generator name table)
    set(tools "${PROJECT_SOURCE_DIR}/tools")
    set(folders "${tools}" "${PROJECT_SOURCE_DIR}/include")
    file(GLOB sources CONFIGURE_DEPENDS "${tools}/manuals/*.c")
    list(APPEND sources "${table}" "${tools}/arguments/help.c" "${tools}/shared/text.c")
    if(NOT CMAKE_CROSSCOMPILING)
        add_executable(${name} ${sources})
        target_include_directories(${name} PRIVATE ${folders})
        set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY manuals)
        cushare_warnings(${name})
        set(generator ${name} PARENT_SCOPE)
        return()
    endif()

    find_program(CUSHARE_HOST_C_COMPILER NAMES $ENV{CC_FOR_BUILD} cc gcc clang
        NO_CMAKE_FIND_ROOT_PATH NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH
        DOC "In a cross-build, the compiler for the program that writes the manual pages")
    if(NOT CUSHARE_HOST_C_COMPILER)
        message(FATAL_ERROR "A cross-build needs a C compiler for this machine too, to write the "
            "manual pages. Install one, or name it in CUSHARE_HOST_C_COMPILER.")
    endif()
    set(generator "${CMAKE_CURRENT_BINARY_DIR}/${name}")
    file(GLOB headers "${tools}/arguments/*.h" "${tools}/manuals/*.h"
        "${PROJECT_SOURCE_DIR}/simulator/profiles.h")
    list(TRANSFORM folders PREPEND -I)
    add_custom_command(OUTPUT "${generator}"
        COMMAND "${CUSHARE_HOST_C_COMPILER}" -std=c11 ${folders} ${sources} -o "${generator}"
        DEPENDS ${sources} ${headers} VERBATIM)
    set(generator "${generator}" PARENT_SCOPE)
endfunction()

# Adds TARGET_manuals, which writes the files to manuals/ at the top of the build.
function(cushare_add_manuals target table)
    get_target_property(program ${target} OUTPUT_NAME)
    cushare_add_manual_generator(${target}_manual_generator "${CMAKE_CURRENT_SOURCE_DIR}/${table}")
    set(stem "${PROJECT_BINARY_DIR}/manuals/${program}")
    file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/manuals")
    set(files "")
    foreach(format man bash zsh fish)
        add_custom_command(OUTPUT "${stem}.${format}"
            COMMAND ${generator} ${format} > "${stem}.${format}" DEPENDS ${generator} VERBATIM)
        list(APPEND files "${stem}.${format}")
    endforeach()
    add_custom_target(${target}_manuals ALL DEPENDS ${files})

    set(data "${CMAKE_INSTALL_DATADIR}")
    # Under /usr, Debian's zsh looks only in a folder of its own.
    set(zsh_folder site-functions)
    if(CMAKE_INSTALL_PREFIX STREQUAL "/usr" AND EXISTS /etc/debian_version)
        set(zsh_folder vendor-completions)
    endif()
    install(FILES "${stem}.man" RENAME ${program}.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
    install(FILES "${stem}.bash" RENAME ${program}
        DESTINATION "${data}/bash-completion/completions")
    install(FILES "${stem}.zsh" RENAME _${program} DESTINATION "${data}/zsh/${zsh_folder}")
    install(FILES "${stem}.fish" DESTINATION "${data}/fish/vendor_completions.d")
endfunction()
