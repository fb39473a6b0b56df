find_package(Python3 COMPONENTS Interpreter QUIET)
if(Python3_Interpreter_FOUND)
    cushare_test(docs/quotes
        COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_quotes.py)
else()
    cushare_skipped_test(docs/quotes Python)
endif()
