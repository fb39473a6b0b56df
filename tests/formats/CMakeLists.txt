cushare_test_program(formats
    buffer_messages.c conversations.c layouts.c main.c messages.c names.c tickets.c)
target_compile_definitions(formats PRIVATE "MESSAGES_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}/messages\"")
cushare_test(formats COMMAND formats)
