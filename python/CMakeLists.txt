# The extension, with the library linked into it. From Python 3.11, whose stable ABI has the buffer
# protocol, one build serves every version. The install component `python` adds the tools, and
# whichever of libuv and cJSON are shared libraries.
if(NOT CUSHARE_BUILD_TOOLS)
    message(FATAL_ERROR "The Python package needs CUSHARE_BUILD_TOOLS=ON.")
endif()
if(WIN32 AND CMAKE_VERSION VERSION_LESS 3.26 AND NOT CUSHARE_PYTHON_PREFIX)
    message(FATAL_ERROR "The Python package needs CMake 3.26 on Windows.")
endif()

set(CUSHARE_PYTHON_PREFIX "" CACHE PATH "A Windows Python, 3.11 or later, to cross-build for")
if(CUSHARE_PYTHON_PREFIX)
    set(Python_VERSION 3.11)
    set(abi_target cushare_python_abi)
    add_library(${abi_target} INTERFACE)
    target_include_directories(${abi_target} SYSTEM INTERFACE "${CUSHARE_PYTHON_PREFIX}/include")
    target_link_libraries(${abi_target} INTERFACE "${CUSHARE_PYTHON_PREFIX}/libs/python3.lib")
else()
    if(NOT CMAKE_CROSSCOMPILING)
        set(interpreter Interpreter)
    endif()
    if(Python_EXECUTABLE AND NOT CMAKE_CROSSCOMPILING)
        execute_process(COMMAND "${Python_EXECUTABLE}" -c
            "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED'))"
            OUTPUT_VARIABLE is_free_threaded)
    endif()
    if(is_free_threaded MATCHES "^1")
        message(FATAL_ERROR "cushare does not support free-threaded Python: its extension relies "
            "on the GIL. Use a standard build of Python.")
    endif()
    find_package(Python 3.10 QUIET COMPONENTS ${interpreter} Development.Module)
    if(NOT Python_FOUND)
        message(FATAL_ERROR "The Python package needs Python 3.10 or later, with its headers "
            "(python3-dev on Debian and Ubuntu).")
    endif()
    set(abi_target Python::Module)
    if(WIN32 AND Python_VERSION VERSION_GREATER_EQUAL 3.11)
        find_package(Python 3.11 REQUIRED COMPONENTS ${interpreter} Development.SABIModule)
        set(abi_target Python::SABIModule)
    endif()
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(cushare_python MODULE ${sources})
set(suffix .so)
if(Python_VERSION VERSION_GREATER_EQUAL 3.11)
    target_compile_definitions(cushare_python PRIVATE Py_LIMITED_API=0x030B0000)
    set(suffix .abi3.so)
endif()
# The static library, but only its public header.
target_include_directories(cushare_python PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(cushare_python PRIVATE $<LINK_ONLY:cushare_internal> ${abi_target})
cushare_warnings(cushare_python)
set_target_properties(cushare_python PROPERTIES
    OUTPUT_NAME _native
    PREFIX ""
    C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "$<1:${CMAKE_CURRENT_BINARY_DIR}>")
set(tools cushare_cli cushare_probe_cli cushare_bench_cli)
add_dependencies(cushare_python ${tools})

if(WIN32)
    set_target_properties(cushare_python PROPERTIES SUFFIX .pyd)
else()
    set_target_properties(cushare_python PROPERTIES SUFFIX ${suffix})
    # Another copy of the library in the process must not take over this one's symbols.
    target_link_options(cushare_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
    if(SKBUILD)
        set_target_properties(cushare_python ${tools} PROPERTIES
            INSTALL_RPATH "$ORIGIN/bin;$ORIGIN")
    endif()
endif()

if(SKBUILD)
    install(TARGETS cushare_python LIBRARY DESTINATION cushare COMPONENT python)
    install(TARGETS ${tools} RUNTIME DESTINATION cushare/bin COMPONENT python)
    install(CODE "set(extension [[$<TARGET_FILE:cushare_python>]])
        set(search_path [[${CMAKE_RUNTIME_OUTPUT_DIRECTORY};${CMAKE_PREFIX_PATH}]])"
        COMPONENT python)
    if(NOT CMAKE_CROSSCOMPILING)
        install(SCRIPT Bundle.cmake COMPONENT python)
    endif()
    cushare_install_licenses(cushare/bin python)
    cushare_install_runtime(cushare/bin python)
endif()

if(CUSHARE_BUILD_TESTS)
    add_subdirectory(tests)
endif()
