/* The examples in messages/, read by the library's own functions. */
#include "formats.h"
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

static void take_offer(const char *name, cs_offer *offer) {
    cs_message message;
    load_message(name, numbered, CS_COUNT(numbered), &message);
    cs_offer_take(&message, offer);
    CHECK_OK(cs_message_check(&message));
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
    CHECK(offer.shape.description_stride == 65600 && !offer.mirror.kind && !offer.witness.kind);

    take_offer("offer-alias", &offer);
    CHECK(offer.data.kind == &cs_ipc_memory && !cs_memory_handle_has_tail(&offer.data));
    CHECK_EQUAL(offer.data.owner_address, 761451255955456);
    CHECK(offer.witness.kind == &cs_ipc_memory && cs_memory_handle_has_tail(&offer.witness));
    CHECK(memcmp(&offer.data.ipc, "\x6b\x6b\x38\xd9", 4) == 0);
    CHECK_TEXT(offer.reasons.text[0], "from cudaMalloc");

    take_offer("deposit", &offer);
    CHECK(offer.mirror.kind == &cs_host_memory && offer.mirror.handle == 101);
    CHECK(offer.mirror.size == 327680 && !offer.mirror_is_snapshot);

    /* What is read must be written again as it was. */
    static const char *const names[] = {"offer", "offer-alias", "offer-host"};
    for (size_t i = 0; i < CS_COUNT(names); i++) {
        cs_message again;
        take_offer(names[i], &offer);
        cs_message_begin(&again, "offer");
        cs_offer_put(&again, &offer);
        compare(&again, names[i], true);
        cs_message_free(&again);
    }
}

static void owners(void) {
    cs_message message;
    cs_owner_info owner;
    load_message("welcome", numbered, 2, &message);
    cs_owner_info_take(&message, &owner);
    CHECK_OK(cs_message_check(&message));
    CHECK(owner.id == 6907140374881957595 && owner.process_id == 769188377121609791);
    CHECK(owner.cuda_context == 139664012558648 && owner.page == 100);
    CHECK(owner.policy.transports == CUSHARE_TRANSPORT_STAGED && owner.policy.traits == 0);
    CHECK(memcmp(&owner.uuid, "\x51\x3d\xc0\xda", 4) == 0);
    cs_message_free(&message);

    load_message("grant", numbered, 3, &message);
    cs_owner_info_take(&message, &owner);
    CHECK_OK(cs_message_check(&message));
    CHECK(owner.registry == 6204675438422607282 && owner.policy.traits == CS_TRAIT_BUFFER);
    CHECK(owner.bytes == 4096 && owner.description_bytes == 56);
    cs_message_free(&message);
}

static void take_choice(const char *name, cs_choice *choice) {
    cs_message message;
    load_message(name, NULL, 0, &message);
    cs_import_report report;
    cs_import_report_take(&message, &report);
    *choice = report.choice;
    CHECK_OK(cs_message_check(&message));
    CHECK_EQUAL(choice->segment, 1);
    cs_message_free(&message);
}

static void choices(void) {
    cs_choice choice;
    take_choice("imported", &choice);
    CHECK(choice.transport == CUSHARE_TRANSPORT_VMM && !choice.is_unpinned);
    take_choice("need_mirror", &choice);
    CHECK(choice.transport == CUSHARE_TRANSPORT_NONE && !choice.reasons.text[3][0]);
    CHECK_TEXT(choice.reasons.text[0], "it read as zeros");
    take_choice("refused", &choice);
    CHECK_TEXT(choice.reasons.text[3], "not allowed by the reader");
}

static void check_raises(const char *name, cushare_status status, const char *words) {
    cs_message message;
    load_message(name, NULL, 0, &message);
    CHECK_FAILS(cs_message_raise(&message), status, words);
    cs_message_free(&message);
}

static void errors(void) {
    check_raises("error", CUSHARE_TICKET_USED, "already been used");
    check_raises("refused", CUSHARE_NO_TRANSPORT, "no allowed transport");
    check_raises("no_mirror", CUSHARE_OUT_OF_MEMORY, "cuStreamCreate");
}

/* A later version may add keys, and must say so when that is not enough. */
static void later_versions(void) {
    static const char wider[] = "{\"v\":\"1\",\"type\":\"ping\",\"new\":\"1\"}";
    static const char newer[] = "{\"v\":\"999\",\"type\":[]}";
    cs_message message;
    CHECK_OK(cs_message_parse(&message, wider, strlen(wider), NULL, 0));
    cs_message_free(&message);
    CHECK_FAILS(cs_message_parse(&message, newer, strlen(newer), NULL, 0), CUSHARE_PROTOCOL,
                "protocol version 999");
}

static void later_capabilities(void) {
    cs_message message;
    cs_owner_info owner;
    load_message("welcome", numbered, 2, &message);
    cs_message_put_text(&message, "capabilities", "teleport,any_kind");
    cs_message_put_number(&message, "traits", 1 << 20);
    CHECK_OK(cs_owner_info_take(&message, &owner));
    CHECK(owner.capabilities == CS_CAPABILITY_ANY_KIND && owner.policy.traits == 0);
    cs_message_free(&message);

    load_message("welcome", numbered, 2, &message);
    cs_message_put_text(&message, "requires", "teleport");
    CHECK_FAILS(cs_owner_info_take(&message, &owner), CUSHARE_PROTOCOL, "teleport");
    cs_message_free(&message);
    CHECK_FAILS(cs_capabilities_check(CS_CAPABILITY_ANY_KIND, 0), CUSHARE_PROTOCOL, "any_kind");
}

static void later_kinds(void) {
    cs_message message;
    cs_offer offer;
    load_message("offer", numbered, 2, &message);
    cs_message_put_number(&message, "data.kind", 99);
    cs_offer_take(&message, &offer);
    CHECK_OK(cs_message_check(&message));
    CHECK(offer.data.kind == &cs_private_memory && offer.data.handle == CS_NO_HANDLE);
    cs_message_free(&message);
}

static void offset_in_the_tail(void) {
    cs_message message;
    cs_offer offer;
    load_message("offer-alias", NULL, 0, &message);
    cs_message_put_number(&message, "witness.offset", 1);
    cs_offer_take(&message, &offer);
    CHECK_FAILS(cs_message_check(&message), CUSHARE_PROTOCOL, "witness.offset");
    cs_message_free(&message);
}

const test_case message_cases[] = {
    {"message/offers", offers, ON_HOST},
    {"message/owners", owners, ON_HOST},
    {"message/choices", choices, ON_HOST},
    {"message/errors", errors, ON_HOST},
    {"message/later-versions", later_versions, ON_HOST},
    {"message/later-capabilities", later_capabilities, ON_HOST},
    {"message/later-kinds", later_kinds, ON_HOST},
    {"message/offset-in-the-tail", offset_in_the_tail, ON_HOST},
    {NULL},
};
