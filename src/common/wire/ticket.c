#include "wire/ticket.h"
#include "base/numbers.h"

#include <string.h>

#define PRODUCT "cushare"
#define PREFIX PRODUCT "1-"
#define REMEDY "; pass on the whole ticket, exactly as it was issued"

enum { HAS_UUID = 128, CHECK_BYTES = 4, SHORTEST = 41, LONGEST = 96 };

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
static const char white_space[] = " \t\r\n\v\f";

typedef struct packing {
    unsigned char bytes[LONGEST];
    size_t length; /* so far; when reading, it can run past the end, and zeros are read there */
} packing;

static void put_byte(packing *out, uint64_t byte) {
    out->bytes[out->length++] = (unsigned char)byte;
}

static unsigned char get_byte(packing *in) {
    size_t at = in->length++;
    return at < LONGEST ? in->bytes[at] : 0;
}

static void put_fixed(packing *out, uint64_t number, int count) {
    for (int i = 0; i < count; i++) {
        put_byte(out, number >> 8 * i);
    }
}

static uint64_t get_fixed(packing *in, int count) {
    uint64_t number = 0;
    for (int i = 0; i < count; i++) {
        number |= (uint64_t)get_byte(in) << 8 * i;
    }
    return number;
}

static void put_short(packing *out, uint64_t number) {
    for (; number >= 128; number >>= 7) {
        put_byte(out, number | 128);
    }
    put_byte(out, number);
}

static uint64_t get_short(packing *in) {
    uint64_t number = 0;
    unsigned char byte = 128;
    for (int shift = 0; shift < 64 && byte >= 128; shift += 7) {
        byte = get_byte(in);
        number |= (uint64_t)(byte & 127) << shift;
    }
    return number;
}

static size_t characters_for(size_t bytes) {
    return (bytes * 8 + 5) / 6;
}

void cs_ticket_print(const cs_ticket *ticket, char text[CUSHARE_TICKET_BYTES]) {
    bool has_uuid = cs_uuid_is_set(&ticket->uuid);
    packing out = {{0}, 1};
    put_byte(&out, ticket->flags | (has_uuid ? HAS_UUID : 0));
    put_fixed(&out, ticket->directory_id, 8);
    put_fixed(&out, ticket->buffer_id, 8);
    put_short(&out, ticket->offset);
    put_short(&out, ticket->bytes);
    put_short(&out, ticket->expires_unix_ms);
    for (int i = 0; i < CS_SECRET_BYTES; i++) {
        put_byte(&out, ticket->secret[i]);
    }
    for (size_t i = 0; has_uuid && i < sizeof ticket->uuid.bytes; i++) {
        put_byte(&out, ticket->uuid.bytes[i]);
    }
    /* The length comes first, to tell a truncated ticket from an altered one. */
    out.bytes[0] = (unsigned char)(out.length + CHECK_BYTES);
    put_fixed(&out, cs_hash(out.bytes, out.length), CHECK_BYTES);

    memcpy(text, PREFIX, sizeof PREFIX);
    char *next = text + strlen(PREFIX);
    for (const unsigned char *three = out.bytes; three < out.bytes + out.length; three += 3) {
        unsigned bits = (unsigned)three[0] << 16 | (unsigned)three[1] << 8 | three[2];
        *next++ = alphabet[bits >> 18];
        *next++ = alphabet[bits >> 12 & 63];
        *next++ = alphabet[bits >> 6 & 63];
        *next++ = alphabet[bits & 63];
    }
    text[strlen(PREFIX) + characters_for(out.length)] = '\0';
}

static void unpack(packing *in, cs_ticket *ticket) {
    memset(ticket, 0, sizeof *ticket);
    in->length = 1;
    unsigned flags = get_byte(in);
    ticket->flags = flags & ~(unsigned)HAS_UUID;
    ticket->directory_id = get_fixed(in, 8);
    ticket->buffer_id = get_fixed(in, 8);
    ticket->offset = get_short(in);
    ticket->bytes = get_short(in);
    ticket->expires_unix_ms = get_short(in);
    for (int i = 0; i < CS_SECRET_BYTES; i++) {
        ticket->secret[i] = get_byte(in);
    }
    for (size_t i = 0; (flags & HAS_UUID) && i < sizeof ticket->uuid.bytes; i++) {
        ticket->uuid.bytes[i] = get_byte(in);
    }
}

/* Its place in the alphabet, or -1. */
static int value_of(char character) {
    return character >= 'a' && character <= 'z'   ? character - 'a' + 26
           : character >= 'A' && character <= 'Z' ? character - 'A'
           : character >= '0' && character <= '9' ? character - '0' + 52
           : character == '-'                     ? 62
           : character == '_'                     ? 63
                                                  : -1;
}

/* Gives how many characters of the alphabet the text starts with. */
static size_t decode(const char *text, packing *out) {
    size_t count = 0;
    unsigned bits = 0;
    for (int value; (value = value_of(text[count])) >= 0; count++) {
        bits = bits << 6 | (unsigned)value;
        if (count % 4 > 0 && out->length < LONGEST) {
            put_byte(out, bits >> (6 - count % 4 * 2));
        }
    }
    return count;
}

static cushare_status fail_truncated(void) {
    return cs_fail(CUSHARE_TICKET_INVALID, "the ticket is truncated" REMEDY);
}

