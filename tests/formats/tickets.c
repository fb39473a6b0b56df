/* Tickets of format 1. The last has every flag, and the largest numbers. */
#include "formats.h"
#include "wire/ticket.h"

enum { MULTIPLE_USE = 1, DURABLE = 2, HOST_COPY = 4, IN_DIRECTORY = 64 };

static const struct {
    const char *text;
    uint64_t directory_id;
    uint64_t buffer_id;
    uint64_t offset;
    uint64_t bytes;
    uint64_t expires_unix_ms;
    uint32_t flags;
    const char *secret;
    const char *device_uuid;
} examples[] = {
    {"cushare1-O4AYEhz4ErseMdlgNITDfOlcAOenEgAptJz9RXIsxHUznF1NsJ4aUT3A2gAAQACAAAAAAAAAAQd7o0w",
     0x311ebb12f81c1218, 0x5ce97cc3843460d9, 0, 300007, 0, 0, "29b49cfd45722cc475339c5d4db09e1a",
     "GPU-513dc0da-0000-4000-8000-000000000001"},
    {"cushare1-O4An_HHiEdp_ZwHS3IEna0z76QefHwDv5gmn1keI-jsBuFmt18xwUT3A2gAAQACAAAAAAAAAARqyzYQ",
     0x677fda11e271fc27, 0xfb4c6b2781dcd201, 1001, 3999, 0, 0, "efe609a7d64788fa3b01b859add7cc70",
     "GPU-513dc0da-0000-4000-8000-000000000001"},
    {"cushare1-O8N1jAmfe3qsW6HbEMtfj4NkAOenEgB4nALaxwI9Nhkaz-2x72PyUT3A2gAAQACAAAAAAAAAAQk7QWM",
     0x5bac7a7b9f098c75, 0x64838f5fcb10dba1, 0, 300007, 0, MULTIPLE_USE | DURABLE | IN_DIRECTORY,
     "789c02dac7023d36191acfedb1ef63f2", "GPU-513dc0da-0000-4000-8000-000000000001"},
    {"cushare1-QMJ1jAmfe3qsW6HbEMtfj4NkAOenEqaR9duqNDEHx14KIPzlgPa"
     "2yleLUPlRPcDaAABAAIAAAAAAAAABcUPeNw",
     0x5bac7a7b9f098c75, 0x64838f5fcb10dba1, 0, 300007, 1798173444262, DURABLE | IN_DIRECTORY,
     "3107c75e0a20fce580f6b6ca578b50f9", "GPU-513dc0da-0000-4000-8000-000000000001"},
    {"cushare1-KwDgEUcb6gjltin5FgKuNloFAeanEgBewQ3Cd6CaEtkY2qAA5g81lWkbew", 0xb6e508ea1b4711e0,
     0x55a36ae0216f929, 1, 300006, 0, 0, "5ec10dc277a09a12d918daa000e60f35", ""},
    {"cushare1-MABMw2LlUz-p6KkvcK0FtTJOAOenErSh0d2qNClFL-Z7oAMzBpI3WL1fH35cF0rJ",
     0xe8a93f53e562c34c, 0x4e32b505ad702fa9, 0, 300007, 1798177050804, 0,
     "29452fe67ba0033306923758bd5f1f7e", ""},
    {"cushare1-R8f_____________________Af______H____________wEAAQI"
     "DBAUGBwgJCgsMDQ4P8PHy8_T19vf4-fr7_P3-_8S75HM",
     0xffffffffffffffff, 0xffffffffffffffff, 1, 1099511627775, UINT64_MAX,
     MULTIPLE_USE | DURABLE | HOST_COPY | IN_DIRECTORY, "000102030405060708090a0b0c0d0e0f",
     "GPU-f0f1f2f3-f4f5-f6f7-f8f9-fafbfcfdfeff"},
};

static void fields(void) {
    for (size_t i = 0; i < CS_COUNT(examples); i++) {
        cushare_ticket_details details = {.struct_size = sizeof details};
        CHECK_OK(cushare_ticket_info(examples[i].text, &details));
        CHECK_EQUAL(details.buffer_id, examples[i].buffer_id);
        CHECK_EQUAL(details.offset, examples[i].offset);
        CHECK_EQUAL(details.bytes, examples[i].bytes);
        CHECK_EQUAL(details.expires_unix_ms, examples[i].expires_unix_ms);
        CHECK_EQUAL(details.flags, examples[i].flags & ~(uint32_t)IN_DIRECTORY);
        CHECK(strcmp(details.device_uuid, examples[i].device_uuid) == 0);

        cs_ticket ticket;
        char secret[2 * CS_SECRET_BYTES + 1];
        CHECK_OK(cs_ticket_parse(examples[i].text, &ticket));
        CHECK_EQUAL(ticket.directory_id, examples[i].directory_id);
        CHECK_EQUAL(ticket.flags & CS_TICKET_IN_DIRECTORY, examples[i].flags & IN_DIRECTORY);
        cs_hex_encode(secret, ticket.secret, CS_SECRET_BYTES);
        CHECK_TEXT(secret, examples[i].secret);
    }
}

const test_case ticket_cases[] = {
    {"ticket/fields", fields, ON_HOST},
    {NULL},
};
