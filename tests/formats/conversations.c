/* A peer that is played from the examples talks to real endpoints. They must understand each
 * example, and their answers must have every key that the example of that answer has. */
#include "formats.h"
#include "session/server.h"
#include "memory/offer.h"
#include "wire/pages.h"

#include <cjson/cJSON.h>

/* The name in attach.json. */
#define CHANNEL_NAME "frames"

/* The played peer's context, and its connection. */
static cushare_context *played_context;
static cs_link *wire;
static cs_message inbox[32];
static uint32_t received;
static uint32_t heard;
static cs_handle handles[2]; /* a page, and a doorbell */

static cushare_context *open_context(int device) {
    cushare_context_options options = {.struct_size = sizeof options,
                                       .directory = test_directory()};
    return test_end_open(device, &options)->context;
}

static void keep_message(void *owner, cs_link *link, cs_message *message) {
    (void)owner;
    (void)link;
    CHECK(received < CS_COUNT(inbox));
    cs_message_move(&inbox[received], message);
    cs_add32(&received, 1);
}

static void ignore_end(void *owner, cs_link *link, cushare_status why) {
    (void)owner;
    (void)link;
    (void)why;
}

static const cs_link_handler listening = {keep_message, ignore_end, false};

static void hang_up(void) {
    if (wire) {
        cs_link_close(wire, CUSHARE_CLOSED);
        cs_link_unref(wire);
        wire = NULL;
    }
}

static void clean_up(void) {
    hang_up();
    for (uint32_t i = 0; i < heard; i++) {
        cs_message_free(&inbox[i]);
    }
    cs_os_handle_close(&handles[0]);
    cs_os_handle_close(&handles[1]);
}

static void become_played_peer(void) {
    played_context = open_context(TEST_HOST);
    CHECK_OK(cs_os_memory_create(sizeof(cs_owner_page), 0, &handles[0]));
    CHECK_OK(cs_os_doorbell_create(&handles[1]));
    test_at_end(clean_up);
}

static void dial(const char *name) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    hang_up();
    CHECK_OK(cs_link_connect(played_context, address, cs_deadline(PATIENT_MS), &wire));
    cs_link_start(wire, &listening, NULL);
}

/* Sends an example, with `key` set to `value`, or if that is NULL left out. */
static void say_changed(const char *name, size_t handle_count, const char *key, const char *value) {
    cs_message message;
    load_message(name, handles, handle_count, &message);
    cJSON_DeleteItemFromObjectCaseSensitive(message.json, key);
    if (value) {
        cs_message_put_text(&message, key, value);
    }
    CHECK_OK(cs_link_send(wire, &message));
}

static void say(const char *name, size_t handle_count) {
    say_changed(name, handle_count, "", NULL);
}

static cs_message *hear(const char *name) {
    EVENTUALLY(cs_load32(&received) > heard);
    check_is_like(&inbox[heard], name);
    return &inbox[heard++];
}

static uint32_t count_readers(cushare_writer *writer) {
    cushare_writer_info info = {.struct_size = sizeof info};
    CHECK_OK(cushare_writer_get_info(writer, &info));
    return info.readers;
}

static void played_reader(void) {
    become_played_peer();
    cushare_writer *writer = NULL;
    CHECK_OK(cushare_writer_create(open_context(0), CHANNEL_NAME, NULL, &writer));
    dial(CHANNEL_NAME);
    say("describe", 0);
    EVENTUALLY(cs_load32(&received) > heard);
    CHECK_TEXT(cs_message_text(&inbox[heard++], "name"), CHANNEL_NAME);
    say("attach", 2);
    hear("welcome");
    hear("offer");
    /* The example's echo is not in this writer's memory. */
    say("imported", 0);
    hear("echo_failed");
    say("need_mirror", 0);
    hear("mirror");
    say_changed("imported", 0, "has_echo", NULL);
    hear("ready");
    CHECK_EQUAL(count_readers(writer), 1);

    cushare_frame *frame = NULL;
    CHECK_FAILS(cushare_writer_acquire(writer, CS_MIB, NULL, 0, &frame), CUSHARE_TIMEOUT, "");
    EVENTUALLY(cs_load32(&received) > heard);
    CHECK(cs_message_is(&inbox[heard++], "offer"));
    hear("retire");
    hear("ping");
    say("retired", 0);
    say("pong", 0);
    say("ping", 0);
    hear("pong");
    say("refused", 0);
    EVENTUALLY(count_readers(writer) == 0);
    CHECK_OK(cushare_writer_close(writer));
}

