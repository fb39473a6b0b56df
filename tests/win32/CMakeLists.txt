if(NOT WIN32)
    return()
endif()

cushare_test_program(win32_tests main.c handles.c hosting.c security.c system.c waits.c
    ../platform/rig.c)
target_include_directories(win32_tests PRIVATE ../platform "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(win32_tests PRIVATE shell32)
add_library(win32_plugin SHARED plugin.c)
set_target_properties(win32_plugin PROPERTIES PREFIX "")
target_link_libraries(win32_plugin PRIVATE cushare::cushare)
cushare_warnings(win32_plugin)
add_dependencies(win32_tests win32_plugin)
foreach(area handles hosting security system waits)
    cushare_test(win32/${area} COMMAND win32_tests --setup host ${area}/)
endforeach()

add_executable(win32_consumer consumer.c)
target_link_libraries(win32_consumer PRIVATE cushare::cushare)
cushare_warnings(win32_consumer)
cushare_test(win32/consumer COMMAND win32_consumer)

if(BUILD_SHARED_LIBS)
    add_executable(win32_dll_test dll.c)
    target_include_directories(win32_dll_test PRIVATE "${PROJECT_SOURCE_DIR}/include")
    target_link_libraries(win32_dll_test PRIVATE version)
    add_dependencies(win32_dll_test cushare)
    cushare_warnings(win32_dll_test)
    cushare_test(win32/dll
        COMMAND win32_dll_test cushare.dll "${PROJECT_SOURCE_DIR}/include/cushare/cushare.h"
            "${PROJECT_SOURCE_DIR}/include/cushare/ipc.h")
endif()
