# Under qemu-user a tool cannot start its own second process.
if(NOT TARGET cushare_cli OR (CMAKE_CROSSCOMPILING_EMULATOR AND NOT WIN32))
    return()
endif()

add_library(fake_nvml MODULE fake_nvml.c)
set_target_properties(fake_nvml PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON C_VISIBILITY_PRESET default)
cushare_warnings(fake_nvml)

add_executable(run_subject run_subject.c)
target_link_libraries(run_subject PRIVATE cushare_tool_shared)
cushare_warnings(run_subject)

cushare_test_program(tool_tests
    main.c run.c run_command.c schema.c probe.c probe_options.c streams.c tickets.c usage.c
    $<IF:$<BOOL:${WIN32}>,win32.c,posix.c>
    ${PROJECT_SOURCE_DIR}/tools/shared/json.c ${PROJECT_SOURCE_DIR}/tools/shared/units.c)
target_include_directories(tool_tests PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_compile_definitions(tool_tests PRIVATE
    "SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"" "FAKE_NVML=\"$<TARGET_FILE:fake_nvml>\"")
add_dependencies(tool_tests cushare_cli cushare_probe_cli fake_nvml run_subject)
cushare_precompile_libuv(tool_tests)

# tests/programs/test_manuals.py runs these, to compare each table with what is made from it.
function(cushare_table_printer program folder)
    set(target print_table_${program})
    add_executable(${target} print_table.c ${PROJECT_SOURCE_DIR}/${folder}/command_line.c)
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_include_directories(${target} PRIVATE
        ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tools)
    target_link_libraries(${target} PRIVATE cushare::cjson)
    cushare_warnings(${target})
endfunction()
if(NOT WIN32)
    cushare_table_printer(cushare tools/cushare)
    cushare_table_printer(cushare-probe tools/probe)
    cushare_table_printer(cushare-bridge integrations/bridge)
endif()

cushare_test(tools/layers COMMAND ${CMAKE_COMMAND} -DTOOLS=${PROJECT_SOURCE_DIR}/tools
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.cmake)
cushare_test(tools/usage COMMAND tool_tests usage/)
cushare_test(tools/profiles COMMAND tool_tests profile/report)
# Starting a process is slow under Wine.
if(WIN32)
    set(slow_under_wine slow)
endif()
cushare_test(tools/profile-output COMMAND tool_tests profile/text profile/demo
    LABELS ${slow_under_wine})
cushare_test(tools/probe COMMAND tool_tests probe/)
cushare_test(tools/run COMMAND tool_tests run/)
cushare_test(tools/streams COMMAND tool_tests stream/ demo/ os/)
cushare_test(tools/tickets COMMAND tool_tests ticket/ keeper/ ls/)
cushare_test(tools/slow LABELS slow COMMAND tool_tests slow/)

# These print what the programs print. The last runs with faults in front of the real driver.
cushare_test(tools/gpu/show LABELS gpu SERIAL COMMAND tool_tests --gpu show/)
cushare_test(tools/gpu/data LABELS gpu
    COMMAND tool_tests --gpu --setup vmm,ipc,staged stream/file ticket/round-trip)
cushare_test(tools/gpu/fallback LABELS gpu
    COMMAND tool_tests --gpu --setup error-801 profile/report profile/demo)
