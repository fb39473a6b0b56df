/* The examples in messages/ that are about buffers, read by the library's own functions. */
#include "formats.h"
#include "share/segment.h"

#include <cjson/cJSON.h>

#define RANGE_ID UINT64_C(4825632464571415259)
#define HOME_ID UINT64_C(16688512775867633890)
#define SEGMENT_ID UINT64_C(10386272335333063868)

/* Borrowed, and so never closed. */
static const cs_handle numbered = 100;

typedef union any_message {
    cs_hold_request hold;
    cs_hold_reply held;
    cs_segment_message segment;
    cs_segment_request request;
    cs_deposit deposit;
    cs_ticket_message ticket;
} any_message;

/* What is read must be written again as it was, with no key more or less. */
static void round_trips(void) {
    static const cs_message_type piece = {"piece"};
    static const cs_message_type notes = {"notes"};
    static const struct {
        const char *name;
        const cs_message_type *type;
    } examples[] = {{"hold", &cs_hold_type},
                    {"hold-at-home", &cs_hold_type},
                    {"held", &cs_held_type},
                    {"held-busy", &cs_held_type},
                    {"fetch", &cs_fetch_type},
                    {"fetch_piece", &cs_fetch_piece_type},
                    {"segment", &cs_segment_type},
                    {"segment-in-place", &cs_segment_type},
                    {"piece", &piece},
                    {"verify", &cs_verify_type},
                    {"deposit", &cs_deposit_type},
                    {"deposit-home", &cs_deposit_type},
                    {"deposit_name", &cs_deposit_name_type},
                    {"revoke", &cs_revoke_type},
                    {"revoke-group", &cs_revoke_type},
                    {"found", &cs_found_type},
                    {"notes", &notes}};
    for (size_t i = 0; i < CS_COUNT(examples); i++) {
        cs_message message;
        cs_message again;
        any_message fields;
        cs_envelope envelope;
        cs_memory_handle memory;
        cs_reasons reasons;
        load_message(examples[i].name, &numbered, 1, &message);
        cs_message_take_fields(&message, &cs_envelope_type, &envelope);
        cs_reasons_take(&message, "why", &reasons);
        CHECK_OK(cs_segment_take_memory(&message, &memory));
        CHECK_OK(cs_message_unpack(&message, examples[i].type, &fields));
        cs_message_pack(&again, examples[i].type, &fields);
        cs_message_put_fields(&again, &cs_envelope_type, &envelope);
        cs_reasons_put(&again, "why", &reasons);
        cs_memory_handle_put(&again, "memory", &memory);
        check_is_same(&again, examples[i].name);
        for (const cJSON *item = again.json->child; item; item = item->next) {
            CHECK(cs_message_has(&message, item->string) || !item->valuestring[0]);
        }
        cs_message_free(&again);
        cs_message_free(&message);
    }
}

static void ranges(void) {
    cs_message message;
    cs_deposit deposit;
    cs_part part;
    load_message("deposit", NULL, 0, &message);
    CHECK_OK(cs_message_unpack(&message, &cs_deposit_type, &deposit));
    const cs_range_info *info = &deposit.range.info;
    CHECK(info->id == RANGE_ID && info->home == HOME_ID && info->segment == SEGMENT_ID);
    CHECK(info->offset == 256 && info->bytes == 5000 && info->max_copies == 1);
    CHECK_EQUAL(info->flags, CS_RANGE_POOLED | CUSHARE_BUFFER_COHERENT);
    CHECK(info->description_bytes == 16 && deposit.range.description.count == 16);
    CHECK_EQUAL(deposit.range.parts.count, sizeof part);
    memcpy(&part, deposit.range.parts.bytes, sizeof part);
    CHECK(part.number == CS_PART_PAGES && part.segment == UINT64_C(9134321782779004047));
    cs_message_free(&message);
}

static void notes(void) {
    cs_message message;
    cs_envelope envelope;
    cs_note read[2];
    load_message("notes", NULL, 0, &message);
    CHECK_OK(cs_message_unpack(&message, &cs_envelope_type, &envelope));
    CHECK_EQUAL(envelope.notes.count, sizeof read);
    memcpy(read, envelope.notes.bytes, sizeof read);
    CHECK(read[0].id == RANGE_ID && read[0].kind == CS_NOTE_LEAVE && read[0].value == 1025);
    CHECK(read[1].id == RANGE_ID && read[1].kind == CS_NOTE_RELEASE && read[1].value == 2);
    cs_message_free(&message);
}

static void check_refused(const char *name, const cs_message_type *type, const char *key,
                          const char *value) {
    cs_message message;
    any_message fields;
    load_message(name, NULL, 0, &message);
    cs_message_put_text(&message, key, value);
    CHECK_FAILS(cs_message_unpack(&message, type, &fields), CUSHARE_PROTOCOL, key);
    cs_message_free(&message);
}

/* Each of these would index an array. */
static void limits(void) {
    char too_long[2 * (CS_LONGEST_INLINE_DESCRIPTION + 1) + 1] = "";
    memset(too_long, '0', sizeof too_long - 1);
    check_refused("held", &cs_held_type, "range.description", too_long);
    check_refused("held", &cs_held_type, "range.parts", too_long);
    check_refused("held", &cs_held_type, "range.parts", "800");
    check_refused("held", &cs_held_type, "range.info", "00");
    check_refused("held", &cs_held_type, "echo_cell", "256");
    check_refused("verify", &cs_verify_type, "echo_cell", "256");
    check_refused("segment", &cs_segment_type, "part", "131");
}

const test_case buffer_message_cases[] = {
    {"message/buffer-round-trips", round_trips, ON_HOST},
    {"message/ranges", ranges, ON_HOST},
    {"message/notes", notes, ON_HOST},
    {"message/buffer-limits", limits, ON_HOST},
    {NULL},
};
