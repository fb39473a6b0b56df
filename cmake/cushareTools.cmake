# Defines cushare_ship_tools(), for a project that has cushare as a subproject or as a package.

# Sets `programs` and `libraries` to the files that a package has for the tools.
function(cushare_find_packaged_tools)
    # The build fills in the first folder as it installs this file. vcpkg has a place of its own.
    foreach(folder IN ITEMS "@bindir_from_config@" ../../tools/cushare)
        set(folder "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${folder}")
        set(programs "${folder}/cushare" "${folder}/cushare-probe")
        list(TRANSFORM programs APPEND "${CMAKE_EXECUTABLE_SUFFIX}")
        if(EXISTS "${folder}/cushare-probe${CMAKE_EXECUTABLE_SUFFIX}")
            # Windows looks beside the tools for libuv and cJSON, where those are DLLs.
            file(GLOB libraries "${folder}/*uv*.dll" "${folder}/*cjson*.dll")
            set(programs "${programs}" PARENT_SCOPE)
            set(libraries "${libraries}" PARENT_SCOPE)
            return()
        endif()
    endforeach()
    message(FATAL_ERROR "cushare_ship_tools() needs a cushare that has its tools. Build it with "
        "CUSHARE_BUILD_TOOLS=ON, or with Conan's option tools=True.")
endfunction()

# cushare_ship_tools(TARGET [DESTINATION folder] [COMPONENT name])
# Puts the programs that the library runs where TARGET finds them, when built and when installed.
function(cushare_ship_tools target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "DESTINATION;COMPONENT" "")
    if(NOT TARGET ${target} OR DEFINED arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES)
        message(FATAL_ERROR "cushare_ship_tools() takes the target of your program or plug-in, and "
            "then DESTINATION and COMPONENT, each with a value. It was given: ${ARGV}")
    endif()
    if(DEFINED arg_DESTINATION)
        set(rule DESTINATION "${arg_DESTINATION}")
    elseif(CMAKE_INSTALL_BINDIR)
        set(rule DESTINATION "${CMAKE_INSTALL_BINDIR}")
    else()
        set(rule DESTINATION bin)
    endif()
    if(DEFINED arg_COMPONENT)
        list(APPEND rule COMPONENT "${arg_COMPONENT}")
    endif()

    if(TARGET cushare_cli)
        set(programs $<TARGET_FILE:cushare_cli> $<TARGET_FILE:cushare_probe_cli>)
        set(libraries "")
        add_dependencies(${target} cushare_cli cushare_probe_cli)
        install(TARGETS cushare_cli cushare_probe_cli RUNTIME ${rule})
    else()
        cushare_find_packaged_tools()
        install(PROGRAMS ${programs} ${libraries} ${rule})
    endif()
    set(beside "$<TARGET_FILE_DIR:${target}>/cushare-tools")
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
        COMMAND "${CMAKE_COMMAND}" -E make_directory "${beside}"
        COMMAND "${CMAKE_COMMAND}" -E copy_if_different ${programs} ${libraries} "${beside}")
endfunction()
