# The install tree. Nothing in it depends on where it is put.
include(CMakePackageConfigHelpers)

install(TARGETS cushare EXPORT cushareTargets)
install(DIRECTORY include/cushare TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)

if(CUSHARE_INSTALL_STANDALONE)
    cushare_install_licenses("${CMAKE_INSTALL_DOCDIR}" Unspecified)
    cushare_install_runtime("${CMAKE_INSTALL_BINDIR}" Unspecified)
endif()

set(data "${CMAKE_INSTALL_DATADIR}")
if(CUSHARE_BUILD_TOOLS)
    install(TARGETS cushare_cli cushare_probe_cli cushare_bench_cli)
    install(FILES tools/probe/cushare-probe.schema.json DESTINATION "${data}/cushare")
endif()

set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/cushare")
install(EXPORT cushareTargets NAMESPACE cushare:: DESTINATION "${config_dir}")
write_basic_package_version_file(cushareConfigVersion.cmake COMPATIBILITY SameMajorVersion)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_BINDIR
    BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}/cmake/cushare" OUTPUT_VARIABLE bindir_from_config)
configure_file(cmake/cushareTools.cmake cushareTools.cmake @ONLY)
install(FILES cmake/cushareConfig.cmake "${PROJECT_BINARY_DIR}/cushareConfigVersion.cmake"
    "${PROJECT_BINARY_DIR}/cushareTools.cmake" DESTINATION "${config_dir}")

# Only a static library's users link its dependencies.
if(NOT BUILD_SHARED_LIBS)
    install(FILES cmake/Dependencies.cmake DESTINATION "${config_dir}")
    # Today's vcpkg installs only libuv-static.pc for a static libuv.
    find_file(libuv_pc NAMES libuv.pc libuv-static.pc PATH_SUFFIXES lib/pkgconfig NO_CACHE
        PATHS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH NO_DEFAULT_PATH)
    set(pc_requires "libuv libcjson")
    if(libuv_pc MATCHES "libuv-static.pc$")
        set(pc_requires "libuv-static libcjson")
    endif()
    list(TRANSFORM system_libraries REPLACE "Threads::Threads" pthread OUTPUT_VARIABLE pc_libraries)
    list(TRANSFORM pc_libraries PREPEND " -l")
    list(JOIN pc_libraries "" pc_libraries)
    string(APPEND pc_libraries " ${hide_archives}")
endif()
set(pc_dir "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY "${pc_dir}"
    OUTPUT_VARIABLE pc_includedir)
configure_file(cmake/cushare.pc.in cushare.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/cushare.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
