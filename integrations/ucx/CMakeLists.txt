cushare_integration(CUSHARE_BUILD_BRIDGE "cushare-bridge")
if(NOT is_wanted)
    return()
endif()
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
    pkg_check_modules(BRIDGE QUIET IMPORTED_TARGET ucx>=1.13 libsodium)
endif()
if(NOT BRIDGE_FOUND)
    cushare_integration_lacks(CUSHARE_BUILD_BRIDGE "Linux, UCX 1.13 and libsodium")
endif()

find_package(Threads REQUIRED)
add_executable(cushare_bridge
    address.c control.c failure.c greeting.c main.c messages.c place.c pull.c rate.c serve.c
    source.c transfer.c)
set_target_properties(cushare_bridge PROPERTIES OUTPUT_NAME cushare-bridge)
target_link_libraries(cushare_bridge
    PRIVATE cushare::cushare PkgConfig::BRIDGE Threads::Threads ${CMAKE_DL_LIBS})
cushare_warnings(cushare_bridge)

if(CUSHARE_INSTALL)
    cushare_link_relative(cushare_bridge "${CMAKE_INSTALL_BINDIR}")
    install(TARGETS cushare_bridge)
    cushare_install_manual(cushare-bridge .)
endif()
