#include "ticket_text.h"
#include "file.h"

#include <string.h>

/* A ticket is ASCII. Saving or pasting it adds byte order marks, the zeros of UTF-16 (as
 * PowerShell's > writes), no-break spaces and quotes, none of which a ticket has. */
static void keep_ticket_characters(char *text, size_t length) {
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] != '\0' && (unsigned char)text[i] < 0x80 && !strchr("\"'`", text[i])) {
            text[kept++] = text[i];
        }
    }
    text[kept] = '\0';
}

bool is_meant_as_ticket(const char *argument) {
    const char *prefix = strstr(argument, "cushare");
    bool has_prefix = prefix && prefix[7] >= '0' && prefix[7] <= '9' && strchr(prefix, '-');
    return has_prefix || strcmp(argument, "-") == 0 || cs_name_check(argument) != CUSHARE_OK;
}

cushare_status ticket_text_read(ticket_text *ticket, const char *argument) {
    size_t length = 0;
    if (strcmp(argument, "-") == 0) {
        tool_file input;
        TOOL_TRY(tool_file_open_input(&input, "-"));
        TOOL_TRY(tool_file_read_fully(&input, ticket->text, sizeof ticket->text - 1, &length));
    } else {
        cs_text_copy(ticket->text, sizeof ticket->text, argument);
        length = strlen(ticket->text);
    }
    keep_ticket_characters(ticket->text, length);
    return CUSHARE_OK;
}
