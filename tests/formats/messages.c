/* The examples in messages/, read by the library's own functions. */
#include "formats.h"
#include "wire/listing.h"
#include "memory/offer.h"

#include <cjson/cJSON.h>

/* Borrowed, and so never closed. */
static const cs_handle numbered[] = {100, 101, 102};

void load_message(const char *name, const cs_handle *handles, size_t handle_count,
                  cs_message *message) {
    char text[CS_MAX_MESSAGE_BYTES];
    cs_format(text, sizeof text, "%s/%s.json", MESSAGES_DIR, name);
    uv_fs_t request;
    uv_file file = uv_fs_open(NULL, &request, text, UV_FS_O_RDONLY, 0, NULL);
    uv_fs_req_cleanup(&request);
    uv_buf_t room = uv_buf_init(text, sizeof text);
    int length = uv_fs_read(NULL, &request, file, &room, 1, 0, NULL);
    uv_fs_req_cleanup(&request);
    CHECK(length > 0);
    uv_fs_close(NULL, &request, file, NULL);
    CHECK_OK(cs_message_parse(message, text, (size_t)length, handles, handle_count));
    message->owns_handles = false;
}

static void compare(const cs_message *message, const char *name, bool with_values) {
    cs_message example;
    load_message(name, NULL, 0, &example);
    CHECK(cs_message_is(message, cs_message_text(&example, "type")));
    for (const cJSON *item = example.json->child; item; item = item->next) {
        const cJSON *found = cJSON_GetObjectItemCaseSensitive(message->json, item->string);
        if (!found || (with_values && strcmp(found->valuestring, item->valuestring) != 0)) {
            test_fail(TEST_HERE, "\"%s\" is not as in %s.json", item->string, name);
        }
    }
    cs_message_free(&example);
}

void check_is_like(const cs_message *message, const char *name) {
    compare(message, name, false);
}

void check_is_same(const cs_message *message, const char *name) {
    compare(message, name, true);
}

static void take_offer(const char *name, cs_offer *offer) {
    cs_message message;
    load_message(name, numbered, CS_COUNT(numbered), &message);
    CHECK_OK(cs_offer_unpack(&message, offer));
    cs_message_free(&message);
}

static void offers(void) {
    cs_offer offer;
    take_offer("offer", &offer);
    CHECK(offer.shape.id == 1 && offer.shape.slots == 32 && offer.shape.stride == 65536);
    CHECK(offer.data.kind == &cs_vmm_memory && offer.data.handle == 100);
    CHECK(offer.data.size == 4194304 && offer.data.tail == 2097152 && offer.data.offset == 0);
    CHECK(offer.data.canary[0] == 0x8c && offer.data.canary[15] == 0x62);
    CHECK(offer.descriptions.kind == &cs_host_memory && offer.descriptions.handle == 101);
    CHECK(offer.shape.description_stride == 65600 && !offer.mirror.kind);

    take_offer("offer-host", &offer);
    CHECK(offer.data.kind == &cs_host_memory && offer.data.owner_address == 139697118769152);
    CHECK_TEXT(offer.reasons.text[0], "the owner is on the host");
}

static void owners(void) {
    cs_message message;
    cs_welcome welcome;
    load_message("welcome", numbered, 2, &message);
    CHECK_OK(cs_message_unpack(&message, &cs_welcome_message, &welcome));
    const cs_owner_info *owner = &welcome.owner;
    CHECK(welcome.epoch == 6907140374881957595 && owner->process_id == 769188377121609791);
    CHECK(owner->cuda_context == 139664012558648 && welcome.page == 100 && welcome.doorbell == 101);
    CHECK(owner->policy.transports == CUSHARE_TRANSPORT_STAGED &&
          welcome.pattern == CS_PATTERN_BROADCAST);
    CHECK(memcmp(&owner->uuid, "\x51\x3d\xc0\xda", 4) == 0);
    cs_message_free(&message);
}

static void activity_offers(void) {
    cs_message message;
    cs_message again;
    cs_attach attach;
    load_message("attach-activity", numbered, 3, &message);
    CHECK_OK(cs_message_unpack(&message, &cs_attach_message, &attach));
    CHECK(attach.activity.is_offered && attach.activity.index == 65 && attach.activity.page == 102);
    cs_message_pack(&again, &cs_attach_message, &attach);
    check_is_same(&again, "attach-activity");
    cs_message_free(&again);
    cs_message_free(&message);

    load_message("attach-activity", numbered, 3, &message);
    cs_message_put_number(&message, "activity.index", CUSHARE_MAX_WRITERS);
    CHECK_FAILS(cs_message_unpack(&message, &cs_attach_message, &attach), CUSHARE_PROTOCOL,
                "activity.index");
    cs_message_free(&message);
}

