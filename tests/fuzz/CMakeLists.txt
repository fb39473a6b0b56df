# Each file is a libFuzzer target, which `scripts/test fuzz` builds and runs. Other builds only
# compile them, so that they keep up with the code.
foreach(name description messages pages tickets)
    if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
        add_executable(fuzz_${name} ${name}.c)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        add_library(fuzz_${name} OBJECT ${name}.c)
    endif()
    target_link_libraries(fuzz_${name} PRIVATE cushare_internal)
    cushare_warnings(fuzz_${name})
endforeach()
