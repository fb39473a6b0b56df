# Copies libuv and cJSON, where `extension` links them as shared libraries, into the wheel.

set(package "${CMAKE_INSTALL_PREFIX}/cushare")
cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST prefixes)
list(APPEND search_path ${prefixes})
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
endforeach()
