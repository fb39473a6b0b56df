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
