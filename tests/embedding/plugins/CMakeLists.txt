# Two plug-ins and their host. The packages' consumer builds this folder too, so it uses nothing but
# cushare::cushare. It sets no visibility, as most projects do not.
enable_language(CXX)
add_library(c_plugin MODULE plugin.c)
add_library(cpp_plugin MODULE plugin.cpp)
target_compile_features(cpp_plugin PRIVATE cxx_std_17)
# Without optimisation, the wrapper's inline functions and constants become symbols.
if(NOT MSVC)
    target_compile_options(cpp_plugin PRIVATE -O0)
endif()
# mingw-w64 does this by itself to a DLL that marks no export, and that is the harder case.
if(MINGW)
    target_link_options(c_plugin PRIVATE LINKER:--export-all-symbols)
endif()
foreach(target IN ITEMS c_plugin cpp_plugin)
    set_target_properties(${target} PROPERTIES PREFIX "")
    target_link_libraries(${target} PRIVATE cushare::cushare)
endforeach()

find_package(Threads REQUIRED)
add_executable(plugin_host host.c $<IF:$<BOOL:${WIN32}>,os_win32.c,os_posix.c>)
target_link_libraries(plugin_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# libstdc++ never unloads. If a plug-in brought it in, it would bind to that one's templates, and
# keep it loaded.
if(NOT WIN32)
    set_target_properties(plugin_host PROPERTIES LINKER_LANGUAGE CXX)
    target_link_options(plugin_host PRIVATE LINKER:--no-as-needed)
endif()
