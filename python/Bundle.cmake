# Copies libuv and cJSON, where `extension` links them as shared libraries, into the wheel, with
# their licences where the system has them.

set(package "${CMAKE_INSTALL_PREFIX}/cushare")
set(directories ${search_path})
list(TRANSFORM search_path APPEND /bin)
list(APPEND directories ${search_path})
file(GET_RUNTIME_DEPENDENCIES
    MODULES "${extension}"
    DIRECTORIES ${directories}
    PRE_INCLUDE_REGEXES "^(lib)?(uv|cjson)[.-]"
    PRE_EXCLUDE_REGEXES ".*"
    RESOLVED_DEPENDENCIES_VAR libraries)

file(MAKE_DIRECTORY "${package}/bin")
foreach(library IN LISTS libraries)
    # A wheel cannot hold links, so the file itself takes the name that the loader asks for.
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" file)
    file(COPY_FILE "${file}" "${package}/bin/${name}")
    if(name MATCHES "\\.dll$")
        # Windows looks only beside the extension.
        file(COPY_FILE "${file}" "${package}/${name}")
    endif()
    string(REGEX REPLACE "\\.so\\." "" debian_package "${name}")
    if(EXISTS "/usr/share/doc/${debian_package}/copyright")
        file(COPY_FILE "/usr/share/doc/${debian_package}/copyright" "${package}/bin/${name}.license")
    endif()
endforeach()
