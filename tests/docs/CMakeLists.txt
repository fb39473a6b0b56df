find_package(Python3 COMPONENTS Interpreter QUIET)
if(Python3_Interpreter_FOUND)
    cushare_test(docs/quotes
        COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_quotes.py)
else()
    message(STATUS "No Python: leaving out the test of the docs' code blocks")
endif()
