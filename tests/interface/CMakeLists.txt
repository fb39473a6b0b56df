# These link the library as a user does, and see nothing but its public headers.
enable_language(CXX)
foreach(source packed_descriptions.c short_structs.c wrapper.cpp)
    cmake_path(GET source STEM name)
    add_executable(interface_${name} ${source})
    target_link_libraries(interface_${name} PRIVATE cushare::cushare)
    cushare_warnings(interface_${name})
    cushare_test(interface/${name} COMMAND interface_${name})
endforeach()
add_test(NAME interface/wrapper-is-whole COMMAND ${CMAKE_COMMAND}
    -DINCLUDE=${PROJECT_SOURCE_DIR}/include/cushare
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check_wrapper.cmake)

# GCC has warned of dangling pointers since version 12.
if(NOT MSVC AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12 AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME interface/wrapper-warns COMMAND ${CMAKE_COMMAND}
        -DCOMPILER=${CMAKE_CXX_COMPILER} -DINCLUDE=${PROJECT_SOURCE_DIR}/include
        -P ${CMAKE_CURRENT_SOURCE_DIR}/check_mistakes.cmake)
endif()

# Only ELF merges the symbols of modules, and only unoptimised code has them all.
if(NOT WIN32)
    foreach(copy 1 2 3)
        set(plugin interface_plugin_${copy})
        add_library(${plugin} MODULE wrapper_plugin.cpp)
        set_target_properties(${plugin} PROPERTIES
            CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)
        target_compile_definitions(${plugin} PRIVATE
            COPY=${copy} PATCH=$<IF:$<EQUAL:${copy},3>,99,98>)
        target_link_libraries(${plugin} PRIVATE cushare::cushare)
        cushare_warnings(${plugin})
        target_compile_options(${plugin} PRIVATE -O0 -Werror=old-style-cast -Werror=cast-qual
            -Werror=zero-as-null-pointer-constant -Werror=sign-conversion -Werror=undef
            -Werror=extra-semi -Werror=non-virtual-dtor -Werror=attributes)
    endforeach()
    add_executable(interface_host wrapper_host_posix.cpp)
    target_link_libraries(interface_host PRIVATE cushare::cushare ${CMAKE_DL_LIBS})
    cushare_warnings(interface_host)
    add_dependencies(interface_host interface_plugin_1 interface_plugin_2 interface_plugin_3)
    cushare_test(interface/wrapper-in-plug-ins COMMAND interface_host
        $<TARGET_FILE:interface_plugin_1> $<TARGET_FILE:interface_plugin_2>
        $<TARGET_FILE:interface_plugin_3>)
endif()
