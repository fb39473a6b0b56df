# The extension, on the stable ABI, with the library linked into it. The install component
# `python` adds the tools, and whichever of libuv and cJSON are shared libraries.

if(NOT CUSHARE_BUILD_TOOLS)
    message(FATAL_ERROR "The Python package needs CUSHARE_BUILD_TOOLS=ON.")
endif()

if(CMAKE_VERSION VERSION_LESS 3.26)
    set(abi_component Development.Module)
    set(abi_target Python::Module)
else()
    set(abi_component Development.SABIModule)
    set(abi_target Python::SABIModule)
endif()
if(WIN32 AND CMAKE_VERSION VERSION_LESS 3.26)
    message(FATAL_ERROR "The Python package needs CMake 3.26 on Windows.")
endif()
if(NOT CMAKE_CROSSCOMPILING)
    set(interpreter Interpreter)
endif()
find_package(Python 3.11 QUIET COMPONENTS ${interpreter} ${abi_component})
if(NOT Python_FOUND)
    message(FATAL_ERROR "The Python package needs Python 3.11 or later, with its headers "
        "(python3-dev on Debian and Ubuntu).")
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(cushare_python MODULE ${sources})
target_compile_definitions(cushare_python PRIVATE Py_LIMITED_API=0x030B0000)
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
    set_target_properties(cushare_python PROPERTIES SUFFIX .abi3.so)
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
    install(SCRIPT Bundle.cmake COMPONENT python)
endif()

if(CUSHARE_BUILD_TESTS)
    add_subdirectory(tests)
endif()