static cushare_status check_prefix(const char *text, size_t length) {
    if (length == 0) {
        return cs_fail(CUSHARE_TICKET_INVALID, "the ticket is empty" REMEDY);
    }
    if (strncmp(text, PREFIX, cs_min(length, strlen(PREFIX))) == 0) {
        return length < strlen(PREFIX) + 2 ? fail_truncated() : CUSHARE_OK;
    }
    const char *version = text + cs_min(length, strlen(PRODUCT));
    size_t digits = strspn(version, "0123456789");
    if (strncmp(text, PRODUCT, strlen(PRODUCT)) == 0 && digits > 0 && version[digits] == '-') {
        return cs_fail(CUSHARE_TICKET_INVALID,
                       "the ticket has format version %.*s, and cushare %s reads version 1; "
                       "upgrade this side",
                       (int)cs_min(digits, 9), version, cushare_version());
    }
    return cs_fail(CUSHARE_TICKET_INVALID,
                   "this is not a ticket, which starts with " PREFIX REMEDY);
}

cushare_status cs_ticket_parse(const char *text, cs_ticket *ticket) {
    if (!text) {
        return cs_fail_null("ticket");
    }
    /* Windows editors put a byte order mark before a saved ticket. */
    text += strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    text += strspn(text, white_space);
    size_t length = strlen(text);
    while (length > 0 && strchr(white_space, text[length - 1])) {
        length--;
    }
    CS_TRY(check_prefix(text, length));

    const char *body = text + strlen(PREFIX);
    packing in = {{0}, 0};
    size_t characters = decode(body, &in);
    unpack(&in, ticket);
    size_t declared = in.bytes[0];
    if (body + characters == text + length && declared >= SHORTEST && declared < LONGEST &&
        characters < characters_for(declared) &&
        characters < characters_for(in.length + CHECK_BYTES)) {
        return fail_truncated();
    }
    /* Printing it again checks the checksum, the length and the spare bits at once. */
    char again[CUSHARE_TICKET_BYTES];
    cs_ticket_print(ticket, again);
    if (strlen(again) != length || memcmp(again, text, length) != 0 ||
        !cs_range_fits(ticket->offset, ticket->bytes, CUSHARE_MAX_BYTES)) {
        return cs_fail(CUSHARE_TICKET_INVALID, "the ticket has been altered" REMEDY);
    }
    return CUSHARE_OK;
}

/* "cs1". CUDA's own handles start with a pointer, whose first byte is even. */
enum { HANDLE_MARK = 0x317363, MARK_BYTES = 3, SIZE_BYTES = 6 };

void cs_ticket_to_handle(const cs_ticket *ticket, cs_ticket_use use,
                         char handle[CS_TICKET_HANDLE_BYTES]) {
    packing out = {{0}, 0};
    put_fixed(&out, HANDLE_MARK, MARK_BYTES);
    put_byte(&out, use | (ticket->flags & CS_TICKET_IN_DIRECTORY));
    put_fixed(&out, ticket->directory_id, 8);
    put_fixed(&out, ticket->buffer_id, 8);
    put_fixed(&out, ticket->offset, SIZE_BYTES);
    put_fixed(&out, ticket->bytes, SIZE_BYTES);
    memcpy(out.bytes + out.length, ticket->secret, CS_SECRET_BYTES);
    memcpy(out.bytes + out.length + CS_SECRET_BYTES, ticket->uuid.bytes, sizeof ticket->uuid.bytes);
    memcpy(handle, out.bytes, CS_TICKET_HANDLE_BYTES);
}

cs_ticket_use cs_ticket_from_handle(const char handle[CS_TICKET_HANDLE_BYTES], cs_ticket *ticket) {
    packing in = {{0}, 0};
    memcpy(in.bytes, handle, CS_TICKET_HANDLE_BYTES);
    memset(ticket, 0, sizeof *ticket);
    bool has_mark = get_fixed(&in, MARK_BYTES) == HANDLE_MARK;
    unsigned flags = get_byte(&in);
    unsigned use = flags & ~CS_TICKET_IN_DIRECTORY;
    ticket->flags = CUSHARE_TICKET_MULTIPLE_USE | (flags & CS_TICKET_IN_DIRECTORY);
    ticket->directory_id = get_fixed(&in, 8);
    ticket->buffer_id = get_fixed(&in, 8);
    ticket->offset = get_fixed(&in, SIZE_BYTES);
    ticket->bytes = get_fixed(&in, SIZE_BYTES);
    memcpy(ticket->secret, in.bytes + in.length, CS_SECRET_BYTES);
    memcpy(ticket->uuid.bytes, in.bytes + in.length + CS_SECRET_BYTES, sizeof ticket->uuid.bytes);
    return has_mark && use <= CS_TICKET_FOR_EVENT ? (cs_ticket_use)use : CS_TICKET_FOR_NOTHING;
}

cushare_status cs_ticket_fail(cushare_status state) {
    if (state == CUSHARE_TICKET_EXPIRED) {
        return cs_fail(state, "the ticket has expired; ask for one with a longer time to live");
    }
    if (state == CUSHARE_TICKET_USED) {
        return cs_fail(state, "the ticket has already been used, and it opens only once; ask for a "
                              "new one, or one for multiple use");
    }
    return cs_fail(state, "the ticket was revoked; ask for a new one");
}

cushare_status cs_ticket_check_expiry(const cs_ticket *ticket) {
    bool expired = ticket->expires_unix_ms != 0 && cs_unix_ms() >= ticket->expires_unix_ms;
    return expired ? cs_ticket_fail(CUSHARE_TICKET_EXPIRED) : CUSHARE_OK;
}

cushare_status cs_ticket_fail_forgotten(const cs_ticket *ticket) {
    bool once = !(ticket->flags & CUSHARE_TICKET_MULTIPLE_USE);
    return cs_fail(once ? CUSHARE_TICKET_USED : CUSHARE_TICKET_REVOKED,
                   "the ticket is no longer held: it was %s%s; ask for a new one",
                   once ? "already used or revoked" : "revoked",
                   ticket->flags & CUSHARE_TICKET_DURABLE ? ", or its keeper was ended" : "");
}
