# Faults are injected with the linker's --wrap, which Microsoft's linker lacks.
if(MSVC)
    return()
endif()
set(platform $<IF:$<BOOL:${WIN32}>,win32,posix>)

add_library(faults_scenarios OBJECT actor.c buffer_scenarios.c channel_scenario.c copies_scenario.c
    follow_scenario.c handover_scenario.c kills.c pool_scenario.c progress_scenario.c
    queue_scenario.c replicas_scenario.c request_scenario.c writers_scenario.c runner.c seams.c
    os_${platform}.c)
target_link_libraries(faults_scenarios PUBLIC cuda_sim_headers test_harness)
target_link_options(faults_scenarios PUBLIC
    LINKER:--wrap=cs_os_memory_map LINKER:--wrap=cs_os_memory_unmap)
cushare_warnings(faults_scenarios)
cushare_precompile_libuv(faults_scenarios)

cushare_test_program(faults bystanders.c corners.c hostile.c idle_peers.c limits.c main.c
    payload_copies.c sweeps.c threads.c places_${platform}.c seams_${platform}.c)
target_compile_definitions(faults PRIVATE "FAULTS_SHARED_LIBRARY=\"$<TARGET_FILE:cushare>\"")
add_dependencies(faults cushare)
target_link_libraries(faults PRIVATE faults_scenarios)
if(WIN32)
    set(seams seams_win32.c)
else()
    set(seams seams_posix.c)
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${seams})
file(READ ${seams} text)
string(REGEX MATCHALL "(    WRAP|\nDECLARE)\\([a-z0-9_]+" wrapped "${text}")
list(TRANSFORM wrapped REPLACE ".*\\(" "LINKER:--wrap=")
target_link_options(faults PRIVATE ${wrapped}
    LINKER:--wrap=cs_picker_pick LINKER:--wrap=cs_os_doorbell_ring)

# The rest takes minutes, and is run by scripts/test faults.
cushare_test(faults/corners COMMAND faults corner/ idle/)

if(CUSHARE_HAVE_CUDA)
    cushare_test_program(faults_gpu main_gpu.c payload_kernels.c seams_none.c ../gpu/kernels.cu)
    target_include_directories(faults_gpu PRIVATE ../gpu)
    target_link_libraries(faults_gpu PRIVATE faults_scenarios)
    foreach(setup IN ITEMS vmm ipc mapped staged)
        cushare_test(faults/gpu/${setup} LABELS gpu TIMEOUT 240
            COMMAND faults_gpu --gpu --setup ${setup} random/kills)
        set_tests_properties(faults/gpu/${setup} PROPERTIES
            ENVIRONMENT "CUSHARE_FAULTS_KILLS=50")
    endforeach()
else()
    cushare_skipped_test(faults/gpu "nvcc and a GPU")
endif()
