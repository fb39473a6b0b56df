# Fails unless the compiler warns of just the mistakes in wrapper_mistakes.cpp. Run with
# -DCOMPILER=program -DINCLUDE=folder.
execute_process(COMMAND ${COMPILER} -std=c++17 -O2 -Wall -I${INCLUDE} -S -o -
    ${CMAKE_CURRENT_LIST_DIR}/wrapper_mistakes.cpp
    OUTPUT_QUIET ERROR_VARIABLE warnings COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\\[-W[a-z-]+" found "${warnings}")
string(REPLACE "[" "" found "${found}")
list(TRANSFORM found REPLACE "-Wdangling.*" "-Wdangling")
list(SORT found)
string(REPEAT ";-Wunused-result" 6 unused)
if(NOT found STREQUAL "-Wdangling${unused}")
    message(FATAL_ERROR "expected one dangling pointer and six unused results, not:\n${warnings}")
endif()
