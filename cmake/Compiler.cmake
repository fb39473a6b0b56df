# Compiler settings. They hold for this project's folders only, and never reach a consumer.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)

if(WIN32)
    add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN _CRT_SECURE_NO_WARNINGS)
    if(MINGW)
        add_compile_definitions(__USE_MINGW_ANSI_STDIO=1)
    endif()
else()
    add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
endif()
if(MSVC)
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:/utf-8>)
endif()

# Configure with -DCMAKE_COMPILE_WARNING_AS_ERROR=ON to make these errors.
function(cushare_warnings target)
    if(MSVC)
        target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:C,CXX>:/W4>)
        return()
    endif()
    set(shared -Wall -Wextra -Wpedantic -Wshadow -Wvla -Wpointer-arith -Wconversion
        -Wno-sign-conversion -Wno-missing-field-initializers)
    target_compile_options(${target} PRIVATE
        "$<$<COMPILE_LANGUAGE:C,CXX>:${shared}>"
        "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
endfunction()

# For a large target that uses libuv. Its header brings in windows.h, which takes most of
# mingw-w64's time on each file.
function(cushare_precompile_libuv target)
    if(MINGW)
        target_precompile_headers(${target} PRIVATE <uv.h>)
    endif()
endfunction()
