# A project that uses cushare. Every kind of package is tested with it.
cmake_minimum_required(VERSION 3.25)
project(consumer C)

option(EXPECT_TOOLS "The package has the tools, and the library must find them" ON)

if(CUSHARE_GIT_URL)
    include(FetchContent)
    FetchContent_Declare(cushare GIT_REPOSITORY "${CUSHARE_GIT_URL}" GIT_TAG main)
    FetchContent_MakeAvailable(cushare)
elseif(CUSHARE_FOLDER)
    add_subdirectory("${CUSHARE_FOLDER}" cushare)
else()
    find_package(cushare 1.0 CONFIG REQUIRED)
endif()

add_executable(consumer consumer.c)
target_link_libraries(consumer PRIVATE cushare::cushare)
install(TARGETS consumer)
if(EXPECT_TOOLS)
    cushare_ship_tools(consumer)
endif()

enable_testing()
add_test(NAME frames COMMAND "${CMAKE_COMMAND}"
    "-DPROGRAM=${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:consumer>"
    -P "${PROJECT_SOURCE_DIR}/pair.cmake")
add_test(NAME tools COMMAND consumer $<IF:$<BOOL:${EXPECT_TOOLS}>,tools,no-tools>)

option(EXPECT_GRAPHICS "The package has cushare::vulkan and cushare::opengl" OFF)
if(EXPECT_GRAPHICS)
    add_executable(graphics graphics.c)
    target_link_libraries(graphics PRIVATE cushare::vulkan cushare::opengl)
    add_test(NAME graphics COMMAND graphics)
endif()

if(PLUGINS_FOLDER)
    add_subdirectory("${PLUGINS_FOLDER}" plugins)
endif()
