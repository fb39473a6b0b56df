# These check that the benchmarks run and report truly. No test judges a speed.
if(NOT TARGET cushare_cli)
    return()
endif()

# Under qemu-user the program cannot start itself again.
if(WIN32 OR NOT CMAKE_CROSSCOMPILING)
    cushare_test(bench/host COMMAND cushare_cli bench --device host --quick --timeout 300)
    cushare_test(bench/simulated COMMAND cushare_cli bench --device 0 --quick --timeout 300)
    set_tests_properties(bench/simulated PROPERTIES
        ENVIRONMENT "CUSHARE_DRIVER=$<TARGET_FILE:cuda_sim>;CUSHARE_SIM=linux")
endif()

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND AND NOT WIN32 AND NOT CMAKE_CROSSCOMPILING)
    cushare_test(bench/reports LABELS slow COMMAND Python3::Interpreter -B
        "${CMAKE_CURRENT_SOURCE_DIR}/tests/test_reports.py" "${PROJECT_BINARY_DIR}")
else()
    cushare_skipped_test(bench/reports "Python 3.10 and a native Linux build")
endif()

if(NOT WIN32)
    foreach(name IN ITEMS idle_peers ranges requests)
        add_executable(bench_${name} ${name}_posix.c)
        target_compile_definitions(bench_${name} PRIVATE _GNU_SOURCE)
        target_link_libraries(bench_${name} PRIVATE cushare)
        cushare_warnings(bench_${name})
    endforeach()
    add_executable(bench_cuda_ipc cuda_ipc_posix.c)
    target_include_directories(bench_cuda_ipc PRIVATE "${PROJECT_SOURCE_DIR}/include")
    target_link_libraries(bench_cuda_ipc PRIVATE ${CMAKE_DL_LIBS})
    cushare_warnings(bench_cuda_ipc)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
    find_package(OpenSSL 3.0 QUIET)
endif()
if(OpenSSL_FOUND)
    add_executable(bench_tls_stream tls_stream_posix.c)
    target_link_libraries(bench_tls_stream PRIVATE cushare OpenSSL::SSL)
    cushare_warnings(bench_tls_stream)
endif()
