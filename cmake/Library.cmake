# The library, compiled once and linked twice: `cushare` for users, and the static
# `cushare_internal` for the tools and tests that call functions outside the API.

if(WIN32)
    set(platform win32)
    set(system_libraries advapi32)
else()
    set(platform posix)
    set(system_libraries ${CMAKE_DL_LIBS} Threads::Threads)
endif()
set(dependencies cushare::libuv cushare::cjson ${system_libraries})
# With this option, a shared object exports nothing from these archives, and takes none of their
# functions from its host. Ours are named for mingw-w64, which has no hidden visibility. The Conan
# recipe has the same list.
set(private_archives uv uv_a cjson cushare cushare_opengl cushare_vulkan)
list(TRANSFORM private_archives REPLACE ".+" "lib\\0.a")
list(JOIN private_archives ":" private_archives)
set(hide_archives "")
if(NOT WIN32 OR CMAKE_C_COMPILER_ID STREQUAL "GNU")
    set(hide_archives "-Wl,--exclude-libs,${private_archives}")
endif()
set(include_dirs "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src/common")

# The library runs programs from here, so a prefix that nothing is installed to is left out.
set(CUSHARE_INSTALL_BINDIR "" CACHE PATH
    "Where the library looks for the tools, if not in the install prefix; OFF for no such folder")
if(CUSHARE_INSTALL AND CUSHARE_BUILD_TOOLS AND CUSHARE_INSTALL_BINDIR STREQUAL "")
    set(CUSHARE_INSTALL_BINDIR "${CMAKE_INSTALL_FULL_BINDIR}")
endif()
if(CUSHARE_INSTALL_BINDIR)
    set_source_files_properties(src/common/base/tool_path.c PROPERTIES
        COMPILE_DEFINITIONS "CUSHARE_INSTALL_BINDIR=\"${CUSHARE_INSTALL_BINDIR}\"")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/common/*.c src/${platform}/*.c)
add_library(cushare_objects OBJECT ${sources})
set_target_properties(cushare_objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    C_VISIBILITY_PRESET hidden)
target_include_directories(cushare_objects PRIVATE ${include_dirs})
target_link_libraries(cushare_objects PRIVATE ${dependencies})
if(NOT BUILD_SHARED_LIBS)
    target_compile_definitions(cushare_objects PRIVATE CUSHARE_BUILDING_STATIC)
endif()
cushare_warnings(cushare_objects)
cushare_precompile_libuv(cushare_objects)

add_library(cushare_internal STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:cushare_objects>)
target_include_directories(cushare_internal PUBLIC ${include_dirs})
target_link_libraries(cushare_internal PUBLIC ${dependencies})

add_library(cushare $<TARGET_OBJECTS:cushare_objects>)
add_library(cushare::cushare ALIAS cushare)
target_include_directories(cushare INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(cushare PRIVATE ${dependencies})
# On Windows, the name of the debug file must differ from that of cushare.exe.
set_target_properties(cushare PROPERTIES
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}
    PDB_NAME libcushare)
if(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
    set_target_properties(cushare PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}/lib>"
        ARCHIVE_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}/lib>")
endif()

if(BUILD_SHARED_LIBS)
    if(WIN32)
        # With dllexport, the programs that share these objects would export them too, and
        # cushare.exe would write a cushare.lib of its own.
        set(text "")
        foreach(header IN ITEMS include/cushare/cushare.h include/cushare/ipc.h)
            set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
            file(READ "${header}" part)
            string(APPEND text "${part}")
        endforeach()
        string(REGEX MATCHALL "\nCUSHARE_API [^(]*" exports "${text}")
        list(TRANSFORM exports REPLACE "^.*[ *\n]([a-z_0-9]+)$" "    \\1\n")
        list(JOIN exports "" exports)
        file(CONFIGURE OUTPUT cushare.def CONTENT "EXPORTS\n${exports}")
        target_sources(cushare PRIVATE "${PROJECT_BINARY_DIR}/cushare.def")
        enable_language(RC)
        configure_file(src/win32/version.rc.in version.rc @ONLY)
        target_sources(cushare PRIVATE "${PROJECT_BINARY_DIR}/version.rc")
        set_target_properties(cushare PROPERTIES PREFIX "")
        target_link_options(cushare PRIVATE $<$<BOOL:${MSVC}>:/INCREMENTAL:NO>)
    else()
        set(symbols "${CMAKE_CURRENT_LIST_DIR}/symbols.map")
        target_link_options(cushare PRIVATE
            "LINKER:--version-script=${symbols}" LINKER:-Bsymbolic-functions)
        set_target_properties(cushare PROPERTIES LINK_DEPENDS "${symbols}")
    endif()
else()
    # A program is left alone, since it may mean to give its own libuv to its plug-ins.
    target_link_options(cushare INTERFACE
        "$<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>:${hide_archives}>")
endif()