static cushare_status take_link(void *owner, cs_link *link, cs_message *message) {
    wire = cs_link_ref(link);
    cs_link_hand_over(link, &listening, owner, message);
    return CUSHARE_OK;
}

/* Makes the memory that a source in an example speaks of, with `bytes` at its start. */
static cs_handle make_memory(const cs_memory_handle *source, const void *bytes, size_t count) {
    cs_handle memory = CS_NO_HANDLE;
    void *address = NULL;
    CHECK_OK(cs_os_memory_create(source->size, 0, &memory));
    CHECK_OK(cs_os_memory_map(memory, source->size, 0, &address));
    memcpy(address, bytes, count);
    memcpy((char *)address + source->tail, source->canary, CS_CANARY_BYTES);
    cs_os_memory_unmap(address, source->size);
    return memory;
}

static void offer_a_frame(void) {
    cs_message message;
    cs_offer offer;
    load_message("offer-host", handles, 2, &message);
    CHECK_OK(cs_offer_unpack(&message, &offer));
    unsigned char description[PACKED_DESCRIPTION_BYTES];
    write_packed_description(description);
    cs_handle memory[] = {make_memory(&offer.data, "old", 4),
                          make_memory(&offer.descriptions, description, sizeof description)};
    memcpy(message.handles, memory, sizeof memory);
    CHECK_OK(cs_link_send(wire, &message));
    cs_os_handle_close(&memory[0]);
    cs_os_handle_close(&memory[1]);

    void *address = NULL;
    CHECK_OK(cs_os_memory_map(handles[0], sizeof(cs_owner_page), 0, &address));
    cs_owner_page *page = address;
    page->entries[1] = (cs_entry){
        .sequence = 1, .bytes = 4096, .segment = 1, .description_bytes = sizeof description};
    page->slots[0].state = CS_STATE(1, CS_PHASE_READY);
    page->head = 1;
    cs_os_memory_unmap(page, sizeof *page);
}

static void receive_the_frame(void *context) {
    cushare_reader *reader = NULL;
    cushare_frame *frame = NULL;
    cushare_description description = {.struct_size = sizeof description};
    CHECK_OK(cushare_reader_open(context, CHANNEL_NAME, NULL, PATIENT_MS, &reader));
    CHECK_OK(cushare_reader_receive(reader, NULL, PATIENT_MS, &frame));
    CHECK_TEXT(cushare_frame_data(frame), "old");
    CHECK_OK(cushare_frame_get_description(frame, &description));
    check_is_example_description(&description);
    CHECK_OK(cushare_frame_release(frame, NULL));
    cushare_reader_close(reader);
}

static void played_writer(void) {
    static const cs_server_handler handler = {take_link, NULL};
    become_played_peer();
    cs_server *server = NULL;
    uv_thread_t thread;
    CHECK_OK(cs_server_open_name(played_context, CHANNEL_NAME, &handler, NULL, &server));
    CHECK_EQUAL(uv_thread_create(&thread, receive_the_frame, open_context(TEST_HOST)), 0);
    hear("attach");
    say("welcome-host", 2);
    offer_a_frame();
    hear("imported");
    say("ping", 0);
    hear("pong");
    say("ready", 0);
    CHECK_EQUAL(uv_thread_join(&thread), 0);
    cs_server_close(&server);
}

const test_case conversation_cases[] = {
    {"conversation/played-reader", played_reader, ON_LINUX},
    {"conversation/played-writer", played_writer, ON_HOST},
    {NULL},
};
