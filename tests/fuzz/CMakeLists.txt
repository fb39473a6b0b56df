# Each file is a libFuzzer target, which `scripts/test fuzz` builds and runs. Other builds only
# compile them, so that they keep up with the code.
function(cushare_fuzz_target name)
    if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
        add_executable(fuzz_${name} ${name}.c ${ARGN})
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        add_library(fuzz_${name} OBJECT ${name}.c)
    endif()
    target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tools)
    target_link_libraries(fuzz_${name} PRIVATE cushare_internal)
    cushare_warnings(fuzz_${name})
endfunction()

foreach(name claims description messages pages tickets)
    cushare_fuzz_target(${name})
endforeach()
file(GLOB formats ${PROJECT_SOURCE_DIR}/tools/formats/*.c)
foreach(name streams weights)
    cushare_fuzz_target(${name} ${formats}
        ${PROJECT_SOURCE_DIR}/tools/shared/failure.c ${PROJECT_SOURCE_DIR}/tools/shared/json.c)
endforeach()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    set(bridge ${PROJECT_SOURCE_DIR}/integrations/bridge)
    cushare_fuzz_target(bridge ${PROJECT_SOURCE_DIR}/tools/shared/failure.c
        ${bridge}/connection.c ${bridge}/events.c ${bridge}/failure.c ${bridge}/messages.c)
endif()
