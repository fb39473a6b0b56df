/* All but the start and the stop runs on the loop of the relay's own context. */
#include "relay.h"

#include <cjson/cJSON.h>

#include "directory/directory.h"
#include "session/server.h"

enum { MOST_LINKS = 64, MOST_MESSAGES = 256 };

/* Links 2k and 2k + 1 are the two halves of one connection. */
static struct {
    cushare_context *context;
    cs_server *server;
    char address[CS_ADDRESS_BYTES]; /* the directory's own */
    relay_change change;
    cs_link *links[MOST_LINKS];
    uint32_t link_count;
    uint32_t ended_count; /* atomic */
    char types[MOST_MESSAGES][16];
    uint32_t message_count; /* atomic */
} relay;

cushare_context *relay_open_context(int device) {
    cushare_context_options options = {.struct_size = sizeof options,
                                       .location = device == TEST_HOST ? CUSHARE_LOCATION_HOST
                                                                       : CUSHARE_LOCATION_DEVICE,
                                       .device = device == TEST_HOST ? 0 : device,
                                       .directory = test_directory()};
    cushare_context *context = NULL;
    CHECK_OK(cushare_context_create(&options, &context));
    return context;
}

uint32_t relay_count(const char *type) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < cs_load32(&relay.message_count); i++) {
        count += strcmp(relay.types[i], type) == 0;
    }
    return count;
}

static cs_link *other_half(void *owner) {
    return relay.links[((cs_link **)owner - relay.links) ^ 1];
}

static void pass_on(void *owner, cs_link *link, cs_message *message) {
    const relay_change *change = &relay.change;
    const char *type = cs_message_text(message, "type");
    cs_message copy = *message;
    (void)link;
    copy.owns_handles = false;
    copy.json = cJSON_Duplicate(message->json, true);
    if (change->type && strcmp(type, change->type) == 0 &&
        relay_count(type) == change->occurrence) {
        char room[CS_MAX_MESSAGE_BYTES];
        cs_message_put_text(&copy, change->key,
                            change->make(cs_message_text(message, change->key), room, sizeof room));
    }
    if (relay.message_count < MOST_MESSAGES) {
        cs_text_copy(relay.types[relay.message_count], sizeof relay.types[0], type);
        cs_add32(&relay.message_count, 1);
    }
    (void)cs_link_send(other_half(owner), &copy);
}

static void end_other_half(void *owner, cushare_status why) {
    (void)why;
    cs_link_close(other_half(owner), CUSHARE_CLOSED);
    cs_add32(&relay.ended_count, 1);
}

static cushare_status connect_onward(void *unused, cs_link *link, cs_message *first) {
    static const cs_link_handler handler = {pass_on, end_other_half};
    cs_link **pair = &relay.links[relay.link_count];
    (void)unused;
    CHECK(relay.link_count < MOST_LINKS);
    CS_TRY(cs_link_connect(relay.context, relay.address, cs_deadline(PATIENT_MS), &pair[1]));
    pair[0] = cs_link_ref(link);
    relay.link_count += 2;
    cs_link_start(pair[1], &handler, &pair[1]);
    cs_link_hand_over(link, &handler, &pair[0], first);
    return CUSHARE_OK;
}

static void start_for(uint64_t directory, const relay_change *change) {
    char address[CS_ADDRESS_BYTES];
    memset(&relay, 0, sizeof relay);
    relay.context = relay_open_context(TEST_HOST);
    if (change) {
        relay.change = *change;
    }
    cs_address_of_directory(directory, relay.address);
    cs_address_of_directory(cs_keeper_id(RELAY_NAME), address);
    CHECK_OK(cs_server_open(relay.context, address, NULL, connect_onward, NULL, &relay.server));
}

void relay_start(cushare_context *context, const relay_change *change) {
    cs_directory *directory = NULL;
    CHECK_OK(cs_directory_get(context, &directory));
    CHECK_OK(cs_directory_listen(directory));
    start_for(directory->sharing.id, change);
    directory->sharing.id = cs_keeper_id(RELAY_NAME);
}

void relay_start_for_keeper(const relay_change *change) {
    start_for(cs_keeper_id(test_name()), change);
}

void relay_stop(void) {
    cs_server_close(&relay.server);
    for (uint32_t i = 0; i < relay.link_count; i++) {
        cs_link_close(relay.links[i], CUSHARE_CLOSED);
    }
    EVENTUALLY(cs_load32(&relay.ended_count) == relay.link_count);
    for (uint32_t i = 0; i < relay.link_count; i++) {
        cs_link_unref(relay.links[i]);
    }
    cushare_context_close(relay.context);
}
