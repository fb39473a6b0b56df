#include "formats.h"

int main(int argc, char **argv) {
    static const test_case *const groups[] = {
        layout_cases,         name_cases,         ticket_cases, message_cases,
        buffer_message_cases, conversation_cases, NULL};
    return test_main(argc, argv, groups);
}
