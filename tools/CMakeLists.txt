include(GNUInstallDirs)

if(WIN32)
  set(platform win32)
else()
  set(platform posix)
endif()

# Holds main(); a program that links it defines tool_main().
file(GLOB shared_sources CONFIGURE_DEPENDS shared/*.c ${platform}/*.c)
add_library(cushare_tool_shared OBJECT ${shared_sources})
target_include_directories(cushare_tool_shared PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cushare_tool_shared PUBLIC cushare_internal)
if(MINGW)
  target_link_options(cushare_tool_shared INTERFACE -municode)
endif()
cushare_warnings(cushare_tool_shared)
