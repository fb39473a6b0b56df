/* A ticket's text. The input is tried as text; and since chance seldom gets past a checksum, it is
 * also taken as a ticket's fields, printed, and then cut short and altered. */
#include "base/numbers.h"
#include "fuzz.h"
#include "wire/ticket.h"

static void parse_any_text(const uint8_t *data, size_t size) {
    /* Of the exact size, so that reading past its end is caught. */
    char *text = calloc(size + 1, 1);
    INVARIANT(text);
    consume(&data, &size, text, size);
    cs_ticket ticket;
    cushare_status status = cs_ticket_parse(text, &ticket);
    if (status == CUSHARE_OK) {
        char printed[CUSHARE_TICKET_BYTES];
        cs_ticket_print(&ticket, printed);
        INVARIANT(strstr(text, printed));
        INVARIANT(cs_range_fits(ticket.offset, ticket.bytes, CUSHARE_MAX_BYTES));
    } else {
        INVARIANT(is_refusal(status, CUSHARE_TICKET_INVALID));
    }
    free(text);
}

static bool is_refused_as(const char *text, const char *word) {
    cs_ticket ticket;
    return is_refusal(cs_ticket_parse(text, &ticket), CUSHARE_TICKET_INVALID) &&
           strstr(cushare_last_error(), word);
}

static void print_and_damage(const uint8_t *data, size_t size) {
    unsigned char damage[2];
    cs_ticket ticket;
    consume(&data, &size, damage, sizeof damage);
    consume(&data, &size, &ticket, sizeof ticket);
    ticket.flags &= CS_TICKET_PUBLIC_FLAGS | CS_TICKET_IN_DIRECTORY;
    char text[CUSHARE_TICKET_BYTES];
    cs_ticket_print(&ticket, text);
    INVARIANT(is_printable(text) && !strpbrk(text, " \"'/\\$"));
    if (!cs_range_fits(ticket.offset, ticket.bytes, CUSHARE_MAX_BYTES)) {
        INVARIANT(is_refused_as(text, "altered"));
        return;
    }
    cs_ticket parsed;
    INVARIANT(cs_ticket_parse(text, &parsed) == CUSHARE_OK);
    INVARIANT(memcmp(&parsed, &ticket, sizeof ticket) == 0);

    size_t at = damage[0] % strlen(text);
    if (damage[1] != 0 && (char)damage[1] != text[at]) {
        text[at] = (char)damage[1];
        INVARIANT(is_refused_as(text, "ticket"));
    }
    text[at] = '\0';
    INVARIANT(is_refused_as(text, at == 0 ? "empty" : "truncated"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    parse_any_text(data, size);
    print_and_damage(data, size);
    return 0;
}
