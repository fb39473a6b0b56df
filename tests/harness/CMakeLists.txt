add_library(test_harness STATIC checks.c ends.c peers.c runner.c
        $<IF:$<BOOL:${WIN32}>,os_win32.c,os_posix.c>)
target_include_directories(test_harness PUBLIC .)
target_link_libraries(test_harness PUBLIC cushare_internal)
cushare_warnings(test_harness)

# Under qemu-user a program must start its peers through the emulator too. Wine needs no help.
set(emulator "")
if(CMAKE_CROSSCOMPILING_EMULATOR AND NOT WIN32)
    list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "\",\"" emulator)
    set(emulator "\"${emulator}\",")
endif()
target_compile_definitions(test_harness PRIVATE "TEST_EMULATOR=${emulator}")

# cushare_test_program(TARGET SOURCE...): a program whose main() calls test_main().
function(cushare_test_program target)
    add_executable(${target} ${ARGN})
    target_link_libraries(${target} PRIVATE test_harness)
    add_dependencies(${target} cuda_sim)
    cushare_warnings(${target})
endfunction()

# cushare_test(NAME COMMAND program args... [LABELS label...] [SERIAL] [TIMEOUT seconds])
function(cushare_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "SERIAL" "TIMEOUT" "COMMAND;LABELS")
    if(NOT arg_TIMEOUT)
        set(arg_TIMEOUT 600)
    endif()
    add_test(NAME ${name} COMMAND ${arg_COMMAND})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT ${arg_TIMEOUT}
        LABELS "${arg_LABELS}" RUN_SERIAL ${arg_SERIAL})
endfunction()

# cushare_skipped_test(NAME NEED): stands in for tests that cannot be built or run here.
function(cushare_skipped_test name need)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: this needs ${need}")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()
