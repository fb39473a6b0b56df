# cushare_add_graphics_library(API SOURCE...): cushare::API, with the code that the APIs share.
function(cushare_add_graphics_library api)
    set(target cushare_${api})
    set(shared endpoint.c failure.c finisher.c frame.c importer.c plane.c)
    list(TRANSFORM shared PREPEND "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/")
    add_library(${target} ${ARGN} ${shared})
    add_library(cushare::${api} ALIAS ${target})
    set_target_properties(${target} PROPERTIES
        EXPORT_NAME ${api}
        C_VISIBILITY_PRESET hidden
        POSITION_INDEPENDENT_CODE ON
        VERSION ${PROJECT_VERSION}
        SOVERSION ${PROJECT_VERSION_MAJOR})
    target_include_directories(${target}
        PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
        PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..")
    target_link_libraries(${target} PUBLIC cushare::cushare PRIVATE cushare::libuv)
    if(NOT BUILD_SHARED_LIBS)
        target_compile_definitions(${target} PRIVATE CUSHARE_BUILDING_STATIC)
    elseif(WIN32)
        target_compile_definitions(${target} PRIVATE "CUSHARE_GRAPHICS_API=__declspec(dllexport)")
    else()
        target_link_options(${target} PRIVATE ${hide_archives})
    endif()
    cushare_warnings(${target})
    if(CUSHARE_INSTALL)
        cushare_link_relative(${target} "${CMAKE_INSTALL_LIBDIR}")
        install(TARGETS ${target} EXPORT cushareTargets)
        install(DIRECTORY include/cushare TYPE INCLUDE)
    endif()
endfunction()

# cushare_add_graphics_probe(API): the program that cushare-probe asks, so that it needs neither API.
function(cushare_add_graphics_probe api)
    if(NOT CUSHARE_BUILD_TOOLS)
        return()
    endif()
    set(target cushare_probe_${api})
    add_executable(${target} probe.c headless.c)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME cushare-probe-${api})
    target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..")
    target_link_libraries(${target} PRIVATE cushare::${api} cushare::libuv cushare::cjson)
    cushare_warnings(${target})
    if(CUSHARE_INSTALL)
        cushare_link_relative(${target} "${CMAKE_INSTALL_BINDIR}")
        install(TARGETS ${target})
    endif()
endfunction()

# cushare_add_graphics_peer(API SOURCE...): one end of the channels in tests/graphics.
function(cushare_add_graphics_peer api)
    if(NOT CUSHARE_BUILD_TESTS OR WIN32)
        return()
    endif()
    set(tests "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tests")
    set(target graphics-peer-${api})
    add_executable(${target} "${tests}/peer.c" "${tests}/pretence.c" ${ARGN})
    target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..")
    target_link_libraries(${target} PRIVATE
        cushare::cushare $<TARGET_NAME_IF_EXISTS:cushare_${api}> cushare::libuv Threads::Threads)
    cushare_warnings(${target})
    if(NOT TARGET graphics-peer-plain)
        cushare_add_graphics_peer(plain "${tests}/plain.c")
    endif()
endfunction()
