cushare_integration(CUSHARE_BUILD_BRIDGE "cushare-bridge")
if(NOT is_wanted)
    return()
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
    find_package(OpenSSL 3.0 QUIET)
endif()
if(NOT OpenSSL_FOUND)
    cushare_integration_lacks(CUSHARE_BUILD_BRIDGE "Linux and OpenSSL 3.0")
endif()

# What the bridge shares with the tools is compiled here without the library's private headers.
set(shared
    arguments/help.c arguments/parse.c arguments/value.c
    shared/failure.c shared/pinned.c shared/text.c shared/units.c)
list(TRANSFORM shared PREPEND ${PROJECT_SOURCE_DIR}/tools/)
add_executable(cushare_bridge ${shared}
    address.c command_line.c connection.c destination.c events.c failure.c key.c local_key.c main.c
    messages.c pull.c rate.c remote_clock.c serve.c source.c tls.c transfer.c transfer_tls.c)
set_target_properties(cushare_bridge PROPERTIES OUTPUT_NAME cushare-bridge)
target_include_directories(cushare_bridge PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(cushare_bridge
    PRIVATE cushare::cushare cushare::libuv cushare::cjson OpenSSL::SSL)
cushare_warnings(cushare_bridge)

set(CUSHARE_BRIDGE_UCX AUTO CACHE STRING
    "Give cushare-bridge --trusted-network: ON, OFF, or AUTO for where UCX is found")
find_package(PkgConfig QUIET)
if(CUSHARE_BRIDGE_UCX AND PKG_CONFIG_FOUND)
    pkg_check_modules(UCX QUIET IMPORTED_TARGET ucx>=1.13)
endif()
if(TARGET PkgConfig::UCX)
    target_sources(cushare_bridge PRIVATE transfer_ucx.c)
    target_link_libraries(cushare_bridge PRIVATE PkgConfig::UCX ${CMAKE_DL_LIBS})
elseif(CUSHARE_BRIDGE_UCX AND NOT CUSHARE_BRIDGE_UCX STREQUAL "AUTO")
    message(FATAL_ERROR "CUSHARE_BRIDGE_UCX needs UCX 1.13; install that, or set the option to OFF")
else()
    target_sources(cushare_bridge PRIVATE transfer_ucx_none.c)
endif()

if(CUSHARE_INSTALL)
    cushare_link_relative(cushare_bridge "${CMAKE_INSTALL_BINDIR}")
    install(TARGETS cushare_bridge)
    cushare_add_manuals(cushare_bridge command_line.c)
endif()