/* What is read must be written again as it was. */
static void round_trips(void) {
    static const cs_message_type *const types[] = {
        &cs_join_message,   &cs_attach_message,   &cs_welcome_message,     &cs_offer_message,
        &cs_mirror_message, &cs_imported_message, &cs_need_mirror_message, &cs_refused_message,
        &cs_retire_message, &cs_retired_message,  &cs_echo_failed_message, &cs_ready_message,
        &cs_listing_message};
    static uint64_t any_struct[1024];
    for (size_t i = 0; i < CS_COUNT(types); i++) {
        cs_message message;
        cs_message again;
        load_message(types[i]->name, numbered, 2, &message);
        CHECK_OK(cs_message_unpack(&message, types[i], any_struct));
        cs_message_pack(&again, types[i], any_struct);
        check_is_same(&again, types[i]->name);
        cs_message_free(&again);
        cs_message_free(&message);
    }
}

static void take_choice(const cs_message_type *type, cs_choice *choice) {
    cs_message message;
    cs_import_report report;
    load_message(type->name, NULL, 0, &message);
    CHECK_OK(cs_message_unpack(&message, type, &report));
    *choice = report.choice;
    CHECK_EQUAL(choice->segment, 1);
    cs_message_free(&message);
}

static void choices(void) {
    cs_choice choice;
    take_choice(&cs_imported_message, &choice);
    CHECK(choice.transport == CUSHARE_TRANSPORT_VMM && !choice.is_unpinned);
    take_choice(&cs_need_mirror_message, &choice);
    CHECK(choice.transport == CUSHARE_TRANSPORT_NONE && !choice.reasons.text[3][0]);
    CHECK_TEXT(choice.reasons.text[0], "it read as zeros");
    take_choice(&cs_refused_message, &choice);
    CHECK_TEXT(choice.reasons.text[3], "not allowed by the reader");
}

static void check_raises(const char *name, cushare_status status, const char *words) {
    cs_message message;
    load_message(name, NULL, 0, &message);
    CHECK_FAILS(cs_message_raise(&message), status, words);
    cs_message_free(&message);
}

static void errors(void) {
    check_raises("error", CUSHARE_EVICTED, "evicted");
    check_raises("refused", CUSHARE_NO_TRANSPORT, "no allowed transport");
}

/* `older` is how protocol 1 answers a message of protocol 2. */
static void other_versions(void) {
    static const char older[] =
        "{\"v\":\"1\",\"type\":\"error\",\"status\":\"22\",\"text\":\"upgrade\"}";
    static const char newer[] = "{\"v\":\"999\",\"type\":[]}";
    cs_message message;
    CHECK_FAILS(cs_message_parse(&message, newer, strlen(newer), NULL, 0), CUSHARE_PROTOCOL,
                "protocols 2 and 999");
    CHECK_FAILS(cs_message_parse(&message, older, strlen(older), NULL, 0), CUSHARE_PROTOCOL,
                "protocols 1 and 2; restart the older process");
    CHECK_TEXT(cushare_last_error(), "If it is a keeper, first save what it holds");

    /* Protocol 1 must be able to show that error, and protocol 2 must not take it for an old one.
     */
    char text[CS_MAX_MESSAGE_BYTES];
    cs_message_begin_error(&message, CUSHARE_PROTOCOL);
    CHECK_EQUAL(cs_message_number(&message, "v", UINT32_MAX), 1);
    CHECK_OK(cs_message_print(&message, text, sizeof text));
    cs_message_free(&message);
    CHECK_OK(cs_message_parse(&message, text, strlen(text), NULL, 0));
    cs_message_free(&message);
}

static void unknown_kinds(void) {
    cs_message message;
    cs_offer offer;
    load_message("offer", numbered, 2, &message);
    cs_message_put_number(&message, "data.kind", 99);
    CHECK_OK(cs_offer_unpack(&message, &offer));
    CHECK(offer.data.kind == &cs_private_memory && offer.data.handle == CS_NO_HANDLE);
    cs_message_free(&message);
}

static void offset_in_the_tail(void) {
    cs_message message;
    cs_offer offer;
    load_message("offer", numbered, 2, &message);
    cs_message_put_number(&message, "data.offset", 2097152 + 1);
    CHECK_FAILS(cs_offer_unpack(&message, &offer), CUSHARE_PROTOCOL, "data.offset");
    cs_message_free(&message);
}

const test_case message_cases[] = {
    {"message/offers", offers, ON_HOST},
    {"message/owners", owners, ON_HOST},
    {"message/activity", activity_offers, ON_HOST},
    {"message/choices", choices, ON_HOST},
    {"message/errors", errors, ON_HOST},
    {"message/other-versions", other_versions, ON_HOST},
    {"message/round-trips", round_trips, ON_HOST},
    {"message/unknown-kinds", unknown_kinds, ON_HOST},
    {"message/offset-in-the-tail", offset_in_the_tail, ON_HOST},
    {NULL},
};
