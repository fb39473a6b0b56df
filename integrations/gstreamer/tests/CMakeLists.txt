add_executable(gstreamer_tests elements.c)
target_link_libraries(gstreamer_tests PRIVATE cushare::cushare PkgConfig::GST PkgConfig::GST_CHECK)
add_dependencies(gstreamer_tests gstcushare)
cushare_test(video/elements LABELS video TIMEOUT 120 COMMAND gstreamer_tests)
set(plugins "GST_PLUGIN_PATH=$<TARGET_FILE_DIR:gstcushare>;GST_REGISTRY=${CMAKE_CURRENT_BINARY_DIR}/registry")
set_tests_properties(video/elements PROPERTIES ENVIRONMENT "${plugins}")

if(has_cuda)
    target_link_libraries(gstreamer_tests PRIVATE PkgConfig::GST_CUDA ${CMAKE_DL_LIBS})
    target_include_directories(gstreamer_tests PRIVATE "${PROJECT_SOURCE_DIR}/simulator")
    add_library(gstreamer_driver SHARED driver.c)
    set_target_properties(gstreamer_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/driver")
    target_include_directories(gstreamer_driver SYSTEM PRIVATE "${CUSHARE_CUDA_INCLUDE}")
    target_link_libraries(gstreamer_driver PRIVATE "${PROJECT_BINARY_DIR}/tests/libcuda_sim.so")
    add_dependencies(gstreamer_driver cuda_sim)
    add_dependencies(gstreamer_tests gstreamer_driver)
    add_custom_command(TARGET gstreamer_driver POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
        $<TARGET_FILE_NAME:gstreamer_driver> $<TARGET_FILE_DIR:gstreamer_driver>/libnvcuvid.so.1)
    # A toolkit's NVRTC crashes on the simulated driver, so GStreamer is sent to a file without it.
    set(simulated "LD_PRELOAD=$<TARGET_FILE:gstreamer_driver>"
        "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:gstreamer_driver>"
        "GST_CUDA_NVRTC_LIBNAME=$<TARGET_FILE:gstreamer_driver>")
    foreach(profile IN ITEMS linux error-71)
        cushare_test(video/cuda/${profile} LABELS video TIMEOUT 300 COMMAND gstreamer_tests cuda)
        set_tests_properties(video/cuda/${profile} PROPERTIES ENVIRONMENT
            "${plugins}-simulated-${profile};${simulated};CUSHARE_SIM=${profile}")
    endforeach()
    find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
    if(Python3_FOUND AND TARGET cushare_cli)
        add_dependencies(gstreamer_tests bench_video cushare_cli)
        cushare_test(video/bench LABELS video COMMAND Python3::Interpreter -B
            "${CMAKE_CURRENT_SOURCE_DIR}/test_bench.py" "${PROJECT_BINARY_DIR}")
        set_tests_properties(video/bench PROPERTIES ENVIRONMENT
            "${plugins}-bench;${simulated};CUSHARE_SIM=linux")
    else()
        cushare_skipped_test(video/bench "Python 3.10 and the tools")
    endif()
    cushare_test(video/gpu/cuda LABELS gpu COMMAND gstreamer_tests cuda)
    set_tests_properties(video/gpu/cuda PROPERTIES ENVIRONMENT "${plugins}")
else()
    cushare_skipped_test(video/gpu/cuda "GStreamer 1.24 with its CUDA library, and a GPU")
endif()
