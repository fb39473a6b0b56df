# For a copy that must work by itself, such as a wheel or a Windows zip.

# Installs the licences of libuv and cJSON, as vcpkg, Conan, Debian or their own builds leave them.
function(cushare_install_licenses destination component)
    foreach(names IN ITEMS "libuv;libuv1;libuv1t64;uv" "cjson;libcjson1;cJSON")
        list(GET names 0 name)
        list(TRANSFORM names PREPEND share/ OUTPUT_VARIABLE folders)
        list(TRANSFORM names PREPEND share/doc/)
        unset(license)
        find_file(license NAMES copyright LICENSE PATH_SUFFIXES ${folders} ${names} NO_CACHE
            PATHS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH /usr NO_DEFAULT_PATH)
        if(license MATCHES "/share/")
            install(FILES "${license}" DESTINATION "${destination}" RENAME ${name}.license
                COMPONENT ${component})
        else()
            message(STATUS "No licence of ${name} found: add it before you pass this build on")
        endif()
    endforeach()
endfunction()

# Programs from MSVC need VCRUNTIME140.dll, which Windows does not come with.
function(cushare_install_runtime destination component)
    if(MSVC)
        set(CMAKE_INSTALL_SYSTEM_RUNTIME_LIBS_SKIP ON)
        include(InstallRequiredSystemLibraries)
        list(FILTER CMAKE_INSTALL_SYSTEM_RUNTIME_LIBS INCLUDE REGEX "vcruntime[^/]*$")
        install(PROGRAMS ${CMAKE_INSTALL_SYSTEM_RUNTIME_LIBS} DESTINATION "${destination}"
            COMPONENT ${component})
    endif()
endfunction()
